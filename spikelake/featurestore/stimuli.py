"""A session's trials as trial features see them: by stimulus, in a window, by condition."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import field_validator, model_validator

from spikelake.errors import NotApplicable, NotFoundError
from spikelake.featurestore.binning import BinSize, whole_bins
from spikelake.featurestore.context import Context, check_expression, evaluate
from spikelake.featurestore.feature import check_size
from spikelake.repair import on_the_clock
from spikelake.session import Session
from spikelake.steps.step import Several

BOOKKEEPING = {"trial_id", "source_trial_id", "source_table", "onset", "is_invalid"}
BOOKKEEPING |= {"stimulus_name", "stimulus_block", "stimulus_index"}
LONGEST_FRAME = 0.06
DEFAULT_BIN_SIZE = 0.01
MOST_DEFAULT_BINS = 1000


class TrialParameters(Context):
    """A window from `start` to `stop` seconds after each trial's onset.

    The onset is `start_time`, or else `align`: a time column, or SQL over the trial's columns.
    By default the window lasts as long as the trial.
    """

    align: str | None = None
    start: float = 0.0
    stop: float | None = None

    _one_expression_too = field_validator("align")(check_expression)

    @property
    def by_trial(self) -> bool:
        return True

    @model_validator(mode="after")
    def _has_length(self) -> Self:
        if self.stop is not None and self.stop <= self.start:
            raise ValueError("stop must be after start")
        return self


class WindowParameters(TrialParameters):
    """Bins are 10 ms by default, or ten times that until there are at most 1,000."""

    bin_size: BinSize | None = None

    @model_validator(mode="after")
    def _holds_a_bin(self) -> Self:
        if self.stop is not None and self.bin_size:
            check_size((self.stop - self.start) / self.bin_size)
            if not whole_bins(self.start, self.stop, self.bin_size):
                raise ValueError("stop must be at least one bin_size after start")
        return self


class Grouped(Context):
    """`by` names the trial columns that define a condition."""

    by: Several[str] | None = None


@dataclass(frozen=True)
class Conditions:
    """`groups` gives each trial's row of `table`, which has a row for each condition."""

    groups: np.ndarray
    table: pd.DataFrame

    def __len__(self) -> int:
        return len(self.table)

    @property
    def coords(self) -> dict[str, Any]:
        names = [
            ", ".join(f"{column}={_spell(value)}" for column, value in row.items()) or "all"
            for row in (self.table.to_dict("records") or [{}])
        ]
        return {
            "condition": ("condition", np.array(names, dtype=object)),
            "n_trials": ("condition", np.bincount(self.groups)),
            **labels_along("condition", self.table),
        }


