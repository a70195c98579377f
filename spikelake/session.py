"""The one in-memory form of a recording, validated and repaired as it is made."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from spikelake import intervals
from spikelake.errors import InputError, NotFoundError, counted, some
from spikelake.trains import SpikeTrains, offsets_of, split

if TYPE_CHECKING:
    import xarray as xr

MODALITIES = ("ecephys", "calcium", "simulation")
MAX_DURATION = 7 * 86_400.0
MAX_UNITS = 1_000_000
MAX_TRIALS = 5_000_000


class Session:
    """Units recorded together, with their spike times, observed time and trials.

    All times are seconds on one clock. What was repaired or assumed is listed in `notes`.

    Parameters
    ----------
    name
        The session's name within its data set.
    spike_times
        A mapping from unit id to times, a sequence with one array a unit, or one flat array
        that `offsets` divides.
    offsets
        Where each unit starts in a flat `spike_times`, and then its length.
    units
        A table with a row for each unit, in the same order. `source_unit_id`, `probe`,
        `population`, `cell_id`, `area`, `layer` and `quality` are understood; other columns
        are kept in `extra`.
    trials
        A table with `start_time`, and optionally `stop_time`, `stimulus_name` and conditions.
    observed
        `(start, stop)` pairs in which spikes could be seen: one list for all units, or a list
        for each. If absent, the span of the spikes and of the trials that overlap it.
    gaps
        Time to take out of `observed`, in either of the same forms.
    excluded
        Periods, such as light stimulation, that are stored but stay out of features.
    labels
        Known labels, as a table of `unit` (a position), `scheme`, `label` and `evidence`.
    frame_rate
        The imaging rate in hertz, for events that lie on frames.

    Examples
    --------
    >>> session = Session("day1", {"a": [0.7, 0.2], "b": []}, observed=[(0, 8)])
    >>> session["a"].tolist(), session.notes
    ([0.2, 0.7], ['sorted the spike times of 1 unit (1 backward step)'])
    """

    def __init__(
        self,
        name: str,
        spike_times: Mapping[Any, ArrayLike] | Sequence[ArrayLike] | np.ndarray,
        *,
        offsets: ArrayLike | None = None,
        units: Any = None,
        trials: Any = None,
        observed: Any = None,
        gaps: Any = None,
        excluded: Any = None,
        labels: pd.DataFrame | None = None,
        subject_id: str | None = None,
        start_time: str | None = None,
        modality: str = "ecephys",
        frame_rate: float | None = None,
        extra: Mapping[str, Any] | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        if modality not in MODALITIES:
            raise NotFoundError("modality", modality, MODALITIES)
        self.name = name
        self.subject_id = None if subject_id in (None, "") else str(subject_id)
        self.start_time = str(start_time) if start_time else None
        self.modality, self.frame_rate = modality, frame_rate
        self.extra, self.labels, self.notes = dict(extra or {}), labels, list(notes)

        times, bounds = _flatten(spike_times, offsets)
        ids = list(spike_times) if isinstance(spike_times, Mapping) else range(len(bounds) - 1)
        self.units = _unit_table(units, ids)
        self.unit_names = _unit_names(self.units)
        self.spike_times, self.offsets = _repair_spikes(times, bounds, self.notes)
        span = _span(self.spike_times, self.offsets)
        self.trials = _repair_trials(trials, span, self.notes)

        if observed is None:
            observed = _assume_observed(span, self.trials, self.notes)
        declared = _by_unit(observed, len(self), "observed")
        missing = _by_unit([] if gaps is None else gaps, len(self), "gaps")
        self.observed = _subtract_each(declared, missing)
        self.excluded = _pairs([] if excluded is None else excluded, "excluded")
        _check_clock(self, span)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, unit: object) -> np.ndarray:
        """Return the spike times of the unit with this id in the source."""
        if str(unit) not in self.unit_names:
            raise NotFoundError("unit", str(unit), self.unit_names)
        index = self.unit_names.index(str(unit))
        return self.spike_times[self.offsets[index] : self.offsets[index + 1]]

    def __repr__(self) -> str:
        sizes = {"unit": len(self), "spike": len(self.spike_times), "trial": len(self.trials)}
        contents = ", ".join(counted(size, noun) for noun, size in sizes.items())
        return f"<Session {self.name!r} ({self.modality}): {contents}>"

    @cached_property
    def trains(self) -> SpikeTrains:
        """The spikes as features see them: observed time less the excluded periods."""
        usable = _subtract_each(self.observed, [self.excluded] * len(self))
        return SpikeTrains(
            self.spike_times, self.offsets, np.concatenate(usable), offsets_of(usable)
        )

    def variables(self) -> dict[str, tuple[Any, ...]]:
        """Return the dimensions, values and attributes of each array, under NWB's names.

        Arrays are ragged: each `_index` holds the position at which a unit's values end.
        """
        seconds = {"units": "s"}
        return {
            "unit": ("unit", np.array(self.unit_names, dtype=object)),
            "spike_times": ("spike", self.spike_times, seconds),
            "spike_times_index": ("unit", self.offsets[1:]),
            "obs_intervals": (("interval", "bound"), np.concatenate(self.observed), seconds),
            "obs_intervals_index": ("unit", offsets_of(self.observed)[1:]),
            "excluded": (("period", "bound"), self.excluded, seconds),
        }

    def to_xarray(self) -> "xr.Dataset":
        """Return the arrays as they are stored in Zarr."""
        import xarray as xr

        return xr.Dataset(self.variables())


def _flatten(spike_times: Any, offsets: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
    if offsets is None:
        given = spike_times.values() if isinstance(spike_times, Mapping) else spike_times
        parts = [np.asarray(part, dtype=np.float64) for part in given]
        if any(part.ndim != 1 for part in parts):
            raise InputError("Give one flat list of spike times for each unit.")
        times, bounds = np.concatenate([np.empty(0), *parts]), offsets_of(parts)
    else:
        times = np.ascontiguousarray(spike_times, dtype=np.float64).ravel()
        bounds = np.asarray(offsets).astype(np.int64)
    if not 1 <= len(bounds) - 1 <= MAX_UNITS:
        raise InputError(f"A session holds 1 to {MAX_UNITS:,} units, not {len(bounds) - 1:,}.")
    if bounds[0] != 0 or bounds[-1] != len(times) or (np.diff(bounds) < 0).any():
        raise InputError(
            f"The index of the spike times must rise from 0 to their number, {len(times):,}, "
            f"but runs to {bounds.max():,}. The data are cut short or damaged; get them again."
        )
    return times, bounds


def _unit_table(units: Any, ids: Sequence[object]) -> pd.DataFrame:
    table = pd.DataFrame(index=range(len(ids))) if units is None else pd.DataFrame(units)
    if len(table) != len(ids):
        raise InputError(
            f"The unit table has {counted(len(table), 'row')} for "
            f"{counted(len(ids), 'spike train')}. Give one row for each."
        )
    names = [str(name) for name in table.get("source_unit_id", ids)]
    return table.reset_index(drop=True).assign(source_unit_id=names)


def _unit_names(units: pd.DataFrame) -> list[str]:
    names = units["source_unit_id"].tolist()
    for column in ("probe", "population"):
        if column in units and len(set(names)) < len(names):
            names = [f"{group}/{name}" for group, name in zip(units[column], names, strict=True)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Unit ids repeat: {some(repeated)}. Give each unit its own id or probe.")
    return names


def _repair_spikes(
    times: np.ndarray, offsets: np.ndarray, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    trains = split(times, offsets)
    suspect = [
        index
        for index, train in enumerate(trains)
        if len(train) and not (train[0] >= 0 and train[-1] < np.inf and _rises(train))
    ]
    if not suspect:
        return times, offsets
    # Some sorters write -1 for a spike that has no time. Among other negative times it is real.
    placeholder = all((trains[index][trains[index] < 0] == -1).all() for index in suspect)
    dropped = unsorted = backward = repeated = 0
    for index in suspect:
        train = trains[index]
        train = train[np.isfinite(train) & ~(placeholder & (train == -1))]
        dropped += len(trains[index]) - len(train)
        steps = int(np.count_nonzero(train[1:] < train[:-1]))
        unsorted, backward = unsorted + (steps > 0), backward + steps
        train.sort()
        repeated += int(np.count_nonzero(train[1:] == train[:-1]))
        trains[index] = train
    if dropped:
        notes.append(f"dropped {counted(dropped, 'spike')} without a time (NaN, infinite or -1)")
    if unsorted:
        steps_text = counted(backward, "backward step")
        notes.append(f"sorted the spike times of {counted(unsorted, 'unit')} ({steps_text})")
    if repeated:
        notes.append(f"kept {counted(repeated, 'repeated spike time')}, which intervals skip")
    if not dropped and not unsorted:
        return times, offsets
    return np.concatenate(trains), offsets_of(trains)


def _rises(train: np.ndarray) -> bool:
    return bool((train[1:] > train[:-1]).all())


def _span(times: np.ndarray, offsets: np.ndarray) -> tuple[float, float] | None:
    active = np.diff(offsets) > 0
    if not active.any():
        return None
    return float(times[offsets[:-1][active]].min()), float(times[offsets[1:][active] - 1].max())


def _repair_trials(trials: Any, span: tuple[float, float] | None, notes: list[str]) -> pd.DataFrame:
    table = pd.DataFrame({"start_time": []} if trials is None else trials).reset_index(drop=True)
    if "start_time" not in table:
        raise InputError(f"Trials need a start_time column, but have {some(table.columns)}.")
    if len(table) > MAX_TRIALS:
        raise InputError(f"A session holds at most {MAX_TRIALS:,} trials, not {len(table):,}.")
    bounds = table.reindex(columns=["start_time", "stop_time"]).astype(np.float64)
    starts, stops = (bounds[name].where(np.isfinite(bounds[name])) for name in bounds)
    faults = {
        "with no start_time, which features skip": starts.isna(),
        "with no stop_time (NaN), stored as NULL": stops.isna(),
        "with stop_time before start_time, stored as NULL": stops < starts,
    }
    if span:
        faults["outside the span of the spikes"] = (starts > span[1]) | (stops < span[0])
    for fault, rows in faults.items():
        if rows.any():
            which = "" if rows.all() else f" (rows {some(rows.index[rows] + 1)})"
            notes.append(f"{counted(int(rows.sum()), 'trial')} {fault}{which}")
    names = table["stimulus_name"] if "stimulus_name" in table else pd.Series(index=table.index)
    table = table.assign(
        start_time=starts,
        stop_time=stops.mask(stops < starts),
        stimulus_name=names.astype("str").fillna("trials"),
    )
    return table.sort_values("start_time", kind="stable", ignore_index=True)


def _assume_observed(
    span: tuple[float, float] | None, trials: pd.DataFrame, notes: list[str]
) -> list[tuple[float, float]]:
    if span is None:
        notes.append("no spikes and no declared observed time, so rates are NULL")
        return []
    inside = trials[(trials["start_time"] <= span[1]) & (trials["stop_time"] >= span[0])]
    start = float(np.min(inside["start_time"].to_numpy(), initial=span[0]))
    stop = float(np.max(inside["stop_time"].to_numpy(), initial=span[1]))
    notes.append(f"assumed that observed time runs from {start:.10g} to {stop:.10g} s")
    return [(start, stop)]


def _pairs(given: Any, what: str) -> np.ndarray:
    if isinstance(given, pd.DataFrame):
        given = given[["start_time", "stop_time"]]
    pairs = np.asarray(given, dtype=np.float64)
    if pairs.size == 0:
        return np.empty((0, 2))
    pairs = np.atleast_2d(pairs)
    if pairs.shape[1:] != (2,):
        raise InputError(f"The {what} intervals must be (start, stop) pairs.")
    bad = np.flatnonzero(~np.isfinite(pairs).all(axis=1) | (pairs[:, 1] < pairs[:, 0]))
    if bad.size:
        raise InputError(
            f"Row {bad[0] + 1} of the {what} intervals runs from {pairs[bad[0], 0]} to "
            f"{pairs[bad[0], 1]}. Each needs a start and a later stop."
        )
    return intervals.merge(pairs)


def _by_unit(given: Any, n_units: int, what: str) -> list[np.ndarray]:
    if isinstance(given, pd.DataFrame) or not any(
        np.ndim(item) == 2 or np.size(item) == 0 for item in given
    ):
        return [_pairs(given, what)] * n_units
    if len(given) != n_units:
        raise InputError(f"There are {len(given)} lists of {what} intervals for {n_units} units.")
    return [_pairs(item, what) for item in given]


def _subtract_each(observed: list[np.ndarray], gaps: list[np.ndarray]) -> list[np.ndarray]:
    return [intervals.subtract(*pair) for pair in zip(observed, gaps, strict=True)]


def _check_clock(session: Session, span: tuple[float, float] | None) -> None:
    moments = np.concatenate([span or (), *(pairs.ravel() for pairs in session.observed)])
    if moments.size and np.ptp(moments) > MAX_DURATION:
        raise InputError(
            f"Times run from {moments.min():g} to {moments.max():g} s, past the limit of "
            f"{MAX_DURATION / 86_400:g} days. They may be samples or milliseconds, or hold a "
            "stray value: give them in seconds."
        )
    sample = session.spike_times[:10_000]
    if span and span[1] >= 10_000 and (sample == np.round(sample)).all():
        session.notes.append(
            f"spike times are whole numbers up to {span[1]:,.0f}, which look like samples; "
            "they were read as seconds"
        )
