"""The time in which a population's units were all observed, in whole bins."""

import numpy as np

from spikelake.featurestore.binning import slack
from spikelake.trains import SpikeTrains


def observed_bins(
    trains: SpikeTrains, units: np.ndarray, origin: float, bin_size: float, limits: np.ndarray
) -> list[np.ndarray]:
    """Return each unit's `[first, stop)` runs of bins that were observed and within `limits`."""
    observations, runs = list(trains.observations()), []
    for unit in units:
        starts, stops = np.clip(observations[unit], *limits).T
        rounding = 2 * slack(abs(origin) + np.abs(np.r_[starts, stops]).max(initial=0))
        firsts = np.ceil((starts - origin - rounding) / bin_size)
        ends = np.floor((stops - origin + rounding) / bin_size)
        runs.append(np.column_stack([firsts, ends])[ends > firsts].astype(np.int64))
    return runs


def shared_bins(runs: list[np.ndarray], most: int | None = None) -> np.ndarray:
    """Return the runs that every unit has, cut to the first `most` bins.

    >>> shared_bins([np.array([[0, 5], [7, 20]]), np.array([[2, 30]])], 6).tolist()
    [[2, 5], [7, 10]]
    """
    firsts, stops = np.sort(np.concatenate(runs), axis=0).T
    # A unit's own runs are disjoint, so all n units are present only where n runs overlap.
    firsts = firsts[len(runs) - 1 :]
    shared = np.column_stack([firsts, stops[: len(firsts)]])
    shared = shared[shared[:, 1] > shared[:, 0]]
    if most is not None:
        shared[:, 1] -= np.maximum(0, np.cumsum(shared[:, 1] - shared[:, 0]) - most)
    return shared[shared[:, 1] > shared[:, 0]]
