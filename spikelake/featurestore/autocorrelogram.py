"""How a unit's own spikes follow each of its spikes."""

from functools import partial

import numpy as np
from pydantic import PositiveFloat

from spikelake.compiled import kernel
from spikelake.featurestore.binning import BinSize, slack, spikes_within, whole_bins
from spikelake.featurestore.context import Context
from spikelake.featurestore.feature import (
    ArrayPlan,
    check_size,
    finest_bin,
    need_intervals,
    register,
)
from spikelake.featurestore.responses import ratio
from spikelake.session import Session
from spikelake.trains import SpikeTrains

DEFAULT_BINS = 100


class CorrelogramParameters(Context):
    """By default 100 bins of 1 ms, or of one imaging frame. `counts` gives pairs, not hertz."""

    bin_size: BinSize | None = None
    max_lag: PositiveFloat | None = None
    counts: bool = False


@register(version=1, unit="Hz")
def autocorrelogram(session: Session, parameters: CorrelogramParameters) -> ArrayPlan:
    """The rate of a unit's later spikes at each lag after one (unit, lag)."""
    need_intervals(session)
    size = parameters.bin_size or finest_bin(session)
    n_bins = max(1, whole_bins(0, parameters.max_lag, size)) if parameters.max_lag else DEFAULT_BINS
    check_size(n_bins)
    edges = (size * np.arange(n_bins + 1)).round(12)
    return ArrayPlan(
        partial(autocorrelograms, bin_size=size, n_bins=n_bins, counts=parameters.counts),
        sizes={"lag": n_bins},
        coords={
            "lag": ("lag", (edges[:-1] + size / 2).round(12), {"units": "s"}),
            "bin_left": ("lag", edges[:-1]),
            "bin_right": ("lag", edges[1:]),
        },
        attrs={"units": "pairs" if parameters.counts else "Hz", "bin_size": size},
    )


def autocorrelograms(
    trains: SpikeTrains, *, bin_size: float, n_bins: int, counts: bool = False
) -> np.ndarray:
    """Count pairs of distinct times within one observed interval, by their lag from 0."""
    pairs, spikes = np.zeros((len(trains), n_bins), np.int64), np.zeros((len(trains), 1))
    _count_pairs(*trains.arrays, bin_size, pairs, spikes)
    return pairs if counts else ratio(pairs, spikes * bin_size)


@kernel
def _count_pairs(
    times: np.ndarray,
    offsets: np.ndarray,
    observed: np.ndarray,
    observed_offsets: np.ndarray,
    bin_size: float,
    pairs: np.ndarray,
    spikes: np.ndarray,
) -> None:
    n_bins, scale = pairs.shape[1], 1 / bin_size
    for unit in range(len(pairs)):
        high, row = offsets[unit], pairs[unit]
        for piece in range(observed_offsets[unit], observed_offsets[unit + 1]):
            start, stop = observed[piece, 0], observed[piece, 1]
            low, high = spikes_within(times, high, offsets[unit + 1], start, stop)
            spikes[unit, 0] += high - low
            rounding = slack(max(abs(start), abs(stop)))
            for first in range(low, high):
                for second in range(first + 1, high):
                    lag = times[np.uint64(second)] - times[np.uint64(first)]
                    position = (lag + rounding) * scale
                    if position >= n_bins:
                        break
                    row[np.uint32(position)] += lag > 0
