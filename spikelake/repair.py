"""The checks and repairs that every Session goes through. Each repair leaves a note."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from spikelake import intervals
from spikelake.errors import InputError, counted, some
from spikelake.trains import SpikeTrains, offsets_of, split

MAX_DURATION = 7 * 86_400.0
MAX_TIME = 1e10  # Room for Unix time.
MAX_UNITS = 1_000_000
MAX_TRIALS = 5_000_000


def flatten(spike_times: Any, offsets: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
    if offsets is None:
        given = spike_times.values() if isinstance(spike_times, Mapping) else spike_times
        parts = [np.asarray(_plain_seconds(part), dtype=np.float64) for part in given]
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


def _plain_seconds(times: Any) -> Any:
    return times.rescale("s").magnitude if hasattr(times, "rescale") else times


def unit_table(units: Any, ids: Sequence[object], *, keyed: bool) -> pd.DataFrame:
    """Return a row for each train. If trains are `keyed` by id, a table that has ids follows them."""
    table = pd.DataFrame(index=range(len(ids))) if units is None else pd.DataFrame(units)
    if len(table) != len(ids):
        raise InputError(
            f"The unit table has {counted(len(table), 'row')} for "
            f"{counted(len(ids), 'spike train')}. Give one row for each."
        )
    if "unit_id" in table and "source_unit_id" not in table:
        table = table.rename(columns={"unit_id": "source_unit_id"})
    names, wanted = ([str(name) for name in own] for own in (table.get("source_unit_id", ids), ids))
    indexed = (
        [str(name) for name in table.index] if not isinstance(table.index, pd.RangeIndex) else []
    )
    if keyed and (own := names if "source_unit_id" in table else indexed) and own != wanted:
        if sorted(own) != sorted(wanted):
            if "source_unit_id" in table:
                raise InputError(
                    f"The unit table has the ids {some(own)}, but the spikes {some(wanted)}."
                )
        else:
            table, names = table.iloc[pd.Index(own).get_indexer(wanted)], wanted
    return table.reset_index(drop=True).assign(source_unit_id=names)


def unit_names(units: pd.DataFrame) -> list[str]:
    names = units["source_unit_id"].tolist()
    for column in ("probe", "population"):
        if column in units and len(set(names)) < len(names):
            names = [f"{group}/{name}" for group, name in zip(units[column], names, strict=True)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Unit ids repeat: {some(repeated)}. Give each unit its own id or probe.")
    return names


def repair_spikes(
    times: np.ndarray, offsets: np.ndarray, amplitudes: np.ndarray | None, notes: list[str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Sort each train and drop spikes without a time, keeping amplitudes with their spikes."""
    if amplitudes is not None and len(amplitudes) != len(times):
        raise InputError(f"There are {len(amplitudes):,} amplitudes for {len(times):,} spikes.")
    trains = split(times, offsets)
    sizes = None if amplitudes is None else split(amplitudes, offsets)
    suspect = [
        index
        for index, train in enumerate(trains)
        if len(train) and not (train[0] >= 0 and train[-1] < np.inf and _rises(train))
    ]
    if not suspect:
        return times, offsets, amplitudes
    # Some sorters write -1 for a spike that has no time. Among other negative times it is real.
    placeholder = all((trains[index][trains[index] < 0] == -1).all() for index in suspect)
    dropped = unsorted = backward = repeated = 0
    for index in suspect:
        train = trains[index]
        timed = np.isfinite(train) & ~(placeholder & (train == -1))
        train = train[timed]
        if sizes:
            sizes[index] = sizes[index][timed][np.argsort(train, kind="stable")]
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
        return times, offsets, amplitudes
    return np.concatenate(trains), offsets_of(trains), np.concatenate(sizes) if sizes else None


def _rises(train: np.ndarray) -> bool:
    return bool((train[1:] > train[:-1]).all())


def spike_span(times: np.ndarray, offsets: np.ndarray) -> tuple[float, float] | None:
    active = np.diff(offsets) > 0
    if not active.any():
        return None
    return float(times[offsets[:-1][active]].min()), float(times[offsets[1:][active] - 1].max())


def repair_trials(trials: Any, span: tuple[float, float] | None, notes: list[str]) -> pd.DataFrame:
    table = pd.DataFrame({"start_time": []} if trials is None else trials)
    # A table from a file comes with that file's row numbers.
    numbers = table.index if table.index.name == "row" else np.arange(1, len(table) + 1)
    if "start_time" not in table:
        raise InputError(f"Trials need a start_time column, but have {some(table.columns)}.")
    if len(table) > MAX_TRIALS:
        raise InputError(f"A session holds at most {MAX_TRIALS:,} trials, not {len(table):,}.")
    starts, stops = (_finite_times(table, name) for name in ("start_time", "stop_time"))
    faults = {
        "with no start_time, which features skip": np.isnan(starts),
        "with no stop_time (NaN), stored as NULL": np.isnan(stops),
        "with stop_time before start_time, stored as NULL": stops < starts,
    }
    if span:
        faults["outside the span of the spikes"] = (starts > span[1]) | (stops < span[0])
    for fault, rows in faults.items():
        if rows.any():
            which = "" if rows.all() else f" (row{'s' * int(rows.sum() > 1)} {some(numbers[rows])})"
            notes.append(f"{counted(int(rows.sum()), 'trial')} {fault}{which}")
    table = table.reset_index(drop=True)
    table["start_time"], table["stop_time"] = starts, np.where(stops < starts, np.nan, stops)
    named = "stimulus_name" in table
    table["stimulus_name"] = (
        table["stimulus_name"].astype("str").fillna("trials") if named else "trials"
    )
    if (starts[1:] >= starts[:-1]).all():
        return table
    return table.sort_values("start_time", kind="stable", ignore_index=True)


