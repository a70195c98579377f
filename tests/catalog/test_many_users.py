"""Real processes on one lake. SPIKELAKE_TEST_KILLS sets how many crashes are tried."""

import os
import random
import time
from contextlib import contextmanager

import pytest

import spikelake
from tests.catalog import workers
from tests.support import rows, value

pytestmark = pytest.mark.skipif(os.name == "nt", reason="forks its processes")
WRITERS, READERS, ROUNDS = 8, 4, 2


@contextmanager
def running(processes):
    for process in processes:
        process.start()
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.join()


def start_lake(path):
    lake = spikelake.open(path)
    lake.add([workers.session("shared", 0, 2), workers.session("still", 0, 3)])
    lake.compute("spike_stats")
    return lake


@pytest.mark.parametrize("place", ["lake", "s3_lake"])
def test_eight_writers_and_four_readers_lose_nothing_and_see_nothing_mixed(place, request):
    found, forks = request.getfixturevalue(place), workers.context()
    lake = start_lake(getattr(found, "path", found))
    stop, seen = forks.Event(), forks.Value("i")

    def process(function, *arguments):
        return forks.Process(
            target=workers.with_environment,
            args=(dict(os.environ), function, lake.path, *arguments),
        )

    writers = [process(workers.write, writer, ROUNDS) for writer in range(WRITERS)]
    others = [
        *(process(workers.read, stop, seen) for _ in range(READERS)),
        process(workers.collect, stop),
    ]
    with running([*writers, *others]):
        for writer in writers:
            writer.join()
        stop.set()
        for other in others:
            other.join()
        assert [own.exitcode for own in (*writers, *others)] == [0] * (WRITERS + READERS + 1)
    assert seen.value >= READERS
    assert value(lake, "SELECT count(*) FROM runs WHERE step = 'add'") == 1 + 2 * WRITERS * ROUNDS
    assert (
        value(lake, "SELECT count(*) FROM spike_stats WHERE unit_id LIKE 'local/w%'")
        == 2 * WRITERS * ROUNDS
    )
    assert value(lake, "SELECT count(*) FROM runs WHERE step = 'gc'") > 0
    assert lake.database().snapshot.checkpoint > 0
    assert "all sound" in lake.verify().results[0]


def test_random_kills_leave_the_lake_sound(lake):
    forks, rng, lake = workers.context(), random.Random(0), start_lake(lake.path)
    for seed in range(int(os.environ.get("SPIKELAKE_TEST_KILLS", "4"))):
        ready, before = forks.Event(), lake.version
        with running([forks.Process(target=workers.churn, args=(lake.path, seed, ready))]):
            assert ready.wait(120)
            time.sleep(rng.uniform(0, 0.5))
        fresh = spikelake.open(lake.path)
        assert fresh.version > before
        assert "all sound" in fresh.verify().results[0]
        if "spike_stats" in fresh.database().names:
            assert rows(fresh, workers.MIXED) == [(0,)]
