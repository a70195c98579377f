"""How everything is timed and shown."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import dask.config
from threadpoolctl import threadpool_limits

CORES = os.cpu_count() or 1


@dataclass(frozen=True)
class Row:
    """One comparison. The ratio is the peer's time over ours, so more is better."""

    task: str
    peer: str
    threads: int
    peer_seconds: float
    our_seconds: float
    target: float

    def __str__(self) -> str:
        ratio = self.peer_seconds / self.our_seconds
        verdict = f"{self.target:.3g}x" + ("" if ratio >= self.target else " MISSED")
        times = (_duration(self.peer_seconds), _duration(self.our_seconds))
        shown = f"{ratio:,.0f}x" if ratio >= 20 else f"{ratio:.3g}x"
        return (
            f"| {' | '.join((self.task, self.peer, str(self.threads), *times, shown, verdict))} |"
        )


def best_time(work: Callable[[], object], *, budget: float = 1.5, most: int = 15) -> float:
    """Return the shortest of several runs: as many as fit in `budget` seconds, at least one."""
    times: list[float] = []
    while not times or (sum(times) < budget and len(times) < most):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Limit Dask, BLAS and OpenMP to this many threads."""
    with dask.config.set(num_workers=count), threadpool_limits(count):
        yield


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"
