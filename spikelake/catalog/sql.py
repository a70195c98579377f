"""DuckDB over one snapshot. There is no database file, so a reader never blocks a writer."""

import copy
import glob
import re
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import duckdb

from spikelake.catalog.schema import TABLES, VIEWS, Column
from spikelake.catalog.snapshot import Snapshot
from spikelake.catalog.storage import Storage, unique_name
from spikelake.catalog.views import RUNS, definitions, literal, literal_rows, units_where
from spikelake.errors import InputError, LakeError, NotFoundError, some

if TYPE_CHECKING:
    import pandas as pd

# A query with one of these words may look at tables that it does not name.
INTROSPECTION = re.compile(r"\b(show|information_schema|pg_\w+|duckdb_\w+|sqlite_\w+)\b", re.I)
DESCRIBE = re.compile(r'\s*desc(?:ribe)?\s+(?:table\s+)?"?(\w+)"?[\s;]*', re.I)
LITERAL = re.compile("'[^']*'")
COMPARED = re.compile(r"\b(area|layer|quality|probe|dataset|subject_id|session_id|modality)\b")
Documenter = Callable[[str], Mapping[str, Column]]


def connect() -> duckdb.DuckDBPyConnection:
    """Open a DuckDB that downloads nothing, prints nothing and spills nothing into this folder."""
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "python_enable_replacements": False,
        "parquet_metadata_cache": True,
        "temp_directory": f"{tempfile.gettempdir()}/spikelake-{unique_name()}",
    }
    connection = duckdb.connect(config=config)
    connection.execute("SET enable_progress_bar = false")
    return connection


def connect_without_files() -> duckdb.DuckDBPyConnection:
    """Open a DuckDB in which a condition sees only the frames that it is handed."""
    return duckdb.connect(config={"enable_external_access": False})


