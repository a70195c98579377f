"""1,261 simulated units in 13 sessions of the Allen Brain Observatory's gratings and scenes."""

import tempfile
from collections.abc import Iterator

import spikelake
from benchmarks.timing import CORES, Row, best_time
from tests.models.manifold.simulated import observatory_session

AIM_SECONDS = 300


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        lake = spikelake.open(folder)
        for seed in range(13):
            lake.add(observatory_session(seed, 97, repeats=(15, 50, 50)))
        seconds = best_time(lambda: lake.fit("manifold", figures=f"{folder}/figures"), most=1)
        [(n_units,)] = lake.database().rows("SELECT n_units FROM manifolds")
        task = f"`fit manifold` of {n_units:,} units: features, ranks 2-40 x 20 starts, figures"
        yield Row(task, "The aim", CORES, AIM_SECONDS, seconds, 1)
