"""A population's binned and smoothed spikes, which are never whole in memory.

Smoothing is linear, so the covariance and any projection can be had from the spikes themselves,
at a cost that follows their number and not that of the bins.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import correlate1d

from spikelake.compiled import kernel, reduction
from spikelake.featurestore.binning import first_from, slack
from spikelake.trains import SpikeTrains

CHUNK_BINS = 1 << 14
CHUNK_VALUES = 1 << 21
KERNEL_SDS = 4


@dataclass(frozen=True)
class Activity:
    """Smoothed spike counts, as a matrix (row, unit) that is computed on demand.

    Bin k covers `[origin + k bin_size, origin + (k + 1) bin_size)`. The rows are the bins of the
    `stretches`, each a `[first, stop)` pair of bin numbers, one stretch after another. Smoothing
    is Gaussian, with an SD of `smoothing` seconds, and reflects at the ends of each stretch.
    """

    trains: SpikeTrains
    units: np.ndarray
    stretches: np.ndarray
    origin: float
    bin_size: float
    smoothing: float

    @cached_property
    def _first_rows(self) -> np.ndarray:
        return np.r_[0, np.cumsum(np.diff(self.stretches)[:, 0])]

    def __len__(self) -> int:
        return int(self._first_rows[-1])

    @cached_property
    def window(self) -> np.ndarray:
        """The smoothing weights, cut at four SDs."""
        return gaussian_window(self.smoothing / self.bin_size)

    def times(self, rows: range) -> np.ndarray:
        """Return the centres of these rows' bins, in seconds."""
        positions = np.arange(rows.start, rows.stop, rows.step)
        stretch = np.searchsorted(self._first_rows, positions, side="right") - 1
        bins = positions - self._first_rows[stretch] + self.stretches[stretch, 0]
        return self.origin + (bins + 0.5) * self.bin_size

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each unit's mean, and the units' covariance with the divisor rows - 1."""
        # With X the counts and K the smoother, which is symmetric, (KX)'(KX) is X'(KKX).
        twice = np.convolve(self.window, self.window)
        size, reach = len(self.units), len(twice) // 2
        products, totals = np.zeros((size, size)), np.zeros(size)
        for stretch, start, stop, _ in self._chunks(range(len(self)), CHUNK_BINS):
            bins, offsets = self._spikes(stretch, start - reach, stop + reach)
            _add_products(bins, offsets, stop - start, twice, products, totals)
        products += np.triu(products, 1).T
        mean = totals / len(self)
        return mean, (products - np.outer(totals, mean)) / (len(self) - 1)

    def read(self, rows: range, weights: np.ndarray | None = None) -> np.ndarray:
        """Return these rows of the matrix, or of its product with `weights` (unit, column)."""
        width = len(self.units) if weights is None else weights.shape[1]
        out, reach = np.empty((len(rows), width)), len(self.window) // 2
        for stretch, start, stop, done in self._chunks(rows, max(1, CHUNK_VALUES // width)):
            bins, offsets = self._spikes(stretch, start - reach, stop + reach)
            kept = out[done : done + len(range(start, stop, rows.step))]
            if weights is None:
                kept[:] = 0
                _add_windows(bins, offsets, self.window, rows.step, kept)
            else:
                counts = np.zeros((stop - start + 2 * reach, width))
                _add_weights(bins, offsets, np.ascontiguousarray(weights), counts)
                smooth = correlate1d(counts, self.window, axis=0)
                kept[:] = smooth[reach : reach + stop - start : rows.step]
        return out

    def _chunks(self, rows: range, size: int) -> Iterator[tuple[np.ndarray, int, int, int]]:
        """Yield a stretch, a span of its bins that starts on one of `rows`, and that row's place."""
        done = 0
        while done < len(rows):
            index = np.searchsorted(self._first_rows, rows[done], side="right") - 1
            stretch = self.stretches[index]
            start = int(stretch[0] + rows[done] - self._first_rows[index])
            stop = int(min(start + size, stretch[1], start + rows[-1] + 1 - rows[done]))
            yield stretch, start, stop, done
            done += len(range(start, stop, rows.step))

    def _spikes(self, stretch: np.ndarray, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each unit's spikes as bins from `start`, mirrored past the stretch's ends."""
        first, length = stretch[0], stretch[1] - stretch[0]
        # Each row is a copy of part of the stretch: its bins, and where the first one lands.
        copies = []
        for lap in range((start - first) // length, (stop - 1 - first) // length + 1):
            base = first + lap * length
            low, high = max(start, base) - base, min(stop, base + length) - base
            if lap % 2:
                copies.append((stretch[1] - high, stretch[1] - low, base + high - 1 - start, -1))
            else:
                copies.append((first + low, first + high, base + low - start, 1))
        rounding = slack(abs(self.origin) + self.bin_size * np.abs(self.stretches).max())
        grid = np.array(copies, np.int64), self.origin - rounding, self.bin_size
        source = self.trains.times, self.trains.offsets, self.units
        offsets = np.zeros(len(self.units) + 1, np.int64)
        _bin_spikes(*source, *grid, offsets, np.empty(0, np.int32))
        bins = np.empty(offsets[-1], np.int32)
        _bin_spikes(*source, *grid, offsets, bins)
        return bins, offsets


def gaussian_window(sd: float) -> np.ndarray:
    """Return weights that sum to 1, for an SD in bins."""
    reach = int(KERNEL_SDS * sd + 0.5)
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sd) ** 2) if reach else np.ones(1)
    return weights / weights.sum()


@kernel
def _bin_spikes(
    times: np.ndarray,
    offsets: np.ndarray,
    units: np.ndarray,
    copies: np.ndarray,
    origin: float,
    bin_size: float,
    ends: np.ndarray,
    bins: np.ndarray,
) -> None:
    """Fill `ends`, and `bins` too unless it is empty."""
    count = 0
    for index in range(len(units)):
        begin, end = offsets[units[index]], offsets[units[index] + 1]
        for copy in range(len(copies)):
            start, stop = copies[copy, 0], copies[copy, 1]
            low = first_from(times, begin, end, origin + start * bin_size)
            high = first_from(times, low, end, origin + stop * bin_size)
            for spike in range(low, high if len(bins) else low):
                step = min(
                    max(int((times[spike] - origin) / bin_size - start), 0), stop - start - 1
                )
                bins[count + spike - low] = copies[copy, 2] + copies[copy, 3] * step
            count += high - low
        ends[index + 1] = count


@reduction
def _add_products(
    bins: np.ndarray,
    offsets: np.ndarray,
    length: int,
    window: np.ndarray,
    products: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Smooth one unit at a time, and sum it at the spikes of itself and each later unit."""
    reach, size = len(window) // 2, len(totals)
    inner, ends = np.empty(len(bins), np.uint32), np.zeros(size + 1, np.int64)
    count = 0
    for unit in range(size):
        for spike in range(offsets[unit], offsets[unit + 1]):
            if reach <= bins[spike] < reach + length:
                inner[count] = bins[spike] + reach
                count += 1
        ends[unit + 1] = count
        totals[unit] += count - ends[unit]
    smooth = np.zeros(length + 4 * reach)
    for unit in range(size):
        if offsets[unit] == offsets[unit + 1]:
            continue
        smooth.fill(0)
        for spike in range(offsets[unit], offsets[unit + 1]):
            near = smooth[bins[spike] :]
            for lag in range(len(window)):
                near[lag] += window[lag]
        for other in range(unit, size):
            total = 0.0
            for spike in range(ends[other], ends[other + 1]):
                total += smooth[inner[np.uint64(spike)]]
            products[unit, other] += total


@kernel
def _add_weights(
    bins: np.ndarray, offsets: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    for unit in range(len(weights)):
        for spike in range(offsets[unit], offsets[unit + 1]):
            for column in range(weights.shape[1]):
                out[bins[spike], column] += weights[unit, column]


@kernel
def _add_windows(
    bins: np.ndarray, offsets: np.ndarray, window: np.ndarray, step: int, out: np.ndarray
) -> None:
    for unit in range(out.shape[1]):
        for spike in range(offsets[unit], offsets[unit + 1]):
            earliest = bins[spike] - len(window) + 1
            for row in range(max(0, -(-earliest // step)), min(len(out), bins[spike] // step + 1)):
                out[row, unit] += window[row * step - earliest]
