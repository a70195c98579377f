"""One version of a lake as pages read it. A version never changes, so answers can be kept."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial, wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from spikelake.catalog.schema import TABLES, VIEWS
from spikelake.catalog.sql import Database
from spikelake.catalog.views import array_names
from spikelake.lake import Lake

ANSWERS_KEPT = 256
# Each query uses every core, so more at once would only add their memory together.
_TURNS = threading.Semaphore(3)
Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")
Other = TypeVar("Other")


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


class Edition:
    """A snapshot that any number of threads may read, with the answers that were last asked for."""

    def __init__(self, database: Database) -> None:
        self.storage, self.snapshot, self.names = (
            database.storage,
            database.snapshot,
            database.names,
        )
        self.version, self.cursor = self.snapshot.version, database.cursor
        self._answers: OrderedDict[tuple, tuple[threading.Lock, list]] = OrderedDict()
        self._lock = threading.Lock()

    def read(self, query: str) -> Rows:
        with _TURNS, self.cursor().query(query) as result:
            assert result is not None
            return Rows(result.columns, result.fetchall())

    def recall(self, key: tuple, work: Callable[[], Answer]) -> Answer:
        """Do a piece of work once, however many threads ask for it at the same time."""
        with self._lock:
            lock, answer = self._answers.setdefault(key, (threading.Lock(), []))
            self._answers.move_to_end(key)
            if len(self._answers) > ANSWERS_KEPT:
                self._answers.popitem(last=False)
        with lock:
            if not answer:
                answer.append(work())
            return answer[0]

    @cached_property
    def feature_tables(self) -> list[str]:
        """The features that have a row for each unit."""
        return sorted(set(self.names) - {*TABLES, *VIEWS, *array_names(self.snapshot)})


Reader = Callable[Concatenate[Edition, Arguments], Answer]


def kept(work: Reader[Arguments, Answer]) -> Reader[Arguments, Answer]:
    """Keep a function's answers with the edition that is its first argument."""

    @wraps(work)
    def recall(edition: Edition, /, *given: Arguments.args, **named: Arguments.kwargs) -> Answer:
        key = (work, given, *named.items())
        return edition.recall(key, partial(work, edition, *given, **named))

    return recall


def side_by_side(queries: Callable[[], Answer], rest: Callable[[], Other]) -> tuple[Answer, Other]:
    """Do work that is mostly Python's while DuckDB, which does not hold it up, does the other."""
    with ThreadPoolExecutor(1) as pool:
        answer, other = pool.submit(queries), rest()
    return answer.result(), other


class Editions:
    """Follows a lake from commit to commit, or stays at the version of a frozen one."""

    def __init__(self, lake: Lake) -> None:
        self._lake, self._lock = lake, threading.Lock()
        self._current = Edition(lake.database())

    def current(self) -> Edition:
        with self._lock:
            # A new checkpoint counts too, since `gc` takes the index that came before it.
            if (database := self._lake.database()).snapshot is not self._current.snapshot:
                self._current = Edition(database)
            return self._current
