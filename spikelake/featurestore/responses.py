"""One number for each trial, and their means by condition: what every tuning measure reads."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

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
        return Responses(self, highs - lows, lows >= 0)

    @cached_property
    def _order(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.groups, kind="stable")
        return order, np.unique(self.groups[order], return_index=True)[1]

    def total(self, by_trial: np.ndarray) -> np.ndarray:
        """Sum (unit, trial) into (unit, condition)."""
        order, firsts = self._order
        return np.add.reduceat(by_trial.take(order, axis=1), firsts, axis=1, dtype=np.float64)


@dataclass(frozen=True)
class Responses:
    """Spike counts (unit, trial), which are 0 where `observed` is false."""

    design: Design
    counts: np.ndarray
    observed: np.ndarray

    @cached_property
    def rates(self) -> np.ndarray:
        """Hertz (unit, condition), or NaN if no trial of a condition was observed."""
        # Rounded, so that trials of one length weigh exactly the same wherever they lie.
        lengths = (self.design.stops - self.design.starts).round(9)
        return ratio(self.design.total(self.counts), self.design.total(self.observed * lengths))

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The number of trials, mean count, and sum of squares about it (unit, condition)."""
        trials, total = self.design.total(self.observed), self.design.total(self.counts)
        mean = ratio(total, trials)
        return trials, mean, self.design.total(self.counts**2) - total * mean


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
