"""A unit as one row of numbers, in four families, on the same axes for every session.

Curves are averaged in bins that widen with the lag, and divided by the unit's or the population's
mean rate, so that they describe shape and carry over between recordings.
"""

from collections.abc import Mapping
from typing import NamedTuple
from zlib import crc32

import numpy as np

from spikelake.featurestore.responses import ratio


class Curves(NamedTuple):
    """Values (..., bin), at the evenly spaced `centres` of their bins."""

    values: np.ndarray
    centres: np.ndarray

    def between(self, edges: np.ndarray) -> np.ndarray:
        """Return the mean of what is known between each pair of edges."""
        half = np.ptp(self.centres) / max(1, len(self.centres) - 1) / 2
        left, right = self.centres[:, None] - half, self.centres[:, None] + half
        overlap = (np.minimum(right, edges[1:]) - np.maximum(left, edges[:-1])).round(12).clip(0)
        return ratio(np.nan_to_num(self.values) @ overlap, ~np.isnan(self.values) @ overlap)


def _widening(last: int, count: int) -> np.ndarray:
    return np.unique(np.r_[0, np.geomspace(1, last, count).round()])


def _both_ways(last: int, count: int) -> np.ndarray:
    edges = _widening(last, count) + 0.5
    return np.r_[-edges[::-1], edges]


N_STATISTICS, INTERVAL_BINS, COARSE_BINS, HARMONICS = 18, 240, 48, 13
QUANTILES = np.array([0.2, 0.5, 1, 2, 5, *range(10, 100, 10), 95, 99]) / 100
TUNING_QUANTILES = np.linspace(0, 1, 8)
LAGS, FREQUENCIES = _widening(1000, 36) / 1000, (_widening(200, 24) + 0.5) / 2
FAST_BIN, SLOW_BIN, RESPONSE_BIN = 0.0005, 0.02, 0.05
FAST_LAGS, SLOW_LAGS = FAST_BIN * _both_ways(100, 32), SLOW_BIN * _both_ways(50, 10)
TIMES = np.linspace(0, 3, 31)
RELIABLE_SPIKES = 300
WIDTHS = {
    "spikes": N_STATISTICS + COARSE_BINS + 2 * len(QUANTILES) + len(LAGS) + len(FREQUENCIES) - 3,
    "population": len(FAST_LAGS) + len(SLOW_LAGS) - 2,
    "responses": len(TIMES) - 1 + HARMONICS + len(TUNING_QUANTILES),
    "waveform": 3,
}
FAMILY_OF = np.repeat(range(len(WIDTHS)), list(WIDTHS.values()))


def describe(families: Mapping[str, np.ndarray], stimulus: str = "") -> np.ndarray:
    """Join families into rows, with NaN for those absent. The last column tells stimuli apart."""
    n_units = len(families["spikes"])
    blocks = [families.get(name, np.full((n_units, size), np.nan)) for name, size in WIDTHS.items()]
    rows = np.column_stack([*blocks, np.full(n_units, crc32(stimulus.encode()))])
    return np.where(np.isfinite(rows), rows, np.nan)


def spikes(
    statistics: np.ndarray,
    rate: np.ndarray,
    histogram: np.ndarray,
    correlogram: Curves,
    spectrum: Curves,
) -> np.ndarray:
    """Describe own spikes, from the paper's 17 statistics and logarithmic bins of intervals."""
    rate, shares = rate[:, None], ratio(histogram, histogram.sum(axis=1, keepdims=True))
    quantiles = (shares.cumsum(axis=1)[:, :, None] < QUANTILES).sum(axis=1)
    return np.column_stack(
        [
            np.log(np.c_[statistics[:, :-5], rate, ratio(statistics[:, -5:], rate)] + 1e-4),
            np.sqrt(shares.reshape(len(shares), COARSE_BINS, -1).sum(axis=2)),
            quantiles,
            np.diff(quantiles, axis=1),
            np.sqrt(ratio(correlogram.between(LAGS), rate)),
            np.log(ratio(spectrum.between(FREQUENCIES), rate).clip(0) + 1e-4),
        ]
    )


def population(fast: Curves, slow: Curves, n_spikes: np.ndarray) -> np.ndarray:
    """Describe how the other units' rate changes around a spike, shrunk where spikes are few."""
    from scipy.ndimage import gaussian_filter1d

    smooth = Curves(gaussian_filter1d(fast.values, 1.5), fast.centres)
    changes = [
        ratio(curves.between(edges), curves.values.mean(axis=1, keepdims=True)) - 1
        for curves, edges in ((smooth, FAST_LAGS), (slow, SLOW_LAGS))
    ]
    return np.hstack(changes) * np.sqrt(n_spikes / (n_spikes + RELIABLE_SPIKES))[:, None]


def responses(rates: Curves) -> np.ndarray:
    """Describe mean rates (unit, condition, time): their course, modulation and selectivity.

    Conditions are taken in no order, so a unit's preference does not count, only its strength.
    """
    values = np.ma.masked_invalid(rates.values)
    mean = values.mean(axis=(1, 2), keepdims=True).filled(np.nan)
    relative = (values / (mean + 1e-3)).filled(1)
    power = np.abs(np.fft.rfft(relative, axis=2)[:, :, :HARMONICS]) ** 2
    described = np.column_stack(
        [
            Curves(relative.mean(axis=1), rates.centres).between(TIMES),
            power.mean(axis=1),
            np.quantile(relative.mean(axis=2), TUNING_QUANTILES, axis=1).T,
        ]
    )
    return np.where(np.isnan(mean[:, 0]), np.nan, np.sqrt(described))
