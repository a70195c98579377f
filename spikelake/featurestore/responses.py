"""One number for each trial, and their means by condition: what every tuning measure reads."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from spikelake.compiled import kernel
from spikelake.featurestore.feature import ArrayPlan, register
from spikelake.featurestore.stimuli import Grouped, Stimulus, TrialParameters, stimuli
from spikelake.featurestore.windows import spike_ranges
from spikelake.session import Session
from spikelake.trains import SpikeTrains


class RateParameters(TrialParameters, Grouped):
    pass


@register(version=1, unit="Hz")
def condition_rates(session: Session, parameters: RateParameters) -> dict[str, ArrayPlan]:
    """Mean rate for each stimulus (unit, condition), over wholly observed trials."""
    plans = {}
    for stimulus in stimuli(session, parameters):
        conditions = stimulus.conditions(parameters.by)
        plans[stimulus.name] = ArrayPlan(
            partial(_rates, Design.of(stimulus, conditions.groups)),
            sizes={"condition": len(conditions)},
            coords=conditions.coords,
            attrs={"units": "Hz"},
        )
    return plans


def _rates(design: "Design", trains: SpikeTrains) -> np.ndarray:
    return design.respond(trains).rates


@dataclass(frozen=True)
class Design:
    """Trial windows, sorted by start, and the condition of each."""

    starts: np.ndarray
    stops: np.ndarray
    groups: np.ndarray

    @classmethod
    def of(cls, stimulus: Stimulus, groups: np.ndarray) -> "Design":
        return cls(**stimulus.spans, groups=groups)

    def respond(self, trains: SpikeTrains) -> "Responses":
        lows, highs = spike_ranges(trains, starts=self.starts, stops=self.stops)
        sums = np.zeros((len(trains), self.groups.max() + 1, 4))
        # Rounded, so that trials of one length weigh exactly the same wherever they lie.
        _sum_by_condition(lows, highs, (self.stops - self.starts).round(9), self.groups, sums)
        return Responses(*sums.transpose(2, 0, 1))


@kernel
def _sum_by_condition(
    lows: np.ndarray, highs: np.ndarray, lengths: np.ndarray, groups: np.ndarray, sums: np.ndarray
) -> None:
    for unit in range(len(lows)):
        for trial in range(len(groups)):
            if lows[unit, trial] >= 0:
                count, group = highs[unit, trial] - lows[unit, trial], np.uint64(groups[trial])
                sums[unit, group, 0] += 1
                sums[unit, group, 1] += lengths[trial]
                sums[unit, group, 2] += count
                sums[unit, group, 3] += count * count


@dataclass(frozen=True)
class Responses:
    """Sums over the wholly observed trials of each condition (unit, condition)."""

    trials: np.ndarray
    time: np.ndarray
    spikes: np.ndarray
    squared_counts: np.ndarray

    @property
    def rates(self) -> np.ndarray:
        """Hertz, or NaN if no trial of a condition was observed."""
        return ratio(self.spikes, self.time)

    @property
    def moments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The number of trials, the mean count, and the sum of squares about it."""
        mean = ratio(self.spikes, self.trials)
        return self.trials, mean, self.squared_counts - self.spikes * mean


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """Divide, with NaN where the divisor is 0."""
    return top / np.where(bottom != 0, bottom, np.nan)


def known_mean(values: np.ndarray) -> np.ndarray:
    """Return each row's mean without its NaNs, or NaN if it has nothing else."""
    return ratio(np.nansum(values, axis=1), np.isfinite(values).sum(axis=1))


def first_peak(values: np.ndarray) -> np.ndarray:
    """Return the position of each row's largest value. The first wins a tie, rounding aside."""
    peak = np.fmax.reduce(values, axis=1, keepdims=True)
    return (values >= peak * (1 - 1e-12)).argmax(axis=1)
