"""How everything is timed and shown."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import dask.config
import psutil
from threadpoolctl import threadpool_limits

CORES = os.cpu_count() or 1
SPIKELAKE = (sys.executable, "-m", "spikelake")
HEADER = ("Task", "Peer", "Threads", "Peer's time", "Our time", "Ratio", "Target")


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
        times = (duration(self.peer_seconds), duration(self.our_seconds))
        shown = f"{ratio:,.0f}x" if ratio >= 20 else f"{ratio:.3g}x"
        return line(self.task, self.peer, self.threads, *times, shown, verdict)


def line(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def heading(*cells: str) -> str:
    return f"{line(*cells)}\n|{'---|' * len(cells)}"


def size_row(task: str, peer: str, theirs: int, ours: int, most: float) -> str:
    """Compare bytes. Here the ratio is ours over theirs."""
    verdict = f"at most {most:g}x" + ("" if ours <= most * theirs else " MISSED")
    sizes = (f"{size / 1e6:,.0f} MB" for size in (theirs, ours))
    return line(task, peer, CORES, *sizes, f"{ours / theirs:.3g}x", verdict)


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str


def cost(*command: object, cwd: Path | None = None, cores: int | None = None) -> Cost:
    """Run a program, watching the memory that it and its children hold together."""
    with tempfile.TemporaryFile("w+", encoding="utf-8") as log, ThreadPoolExecutor(1) as waiter:
        start, peak = time.perf_counter(), 0
        child = subprocess.Popen(list(map(str, command)), cwd=cwd, stdout=log, stderr=log)
        process = psutil.Process(child.pid)
        if cores:
            process.cpu_affinity(process.cpu_affinity()[:cores])
        ended = waiter.submit(lambda: (child.wait(), time.perf_counter()))
        while not wait([ended], timeout=0.05).done:
            peak = max(peak, _resident(process))
        status, stop = ended.result()
        log.seek(0)
        output = log.read()
    if status:
        raise RuntimeError(f"{command} failed:\n{output}")
    return Cost(stop - start, peak, output)


def _resident(process: psutil.Process) -> int:
    """Add up a family of processes, counting the libraries that they share once."""
    with suppress(psutil.Error):
        used = [member.memory_info() for member in (process, *process.children(recursive=True))]
        shared = [getattr(memory, "shared", 0) for memory in used]
        return sum(memory.rss for memory in used) - sum(shared) + max(shared)
    return 0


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


def duration(seconds: float) -> str:
    return (
        f"{seconds:,.0f} s"
        if seconds >= 99
        else f"{seconds:.3g} s"
        if seconds >= 0.9995
        else f"{seconds * 1000:.3g} ms"
    )
