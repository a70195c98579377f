"""Run a pipeline file on workers that Slurm starts. Needs dask-jobqueue and cryptography.

    python deploy/slurm.py spikelake.toml --queue short --interface ib0 --jobs 8

The nodes must see this environment, the lake and the recordings at the same paths.
"""

import argparse
from pathlib import Path

from dask_jobqueue import SLURMCluster
from distributed.security import Security


def cluster(queue: str, interface: str) -> SLURMCluster:
    return SLURMCluster(
        queue=queue,
        interface=interface,
        cores=8,
        processes=1,  # The kernels release the GIL, so threads share one process's memory.
        memory="32GB",
        walltime="04:00:00",
        job_script_prologue=["umask 002"],
        scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        # Whoever reaches a Dask scheduler can run code as you, so it asks for a fresh key.
        security=Security.temporary(),
        shared_temp_directory=".",
    )


if __name__ == "__main__":
    from spikelake import Lake
    from spikelake.flows.document import default_lake

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--queue", required=True)
    parser.add_argument("--interface", required=True, help="the network that the nodes share")
    parser.add_argument("--jobs", type=int, default=4)
    given = parser.parse_args()
    with cluster(given.queue, given.interface) as workers:
        workers.scale(jobs=given.jobs)
        print(Lake(default_lake(given.file)).run(given.file, scheduler=workers))
