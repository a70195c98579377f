"""Counting spikes in bins around onsets: for each trial, or averaged by condition."""

import numpy as np

from spikelake.compiled import inlined, kernel
from spikelake.featurestore.binning import MISSING, first_from, slack, spikes_within
from spikelake.trains import SpikeTrains

INTERLEAVED = 8


def count_in_windows(
    trains: SpikeTrains, *, starts: np.ndarray, bin_size: float, n_bins: int
) -> np.ndarray:
    """Count spikes in `[left, right)` bins from each of the sorted `starts`.

    Returns integers (unit, window, bin), with -1 for a bin that was not wholly observed.
    Windows may overlap.
    """
    out = np.zeros((len(trains), len(starts), n_bins), np.int16 if bin_size <= 1 else np.int32)
    _count(*trains.arrays, starts, bin_size, out)
    return out


def mean_rates(
    trains: SpikeTrains, *, starts: np.ndarray, groups: np.ndarray, bin_size: float, n_bins: int
) -> np.ndarray:
    """Return spikes over observed time, in hertz, for each group of windows (unit, group, bin).

    A bin that was observed in none of its group's windows is NaN.
    """
    out = np.empty((len(trains), groups.max() + 1, n_bins))
    _average(*trains.arrays, starts, groups, bin_size, out)
    return out


@kernel
def _count(
    times: np.ndarray,
    offsets: np.ndarray,
    observed: np.ndarray,
    observed_offsets: np.ndarray,
    starts: np.ndarray,
    bin_size: float,
    out: np.ndarray,
) -> None:
    n_bins = out.shape[2]
    seen = np.empty(n_bins)
    for unit in range(len(out)):
        train = times[offsets[unit] : offsets[unit + 1]]
        pieces = observed[observed_offsets[unit] : observed_offsets[unit + 1]]
        spike = piece = 0
        for window in range(len(starts)):
            start, counts = starts[window], out[unit, window]
            spike, piece, whole = _locate(train, pieces, spike, piece, start, n_bins * bin_size)
            if whole:
                added = _add_spikes(train, spike, len(train), start, bin_size, counts)
            else:
                seen[:] = 0
                added = _add_observed(train, spike, pieces[piece:], start, bin_size, counts, seen)
                for index in range(n_bins):
                    if seen[index] < bin_size - 2 * slack(abs(start) + n_bins * bin_size):
                        counts[index] = MISSING
            if added > np.iinfo(out.dtype).max * max(1.0, n_bins * bin_size):
                raise OverflowError("a unit fires at over 32,767 Hz")


@kernel
def _average(
    times: np.ndarray,
    offsets: np.ndarray,
    observed: np.ndarray,
    observed_offsets: np.ndarray,
    starts: np.ndarray,
    groups: np.ndarray,
    bin_size: float,
    out: np.ndarray,
) -> None:
    _, n_groups, n_bins = out.shape
    for unit in range(len(out)):
        train = times[offsets[unit] : offsets[unit + 1]]
        pieces = observed[observed_offsets[unit] : observed_offsets[unit + 1]]
        counts = np.zeros((n_groups, n_bins), np.int32)
        seen, whole_windows = np.zeros((n_groups, n_bins)), np.zeros(n_groups)
        spike = piece = 0
        for window in range(len(starts)):
            start, group = starts[window], groups[window]
            spike, piece, whole = _locate(train, pieces, spike, piece, start, n_bins * bin_size)
            if whole:
                _add_spikes(train, spike, len(train), start, bin_size, counts[group])
                whole_windows[group] += 1
            else:
                rest = pieces[piece:]
                _add_observed(train, spike, rest, start, bin_size, counts[group], seen[group])
        for group in range(n_groups):
            for index in range(n_bins):
                time = seen[group, index] + whole_windows[group] * bin_size
                out[unit, group, index] = counts[group, index] / time if time > 0 else np.nan


@inlined
def _locate(
    train: np.ndarray, pieces: np.ndarray, spike: int, piece: int, start: float, length: float
) -> tuple[int, int, bool]:
    """Advance to a window's first spike and observed interval; say if that covers the window."""
    rounding = slack(abs(start) + length)
    while piece < len(pieces) and pieces[piece, 1] < start:
        piece += 1
    whole = (
        piece < len(pieces)
        and pieces[piece, 0] <= start + rounding
        and pieces[piece, 1] >= start + length - rounding
    )
    return first_from(train, spike, len(train), start - rounding), piece, whole


@inlined
def _add_spikes(
    train: np.ndarray, low: int, high: int, start: float, bin_size: float, counts: np.ndarray
) -> int:
    origin, scale = start - slack(abs(start) + len(counts) * bin_size), 1 / bin_size
    for spike in range(low, high):
        position = (train[np.uint64(spike)] - origin) * scale
        if position >= len(counts):
            return spike - low
        counts[np.uint32(position)] += 1
    return high - low


@kernel
def _add_observed(
    train: np.ndarray,
    spike: int,
    pieces: np.ndarray,
    start: float,
    bin_size: float,
    counts: np.ndarray,
    seen: np.ndarray,
) -> int:
    """Add the spikes and the seconds of each bin that were observed, for a broken window."""
    length, added = len(counts) * bin_size, 0
    for piece in range(len(pieces)):
        left, right = pieces[piece, 0] - start, pieces[piece, 1] - start
        if left >= length:
            break
        low, spike = spikes_within(train, spike, len(train), pieces[piece, 0], pieces[piece, 1])
        added += _add_spikes(train, low, spike, start, bin_size, counts)
        for index in range(max(0, int(left / bin_size)), len(counts)):
            overlap = min(right, (index + 1) * bin_size) - max(left, index * bin_size)
            if overlap > slack(abs(start) + length):
                seen[index] += overlap
            elif index * bin_size > right:
                break
    return added


def spike_ranges(
    trains: SpikeTrains, *, starts: np.ndarray, stops: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return where each unit's spikes in each `[start, stop)` begin and end in `trains.times`.

    `starts` must be sorted. Both positions are -1 for a window that was not wholly observed.
    """
    lows, highs = np.empty((2, len(trains), len(starts)), np.int64)
    _find_ranges(*trains.arrays, starts, stops, lows, highs)
    return lows, highs


@kernel
def _find_ranges(
    times: np.ndarray,
    offsets: np.ndarray,
    observed: np.ndarray,
    observed_offsets: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
) -> None:
    low, high, pieces = offsets[:-1].copy(), offsets[:-1].copy(), observed_offsets[:-1].copy()
    # Each search waits for the last of its unit. Taking units in turn lets several run at once.
    for first in range(0, len(lows), INTERLEAVED):
        for window in range(len(starts)):
            start, stop = starts[window], stops[window]
            rounding = slack(abs(start) + stop - start)
            adjacent = window > 0 and abs(start - stops[window - 1]) < rounding / 2
            for unit in range(np.uint64(first), np.uint64(min(first + INTERLEAVED, len(lows)))):
                after = unit + np.uint64(1)
                end, last_piece, piece = offsets[after], observed_offsets[after], pieces[unit]
                low[unit] = (
                    high[unit] if adjacent else first_from(times, low[unit], end, start - rounding)
                )
                high[unit] = first_from(times, low[unit], end, stop - rounding)
                while piece < last_piece and observed[piece, 1] < start:
                    piece += 1
                pieces[unit] = piece
                whole = (
                    piece < last_piece
                    and observed[piece, 0] <= start + rounding
                    and observed[piece, 1] >= stop - rounding
                    and stop > start
                )
                lows[unit, window] = low[unit] if whole else MISSING
                highs[unit, window] = high[unit] if whole else MISSING
