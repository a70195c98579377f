"""Stretches of a session's time, cut into bins and laid end to end."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from spikelake.featurestore.binning import MISSING
from spikelake.featurestore.windows import count_in_windows
from spikelake.models.encoding.signals import Signal
from spikelake.series import TimeSeries
from spikelake.trains import SpikeTrains

# In bins. A frame that rounding has moved off a bin's edge by less than this is put back.
SNAP = 1e-4


@dataclass(frozen=True)
class Timeline:
    """Stretch `i` has `sizes[i]` bins from `starts[i]` seconds.

    `gap` missing bins follow each stretch, so that no filter reaches from one into the next.
    """

    starts: np.ndarray
    sizes: np.ndarray
    bin_size: float
    gap: int

    @cached_property
    def _stretches(self) -> list[tuple[float, int, int]]:
        offsets = np.cumsum(self.sizes + self.gap) - self.sizes - self.gap
        return list(zip(self.starts.tolist(), self.sizes.tolist(), offsets.tolist(), strict=True))

    @property
    def n_bins(self) -> int:
        return int((self.sizes + self.gap).sum())

    @cached_property
    def real(self) -> np.ndarray:
        """The positions of the bins that are not gaps."""
        return np.concatenate([offset + np.arange(size) for _, size, offset in self._stretches])

    @property
    def times(self) -> np.ndarray:
        """The centre of each real bin, in seconds."""
        centres = [start + self.bin_size * (np.arange(n) + 0.5) for start, n, _ in self._stretches]
        return np.concatenate(centres)

    def counts(self, trains: SpikeTrains, unit: int) -> np.ndarray:
        """Count one unit's spikes, with NaN in each bin that was not wholly observed."""
        own, counts = trains.block(unit, unit + 1), np.full(self.n_bins, np.nan)
        for start, size, offset in self._stretches:
            found = count_in_windows(
                own, starts=np.array([start]), bin_size=self.bin_size, n_bins=size
            )[0, 0]
            counts[offset : offset + size] = np.where(found == MISSING, np.nan, found)
        return counts

    def signal(self, series: TimeSeries) -> Signal:
        """Average a series over each bin. A bin that it does not wholly cover is missing."""
        edges, flat = (
            np.r_[series.times, series.stop_time],
            series.values.reshape(len(series.times), -1),
        )
        starts, levels = [], []
        for start, size, offset in self._stretches:
            first = max(0, int(np.searchsorted(edges, start, side="right")) - 1)
            last = int(np.searchsorted(edges, start + size * self.bin_size))
            runs, means = _average(
                (edges[first : last + 1] - start) / self.bin_size, flat[first:last], size
            )
            starts += [offset + runs, np.array([offset + size])]
            levels += [means, np.full((1, flat.shape[1]), np.nan)]
        values = np.concatenate(levels).reshape(-1, *series.values.shape[1:])
        del levels, means  # A movie is large enough for one more copy to matter.
        return Signal.from_runs(np.concatenate(starts), values, self.n_bins)


def _average(edges: np.ndarray, samples: np.ndarray, n_bins: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the bins at which the mean of samples between `edges` can change, and that mean."""
    nearest = edges.round()
    edges = np.where(np.abs(edges - nearest) < SNAP, nearest, edges).clip(0, n_bins)
    runs = np.unique(np.r_[0, np.floor(edges), np.ceil(edges)])
    runs = runs[runs < n_bins]
    # Cut time wherever a sample or a run's first bin begins or ends, and weigh those pieces.
    cuts = np.unique(np.r_[edges, runs, runs + 1])
    run = np.searchsorted(runs, cuts[:-1], side="right") - 1
    sample = np.searchsorted(edges, cuts[:-1], side="right") - 1
    counted = (cuts[:-1] < runs[run] + 1) & (sample >= 0) & (sample < len(samples))
    weights = sparse.csr_array(
        (np.diff(cuts)[counted], (run[counted], sample[counted])), shape=(len(runs), len(samples))
    )
    means = weights @ samples.astype(np.float64, copy=False)
    means[weights.sum(axis=1) < 1 - SNAP] = np.nan
    return runs.astype(np.int64), means
