"""Whole commands, on a lake of 35 simulated sessions with all their features."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import spikelake
from benchmarks.timing import CORES, Row, best_time
from benchmarks.workload import gamma_session


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        lake = spikelake.open(folder)
        for number in range(35):
            lake.add(gamma_session(4, 30_000, 1500 + number, trials={"start_time": [0, 5, 10]}))
        lake.compute()
        script = Path(sys.executable).with_name("spikelake")
        query = [script, "sql", "select count(*) from units", "--lake", folder]
        peer, ours = (
            best_time(partial(subprocess.run, command, check=True, capture_output=True))
            for command in ([sys.executable, "-c", "import duckdb"], query)
        )
        yield Row("`spikelake sql`, counting units", "`import duckdb`", CORES, peer, ours, 1 / 3)
