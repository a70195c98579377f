"""What a name means in a session: a time series, the trials of a stimulus, or a trial event."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from spikelake import intervals
from spikelake.errors import NotApplicable, NotFoundError, some
from spikelake.featurestore.stimuli import Stimulus, TrialParameters, stimuli
from spikelake.models.encoding.parameters import SessionSettings
from spikelake.repair import on_the_clock
from spikelake.series import TimeSeries
from spikelake.session import Session

# Seconds before and after each trial that are fitted too, to show the rate without it.
TRIAL_MARGIN = 1.0
TRIAL_BIN_SIZE = 0.025
LONGEST_HOLD = 10


@dataclass(frozen=True)
class Regressor:
    """A signal, with the time in which it is known and the time that shows its effect.

    `conditions` names the channels of trials, each 1 while such a trial lasts and else 0.
    """

    name: str
    series: TimeSeries
    known: np.ndarray
    shown: np.ndarray
    conditions: list[str] | None = None

    @property
    def axes(self) -> tuple[list[str], dict[str, Any]]:
        """The dimensions that its filters have after `lag`, and their coordinates."""
        if self.conditions is None:
            return [f"axis{n}" for n in range(1, self.series.values.ndim)], {}
        return ["condition"], {"condition": ("condition", np.array(self.conditions, dtype=object))}


def trial_stimuli(session: Session) -> dict[str, Stimulus]:
    try:
        return {stimulus.name: stimulus for stimulus in stimuli(session, TrialParameters())}
    except NotApplicable:
        return {}


def find_regressors(
    session: Session, shown: dict[str, Stimulus], settings: SessionSettings
) -> list[Regressor]:
    """Return the stimulus and then the covariates. A series wins over trials of the same name."""
    events = [str(name) for name in session.trials if _is_event(session.trials, name)]
    names = [settings.stimulus or _only_stimulus(session, shown, settings), *settings.covariates]
    found = []
    for name in dict.fromkeys(names):
        if name in session.series:
            found.append(_from_series(name, session.series[name], settings.reach))
        elif name in shown:
            found.append(_from_trials(shown[name], settings, is_stimulus=not found))
        elif name in events:
            if not on_the_clock(session.trials[name], session.trials["start_time"]):
                raise NotApplicable(
                    f"{name} is not on the session's clock; add each trial's start to it."
                )
            onsets = session.trials[name].dropna().to_numpy(dtype=np.float64)
            spans = np.column_stack([onsets, onsets + (settings.bin_size or TRIAL_BIN_SIZE)])
            found.append(_from_spans(name, spans, {name: np.ones(len(spans))}, settings.reach))
        else:
            choices = {*session.series, *shown, *events}
            raise NotApplicable(str(NotFoundError("series, stimulus or event", name, choices)))
    return found


def _is_event(trials: pd.DataFrame, name: Any) -> bool:
    numeric = pd.api.types.is_numeric_dtype(trials[name])
    return str(name).endswith("_time") and numeric and bool(trials[name].notna().any())


def _only_stimulus(session: Session, shown: dict[str, Stimulus], settings: SessionSettings) -> str:
    series = [name for name in session.series if name not in settings.covariates]
    # Trials that only mark repeats of a series are not another stimulus.
    names = series + [
        name
        for name, trials in shown.items()
        if name not in (settings.repeats, *settings.covariates)
        and not any(repeats_exactly(session.series[own], trials) for own in series)
    ]
    if not names:
        raise NotApplicable("There is no time series and no trial to take as the stimulus.")
    if len(names) > 1:
        raise NotApplicable(f"Choose a stimulus with --set stimulus=NAME: {some(names, 20)}.")
    return names[0]


def frame_length(series: TimeSeries) -> float:
    """Return the median time between samples, free of rounding if they are regular."""
    steps = np.diff(series.times)
    median, mean = float(np.median(steps)), float(steps.mean())
    return mean if abs(mean - median) < 1e-9 * median else median


def repeats_exactly(series: TimeSeries, trials: Stimulus) -> bool:
    """Say whether a series runs through the same changing values in each of several trials."""
    half_sample = frame_length(series) / 2
    firsts, lasts = (
        np.searchsorted(series.times, at - half_sample) for at in trials.spans.values()
    )
    length = (lasts - firsts).min()
    if len(firsts) < 2 or length < 2:
        return False
    first, *others = (series.values[start : start + length] for start in firsts)
    return bool((first != first[0]).any()) and all(np.array_equal(first, own) for own in others)


def _with_pauses_missing(series: TimeSeries) -> TimeSeries:
    """In regular samples, a long step is a pause in the recording, not a value that is held."""
    steps, frame = np.diff(series.times), frame_length(series)
    pauses = np.flatnonzero(steps > LONGEST_HOLD * frame)
    if not len(pauses) or np.mean(np.abs(steps - frame) < frame / 4) < 0.9:
        return series
    values = np.insert(
        series.values.astype(np.result_type(series.values, np.float32)), pauses + 1, np.nan, axis=0
    )
    times = np.insert(series.times, pauses + 1, series.times[pauses] + frame)
    return TimeSeries(values, times, unit=series.unit)


def _from_series(name: str, series: TimeSeries, reach: float) -> Regressor:
    series = _with_pauses_missing(series)
    spans = np.column_stack([series.times, np.r_[series.times[1:], series.stop_time]])
    finite = np.isfinite(series.values).reshape(len(spans), -1).all(axis=1)
    known = intervals.merge(spans[finite], bridge=reach)
    return Regressor(name, series, known, known)


def _from_trials(trials: Stimulus, settings: SessionSettings, *, is_stimulus: bool) -> Regressor:
    """Give all trials one channel, and each value of each condition column another."""
    channels = {"any": np.ones(len(trials.trials), bool)}
    for column, values in trials.columns(settings.by if is_stimulus else None).items():
        codes, levels = pd.factorize(values, sort=True, use_na_sentinel=False)
        for code, level in enumerate(levels):
            # A blank sweep lacks every column, but is one condition.
            if not any(np.array_equal(codes == code, other) for other in channels.values()):
                channels[f"{column}={_spell(level)}"] = codes == code
    spans = np.column_stack(list(trials.spans.values()))
    return _from_spans(trials.name, spans, channels, settings.reach)


def _spell(level: Any) -> str:
    return "null" if pd.isna(level) else str(level).removesuffix(".0")


def _from_spans(
    name: str, spans: np.ndarray, channels: dict[str, np.ndarray], reach: float
) -> Regressor:
    always = np.array([[-1e12, 1e12]])
    times, position = np.unique(np.r_[spans.ravel(), always[0]], return_inverse=True)
    members = np.column_stack(list(channels.values())).astype(np.float64)
    steps = np.zeros((len(times), len(channels)))
    np.add.at(steps, position[0:-2:2], members)
    np.subtract.at(steps, position[1:-2:2], members)
    margin = max(TRIAL_MARGIN, reach)
    shown = intervals.merge(spans + np.array([-margin, margin]))
    return Regressor(name, TimeSeries(steps.cumsum(axis=0), times), always, shown, list(channels))
