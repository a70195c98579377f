"""Other people's SQL: run in worker processes, each killed when its query passes a limit."""

import asyncio
import json
import sys
import time
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import psutil

from spikelake.errors import InputError
from spikelake.web.worker import LARGEST_ANSWER

CHECK_SECONDS = 0.02
MEGABYTE = 1 << 20
TOO_LARGE = "The query was stopped at the limit of {:,} MB of memory. Filter or aggregate sooner."


@dataclass(frozen=True)
class Limits:
    """What one query may take, and how many may run at once. Others wait for their turn."""

    seconds: float = 30.0
    rows: int = 100_000
    memory_mb: int = 2048
    workers: int = 4

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if not 0 < limit < float("inf"):
                raise InputError(f"The limit on {name} must be above 0, not {limit}.")


class Queries:
    """A pool of workers, started when they are needed and reused until one is killed."""

    def __init__(self, path: str, limits: Limits) -> None:
        self.limits, self._path = limits, path
        self._turns = asyncio.Semaphore(limits.workers)
        self._idle: list[Process] = []

    async def run(
        self, sql: str, at: int | str, form: Literal["json", "csv", "cells"], rows: int = 0
    ) -> dict[str, Any]:
        """Return the `version`, `columns`, `numeric` and `body`, and whether it is `truncated`."""
        limits = self.limits
        request = {
            "sql": sql,
            "at": at,
            "format": form,
            "rows": min(rows or limits.rows, limits.rows),
            "seconds": limits.seconds,
            "memory": limits.memory_mb * MEGABYTE,
        }
        async with self._turns:
            worker = await self._worker()
            try:
                reply = json.loads(await self._ask(worker, json.dumps(request)))
            except BaseException:
                await _end(worker)
                raise
            if _memory(worker) > limits.memory_mb * MEGABYTE / 2:  # Or the next query would pay.
                await _end(worker)
            else:
                self._idle.append(worker)
        if "error" in reply:
            exhausted = reply["error"].startswith("Out of Memory")
            raise InputError(TOO_LARGE.format(limits.memory_mb) if exhausted else reply["error"])
        return reply

    async def close(self) -> None:
        while self._idle:
            await _end(self._idle.pop())

    async def _worker(self) -> Process:
        while self._idle:
            if (worker := self._idle.pop()).returncode is None:
                return worker
        # -P keeps the working folder, which may hold anything, off the import path.
        command = (sys.executable, "-P", "-m", "spikelake.web.worker", self._path)
        worker = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, limit=2 * LARGEST_ANSWER
        )
        assert worker.stdout
        await worker.stdout.readline()  # Its start does not count against the query's time.
        return worker

    async def _ask(self, worker: Process, request: str) -> bytes:
        assert worker.stdin and worker.stdout
        worker.stdin.write(f"{request}\n".encode())
        deadline = time.monotonic() + self.limits.seconds
        reading = asyncio.ensure_future(worker.stdout.readline())
        try:
            while not (await asyncio.wait([reading], timeout=CHECK_SECONDS))[0]:
                if _memory(worker) > self.limits.memory_mb * MEGABYTE:
                    raise InputError(TOO_LARGE.format(self.limits.memory_mb))
                if time.monotonic() > deadline:
                    raise InputError(
                        f"The query was stopped at the limit of {self.limits.seconds:g} s. "
                        "Narrow it, or run it with `spikelake sql`."
                    )
        finally:
            reading.cancel()
        if not (line := reading.result()).endswith(b"\n"):
            raise InputError("The query ended its process. The server's output may say why.")
        return line


def _family(worker: Process) -> list[psutil.Process]:
    # On Windows, the Python of a virtual environment only launches the real one.
    process = psutil.Process(worker.pid)
    return [*(process.children() if sys.platform == "win32" else ()), process]


def _memory(worker: Process) -> int:
    try:
        return sum(process.memory_info().rss for process in _family(worker))
    except psutil.Error:
        return 0


async def _end(worker: Process) -> None:
    if worker.returncode is None:
        with suppress(psutil.Error):
            for process in _family(worker):
                process.kill()
    await worker.communicate()
