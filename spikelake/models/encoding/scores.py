"""How well expected counts describe observed ones. NaN bins are missing; NaN is undefined."""

import math

import numpy as np
from scipy import fft, optimize, special, stats

LONGEST_CORRELATION = 0.5


def bits_per_spike(
    counts: np.ndarray, expected: np.ndarray, baseline: float | None = None
) -> float:
    """Return the Poisson log-likelihood gained over a constant count a bin, for each spike.

    The constant is `baseline`, or else the mean of these counts, which is the hardest to beat.

    >>> bits_per_spike(np.array([1.0, 0.0]), np.array([1.0, 0.0]))
    1.0
    """
    counts, expected = _known(counts, expected)
    if not (n_spikes := counts.sum()):
        return math.nan
    constant = counts.mean() if baseline is None else baseline
    gained = special.xlogy(counts, expected / constant).sum() - (expected - constant).sum()
    return float(gained / (n_spikes * math.log(2)))


def psth(repeats: np.ndarray) -> np.ndarray:
    """Return each bin's mean over the repeats (repeat, bin) in which it is known."""
    seen = np.count_nonzero(~np.isnan(repeats), axis=0)
    return np.nansum(repeats, axis=0, dtype=np.float64) / np.where(seen, seen, np.nan)


def r_squared(observed: np.ndarray, predicted: np.ndarray) -> float:
    """Return the share of a PSTH's variance that a prediction explains, in the bins given."""
    observed, predicted = _known(observed, predicted)
    if not observed.size or not observed.var():
        return math.nan
    return float(1 - np.mean((observed - predicted) ** 2) / observed.var())


def response_time_scale(repeats: np.ndarray, bin_size: float) -> float:
    """Return the SD of the firing events in counts (repeat, bin), in seconds.

    Spikes of different repeats are correlated, and the central peak is fitted with a Gaussian
    and a constant out to four times its half width. Events of SD s give a peak of SD s * sqrt(2).
    NaN if no peak stands five standard errors above chance, or it is narrower than a bin.
    """
    known = ~np.isnan(repeats)
    n_lags = min(repeats.shape[1] // 2, round(LONGEST_CORRELATION / bin_size) + 1)
    pairs = _between_repeats(np.where(known, repeats, 0.0), n_lags)
    chances = _between_repeats(known, n_lags).round()
    if n_lags < 5 or not chances.all():
        return math.nan
    by_chance = chances * repeats[known].mean() ** 2
    excess = (pairs - by_chance) / chances
    below_half = np.flatnonzero(excess < excess[0] / 2)
    # Each pair at lag 0 is counted in both orders, which doubles the variance.
    if pairs[0] - by_chance[0] <= 5 * math.sqrt(2 * by_chance[0] + 2) or not below_half.size:
        return math.nan
    lags = np.arange(min(n_lags, 4 * below_half[0] + 1))

    def misfit(shape: np.ndarray) -> np.ndarray:
        height, width, floor = shape
        return height * np.exp(-0.5 * (lags / width) ** 2) + floor - excess[lags] / excess[0]

    width = optimize.least_squares(misfit, [1.0, below_half[0], 0.0]).x[1]
    # Binning adds a twelfth of a squared bin to each spike's variance.
    return math.sqrt(width**2 / 2 - 1 / 12) * bin_size if abs(width) > 0.7 else math.nan


def time_rescaling(
    counts: np.ndarray, expected: np.ndarray, random_state: int = 0
) -> tuple[float, float]:
    """Test whether intervals are exponential once time is stretched by the model's rate.

    Returns the Kolmogorov-Smirnov distance and its p-value (Brown et al., 2002). Each spike is
    put at a random place in its bin, which keeps the test exact at any bin size. If no bin
    holds two, each is taken to allow only one (Haslinger, Pipa and Brown, 2010).
    """
    counts, expected = _known(counts, expected)
    bins = np.repeat(np.arange(len(counts)), counts.astype(np.int64))
    if len(bins) < 3:
        return math.nan, math.nan
    places = np.random.default_rng(random_state).random(len(bins))
    if counts.max() > 1:
        stretched = np.sort(np.cumsum(expected)[bins] - places * expected[bins])
    else:
        chances = expected.clip(max=1 - 1e-9)
        chances[bins] *= places
        stretched = np.cumsum(-np.log1p(-chances))[bins]
    result = stats.kstest(np.diff(stretched), "expon")
    return float(result.statistic), float(result.pvalue)


def rate_by_drive(
    drive: np.ndarray, counts: np.ndarray, n_groups: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean drive and the mean count in groups of bins, by quantile of the drive."""
    drive, counts = _known(drive, counts)
    edges = np.quantile(drive, np.linspace(0, 1, n_groups + 1)[1:-1])
    groups = np.searchsorted(edges, drive)
    sizes = np.bincount(groups, minlength=n_groups).astype(np.float64)
    sizes[sizes == 0] = np.nan  # A drive with few values leaves some groups empty.
    return np.bincount(groups, drive, n_groups) / sizes, np.bincount(
        groups, counts, n_groups
    ) / sizes


def _known(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    known = ~(np.isnan(first) | np.isnan(second))
    return first[known], second[known]


def _between_repeats(repeats: np.ndarray, n_lags: int) -> np.ndarray:
    """Sum the products of bins in different repeats, at each lag from 0."""
    size = fft.next_fast_len(repeats.shape[1] + n_lags, real=True)
    spectra = fft.rfft(repeats.astype(np.float64), size)
    power = np.abs(spectra.sum(axis=0)) ** 2 - (np.abs(spectra) ** 2).sum(axis=0)
    return fft.irfft(power, size)[:n_lags]
