"""A simulated lake of 1 million units, 2,000 sessions and 5,000 commits."""

import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import duckdb
import pandas as pd

import spikelake
from benchmarks.large_lake import build, million_units, simulated_session
from benchmarks.timing import CORES, SPIKELAKE, Row, best_time, cost

TABLES = ("units", "spike_stats", "cell_types")
JOIN = """
    SELECT area, label, count(*), round(avg(firing_rate), 6), round(avg(cv2), 6)
    FROM units JOIN spike_stats USING (unit_id) JOIN cell_types USING (unit_id)
    GROUP BY ALL ORDER BY ALL"""
SMALL = "A lake of 20 sessions"


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        yield from measure(Path(scratch), million_units())


def measure(scratch: Path, large: str) -> Iterator[Row]:
    small = build(scratch / "small", 20).path
    for table in TABLES:
        spikelake.open(large).export(scratch / f"{table}.parquet", sql=f"FROM {table}")

    def bare() -> list[tuple]:
        connection = duckdb.connect()
        for table in TABLES:
            connection.read_parquet(str(scratch / f"{table}.parquet")).create_view(table)
        return connection.sql(JOIN).fetchall()

    def ours() -> list[tuple]:
        return spikelake.open(large).database().rows(JOIN)

    assert ours() == bare()
    yield Row(
        "Joining units, features and cell types",
        "DuckDB on single files",
        CORES,
        best_time(bare),
        best_time(ours),
        0.5,
    )

    numbers, table = itertools.count(10_000), scratch / "spikes.parquet"

    def add(lake: str) -> None:
        spikelake.open(lake).add(simulated_session(next(numbers)))

    def ingest(lake: str) -> None:
        times = simulated_session(number := next(numbers)).spike_times
        path = table.with_stem(f"day{number}")
        pd.DataFrame({"unit_id": range(len(times)), "spike_time": times}).floordiv(
            [20, 1e-6]
        ).to_parquet(path)
        cost(*SPIKELAKE, "ingest", path, "--time-unit", "us", "--lake", lake)

    tasks: dict[str, tuple[Callable[[str], object], int]] = {
        "Opening it and counting sessions, in Python": (
            lambda lake: spikelake.open(lake).sql("SELECT count(*) FROM sessions"),
            15,
        ),
        "The same, by command": (
            lambda lake: cost(*SPIKELAKE, "sql", "SELECT count(*) FROM sessions", "--lake", lake),
            7,
        ),
        "Adding a session, in Python": (add, 32),
        "Adding a session, by command": (ingest, 4),
    }
    for task, (work, repeats) in tasks.items():
        yield Row(
            task, SMALL, CORES, *(_mean_time(work, lake, repeats) for lake in (small, large)), 0.5
        )


def _mean_time(work: Callable[[str], object], lake: str, repeats: int) -> float:
    """The mean, not the best, so that the commit that writes a checkpoint counts."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work(lake)
        times.append(time.perf_counter() - start)
    return statistics.mean(times)
