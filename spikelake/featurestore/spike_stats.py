"""Rate and interval statistics: twelve of the seventeen in Schneider et al. (2023)."""

from functools import partial

import numpy as np
from pydantic import NonNegativeFloat

from spikelake.compiled import kernel, reduction
from spikelake.featurestore.binning import BATCH, slack, spikes_within
from spikelake.featurestore.context import Context
from spikelake.featurestore.feature import TablePlan, register
from spikelake.session import Session
from spikelake.trains import SpikeTrains

# The mode and the gamma fit use only intervals shorter than a snippet.
LONGEST = 3.0
MANTISSA_BITS = 52
# For the median, intervals are counted by the leading bits of their floats: 32 buckets an octave.
BUCKET_SHIFT = MANTISSA_BITS - 5


class SpikeStatsParameters(Context):
    refractory_period: NonNegativeFloat = 0.005


COLUMNS = """
    firing_rate  DOUBLE  Spikes over observed time [Hz]
    isi_rate     DOUBLE  One over the mean interval [Hz]
    isi_min      DOUBLE  The shortest interval [s]
    isi_max      DOUBLE  The longest interval [s]
    isi_median   DOUBLE  The median interval [s]
    isi_mode     DOUBLE  The centre of the fullest of 128 bins (calcium: 90) from 0 to 3 s [s]
    isi_std      DOUBLE  The SD of the intervals, dividing by their number [s]
    cv           DOUBLE  isi_std over the mean interval
    cv2          DOUBLE  The mean of 2|d|, where d = (x - y) / (x + y) for adjacent intervals
    lv           DOUBLE  Local variation: the mean of 3d²
    lvr          DOUBLE  The mean of 3d²(1 + 4 refractory_period / (x + y))
    gamma_shape  DOUBLE  The shape of the gamma distribution that best fits intervals under 3 s
    gamma_rate   DOUBLE  The rate of that distribution [Hz]
"""


@register(version=1, columns=COLUMNS)
def spike_stats(session: Session, parameters: SpikeStatsParameters) -> TablePlan:
    """Firing rate, and the size, spread and regularity of the intervals between spikes."""
    if session.bin_size:  # Counts have a rate, but no intervals.
        return TablePlan(lambda trains: {"firing_rate": interval_statistics(trains)["firing_rate"]})
    return TablePlan(
        partial(
            interval_statistics,
            refractory_period=parameters.refractory_period,
            mode_bins=90 if session.modality == "calcium" else 128,
        )
    )


def interval_statistics(
    trains: SpikeTrains, *, refractory_period: float = 0.005, mode_bins: int = 128
) -> dict[str, np.ndarray]:
    """Return each statistic for each unit, with NaN where there are too few spikes.

    No interval spans unobserved time, and repeated times count once. CV2 is that of Holt et al.
    (1996); LV and LvR are those of Shinomoto et al. (2003, 2009).
    """
    sums = _summarise(*trains.arrays, refractory_period, mode_bins)
    spikes, low, high, mean, std, median, mode, cv2, lv, lvr, short_mean, mean_log = sums.T
    observed_time = trains.observed_time()
    shape = _gamma_shape(np.log(short_mean) - mean_log)
    return {
        "firing_rate": spikes / np.where(observed_time > 0, observed_time, np.nan),
        "isi_rate": 1 / mean,
        "isi_min": low,
        "isi_max": high,
        "isi_median": median,
        "isi_mode": mode,
        "isi_std": std,
        "cv": std / mean,
        "cv2": cv2,
        "lv": lv,
        "lvr": lvr,
        "gamma_shape": shape,
        "gamma_rate": shape / short_mean,
    }


def _gamma_shape(spread: np.ndarray) -> np.ndarray:
    """Solve `ln(a) - digamma(a) = spread`, the likelihood equation of a gamma distribution."""
    from scipy.special import digamma, zeta

    # Equal intervals have no finite fit; what is left of their spread is rounding.
    spread = np.where(spread > 1e-12, spread, np.nan)
    shape = (3 - spread + np.sqrt((spread - 3) ** 2 + 24 * spread)) / (12 * spread)
    for _ in range(4):  # The start is within 1.5%, and Newton doubles the digits each time.
        shape -= (np.log(shape) - digamma(shape) - spread) / (1 / shape - zeta(2, shape))
    return shape


@kernel
def _summarise(
    times: np.ndarray,
    offsets: np.ndarray,
    observed: np.ndarray,
    observed_offsets: np.ndarray,
    refractory_period: float,
    mode_bins: int,
) -> np.ndarray:
    n_units = len(offsets) - 1
    out = np.full((n_units, 12), np.nan)
    buffer = np.empty(np.max(offsets[1:] - offsets[:-1]))
    for unit in range(n_units):
        high = offsets[unit]
        spikes = count = pairs = 0
        cv2 = lv = lvr = 0.0
        for piece in range(observed_offsets[unit], observed_offsets[unit + 1]):
            start, stop = observed[piece, 0], observed[piece, 1]
            low, high = spikes_within(times, high, offsets[unit + 1], start, stop)
            spikes += high - low
            added = _positive_differences(times[low:high], buffer[count:])
            if added > 1:
                sums = _contrast_sums(buffer[count : count + added], refractory_period)
                cv2, lv, lvr = cv2 + sums[0], lv + sums[1], lvr + sums[2]
                pairs += added - 1
            count += added
        row = out[unit]
        row[0] = spikes
        if count == 0:
            continue
        intervals = buffer[:count]
        shortest, longest, total, n_short, short_total = _totals(intervals)
        row[1], row[2], row[3] = shortest, longest, total / count
        if count > 1:
            row[4] = np.sqrt(_squared_deviations(intervals, total / count) / count)
        if pairs:
            row[7], row[8], row[9] = 2 * cv2 / pairs, 3 * lv / pairs, 3 * lvr / pairs
        if n_short > 1:
            row[10], row[11] = short_total / n_short, _short_log_sum(intervals) / n_short
        rounding = slack(max(abs(times[offsets[unit]]), abs(times[offsets[unit + 1] - 1])))
        row[5], row[6] = _median_and_mode(intervals, shortest, longest, mode_bins, rounding)
    return out