def _finite_times(table: pd.DataFrame, name: str) -> np.ndarray:
    if name not in table:
        return np.full(len(table), np.nan)
    times = table[name].to_numpy(np.float64, na_value=np.nan)
    return np.where(np.isfinite(times), times, np.nan)


def assume_observed(
    span: tuple[float, float] | None, trials: pd.DataFrame, notes: list[str]
) -> list[tuple[float, float]]:
    if span is None:
        notes.append("no spikes and no declared observed time, so rates are NULL")
        return []
    starts, stops = trials["start_time"].to_numpy(), trials["stop_time"].to_numpy()
    inside = (starts <= span[1]) & (stops >= span[0])
    start = float(np.min(starts[inside], initial=span[0]))
    stop = float(np.max(stops[inside], initial=span[1]))
    notes.append(f"assumed that observed time runs from {start:.10g} to {stop:.10g} s")
    return [(start, stop)]


def interval_pairs(given: Any, what: str) -> np.ndarray:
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


def by_unit(given: Any, n_units: int, what: str) -> list[np.ndarray]:
    if isinstance(given, pd.DataFrame) or not any(
        np.ndim(item) == 2 or np.size(item) == 0 for item in given
    ):
        return [interval_pairs(given, what)] * n_units
    if len(given) != n_units:
        raise InputError(f"There are {len(given)} lists of {what} intervals for {n_units} units.")
    return [interval_pairs(item, what) for item in given]


def subtract_each(observed: list[np.ndarray], gaps: list[np.ndarray]) -> list[np.ndarray]:
    return [intervals.subtract(*pair) for pair in zip(observed, gaps, strict=True)]


def check_clock(
    times: np.ndarray,
    span: tuple[float, float] | None,
    observed: list[np.ndarray],
    notes: list[str],
) -> None:
    moments = np.concatenate([span or (), *(pairs.ravel() for pairs in observed)])
    if moments.size and (np.ptp(moments) > MAX_DURATION or np.abs(moments).max() > MAX_TIME):
        raise InputError(
            f"Times run from {moments.min():g} to {moments.max():g} s, past the limit of "
            f"{MAX_DURATION / 86_400:g} days. They may be samples or milliseconds, or hold a "
            "stray value. Remove it, or declare --sample-rate or --time-unit."
        )
    sample = times[:10_000]
    if span and span[1] >= 10_000 and (sample == np.round(sample)).all():
        notes.append(
            f"spike times are whole numbers up to {span[1]:,.0f}, which look like samples; "
            "they were read as seconds, which --sample-rate would change"
        )


def waveform_rows(waveforms: Any, rate: float | None, n_units: int) -> np.ndarray | None:
    if waveforms is None:
        return None
    rows = np.ascontiguousarray(waveforms, dtype=np.float64)
    if rows.ndim != 2 or len(rows) != n_units or not rate:
        raise InputError(
            f"Waveforms need a row for each of the {n_units:,} units, not the shape {rows.shape}, "
            "and a waveform_rate in hertz."
        )
    return rows


def note_unobserved(trains: SpikeTrains, notes: list[str]) -> None:
    never = outside = 0
    for train, pieces in zip(
        split(trains.times, trains.offsets), trains.observations(), strict=True
    ):
        inside = train.searchsorted(pieces[:, 1], "right") - train.searchsorted(pieces[:, 0])
        never, outside = never + (not len(pieces)), outside + len(train) - int(inside.sum())
    if outside:
        notes.append(f"kept {counted(outside, 'spike')} outside observed time, which features skip")
    if never:
        notes.append(f"{counted(never, 'unit')} with no observed time, and so no features")


def on_the_clock(times: pd.Series, starts: pd.Series) -> bool:
    """Say whether a trial column advances with the trials, unlike a time within each trial."""
    known = times.notna() & starts.notna()
    if known.sum() < 3 or not starts[known].std():
        return bool((times[known] >= starts[known] - 1).all())
    return bool((times - starts).std() < 0.9 * starts[known].std())


def positive(what: str, number: float | None) -> float | None:
    if number is not None and not 0 < number < np.inf:
        raise InputError(f"{what} must be a positive number, not {number}.")
    return None if number is None else float(number)
