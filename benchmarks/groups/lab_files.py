"""From files in the page cache to sorted trains in memory."""

import os
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pynwb import NWBHDF5IO
from spikeinterface.extractors import read_phy

from benchmarks.timing import Row, best_time, threads
from spikelake import Session
from spikelake.sources.format import Declared
from spikelake.sources.nwb import NWB
from spikelake.sources.phy import PHY

SPIKES, CLUSTERS, RATE = 50_000_000, 600, 30_000


def run() -> Iterator[Row]:
    with threads(1), tempfile.TemporaryDirectory() as scratch:
        yield _phy(Path(scratch))
        data = Path(os.environ.get("SPIKELAKE_TEST_DATA", "../shared"), "data/dandi-000006-alm")
        if files := sorted(data.glob("*/*.nwb")):
            yield _nwb(files)


def _phy(folder: Path) -> Row:
    rng = np.random.default_rng(0)
    weights = rng.lognormal(0, 1, CLUSTERS)
    lookup = rng.choice(CLUSTERS, 1 << 20, p=weights / weights.sum()).astype(np.int32)
    np.save(folder / "spike_times.npy", np.cumsum(rng.integers(1, 9, SPIKES)))
    np.save(folder / "spike_clusters.npy", lookup[rng.integers(len(lookup), size=SPIKES)])
    (folder / "params.py").write_text(f"sample_rate = {RATE}.0\n")
    labels = "".join(f"{cluster}\tgood\n" for cluster in range(CLUSTERS))
    (folder / "cluster_group.tsv").write_text(f"cluster_id\tgroup\n{labels}")

    def theirs() -> dict:
        sorting = read_phy(folder)
        return {unit: sorting.get_unit_spike_train(unit) / RATE for unit in sorting.unit_ids}

    def ours() -> Session:
        return Session(**PHY.read(folder, Declared()))

    np.testing.assert_array_equal(ours()[7], theirs()[7])
    task = "A simulated Phy folder, 50 million spikes"
    return Row(task, "SpikeInterface", 1, best_time(theirs, budget=5), best_time(ours), 3)


def _nwb(files: list[Path]) -> Row:
    def with_pynwb(path: Path) -> list[np.ndarray]:
        with warnings.catch_warnings(action="ignore"), NWBHDF5IO(path) as reader:
            file = reader.read()
            file.trials.to_dataframe()
            return [np.sort(times) for times in file.units.to_dataframe(index=True)["spike_times"]]

    def ours(path: Path) -> Session:
        return Session(**NWB.read(path, Declared()))

    np.testing.assert_array_equal(ours(files[0]).spike_times, np.concatenate(with_pynwb(files[0])))
    times = (best_time(lambda read=read: list(map(read, files))) for read in (with_pynwb, ours))
    return Row(f"The {len(files)} real ALM files, with trials", "pynwb", 1, *times, 10)
