"""Histograms of the intervals between events: in short snippets, as LOLCAT reads, or in all."""

from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from spikelake import intervals
from spikelake.compiled import inlined, kernel
from spikelake.errors import NotApplicable
from spikelake.featurestore.binning import (
    BATCH,
    MISSING,
    first_from,
    slack,
    spikes_within,
    whole_bins,
)
from spikelake.featurestore.context import Context
from spikelake.featurestore.feature import ArrayPlan, check_size, need_intervals, register
from spikelake.featurestore.gratings import shown
from spikelake.featurestore.stimuli import TrialParameters, stimuli
from spikelake.session import Session
from spikelake.trains import SpikeTrains

# An interval's bin is looked up by the leading bits of its float: 512 cells an octave.
CELL_SHIFT = 52 - 9
MAX_COUNT = np.iinfo(np.int16).max
Lookup = tuple[np.ndarray, np.ndarray, np.int64, np.ndarray]


class BinParameters(Context):
    """128 bins, or 90 for calcium events. Linear bins run from 0 to `duration`."""

    duration: Annotated[float, Field(ge=0.01, le=60)] = 3.0
    bins: Annotated[int, Field(ge=2, le=4096)] | None = None
    scale: Literal["log", "linear"] | None = None

    def edges(self, session: Session, usual_scale: str) -> np.ndarray:
        calcium = session.modality == "calcium"
        n_bins = self.bins or (90 if calcium else 128)
        if (self.scale or ("linear" if calcium else usual_scale)) == "linear":
            return np.linspace(0, self.duration, n_bins + 1)
        return log_edges(n_bins)


class SnippetParameters(BinParameters):
    """Snippets are `consecutive` pieces of observed time, or begin at each of the `trials`."""

    snippets: Literal["consecutive", "trials"] = "consecutive"

    @property
    def by_trial(self) -> bool:
        return self.snippets == "trials"


@register(version=1, unit="intervals")
def iei_histograms(session: Session, parameters: SnippetParameters) -> ArrayPlan:
    """Counts of the intervals within each 3 s snippet (unit, snippet, bin)."""
    need_intervals(session)
    duration, edges = parameters.duration, parameters.edges(session, "log")
    onsets = _trial_onsets(session) if parameters.by_trial else _tile(session, duration)
    check_size(len(onsets) * len(edges))
    return ArrayPlan(
        partial(snippet_histograms, onsets=onsets, duration=duration, edges=edges),
        sizes={"snippet": len(onsets), "bin": len(edges) - 1},
        coords={"start_time": ("snippet", onsets), **_bin_coords(edges)},
        attrs={"units": "intervals", "duration": duration},
    )


@register(version=1, unit="intervals")
def isi_histogram(session: Session, parameters: BinParameters) -> ArrayPlan:
    """Counts of all of a unit's intervals that fall in the bins (unit, bin); linear by default."""
    need_intervals(session)
    edges = parameters.edges(session, "linear")
    return ArrayPlan(
        partial(whole_histograms, edges=edges),
        sizes={"bin": len(edges) - 1},
        coords=_bin_coords(edges),
        attrs={"units": "intervals"},
    )


def _bin_coords(edges: np.ndarray) -> dict[str, tuple[str, np.ndarray]]:
    return {"bin_left": ("bin", edges[:-1]), "bin_right": ("bin", edges[1:])}


def _tile(session: Session, duration: float) -> np.ndarray:
    observed = intervals.merge(session.trains.observed).tolist()
    pieces = [
        start + duration * np.arange(whole_bins(start, stop, duration)) for start, stop in observed
    ]
    if not sum(map(len, pieces)):
        raise NotApplicable(f"no {duration:g} s of unbroken observed time")
    return np.concatenate(pieces)


def _trial_onsets(session: Session) -> np.ndarray:
    found = stimuli(session, TrialParameters(stop=1))
    onsets = np.sort(np.concatenate([s.only(shown(s.trials)).onsets for s in found]))
    if not len(onsets):
        raise NotApplicable("only blank trials")
    return onsets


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
    out = np.zeros((len(trains), len(onsets), len(edges) - 1), np.int16)
    _count_snippets(*trains.arrays, onsets, duration, _lookup(edges[1:-1]), out)
    return out


def whole_histograms(trains: SpikeTrains, *, edges: np.ndarray) -> np.ndarray:
    """Count the intervals within observed time that lie in each `[left, right)`."""
    below = int(edges[0] > 0)  # A bin on either side takes the outliers.
    out = np.zeros((len(trains), below + len(edges)), np.int64)
    _count_whole(*trains.arrays, _lookup(edges[1 - below :]), out)
    return out[:, below:-1]


def _lookup(dividers: np.ndarray) -> Lookup:
    first_cell, last_cell = dividers[[0, -1]].view(np.int64) >> CELL_SHIFT
    cell_starts = (np.arange(first_cell, last_cell + 1) << CELL_SHIFT).view(np.float64)
    lowest_bins = np.searchsorted(dividers, cell_starts).astype(np.uint16)
    return np.r_[dividers, np.inf], lowest_bins, first_cell, np.empty(BATCH, np.uint16)


@inlined
def _add_intervals(
    times: np.ndarray,
    low: int,
    high: int,
    stop: float,
    rounding: float,
    lookup: Lookup,
    counts: np.ndarray,
) -> int:
    """Count intervals from the spike at `low` until `stop`, and return where that is."""
    right_edges, lowest_bins, first_cell, batch = lookup
    spike, last_cell = low + 1, len(lowest_bins) - 1
    found = BATCH
    while found == BATCH:
        found = 0
        while found < BATCH and spike < high and times[np.uint64(spike)] < stop:
            interval = times[np.uint64(spike)] - times[np.uint64(spike - 1)]
            cell = (np.float64(interval + rounding).view(np.int64) >> CELL_SHIFT) - first_cell
            column = np.uint64(lowest_bins[np.uint64(min(max(int(cell), 0), last_cell))])
            while interval + rounding >= right_edges[column]:
                column += np.uint64(1)
            if interval > 0:
                batch[np.uint64(found)] = column
                found += 1
            spike += 1
        for index in range(found):
            counts[batch[np.uint64(index)]] += 1
    return spike


@kernel
def _count_snippets(
    times: np.ndarray,
    offsets: np.ndarray,
    observed: np.ndarray,
    observed_offsets: np.ndarray,
    onsets: np.ndarray,
    duration: float,
    lookup: Lookup,
    out: np.ndarray,
) -> None:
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
            spike = _add_intervals(times, low, end, stop, rounding, lookup, out[unit, snippet])
            if spike - low > MAX_COUNT:
                raise OverflowError("a unit has over 32,767 spikes in one snippet")
            if snippet + 1 < len(onsets) and onsets[snippet + 1] >= stop:
                low = min(spike - 1, end)


@kernel
def _count_whole(
    times: np.ndarray,
    offsets: np.ndarray,
    observed: np.ndarray,
    observed_offsets: np.ndarray,
    lookup: Lookup,
    out: np.ndarray,
) -> None:
    for unit in range(len(out)):
        high = offsets[unit]
        for piece in range(observed_offsets[unit], observed_offsets[unit + 1]):
            start, stop = observed[piece, 0], observed[piece, 1]
            low, high = spikes_within(times, high, offsets[unit + 1], start, stop)
            rounding = slack(max(abs(start), abs(stop)))
            _add_intervals(times, low, high, np.inf, rounding, lookup, out[unit])
