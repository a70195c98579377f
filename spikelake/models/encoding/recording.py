"""A session as an encoding model sees it: bins to fit, and repeats that are only for testing."""

import math
from dataclasses import dataclass

import numpy as np

from spikelake import intervals
from spikelake.errors import InputError, NotApplicable, NotFoundError
from spikelake.featurestore.stimuli import Stimulus
from spikelake.models.encoding.parameters import COUPLING_WINDOW, MOST_LAGS, SessionSettings
from spikelake.models.encoding.regressors import (
    TRIAL_BIN_SIZE,
    Regressor,
    find_regressors,
    frame_length,
    repeats_exactly,
    trial_stimuli,
)
from spikelake.models.encoding.signals import Inputs, Signal
from spikelake.models.encoding.timeline import SNAP, Timeline
from spikelake.session import Session

FINEST_DEFAULT_BIN = 0.001
MOST_DEFAULT_BINS = 250_000
MOST_BINS = 20_000_000
NO_REPEATS = "none"


@dataclass(frozen=True)
class Part:
    """A timeline with its signals, and for coupling the spikes of each active unit."""

    timeline: Timeline
    signals: dict[str, Signal]
    population: dict[int, Signal]

    def inputs(self, unit: int) -> Inputs:
        (_, stimulus), *covariates = self.signals.items()
        neighbours = [spikes for other, spikes in self.population.items() if other != unit]
        return Inputs(stimulus, dict(covariates), neighbours)


class Recording:
    """Raises `NotApplicable` if the session lacks what the settings name."""

    def __init__(self, session: Session, settings: SessionSettings) -> None:
        self.trains, shown = session.trains, trial_stimuli(session)
        self.regressors = find_regressors(session, shown, settings)
        stimulus, observed = self.regressors[0], intervals.merge(self.trains.observed)
        # Counts keep the edges of their own bins, which begin anew with each observed interval.
        spans = observed if session.bin_size else intervals.merge(observed, bridge=math.inf)
        for own in (stimulus.shown, *(regressor.known for regressor in self.regressors)):
            spans = _intersect(spans, own)
        repeats = _find_repeats(stimulus, shown, spans, settings)
        if repeats is not None:
            spans = intervals.subtract(spans, intervals.merge(repeats))
        spans = spans[spans[:, 1] - spans[:, 0] > settings.window]
        if not len(spans):
            raise NotApplicable(f"No observed time has {stimulus.name} and its covariates to fit.")

        self.bin_size = _choose_bin_size(session, stimulus, _length(spans), settings)
        self._gap = math.ceil(max(settings.reach, COUPLING_WINDOW) / self.bin_size) + 1
        spans[:, 0] = _first_edges(spans[:, 0], session, observed, stimulus)
        timeline = self._timeline(spans[:, 0], spans[:, 1] - spans[:, 0])
        coupled = session.in_population & getattr(settings, "coupling", False)
        self.population = [
            unit
            for unit in np.flatnonzero(coupled).tolist()
            if np.nansum(timeline.counts(self.trains, unit)) >= settings.min_spikes
        ]
        self.fitted, self.repeats = self._part(timeline), None
        if repeats is not None:
            shortest = np.full(len(repeats), (repeats[:, 1] - repeats[:, 0]).min())
            self.repeats = self._part(self._timeline(repeats[:, 0], shortest))

    def _timeline(self, starts: np.ndarray, lengths: np.ndarray) -> Timeline:
        sizes = np.floor(lengths / self.bin_size + SNAP).astype(np.int64)
        timeline = Timeline(starts[sizes > 0], sizes[sizes > 0], self.bin_size, self._gap)
        if not 0 < timeline.n_bins <= MOST_BINS or self._gap > MOST_LAGS + 2:
            raise InputError(
                f"Bins of {self.bin_size:g} s give {timeline.n_bins:,} bins and {self._gap:,} lags, "
                f"but a fit takes 1 to {MOST_BINS:,} and up to {MOST_LAGS:,}. Set another bin_size."
            )
        return timeline

    def _part(self, timeline: Timeline) -> Part:
        return Part(
            timeline,
            {regressor.name: timeline.signal(regressor.series) for regressor in self.regressors},
            {
                unit: Signal.of_spikes(timeline.counts(self.trains, unit))
                for unit in self.population
            },
        )


def _length(spans: np.ndarray) -> float:
    return float((spans[:, 1] - spans[:, 0]).sum())


def _intersect(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return intervals.subtract(first, np.r_[-np.inf, second.ravel(), np.inf].reshape(-1, 2))


def _find_repeats(
    stimulus: Regressor, shown: dict[str, Stimulus], spans: np.ndarray, settings: SessionSettings
) -> np.ndarray | None:
    """Return the named trials, or else any that replay the stimulus and leave time to fit."""
    trials = {name: np.column_stack(list(own.spans.values())) for name, own in shown.items()}
    if settings.repeats == NO_REPEATS:
        return None
    if settings.repeats is not None:
        if settings.repeats not in trials:
            raise NotApplicable(str(NotFoundError("repeated stimulus", settings.repeats, trials)))
        return trials[settings.repeats]
    for name, own in trials.items():
        rest = _length(intervals.subtract(spans, intervals.merge(own)))
        enough = stimulus.conditions is None and rest >= _length(own) / len(own)
        if enough and repeats_exactly(stimulus.series, shown[name]):
            return own
    return None


def _choose_bin_size(
    session: Session, stimulus: Regressor, duration: float, settings: SessionSettings
) -> float:
    if session.bin_size:
        multiple = (settings.bin_size or session.bin_size) / session.bin_size
        if abs(multiple - max(1, round(multiple))) > 1e-6:
            raise InputError(
                f"Its spikes are counts in bins of {session.bin_size:g} s. Make bin_size a "
                "multiple of that."
            )
        return round(multiple) * session.bin_size
    if settings.bin_size:
        return settings.bin_size
    if session.frame_rate:
        return 1 / session.frame_rate
    if stimulus.conditions is not None:
        return TRIAL_BIN_SIZE
    frame = frame_length(stimulus.series)
    finest = max(FINEST_DEFAULT_BIN, duration / MOST_DEFAULT_BINS)
    if frame < finest:
        return frame * math.ceil(finest / frame - SNAP) if frame else finest
    spatial = stimulus.series.values[0].size > 1
    return frame if spatial else frame / 2 ** math.floor(math.log2(frame / finest) + SNAP)


def _first_edges(
    starts: np.ndarray, session: Session, observed: np.ndarray, stimulus: Regressor
) -> np.ndarray:
    """Move each start on to the next edge of the session's own bins, or else to the next frame."""
    if session.bin_size:
        origins = observed[np.searchsorted(observed[:, 0], starts, side="right") - 1, 0]
        return origins + session.bin_size * np.ceil((starts - origins) / session.bin_size - SNAP)
    if stimulus.conditions is not None:
        return starts
    frames = np.r_[stimulus.series.times, stimulus.series.stop_time]
    return frames[np.searchsorted(frames, starts - 1e-9)]
