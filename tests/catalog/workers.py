"""What the processes of the concurrency and crash tests do. They are forked from one parent."""

import multiprocessing
import os
from contextlib import contextmanager

import spikelake
from spikelake import Session, SpikelakeError
from spikelake.catalog import checkpoints

# Features that were computed from other spikes than those beside them, and units without a session.
MIXED = """
    SELECT (SELECT count(*) FROM spike_stats LEFT JOIN units USING (unit_id)
            WHERE n_spikes IS DISTINCT FROM round(firing_rate * 100))
         + abs((SELECT count(*) FROM units) - (SELECT sum(n_units) FROM sessions))"""


def context():
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload(
        ["tests.catalog.workers", "spikelake.sources.publishing", "spikelake.featurestore.compute"]
    )
    return forks


def with_environment(variables, function, *arguments):
    os.environ.update(variables)
    function(*arguments)


def session(name, mark, n_spikes):
    return Session(name, [[mark + n / 64 for n in range(n_spikes)]] * 2, observed=[(0, 100)])


def write(path, writer, rounds):
    checkpoints.EVERY = 8
    lake = spikelake.open(path)
    for number in range(rounds):
        lake.add(session(f"w{writer}-{number}", writer + 1, 2 + number))
        # All writers fight over this one, too.
        lake.add(session("shared", writer + 20, 3 + writer + number), replace="local/shared")
        done = False
        while not done:
            with _unless_collected():
                lake.compute(
                    "spike_stats",
                    where=f"session_id IN ('local/shared', 'local/w{writer}-{number}')",
                )
                done = True


def read(path, stop, seen):
    for _ in _until(stop, 0.2):
        with _unless_collected():
            [(mixed,)] = spikelake.open(path).database().rows(MIXED)
            assert mixed == 0
            with seen.get_lock():
                seen.value += 1


def collect(path, stop):
    for _ in _until(stop, 0.5):
        spikelake.open(path).gc(keep_days=0, apply=True)


def _until(stop, pause):
    """Give a turn after each pause, and one more at the end, however soon that comes."""
    while not stop.wait(pause):
        yield
    yield


@contextmanager
def _unless_collected():
    """Keeping no days at all, `gc` may take a version that is being read. That must be an error."""
    try:
        yield
    except SpikelakeError as error:
        assert "spikelake verify" in str(error)


def churn(path, seed, ready):
    """Write, compact and collect until killed."""
    checkpoints.EVERY = 4
    lake = spikelake.open(path)
    for number in range(10_000):
        lake.add(session("shared", 50 + seed / 1000, 2 + number % 50), replace="local/shared")
        lake.compute("spike_stats", "isi_histogram")
        ready.set()
        lake.label("k", sql="SELECT unit_id, n_spikes AS label FROM units")
        if number % 3 == 2:
            lake.gc(keep_days=0, apply=True)
