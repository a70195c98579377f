"""Mean periodogram power in five bands, in a time that grows with the spikes and not the bins.

The power below a frequency is a sum of the periodogram under a step. Blur the step, and that sum
becomes one over pairs of nearby spikes. What the blur got wrong lies close to the step, so only
that narrow zone of the periodogram is computed, by a non-uniform FFT: turn each spike's phase
back by the zone's centre, spread it over a few points of a coarse grid, and transform that.
"""

import math
from collections import defaultdict
from functools import lru_cache, partial

import numpy as np

from spikelake.compiled import inlined, kernel, reduction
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
EDGES = np.unique(list(BANDS.values()))
LANES = 2 * len(EDGES)  # A grid point has a real and an imaginary part for each edge.
# The blur is a Gaussian, which is cut this many SDs out, both in lag and in frequency.
SDS = 6
# Pairs cost more, and zones less, the further pairs reach. This many to a spike is the balance.
NEIGHBOURS = 64
SHORTEST_REACH, LONGEST_REACH = 64, 16_384
# A quintic B-spline spreads a spike over six points of a grid this much finer than its zone needs.
WIDTH, OVERSAMPLING = 6, 1.5
GRID_POINTS_AT_ONCE = 1 << 15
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
        sizes = np.diff(_edge_indices(n_bins, sample_rate)) * (EDGES[1:] <= sample_rate / 2)
        if sizes.any():
            below = _power_below_edges(trains, np.array(units), start, n_bins, sample_rate)
            # The periodogram's 1 / length cancels against the weight of the interval.
            means = np.diff(below).clip(0) * (sizes > 0) / np.maximum(sizes, 1)
            power[units] += 2 * sample_rate * means
            weight[units] += n_bins * (sizes > 0)
    return dict(zip(BANDS, (power / np.where(weight > 0, weight, np.nan)).T, strict=True))


def _edge_indices(n_bins: int, sample_rate: float) -> np.ndarray:
    """Return the first Fourier index at or above each edge."""
    return np.ceil(EDGES * n_bins / sample_rate - 1e-9).astype(np.int64)