@reduction
def _positive_differences(train: np.ndarray, out: np.ndarray) -> int:
    count = max(len(train) - 1, 0)
    zeros = 0
    for index in range(count):
        out[index] = train[index + 1] - train[index]
        zeros += out[index] == 0
    if zeros:
        kept = 0
        for index in range(count):
            out[kept] = out[index]
            kept += out[index] > 0
    return count - zeros


@reduction
def _contrast_sums(intervals: np.ndarray, refractory_period: float) -> tuple[float, float, float]:
    absolute = squared = corrected = 0.0
    for index in range(len(intervals) - 1):
        inverse = 1 / (intervals[index] + intervals[index + 1])
        contrast = (intervals[index] - intervals[index + 1]) * inverse
        absolute += abs(contrast)
        squared += contrast * contrast
        corrected += contrast * contrast * inverse
    return absolute, squared, squared + 4 * refractory_period * corrected


@reduction
def _totals(intervals: np.ndarray) -> tuple[float, float, float, int, float]:
    # Positive floats sort as their bits do, and only integer minima are vectorised.
    bits = intervals.view(np.int64)
    shortest = longest = bits[0]
    total = short_total = 0.0
    n_short = 0
    for index in range(len(intervals)):
        interval = intervals[index]
        shortest, longest = min(shortest, bits[index]), max(longest, bits[index])
        total += interval
        n_short += interval < LONGEST
        short_total += interval if interval < LONGEST else 0.0
    extremes = np.array([shortest, longest]).view(np.float64)
    return extremes[0], extremes[1], total, n_short, short_total


@reduction
def _squared_deviations(intervals: np.ndarray, mean: float) -> float:
    total = 0.0
    for index in range(len(intervals)):
        total += (intervals[index] - mean) ** 2
    return total


@reduction
def _short_log_sum(intervals: np.ndarray) -> float:
    """Sum the logarithms by multiplying mantissas and adding exponents: one `log` a block."""
    total = 0.0
    for start in range(0, len(intervals), 1000):  # 1000 mantissas cannot overflow.
        block = intervals[start : start + 1000]
        product, exponents = 1.0, np.int64(0)
        for index in range(len(block)):
            bits = np.float64(block[index] if block[index] < LONGEST else 1.0).view(np.int64)
            exponents += (bits >> MANTISSA_BITS) - 1023
            mantissa = (bits & ((1 << MANTISSA_BITS) - 1)) | (1023 << MANTISSA_BITS)
            product *= np.int64(mantissa).view(np.float64)
        total += np.log(product) + exponents * np.log(2.0)
    return total


@kernel
def _median_and_mode(
    intervals: np.ndarray, shortest: float, longest: float, mode_bins: int, rounding: float
) -> tuple[float, float]:
    """Count into buckets, then sort only the buckets that hold the middle. Reorders its input."""
    bits = intervals.view(np.int64)
    first = np.float64(shortest).view(np.int64) >> BUCKET_SHIFT
    buckets = np.zeros((np.float64(longest).view(np.int64) >> BUCKET_SHIFT) - first + 1, np.int64)
    linear = np.zeros(mode_bins + 1, np.int64)
    scale = mode_bins / LONGEST
    places = np.empty((2, BATCH), np.uint32)
    for start in range(0, len(intervals), BATCH):
        batch, batch_bits = intervals[start : start + BATCH], bits[start : start + BATCH]
        for index in range(len(batch)):
            places[0, index] = (batch_bits[index] >> BUCKET_SHIFT) - first
            places[1, index] = np.int32(min((batch[index] + rounding) * scale, mode_bins))
        for index in range(len(batch)):
            buckets[places[0, index]] += 1
            linear[places[1, index]] += 1
    fullest = np.argmax(linear[:-1])
    mode = (fullest + 0.5) / scale if linear[fullest] else np.nan

    lower, upper = (len(intervals) - 1) // 2, len(intervals) // 2
    bucket = below = 0
    while below + buckets[bucket] <= lower:
        below += buckets[bucket]
        bucket += 1
    last, through = bucket, below + buckets[bucket]
    while through <= upper:
        last += 1
        through += buckets[last]
    kept = np.int64(0)
    for index in range(len(intervals)):
        value = bits[index]
        bits[np.uint64(kept)] = value
        kept += np.uint64((value >> BUCKET_SHIFT) - first - bucket) <= np.uint64(last - bucket)
    middle = intervals[:kept]
    return (_select(middle, lower - below) + _select(middle, upper - below)) / 2, mode


@kernel
def _select(values: np.ndarray, rank: int) -> float:
    """Return the value of this rank, by Hoare's selection. Numba's own is slow to compile."""
    left, right = 0, len(values) - 1
    while left < right:
        pivot, low, high = values[rank], left, right
        while low <= high:
            while values[low] < pivot:
                low += 1
            while values[high] > pivot:
                high -= 1
            if low <= high:
                values[low], values[high] = values[high], values[low]
                low, high = low + 1, high - 1
        if high < rank:
            left = low
        if rank < low:
            right = high
    return values[rank]
