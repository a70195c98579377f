"""Mean periodogram power in five bands, without transforming the whole binned train.

The periodogram of 1 ms bins reaches 500 Hz, but the bands end at 100 Hz. A non-uniform FFT gives
just those frequencies, on the periodogram's own grid: spread each spike over a few points of a
grid four times coarser, transform that, and divide out the spreading kernel. The coarse grid may
have any length, so it always has a fast one.
"""

import math
from collections import defaultdict
from functools import cache, lru_cache, partial

import numpy as np

from spikelake.compiled import kernel, reduction
from spikelake.featurestore.binning import first_from, slack, whole_bins
from spikelake.featurestore.context import Context
from spikelake.featurestore.feature import TablePlan, finest_bin, register
from spikelake.session import Session
from spikelake.trains import SpikeTrains

BANDS = {
    "psd_delta": (0.1, 4.0),
    "psd_theta": (4.0, 8.0),
    "psd_alpha": (8.0, 12.0),
    "psd_beta": (12.0, 40.0),
    "psd_gamma": (40.0, 100.0),
}
# A Kaiser-Bessel kernel, shaped for this oversampling as in Beatty et al. (2005).
OVERSAMPLING = 1.25
WIDTH = 8
BETA = math.pi * math.sqrt((WIDTH / OVERSAMPLING * (OVERSAMPLING - 0.5)) ** 2 - 0.8)
PHASES = 2048
# SciPy transforms this many rows at once with SIMD; more would only fall out of the cache.
ROWS = 4
COLUMNS = "\n".join(
    f"{name}  DOUBLE  The mean periodogram from {low:g} to {high:g} Hz [Hz²/Hz]"
    for name, (low, high) in BANDS.items()
)


@register(version=1, columns=COLUMNS)
def band_power(session: Session, parameters: Context) -> TablePlan:
    """Mean power of the spike train in the delta, theta, alpha, beta and gamma bands."""
    return TablePlan(partial(band_powers, sample_rate=1 / finest_bin(session)))


def band_powers(trains: SpikeTrains, *, sample_rate: float = 1000.0) -> dict[str, np.ndarray]:
    """Return the mean one-sided periodogram of each unit's rate in each `[low, high)` band.

    Values are in Hz²/Hz: twice the rate for a Poisson train. Observed intervals are transformed
    apart and averaged by length. A band is NaN if it reaches past the Nyquist frequency, or if
    no interval is long enough to hold one of its frequencies.
    """
    units_by_interval = defaultdict(list)
    for unit, observed in enumerate(trains.observations()):
        for start, stop in observed.tolist():
            units_by_interval[start, stop].append(unit)

    power = np.zeros((len(trains), len(BANDS)))
    weight = np.zeros_like(power)
    for (start, stop), units in units_by_interval.items():
        n_bins = whole_bins(start, stop, 1 / sample_rate)
        limits = _band_limits(n_bins, sample_rate)
        sizes = limits[:, 1] - limits[:, 0]
        if sizes.any():
            sums = _band_sums(trains, np.array(units), start, n_bins, sample_rate, limits)
            # The periodogram's 1 / length cancels against the weight of the interval.
            power[units] += 2 * sample_rate * sums / np.maximum(sizes, 1)
            weight[units] += n_bins * (sizes > 0)
    return dict(zip(BANDS, (power / np.where(weight > 0, weight, np.nan)).T, strict=True))


def _band_limits(n_bins: int, sample_rate: float) -> np.ndarray:
    """Return the range of Fourier indices in each band, empty above the Nyquist frequency."""
    edges = np.array(list(BANDS.values()))
    limits = np.ceil(edges * n_bins / sample_rate - 1e-9).astype(np.int64)
    return limits * (edges[:, 1:] <= sample_rate / 2)


def _band_sums(
    trains: SpikeTrains,
    units: np.ndarray,
    start: float,
    n_bins: int,
    sample_rate: float,
    limits: np.ndarray,
) -> np.ndarray:
    from scipy import fft

    n_frequencies = int(limits.max())
    length = fft.next_fast_len(max(math.ceil(2 * OVERSAMPLING * n_frequencies), WIDTH), real=True)
    correction = _correction(n_frequencies, length)
    grids = np.empty((min(ROWS, len(units)), length + WIDTH), np.float32)
    sums = np.zeros((len(units), len(limits)))
    for first in range(0, len(units), ROWS):
        rows = units[first : first + ROWS]
        _spread(trains.times, trains.offsets, rows, start, n_bins, sample_rate, _taps(), grids)
        spectra = fft.rfft(grids[: len(rows), :length]).view(np.float32)
        _sum_power(spectra, correction, limits, sums[first : first + ROWS])
    return sums


@cache
def _taps() -> np.ndarray:
    """Tabulate the kernel for each position of a spike between two grid points."""
    distance = np.arange(WIDTH) - (WIDTH / 2 - 1) - (np.arange(PHASES)[:, None] + 0.5) / PHASES
    taps = np.i0(BETA * np.sqrt(1 - (2 * distance / WIDTH) ** 2)) / np.i0(BETA)
    return taps.astype(np.float32)


@lru_cache(maxsize=4)
def _correction(n_frequencies: int, length: int) -> np.ndarray:
    """Return one over the kernel's power, for the real and imaginary part of each frequency."""
    root = np.sqrt(BETA**2 - (math.pi * WIDTH / length * np.arange(n_frequencies)) ** 2)
    gain = WIDTH * np.sinh(root) / root / np.i0(BETA)
    return np.repeat(gain**-2, 2).astype(np.float32)


@kernel
def _spread(
    times: np.ndarray,
    offsets: np.ndarray,
    units: np.ndarray,
    start: float,
    n_bins: int,
    sample_rate: float,
    taps: np.ndarray,
    grids: np.ndarray,
) -> None:
    length = grids.shape[1] - WIDTH
    origin = start - slack(abs(start) + n_bins / sample_rate)
    for row in range(len(units)):
        grid = grids[row]
        grid[:] = 0
        end = offsets[units[row] + 1]
        for spike in range(first_from(times, offsets[units[row]], end, start), end):
            fine_bin = int((times[spike] - origin) * sample_rate)
            if fine_bin >= n_bins:
                break
            position = fine_bin * (length / n_bins)
            point = int(position)
            phase = int((position - point) * PHASES)
            for tap in range(WIDTH):
                grid[np.uint64(point + tap)] += taps[np.uint64(phase), tap]
        # The transform is circular. That the grid is shifted by half a kernel changes no power.
        for tap in range(WIDTH):
            grid[tap] += grid[length + tap]


@reduction
def _sum_power(
    spectra: np.ndarray, correction: np.ndarray, limits: np.ndarray, sums: np.ndarray
) -> None:
    for row in range(len(spectra)):
        for band in range(len(limits)):
            low, high = 2 * limits[band, 0], 2 * limits[band, 1]
            parts, weights = spectra[row][low:high], correction[low:high]
            total = 0.0
            for index in range(len(parts)):
                total += parts[index] * parts[index] * weights[index]
            sums[row, band] = total
