"""A session's trials as trial features see them: by stimulus, in a window, by condition."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import PositiveFloat, model_validator

from spikelake.errors import NotFoundError
from spikelake.featurestore.binning import whole_bins
from spikelake.featurestore.feature import NotApplicable, check_size
from spikelake.session import Session
from spikelake.steps.step import Parameters

BOOKKEEPING = {"trial_id", "source_trial_id", "source_table", "stimulus_name", "stimulus_block"}
BOOKKEEPING |= {"stimulus_index"}
LONGEST_FRAME = 0.06
DEFAULT_BIN_SIZE = 0.01
MOST_DEFAULT_BINS = 1000


class WindowParameters(Parameters):
    """A window in seconds from each trial's start.

    By default it lasts the median trial, in bins of 10 ms, or ten times that until there are
    at most 1,000.
    """

    start: float = 0.0
    stop: float | None = None
    bin_size: PositiveFloat | None = None
    stimulus: str | None = None

    @model_validator(mode="after")
    def _holds_a_bin(self) -> Self:
        if self.stop is not None:
            if self.stop - self.start < (self.bin_size or DEFAULT_BIN_SIZE) * (1 - 1e-9):
                raise ValueError("stop must be at least one bin_size after start")
            check_size((self.stop - self.start) / (self.bin_size or math.inf))
        return self


@dataclass(frozen=True)
class Stimulus:
    """The trials of one stimulus, in order of time, and the bins that they share."""

    name: str
    trials: pd.DataFrame
    start: float
    bin_size: float
    n_bins: int

    @property
    def window(self) -> dict[str, Any]:
        """The arguments that the counting kernels take."""
        starts = self.trials["start_time"].to_numpy() + self.start
        return {"starts": starts, "bin_size": self.bin_size, "n_bins": self.n_bins}

    @property
    def time_coords(self) -> dict[str, Any]:
        def seconds(shift: float) -> np.ndarray:
            return (self.start + self.bin_size * (np.arange(self.n_bins) + shift)).round(12)

        return {
            "time": ("time", seconds(0.5), {"units": "s"}),
            "bin_left": ("time", seconds(0)),
            "bin_right": ("time", seconds(1)),
        }

    def conditions(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Return the named trial columns, or else those that look like conditions.

        Those vary, take each value twice on average, and are neither times nor bookkeeping.
        """
        if columns is not None:
            for column in columns:
                if column not in self.trials:
                    raise NotApplicable(str(NotFoundError("trial column", column, self.trials)))
            return self.trials[list(columns)].apply(_plain)
        plain = {
            name: _plain(values)
            for name, values in self.trials.items()
            if name not in BOOKKEEPING and not str(name).endswith("_time")
        }
        most = max(2, len(self.trials) // 2)
        chosen = {n: v for n, v in plain.items() if 1 < v.nunique(dropna=False) <= most}
        return pd.DataFrame(chosen, index=self.trials.index)


def stimuli(session: Session, parameters: WindowParameters) -> Iterator[Stimulus]:
    """Yield each stimulus whose window holds a bin."""
    trials = session.trials.assign(trial_id=session.trials.index).dropna(subset="start_time")
    if parameters.stimulus is not None:
        trials = trials[trials["stimulus_name"] == parameters.stimulus]
    if trials.empty:
        raise NotApplicable(f"no {parameters.stimulus or 'trials'}")
    found = False
    for name, rows in trials.groupby("stimulus_name"):
        rows = _join_movie_frames(rows)
        stop = _typical_duration(rows) if parameters.stop is None else parameters.stop
        if not stop > parameters.start:
            continue
        tens = math.ceil(math.log10((stop - parameters.start) / MOST_DEFAULT_BINS) - 1e-9)
        bin_size = parameters.bin_size or max(DEFAULT_BIN_SIZE, 10.0**tens)
        if n_bins := whole_bins(parameters.start, stop, bin_size):
            found = True
            yield Stimulus(str(name), rows, parameters.start, bin_size, n_bins)
    if not found:
        raise NotApplicable("no trial is known to last a whole bin; set stop and bin_size")


def labels_along(dimension: str, table: pd.DataFrame) -> dict[str, Any]:
    """Turn trial columns into coordinates, renaming any that an array cannot carry."""
    taken = {"unit", "trial", "condition", "time", "bin_left", "bin_right", "n_trials"}
    coords = {}
    for name, values in table.items():
        safe = "".join(letter if letter.isalnum() else "_" for letter in str(name)).strip("_")
        while not safe or safe in taken:
            safe = f"trial_{safe}"
        taken.add(safe)
        if pd.api.types.is_numeric_dtype(values):
            coords[safe] = (dimension, values.to_numpy())
        else:
            coords[safe] = (dimension, values.fillna("").to_numpy(dtype=object))
    return coords


def _plain(values: pd.Series) -> pd.Series:
    """Return numbers or text, which can be grouped and stored whatever the cells held."""
    values = values.infer_objects()
    return values.map(str, na_action="ignore") if values.dtype == object else values


def _typical_duration(trials: pd.DataFrame) -> float:
    """Return the median length to a millisecond; without stop times, the median spacing."""
    lengths = (trials["stop_time"] - trials["start_time"]).dropna()
    if lengths.empty:
        lengths = trials["start_time"].diff().dropna()
    return round(float(lengths.median()), 3) if len(lengths) else math.nan


def _join_movie_frames(trials: pd.DataFrame) -> pd.DataFrame:
    """Make each showing of a movie one trial, where the source has a row for each frame."""
    if "frame" not in trials or not trials["start_time"].diff().median() < LONGEST_FRAME:
        return trials
    restarts = trials["frame"] == trials["frame"].iloc[0]
    showing = (restarts & ~restarts.shift(fill_value=False)).cumsum()
    firsts = trials[~showing.duplicated()].drop(columns="frame")
    return firsts.assign(stop_time=trials.groupby(showing)["stop_time"].max().to_numpy())
