"""Gaussian-smoothed rates, and the Improved Sheather-Jones width (Botev et al., 2010)."""

import math
from typing import Any

import numpy as np

from spikelake.compiled import kernel
from spikelake.featurestore.windows import spike_ranges
from spikelake.trains import SpikeTrains

REACH = 6.0  # SDs, beyond which the Gaussian is under 2e-8 of its peak.
NODES = 1024
SHORTEST_MARGIN = 0.006


def smoothed_rates(
    trains: SpikeTrains,
    *,
    starts: np.ndarray,
    groups: np.ndarray,
    bin_size: float,
    n_bins: int,
    widths: Any,
) -> np.ndarray:
    """Return the mean over windows of a unit-area Gaussian at each spike (unit, group, bin).

    The sum is exact, at bin centres, with no correction at the edges. Only wholly observed
    windows count, and only the spikes inside them.
    """
    lows, highs = spike_ranges(trains, starts=starts, stops=starts + bin_size * n_bins)
    out = np.zeros((len(trains), groups.max() + 1, n_bins))
    widths = np.broadcast_to(widths, len(trains)).astype(float)
    _smooth(trains.times, lows, highs, starts, groups, bin_size, widths, out)
    return out


@kernel
def _smooth(
    times: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    starts: np.ndarray,
    groups: np.ndarray,
    bin_size: float,
    widths: np.ndarray,
    out: np.ndarray,
) -> None:
    _, n_groups, n_bins = out.shape
    for unit in range(len(out)):
        sigma = widths[unit] / bin_size
        reach, shrink = REACH * sigma, math.exp(-1 / sigma**2)
        windows = np.zeros(n_groups)
        for window in range(len(starts)):
            windows[groups[window]] += lows[unit, window] >= 0
            curve = out[unit, groups[window]]
            for spike in range(lows[unit, window], highs[unit, window]):
                centre = (times[spike] - starts[window]) / bin_size - 0.5
                first = max(0, math.ceil(centre - reach))
                # The ratio of neighbouring samples shrinks steadily, so two `exp`s serve them all.
                height = math.exp(-0.5 * ((first - centre) / sigma) ** 2)
                ratio = math.exp(-(first - centre + 0.5) / sigma**2)
                for index in range(first, min(n_bins, math.floor(centre + reach) + 1)):
                    curve[np.uint64(index)] += height
                    height *= ratio
                    ratio *= shrink
        for group in range(n_groups):
            area = windows[group] * widths[unit] * math.sqrt(2 * math.pi)
            for index in range(n_bins):
                out[unit, group, index] = out[unit, group, index] / area if area else np.nan


def isj_bandwidths(
    trains: SpikeTrains, *, starts: np.ndarray, groups: np.ndarray, bin_size: float, n_bins: int
) -> np.ndarray:
    """Return a width in seconds for each unit, from the group in which it fires most."""
    lows, highs = spike_ranges(trains, starts=starts, stops=starts + bin_size * n_bins)
    widths = np.empty(len(trains))
    for unit, (low, high) in enumerate(zip(lows, highs, strict=True)):
        windows = np.flatnonzero(groups == np.bincount(groups, high - low).argmax())
        pooled = np.concatenate([trains.times[low[w] : high[w]] - starts[w] for w in windows])
        widths[unit] = isj_bandwidth(pooled.round(9))  # So that equal latencies are equal.
    return widths


def isj_bandwidth(times: np.ndarray) -> float:
    """Return the width as Dyballa et al.'s code scales it: by the range of the times. NaN if none."""
    from scipy.fft import dct
    from scipy.optimize import brentq

    distinct = len(np.unique(times))
    if distinct < 2:
        return math.nan
    spread = np.ptp(times)
    margin = max(spread / 2, SHORTEST_MARGIN)
    position = (times - times.min() + margin) / (spread + 2 * margin) * (NODES - 1)
    node, share = position.astype(np.int64), position % 1
    density = np.bincount(node, 1 - share, NODES) + np.bincount(node + 1, share, NODES)
    squares = dct(density / len(times))[1:] ** 2

    upper = 1e-11 + 1e-5 * (min(max(distinct, 50), 1050) - 50)
    while upper < 1:
        if _excess(upper, squares, distinct) > 0:
            return spread * math.sqrt(brentq(_excess, 0, upper, (squares, distinct), xtol=1e-16))
        upper *= 2
    return math.nan


@kernel
def _excess(time: float, squares: np.ndarray, count: int) -> float:
    """Return how far a diffusion time is above the one that it implies."""
    roughness = _roughness(7, time, squares)
    for order in range(6, 1, -1):
        odd_factorial = 1.0
        for odd in range(3, 2 * order, 2):
            odd_factorial *= odd
        constant = (1 + 0.5 ** (order + 0.5)) / 3 * odd_factorial / math.sqrt(2 * math.pi)
        pilot = (2 * constant / (count * roughness)) ** (2 / (3 + 2 * order))
        roughness = _roughness(order, pilot, squares)
    return time - (2 * count * math.sqrt(math.pi) * roughness) ** -0.4


@kernel
def _roughness(order: int, time: float, squares: np.ndarray) -> float:
    # exp(-k² π² t), by the ratio of each term to the last.
    ratio = math.exp(-(math.pi**2) * time)
    total, decay, shrink = 0.0, 1.0, ratio * ratio
    for index in range(len(squares)):
        decay *= ratio
        ratio *= shrink
        if decay < 1e-250:
            break
        total += float((index + 1) ** 2) ** order * squares[index] * decay
    return 0.5 * math.pi ** (2 * order) * total