class Database:
    """A connection whose views are made when a query first names them.

    Making a view opens all of its files, so a query should not pay for the others.
    """

    def __init__(
        self, storage: Storage, snapshot: Snapshot, document: Documenter | None = None
    ) -> None:
        self.storage, self.snapshot, self._document = storage, snapshot, document
        self._waiting = definitions(storage, snapshot)
        self._defined: list[str] = []
        self._defining = threading.RLock()
        self.names = sorted(name for name in self._waiting if not name.startswith("_"))

    @cached_property
    def connection(self) -> duckdb.DuckDBPyConnection:
        return connect()

    def cursor(self) -> "Database":
        """Return a twin for another thread. The two share their views, and query side by side."""
        twin = copy.copy(self)
        with self._defining:
            twin.connection = self.connection.cursor()
        return twin

    def with_all_views(self) -> duckdb.DuckDBPyConnection:
        self._define(" ".join(self.names))
        return self.connection

    def lock_down(self, query: str) -> None:
        """Define the views that a query names, then allow no other file and no other setting.

        This does not stop a query from overwriting those views' own files, so a caller that takes
        others' SQL must also check that it only reads.
        """
        self._define_for(query)
        self._waiting.clear()
        stored = (
            self.snapshot.tables.get(RUNS if name == "runs" else name) for name in self._defined
        )
        paths = [
            p
            for files in filter(None, stored)
            for p in (*files.loose, *(k.path for k in files.packs))
        ]
        local = self.storage.local_files(paths)
        allowed = ", ".join(map(literal, {*local, *map(glob.escape, local)}))
        self.connection.execute(f"""
            SET allowed_paths = [{allowed}]; SET temp_directory = ''; SET http_proxy = '';
            SET autoload_known_extensions = false; SET enable_external_access = false;
            SET lock_configuration = true""")

    @contextmanager
    def query(self, text: str) -> Iterator[duckdb.DuckDBPyRelation | None]:
        """Yield a query's result, if it has one. Errors in fetching it are explained too."""
        try:
            self._define_for(text)
            yield self.connection.sql(self._with_meanings(without_ending(text)))
        except duckdb.Error as error:
            if missing := re.search(r"Table with name \"?(.+?)\"? does not exist", str(error)):
                advice = "A feature's table appears after `spikelake compute`."
                raise NotFoundError("table", missing[1], self.names, advice) from None
            if isinstance(
                error, duckdb.IOException | duckdb.InvalidInputException
            ) and ".parquet" in str(error):
                raise LakeError(
                    f"{error}\nIf that file is the lake's, run `spikelake verify`."
                ) from None
            raise InputError(self._misplaced_column(error, text) or str(error)) from None

    def frame(self, text: str) -> "pd.DataFrame":
        import pandas as pd

        with self.query(text) as result:
            return pd.DataFrame() if result is None else result.df()

    def rows(self, text: str) -> list[tuple]:
        with self.query(text) as result:
            return [] if result is None else result.fetchall()

    def units(self, where: str | None, columns: str, *, among: str = "true") -> "pd.DataFrame":
        """Return columns of the units that meet a user's condition and ours, in order of their ids."""
        if where:
            check_condition(where)
        try:
            return self.frame(f"{units_where(where, columns)} AND ({among}) ORDER BY unit_id")
        except InputError as error:
            raise _bad_condition(where, error) from None

    def no_unit_meets(self, where: str | None) -> InputError:
        """Return the error for a condition that chose nothing, with the values that it could name."""
        if not where:
            return InputError("The lake has no units.")
        message = f"No unit meets `{where}`."
        for column in dict.fromkeys(COMPARED.findall(where)):
            values = self.rows(
                f"{units_where(f'{column} NOT NULL', f'DISTINCT {column}')} ORDER BY 1"
            )
            message += f" The values of {column} are: {some([v for (v,) in values], 12) or 'none'}."
        return InputError(message)

    def _misplaced_column(self, error: Exception, text: str) -> str:
        """Explain a column that is really another table's, or else text without its quotes."""
        if not (missing := re.search(r'Referenced column "(\w+)" (?:was )?not found', str(error))):
            return ""
        column, declared = missing[1], TABLES | VIEWS
        if re.search(rf'=\s*"?{column}\b', text):
            return f"{cause_of(error)}. If you mean text, it takes single quotes: '{column}'."
        for name in dict.fromkeys(["units", "sessions", "cell_types", *self.snapshot.tables]):
            if name in declared:
                columns: Mapping[str, Column] = declared[name].columns
            else:
                columns = self._document(name) if self._document and name in self.names else {}
            key = next((key for key in ("unit_id", "session_id") if key in columns), None)
            if key and column in columns and not re.search(rf"\b{name}\b", text):
                return f"{column} is a column of {name}. Add `JOIN {name} USING ({key})`."
        return ""

    def _with_meanings(self, text: str) -> str:
        """Add each column's unit and meaning to `DESCRIBE name`."""
        match = DESCRIBE.fullmatch(text)
        if not (match and self._document and (name := match[1].lower()) in self.names):
            return text
        rows = [
            (key, column.unit or None, column.meaning)
            for key, column in self._document(name).items()
        ]
        meanings = literal_rows(dict.fromkeys(["column_name", "unit", "meaning"], "VARCHAR"), rows)
        return f"""
            SELECT * EXCLUDE (position)
            FROM (SELECT *, row_number() OVER () AS position FROM (DESCRIBE "{name}"))
            LEFT JOIN ({meanings}) USING (column_name)
            ORDER BY position"""

    def _define_for(self, query: str) -> None:
        with self._defining:
            self._define(" ".join(self.names) if INTROSPECTION.search(query) else query)

    def _define(self, text: str) -> None:
        for word in re.findall(r"\w+", text.lower()):
            if write := self._waiting.pop(word, None):
                try:
                    self._create(word, write())
                except BaseException:
                    self._waiting[word] = write  # The file may be there for the next query.
                    raise

    def _create(self, name: str, definition: str) -> None:
        self._define(LITERAL.sub("", definition))  # A word in a path is no dependency.
        if f"_read_{name}(" in definition:
            from spikelake.catalog.array_views import define_reader

            define_reader(self.connection, self.storage, self.snapshot, name)
        self.connection.execute(f'CREATE VIEW "{name}" AS {definition}')
        self._defined.append(name)


def without_ending(text: str) -> str:
    """Drop closing semicolons and comments, so that the query can stand inside another.

    >>> without_ending("SELECT ';'; -- done")
    "SELECT ';'"
    """
    data = text.encode()  # Tokens are placed in bytes.
    for start, kind in reversed(duckdb.tokenize(text)):
        if kind != duckdb.token_type.comment and data[start:].strip() != b";":
            break
        data = data[:start]
    return data.decode()


def check_condition(condition: str) -> None:
    """Refuse text that is anything more than one SQL expression."""
    try:
        duckdb.SQLExpression(condition)
    except duckdb.Error as error:
        raise _bad_condition(condition, error) from None


def cause_of(error: Exception) -> str:
    """Return DuckDB's message on one line, without its quotation of SQL that the user never wrote."""
    return str(error).split("\n\nLINE")[0].replace("\n", " ")


def _bad_condition(condition: str | None, error: Exception) -> InputError:
    return InputError(f"Cannot choose units by `{condition}`. {cause_of(error)}")
