import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import distributed
import pytest

import spikelake
from tests.processes import free_ports, started, wait_until
from tests.support import SHAPES, label_with_truth, planted_trains, rows, write_nwb

pytestmark = pytest.mark.skipif(os.name == "nt", reason="ends process groups")
DASK = [sys.executable, "-m", "dask"]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
TABLES = ("units", "spike_stats", "band_power", "predictions")


def test_a_cluster_gives_the_tables_of_threads_though_a_worker_is_killed(lake, tmp_path):
    classes, [port] = tuple(SHAPES) * 2, free_ports(1)
    for day in range(1, 7):
        trains = planted_trains(day, classes)
        write_nwb(tmp_path / f"files/{day}.nwb", trains, subject=f"m{day}", truth=classes)
    address, remote = f"tcp://127.0.0.1:{port}", spikelake.open(tmp_path / "remote")

    def work(own, **where):
        own.ingest(tmp_path / "files", **where)
        own.compute("spike_stats", "band_power", **where)
        label_with_truth(own)
        own.fit("logreg", **where)

    with ExitStack() as stack:
        scheduler = stack.enter_context(
            started([*DASK, "scheduler", "--port", port, *LOOPBACK], tmp_path / "scheduler.log")
        )
        worker = [*DASK, "worker", address, "--nthreads", "1", "--no-nanny", *LOOPBACK]
        workers = {
            name: stack.enter_context(started([*worker, "--name", name], tmp_path / f"{name}.log"))
            for name in "ab"
        }
        client = stack.enter_context(distributed.Client(address, timeout=120, set_as_default=False))
        client.wait_for_workers(2)
        victim = next(a for a, w in client.scheduler_info()["workers"].items() if w["name"] == "a")

        def is_busy():
            return any("store_features" in str(key) for key in client.processing()[victim])

        with ThreadPoolExecutor(1) as pool:
            job = pool.submit(work, remote, scheduler=address)
            wait_until(lambda: is_busy() or job.done(), scheduler, pause=0.005)
            assert not job.done(), job.result()
            workers["a"].kill()
            job.result()
        done = client.run(lambda dask_worker: dask_worker.state.executed_count)
        assert victim not in done
        assert sum(done.values()) > 6

    work(lake)
    for table in TABLES:
        query = f"FROM {table} ORDER BY unit_id"
        assert rows(remote, query) == rows(lake, query), table
    remote.verify()