def _power_below_edges(
    trains: SpikeTrains, units: np.ndarray, start: float, n_bins: int, sample_rate: float
) -> np.ndarray:
    """Sum the squared transform of one interval's counts up to each edge (unit, edge)."""
    from scipy import fft

    bins, counts, offsets = _bin(trains.times, trains.offsets, units, start, n_bins, sample_rate)
    wanted = NEIGHBOURS * n_bins / np.maximum(np.diff(offsets), 1)
    # Few reaches, and none long for its interval, because each has tables to make.
    longest = min(max(n_bins // 16, SHORTEST_REACH), LONGEST_REACH, n_bins)
    reaches = (2 ** np.log2(wanted).round()).clip(SHORTEST_REACH, longest)
    below, turns = np.zeros((len(units), len(EDGES))), _turns(n_bins, sample_rate)
    for reach in np.unique(reaches):
        by_lag, by_frequency = _weights(n_bins, sample_rate, int(reach))
        chosen, length = np.flatnonzero(reaches == reach), len(by_frequency)
        _add_pairs(bins, counts, offsets, chosen, n_bins, by_lag, below)
        at_once = max(1, GRID_POINTS_AT_ONCE // length)
        for first in range(0, len(chosen), at_once):
            rows = chosen[first : first + at_once]
            grids = np.zeros((len(rows), length + WIDTH, len(EDGES)), np.complex128)
            _spread(bins, counts, offsets, rows, n_bins, turns, grids.view(np.float64))
            zones = fft.fft(grids[:, :length], axis=1, overwrite_x=True)
            _add_zones(zones, by_frequency, rows, below)
    return below


@lru_cache(maxsize=32)
def _weights(n_bins: int, sample_rate: float, reach: int) -> tuple[np.ndarray, np.ndarray]:
    """Return what a pair adds (edge, lag), and what each frequency of a zone puts right."""
    from scipy import fft, special

    lags, steps = np.arange(reach), _edge_indices(n_bins, sample_rate)[:, None] - 0.5
    by_lag = (
        2 * steps * np.sinc(2 * steps * lags / n_bins) * np.exp(-((SDS * lags / reach) ** 2) / 2)
    )

    blur = SDS * n_bins / (2 * math.pi * reach)
    length = fft.next_fast_len(math.ceil(2 * SDS * blur * OVERSAMPLING))
    index = fft.fftfreq(length, 1 / length).round()
    gain = np.sinc(index / length) ** WIDTH
    return by_lag, (special.ndtr((index + 0.5) / blur) - (index >= 0)) / gain**2


@lru_cache(maxsize=4)
def _turns(n_bins: int, sample_rate: float) -> np.ndarray:
    """Tabulate each zone's phase by the high and the low half of a bin's bits (half, value, edge)."""
    size = 1 << (n_bins.bit_length() + 1) // 2
    bins = np.outer([size, 1], np.arange(size))[..., None]
    cycles = bins * _edge_indices(n_bins, sample_rate) % n_bins / n_bins
    return np.exp(-2j * np.pi * cycles)


@kernel
def _bin(
    times: np.ndarray,
    offsets: np.ndarray,
    units: np.ndarray,
    start: float,
    n_bins: int,
    sample_rate: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the bins in which the units have spikes, the counts there, and each unit's offset."""
    origin, stop = (
        start - slack(abs(start) + n_bins / sample_rate),
        start + (n_bins + 1) / sample_rate,
    )
    bounds, size = np.empty((len(units), 2), np.int64), 0
    for row in range(len(units)):
        end = offsets[units[row] + 1]
        bounds[row, 0] = first_from(times, offsets[units[row]], end, start)
        bounds[row, 1] = first_from(times, bounds[row, 0], end, stop)
        size += bounds[row, 1] - bounds[row, 0]
    bins, counts = np.empty(size, np.int64), np.zeros(size)
    own = np.zeros(len(units) + 1, np.int64)
    for row in range(len(units)):
        place, previous = own[row] - 1, -1
        for spike in range(bounds[row, 0], bounds[row, 1]):
            here = int((times[np.uint64(spike)] - origin) * sample_rate)
            if here >= n_bins:
                break
            place += here != previous
            bins[np.uint64(place)] = previous = here
            counts[np.uint64(place)] += 1
        own[row + 1] = place + 1
    return bins, counts, own


@kernel
def _add_pairs(
    bins: np.ndarray,
    counts: np.ndarray,
    offsets: np.ndarray,
    rows: np.ndarray,
    n_bins: int,
    by_lag: np.ndarray,
    below: np.ndarray,
) -> None:
    reach = by_lag.shape[1]
    pairs = np.empty(reach)
    for row in rows:
        pairs[:] = 0
        low, high = np.uint64(offsets[row]), np.uint64(offsets[row + 1])
        last = low
        for spike in range(low, high):
            here, count = bins[spike], counts[spike]
            while last < high and bins[last] - here < reach:
                last += np.uint64(1)
            pairs[0] += count * count / 2
            for later in range(spike + np.uint64(1), last):
                pairs[np.uint64(bins[later] - here)] += count * counts[later]
            # The transform is circular, so the first spikes follow the last.
            for later in range(low, spike):
                if bins[later] + n_bins - here >= reach:
                    break
                pairs[bins[later] + n_bins - here] += count * counts[later]
        for edge in range(len(by_lag)):
            below[row, edge] = _dot(pairs, by_lag[edge])


@reduction
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for index in range(len(first)):
        total += first[index] * second[index]
    return total


@inlined
def _half_spline(near: float, height: float) -> tuple[float, float, float]:
    """Return the spline at the three points on one side of a spike, from the outside in."""
    return (
        height / 120 * near**5,
        height / 120 * (1 + near * (5 + near * (10 + near * (10 + near * (5 - 5 * near))))),
        height / 120 * (26 + near * (50 + near * (20 - near * (20 + near * (20 - 10 * near))))),
    )


@kernel
def _spread(
    bins: np.ndarray,
    counts: np.ndarray,
    offsets: np.ndarray,
    rows: np.ndarray,
    n_bins: int,
    turns: np.ndarray,
    grids: np.ndarray,
) -> None:
    length, size = grids.shape[1] - WIDTH, turns.shape[1]
    shift = np.uint64(np.log2(size))
    for index in range(len(rows)):
        grid = grids[index].ravel()
        for spike in range(np.uint64(offsets[rows[index]]), np.uint64(offsets[rows[index] + 1])):
            position = bins[spike] * (length / n_bins)
            point = int(position)
            left = _half_spline(point + 1 - position, counts[spike])
            right = _half_spline(position - point, counts[spike])
            taps = left[0], left[1], left[2], right[2], right[1], right[0]
            high, low = np.uint64(bins[spike]) >> shift, np.uint64(bins[spike] & (size - 1))
            first = np.uint64(point * LANES)
            for edge in range(LANES // 2):
                turn = turns[0, high, edge] * turns[1, low, edge]
                for tap in range(WIDTH):
                    place = first + np.uint64(tap * LANES + 2 * edge)
                    grid[place] += turn.real * taps[tap]
                    grid[place + np.uint64(1)] += turn.imag * taps[tap]
        # That the grid is shifted by half a kernel changes no power.
        for lane in range(WIDTH * LANES):
            grid[lane] += grid[length * LANES + lane]


@kernel
def _add_zones(
    zones: np.ndarray, by_frequency: np.ndarray, rows: np.ndarray, below: np.ndarray
) -> None:
    for index in range(len(rows)):
        for frequency in range(len(by_frequency)):
            for edge in range(LANES // 2):
                value = zones[index, frequency, edge]
                power = value.real**2 + value.imag**2
                below[rows[index], edge] += by_frequency[frequency] * power
