"""One version of a lake as pages read it. A version never changes, so answers can be kept."""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial, wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import duckdb

from spikelake.catalog.log import Catalog
from spikelake.catalog.schema import TABLES, VIEWS
from spikelake.catalog.snapshot import Snapshot
from spikelake.catalog.sql import Database
from spikelake.catalog.storage import Storage
from spikelake.catalog.views import array_names
from spikelake.hashing import hash_values
from spikelake.lake import Lake

RECENT_ANSWERS = 128
Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


class Rows(NamedTuple):
    """A query's result, in which NULL is None."""

    columns: list[str]
    rows: list[tuple]

    def __bool__(self) -> bool:
        return bool(self.rows)

    @property
    def records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]

    @property
    def filled(self) -> "Rows":
        """The same without the columns that are wholly NULL."""
        kept = [n for n in range(len(self.columns)) if any(r[n] is not None for r in self.rows)]
        return Rows([self.columns[n] for n in kept], [tuple(r[n] for n in kept) for r in self.rows])

    @property
    def firsts(self) -> list[Any]:
        return [row[0] for row in self.rows]


class Memory:
    """Does each piece of work once, however many threads ask for it at the same time."""

    def __init__(self, size: float = math.inf) -> None:
        self._size, self._lock = size, threading.Lock()
        self._answers: OrderedDict[tuple, tuple[threading.Lock, list]] = OrderedDict()

    def get(self, key: tuple, work: Callable[[], Answer]) -> Answer:
        with self._lock:
            lock, answer = self._answers.setdefault(key, (threading.Lock(), []))
            self._answers.move_to_end(key)
            if len(self._answers) > self._size:
                self._answers.popitem(last=False)
        try:
            with lock:
                if not answer:
                    answer.append(work())
                return answer[0]
        except BaseException:
            with self._lock:
                self._answers.pop(key, None)
            raise


class Edition:
    """A snapshot that any number of threads may read.

    What is known of the whole lake is `lasting`. There is no end to units and colourings, so
    only the `recent` ones are kept.
    """

    def __init__(self, storage: Storage, snapshot: Snapshot) -> None:
        self.storage, self.snapshot, self.version = storage, snapshot, snapshot.version
        self.lasting, self.recent = Memory(), Memory(RECENT_ANSWERS)
        self._database, self._reading = Database(storage, snapshot), threading.Lock()
        self._cursors, self._opening = self._database.connection.cursor(), threading.Lock()
        self.names = self._database.names

    @contextmanager
    def database(self) -> Iterator[Database]:
        with self._reading:
            yield self._database

    def read(self, query: str) -> Rows:
        """Query the lake's own tables."""
        with self.database() as database, database.query(query) as result:
            return Rows([], []) if result is None else Rows(result.columns, result.fetchall())

    def copy(self, query: str) -> str:
        """Keep a query's result in memory, and return the name under which `search` finds it."""
        name = f"_copy_{hash_values(query)[:16]}"
        self.lasting.get((name,), partial(self.read, f"CREATE TABLE {name} AS {query}"))
        return name

    def search(self, query: str, values: Sequence[Any] = ()) -> Rows:
        """Query copies. Unlike `read`, this opens no file and waits for no other thread."""
        with self.cursor() as cursor:
            rows = cursor.execute(query, values).fetchall()
            return Rows([column[0] for column in cursor.description], rows)

    def cursor(self) -> duckdb.DuckDBPyConnection:
        with self._opening:
            return self._cursors.cursor()

    @cached_property
    def feature_tables(self) -> list[str]:
        """The features that have a row for each unit."""
        return sorted(set(self.names) - {*TABLES, *VIEWS, *array_names(self.snapshot)})

    @property
    def catalog(self) -> Catalog:
        """A catalog that stays at this version, for a model's own figures."""
        return _Pinned(self.storage, self.snapshot)


Reader = Callable[Concatenate[Edition, Arguments], Answer]


def lasting(work: Reader[Arguments, Answer]) -> Reader[Arguments, Answer]:
    """Keep all of a function's answers with the edition that is its first argument."""
    return _kept(work, "lasting")


def recent(work: Reader[Arguments, Answer]) -> Reader[Arguments, Answer]:
    """The same, for as long as an answer is among the recently used."""
    return _kept(work, "recent")


def _kept(work: Reader[Arguments, Answer], memory: str) -> Reader[Arguments, Answer]:
    @wraps(work)
    def recall(edition: Edition, /, *given: Arguments.args, **named: Arguments.kwargs) -> Answer:
        key = (work, given, *named.items())
        return getattr(edition, memory).get(key, partial(work, edition, *given, **named))

    return recall


class Editions:
    """Follows a lake from commit to commit, or stays at the version of a frozen one."""

    def __init__(self, lake: Lake) -> None:
        self._lake, self._lock = lake, threading.Lock()
        self._current: Edition | None = None

    def current(self) -> Edition:
        with self._lock:
            snapshot = self._lake._snapshot()
            if self._current is None or self._current.version != snapshot.version:
                self._current = Edition(self._lake._catalog.storage, snapshot)
            return self._current


class _Pinned(Catalog):
    def __init__(self, storage: Storage, snapshot: Snapshot) -> None:
        self.storage, self._pinned = storage, snapshot

    def snapshot(self, *_: Any, **__: Any) -> Snapshot:
        return self._pinned
