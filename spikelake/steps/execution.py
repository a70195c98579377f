"""Running pure functions side by side."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# A batch is what one commit publishes: the most that memory holds and that a crash can lose.
BATCH_SPIKES = 40_000_000
BATCH_SESSIONS = 64


def run_all(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply a function to each item on Dask's threads, keeping their order."""
    if len(items) < 2:
        return [function(item) for item in items]
    import dask.threaded

    # A hand-made graph, because `dask.delayed` would search and hash the arguments.
    graph = {("task", index): (partial(function, item),) for index, item in enumerate(items)}
    return list(dask.threaded.get(graph, list(graph)))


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