@dataclass(frozen=True)
class Stimulus:
    """The trials of one stimulus in order of their `onset`, and the window after it."""

    name: str
    trials: pd.DataFrame
    start: float
    stop: float
    own_lengths: bool

    @property
    def onsets(self) -> np.ndarray:
        return self.trials["onset"].to_numpy(copy=True)

    @property
    def spans(self) -> dict[str, np.ndarray]:
        """Each trial's window. Unless `stop` was set, it ends when that trial does."""
        stops = self.onsets + self.stop
        if self.own_lengths:
            stops = np.where(self.trials["stop_time"].isna(), stops, self.trials["stop_time"])
        return {"starts": self.onsets + self.start, "stops": stops}

    def only(self, keep: Any) -> "Stimulus":
        return Stimulus(self.name, self.trials[keep], self.start, self.stop, self.own_lengths)

    def columns(self, names: Sequence[str] | None = None) -> pd.DataFrame:
        """Return the named trial columns, or else those that look like conditions.

        Those vary, take each value twice on average, and are neither times nor bookkeeping.
        """
        if names is not None:
            for name in names:
                if name not in self.trials:
                    raise NotApplicable(str(NotFoundError("trial column", name, self.trials)))
            return pd.DataFrame({n: _plain(self.trials[n]) for n in names}, index=self.trials.index)
        plain = {
            name: _plain(values)
            for name, values in self.trials.items()
            if name not in BOOKKEEPING and not str(name).endswith("_time")
        }
        most = max(2, len(self.trials) // 2)
        chosen = {n: v for n, v in plain.items() if 1 < v.nunique(dropna=False) <= most}
        return pd.DataFrame(chosen, index=self.trials.index)

    def conditions(self, by: Sequence[str] | None = None) -> Conditions:
        columns, groups = self.columns(by), np.zeros(len(self.trials), np.int64)
        for _, values in columns.items():
            # A blank sweep has no value in these columns, and is a last condition of its own.
            codes, levels = pd.factorize(values, sort=True, use_na_sentinel=False)
            groups = pd.factorize(groups * len(levels) + codes, sort=True)[0]
        firsts = np.unique(groups, return_index=True)[1]
        return Conditions(groups, columns.iloc[firsts].reset_index(drop=True))


@dataclass(frozen=True)
class Bins:
    """The bins of a stimulus's window."""

    start: float
    size: float
    count: int

    def around(self, stimulus: Stimulus) -> dict[str, Any]:
        """Return the arguments that the counting kernels take."""
        return {"starts": stimulus.onsets + self.start, "bin_size": self.size, "n_bins": self.count}

    @property
    def coords(self) -> dict[str, Any]:
        def seconds(shift: float) -> np.ndarray:
            return (self.start + self.size * (np.arange(self.count) + shift)).round(12)

        return {
            "time": ("time", seconds(0.5), {"units": "s"}),
            "bin_left": ("time", seconds(0)),
            "bin_right": ("time", seconds(1)),
        }


def stimuli(
    session: Session, parameters: TrialParameters, *, valid_only: bool = True
) -> list[Stimulus]:
    """Return each stimulus whose window has a known length."""
    trials, onsets = session.trials, _onsets(session, parameters)
    by = list(getattr(parameters, "by", None) or ())
    columns = {name: values.array for name, values in trials.items()}
    columns |= {"trial_id": trials.index.array, "onset": onsets}
    for column in by:
        if column not in columns:
            raise NotApplicable(str(NotFoundError("trial column", column, trials)))
    usable = ~np.isnan(onsets)
    if valid_only and "is_invalid" in trials:
        usable &= ~trials["is_invalid"].isin([True]).to_numpy()
    present = {name: ~pd.isna(values) for name, values in columns.items() if name != "stop_time"}
    found = []
    for name, rows in sorted(trials.groupby("stimulus_name").indices.items()):
        rows = rows[usable[rows]]
        rows = rows[np.argsort(onsets[rows], kind="stable")]
        own = [c for c in columns if c == "stop_time" or present[c][rows].any()]
        if not len(rows) or _all_excluded(onsets[rows], session.excluded):
            continue
        table = pd.DataFrame({c: columns[c][rows] for c in own}, trials.index[rows], copy=False)
        table = _join_movie_frames(table)
        stop = _typical_duration(table) if parameters.stop is None else parameters.stop
        # Columns that a stimulus lacks belong to another.
        if stop > parameters.start and set(by) <= set(table):
            found.append(
                Stimulus(str(name), table, parameters.start, stop, parameters.stop is None)
            )
    if not found:
        wanted = f"{' and '.join(by)}, and a known length" if by else "a known length; set stop"
        raise NotApplicable(f"no trial has {wanted}" if usable.any() else "no trials")
    return found


def binned_stimuli(
    session: Session, parameters: WindowParameters, *, valid_only: bool = True
) -> Iterator[tuple[Stimulus, Bins]]:
    found = False
    for stimulus in stimuli(session, parameters, valid_only=valid_only):
        tens = math.ceil(math.log10((stimulus.stop - stimulus.start) / MOST_DEFAULT_BINS) - 1e-9)
        size = parameters.bin_size or max(session.bin_size or DEFAULT_BIN_SIZE, 10.0**tens)
        if session.bin_size:
            size = _whole_source_bins(
                size, session.bin_size, chosen=parameters.bin_size is not None
            )
        if count := whole_bins(stimulus.start, stimulus.stop, size):
            found = True
            yield stimulus, Bins(stimulus.start, size, count)
    if not found:
        raise NotApplicable("no trial lasts a whole bin; set stop or bin_size")


def _whole_source_bins(size: float, source: float, *, chosen: bool) -> float:
    """Counts can be added up but not divided: other widths would show stripes that are not there."""
    whole = math.ceil(size / source - 1e-9) * source
    if chosen and not math.isclose(whole, size):
        raise NotApplicable(f"counts in bins of {source:g} s, of which bin_size is no multiple")
    return round(whole, 12)


def labels_along(dimension: str, table: pd.DataFrame) -> dict[str, Any]:
    """Turn trial columns into coordinates, renaming any that an array or view cannot carry."""
    taken = {"unit", "trial", "condition", "time", "bin_left", "bin_right", "n_trials"}
    taken |= {"unit_id", "session_id", "stimulus_name"}
    coords = {}
    for name, values in table.items():
        safe = "".join(letter if letter.isalnum() else "_" for letter in str(name)).strip("_")
        while not safe or safe.lower() in taken:
            safe = f"trial_{safe}"
        taken.add(safe.lower())
        if pd.api.types.is_numeric_dtype(values):
            coords[safe] = (dimension, values.to_numpy())
        else:
            coords[safe] = (dimension, values.fillna("").to_numpy(dtype=object))
    return coords


def _onsets(session: Session, parameters: TrialParameters) -> np.ndarray:
    trials, align = session.trials, parameters.align
    if align is None or trials.empty:
        return trials["start_time"].to_numpy()
    onsets = evaluate(trials, f"({align}\n)::DOUBLE").astype(float)
    if not on_the_clock(pd.Series(onsets, trials.index), trials["start_time"]):
        raise NotApplicable(
            f"{align} is not on the session's clock; if it counts from each trial's start, "
            f"align to `start_time + {align}`"
        )
    return onsets


def _all_excluded(onsets: np.ndarray, excluded: np.ndarray) -> bool:
    return bool((np.searchsorted(excluded.ravel(), onsets, "right") % 2).all())


def _spell(value: Any) -> str:
    return "" if pd.isna(value) else f"{value:.10g}" if isinstance(value, float) else str(value)


def _plain(values: pd.Series) -> pd.Series:
    """Return numbers or text, which can be grouped and stored whatever the cells held."""
    values = values.infer_objects()
    return values.map(str, na_action="ignore") if values.dtype == object else values


def _typical_duration(trials: pd.DataFrame) -> float:
    """Return the median length to a millisecond; without stop times, the median spacing."""
    starts, stops, onsets = (
        trials[name].to_numpy() for name in ("start_time", "stop_time", "onset")
    )
    for lengths in (stops - onsets, starts[1:] - onsets[:-1]):
        if len(known := lengths[~np.isnan(lengths)]):
            return round(float(np.median(known)), 3)
    return math.nan


def _join_movie_frames(trials: pd.DataFrame) -> pd.DataFrame:
    """Make each showing of a movie one trial, where the source has a row for each frame."""
    if "frame" not in trials or not trials["onset"].diff().median() < LONGEST_FRAME:
        return trials
    restarts = (trials["frame"] == trials["frame"].iloc[0]).to_numpy(bool, na_value=False)
    firsts = np.flatnonzero(np.r_[True, restarts[1:] & ~restarts[:-1]])
    stops = np.fmax.reduceat(trials["stop_time"].to_numpy(), firsts)
    return trials.iloc[firsts].drop(columns="frame").assign(stop_time=stops)
