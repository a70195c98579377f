"""Histograms of the intervals within short snippets: what LOLCAT reads."""

from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from spikelake import intervals
from spikelake.compiled import kernel
from spikelake.featurestore.binning import MISSING, first_from, slack, whole_bins
from spikelake.featurestore.feature import ArrayPlan, NotApplicable, check_size, register
from spikelake.session import Session
from spikelake.steps.step import Parameters
from spikelake.trains import SpikeTrains

# An interval's bin is looked up by the leading bits of its float: 512 cells an octave.
CELL_SHIFT = 52 - 9
MAX_COUNT = np.iinfo(np.int16).max


class HistogramParameters(Parameters):
    """By default 128 logarithmic bins for spikes, and 90 linear ones for calcium events."""

    duration: Annotated[float, Field(ge=0.01, le=60)] = 3.0
    bins: Annotated[int, Field(ge=2, le=4096)] | None = None
    scale: Literal["log", "linear"] | None = None


@register(version=1)
def iei_histograms(session: Session, parameters: HistogramParameters) -> ArrayPlan:
    """Counts of the intervals in consecutive observed snippets (unit, snippet, bin)."""
    duration, calcium = parameters.duration, session.modality == "calcium"
    n_bins = parameters.bins or (90 if calcium else 128)
    scale = parameters.scale or ("linear" if calcium else "log")
    edges = np.linspace(0, duration, n_bins + 1) if scale == "linear" else log_edges(n_bins)

    observed = intervals.merge(session.trains.observed).tolist()
    counts = [whole_bins(start, stop, duration) for start, stop in observed]
    if not sum(counts):
        raise NotApplicable(f"no {duration:g} s of unbroken observed time")
    check_size(sum(counts) * n_bins)
    onsets = np.concatenate(
        [start + duration * np.arange(n) for (start, _), n in zip(observed, counts, strict=True)]
    )
    return ArrayPlan(
        partial(snippet_histograms, onsets=onsets, duration=duration, edges=edges),
        sizes={"snippet": len(onsets), "bin": n_bins},
        coords={
            "start_time": ("snippet", onsets),
            "bin_left": ("bin", edges[:-1]),
            "bin_right": ("bin", edges[1:]),
        },
        attrs={"units": "intervals", "duration": duration},
    )


def log_edges(n_bins: int) -> np.ndarray:
    """Return the edges of Schneider et al. (2023), from 3.16 ms to 3.16 s."""
    return np.logspace(-2.5, 0.5, n_bins + 1)


def snippet_histograms(
    trains: SpikeTrains, *, onsets: np.ndarray, duration: float, edges: np.ndarray
) -> np.ndarray:
    """Count the intervals that lie within each `[onset, onset + duration)`.

    `onsets` must be sorted. Intervals beyond the edges go in the end bins, and repeated times
    count once. A snippet that was not wholly observed for a unit is filled with -1.
    """
    inner = edges[1:-1]
    first_cell, last_cell = inner[[0, -1]].view(np.int64) >> CELL_SHIFT
    cell_starts = (np.arange(first_cell, last_cell + 1) << CELL_SHIFT).view(np.float64)
    lowest_bin = np.searchsorted(inner, cell_starts).astype(np.uint16)
    out = np.zeros((len(trains), len(onsets), len(edges) - 1), np.int16)
    _count(*trains.arrays, onsets, duration, np.r_[inner, np.inf], lowest_bin, first_cell, out)
    return out


@kernel
def _count(
    times: np.ndarray,
    offsets: np.ndarray,
    observed: np.ndarray,
    observed_offsets: np.ndarray,
    onsets: np.ndarray,
    duration: float,
    right_edges: np.ndarray,
    lowest_bin: np.ndarray,
    first_cell: int,
    out: np.ndarray,
) -> None:
    last_cell = len(lowest_bin) - 1
    for unit in range(len(out)):
        low, end = offsets[unit], offsets[unit + 1]
        piece, last_piece = observed_offsets[unit], observed_offsets[unit + 1]
        for snippet in range(len(onsets)):
            rounding = slack(abs(onsets[snippet]) + duration)
            start, stop = onsets[snippet] - rounding, onsets[snippet] + duration - rounding
            while piece < last_piece and observed[piece, 1] < stop:
                piece += 1
            if piece == last_piece or observed[piece, 0] > start + 2 * rounding:
                out[unit, snippet] = MISSING
                continue
            low = first_from(times, low, end, start)
            spike = low + 1
            while spike < end and times[np.uint64(spike)] < stop:
                interval = times[np.uint64(spike)] - times[np.uint64(spike - 1)]
                cell = (np.float64(interval + rounding).view(np.int64) >> CELL_SHIFT) - first_cell
                column = np.uint64(lowest_bin[np.uint64(min(max(int(cell), 0), last_cell))])
                while interval + rounding >= right_edges[column]:
                    column += np.uint64(1)
                out[unit, snippet, column] += interval > 0
                spike += 1
            if spike - low > MAX_COUNT:
                raise OverflowError("a unit has over 32,767 spikes in one snippet")
            if snippet + 1 < len(onsets) and onsets[snippet + 1] >= stop:
                low = min(spike - 1, end)
