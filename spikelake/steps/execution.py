"""Running pure functions side by side."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from spikelake.errors import InputError, SpikelakeError

Item = TypeVar("Item")
Result = TypeVar("Result")

# A batch is what one commit publishes: the most that memory holds and that a crash can lose.
BATCH_SPIKES = 40_000_000
BATCH_SESSIONS = 64
CONNECT_SECONDS = 10
_cluster: ContextVar[Any] = ContextVar("cluster", default=None)


def run_all(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply a function to each item on Dask's threads, keeping their order."""
    if len(items) < 2:
        return [function(item) for item in items]
    import dask.threaded

    # A hand-made graph, because `dask.delayed` would search and hash the arguments.
    graph = {("task", index): (partial(function, item),) for index, item in enumerate(items)}
    return list(dask.threaded.get(graph, list(graph)))


def run_tasks(tasks: Sequence[Callable[[], Result]], advance: Callable[[], None]) -> list[Result]:
    """Run whole jobs, on the cluster inside `on_cluster` and else on threads.

    A task should carry paths and return little, since both travel.
    """

    def run(task: Callable[[], Result]) -> Result:
        result = task()
        advance()
        return result

    if (client := _cluster.get()) is None:
        return run_all(run, tasks)
    import distributed

    futures = [client.submit(task, pure=False) for task in tasks]
    for _ in distributed.as_completed(futures, loop=client.loop):
        advance()
    try:
        return client.gather(futures)
    except distributed.KilledWorker as error:
        raise SpikelakeError(
            f"A task killed every worker that tried it, perhaps for lack of memory. {error}"
        ) from None


def is_on_cluster() -> bool:
    return _cluster.get() is not None


@contextmanager
def on_cluster(address: Any) -> Iterator[None]:
    """Send `run_tasks` to a Dask cluster, or the scheduler at an address. None changes nothing."""
    if address is None:
        yield
        return
    import distributed

    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address} ({error}). Start one.") from None
    token = _cluster.set(client)
    try:
        yield
    finally:
        _cluster.reset(token)
        client.close()


def batches(items: Iterable[Item], spikes: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Group sessions into batches. One that is too large by itself goes alone."""
    batch: list[Item] = []
    load = 0
    for item in items:
        if batch and (load + spikes(item) > BATCH_SPIKES or len(batch) == BATCH_SESSIONS):
            yield batch
            batch, load = [], 0
        batch.append(item)
        load += spikes(item)
    if batch:
        yield batch
