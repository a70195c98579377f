"""Whether a unit responds to gratings, from its counts in windows before and during each trial."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat

from spikelake.compiled import reduction
from spikelake.errors import NotApplicable
from spikelake.featurestore.binning import MISSING, whole_bins
from spikelake.featurestore.feature import TablePlan, check_size, register
from spikelake.featurestore.gratings import find_gratings, numbers
from spikelake.featurestore.responses import ratio
from spikelake.featurestore.stimuli import TrialParameters, stimuli
from spikelake.featurestore.windows import count_in_windows
from spikelake.session import Session
from spikelake.trains import SpikeTrains

ALPHAS = {"permutation": 0.01, "mann_whitney": 0.001}
COLUMNS = """
    responsive              BOOLEAN   Whether p_value is at most alpha
    p_value                 DOUBLE    The smallest over frequencies; corrected only by the default test
    responsive_frequencies  DOUBLE[]  The temporal (if static, spatial) frequencies that pass alone
"""


class ResponsivenessParameters(TrialParameters):
    """`mann_whitney` is the test of Dyballa et al., which passes about a tenth of null units."""

    test: Literal["permutation", "mann_whitney"] = "permutation"
    window: PositiveFloat = 0.25
    alpha: float | None = Field(None, gt=0, lt=1)
    draws: int = Field(999, ge=19, le=100_000)
    random_state: NonNegativeInt = 0


@register(version=1, columns=COLUMNS)
def responsiveness(session: Session, parameters: ResponsivenessParameters) -> TablePlan:
    """Whether the rate during any grating differs from the rate just before it."""
    drifting, static = find_gratings(stimuli(session, parameters))
    if not (gratings := drifting or static):
        raise NotApplicable("no gratings")
    stimulus, window = gratings.stimulus, parameters.window
    n_windows = 1 + whole_bins(stimulus.start, stimulus.stop, window)
    check_size(len(stimulus.trials) * max(n_windows, parameters.draws))
    starts = stimulus.onsets + stimulus.start - window
    pieces = np.unique(session.trains.observed, axis=0)
    if n_windows < 2 or not (np.ptp(pieces, axis=1) >= n_windows * window - 1e-9).any():
        raise NotApplicable(f"no {window:g} s observed both before and during trials; set window")
    column = "temporal_frequency" if gratings.drifting else "spatial_frequency"
    by_condition = numbers(gratings.conditions.table, column).to_numpy()
    frequencies, members = np.unique(by_condition, return_inverse=True)
    alpha = parameters.alpha or ALPHAS[parameters.test]
    groups = gratings.conditions.groups

    def compute(trains: SpikeTrains) -> dict[str, np.ndarray]:
        counts = count_in_windows(trains, starts=starts, bin_size=window, n_bins=n_windows)
        p_values = np.full((len(trains), len(frequencies)), np.nan)
        for units, seen in _observed_alike(counts):
            trials = Trials(counts[units][:, seen], groups[seen], members)
            if parameters.test == "permutation":
                p_values[units] = trials.permutation(parameters.draws, parameters.random_state)
            else:
                p_values[units] = trials.mann_whitney()
        smallest = np.fmin.reduce(p_values, axis=1)
        passing = np.empty(len(trains), dtype=object)
        for unit, row in enumerate(p_values):
            named = frequencies[(row <= alpha) & ~np.isnan(frequencies)].tolist()
            passing[unit] = None if np.isnan(smallest[unit]) else named
        return {
            "responsive": np.where(np.isnan(smallest), np.array(None), smallest <= alpha),
            "p_value": smallest,
            "responsive_frequencies": passing,
        }

    return TablePlan(compute)


def _observed_alike(counts: np.ndarray) -> list[tuple[list[int], np.ndarray]]:
    """Group units by which trials were wholly observed, leaving out those with under two."""
    seen = (counts != MISSING).all(axis=2)
    alike: dict[bytes, list[int]] = {}
    for unit in np.flatnonzero(seen.sum(axis=1) > 1).tolist():
        alike.setdefault(seen[unit].tobytes(), []).append(unit)
    return [(units, seen[units[0]]) for units in alike.values()]


@dataclass(frozen=True)
class Trials:
    """Counts (unit, trial, window), whose first window is the baseline.

    `groups` gives each trial's condition, and `members` each condition's frequency. Both tests
    return a p-value for each unit and frequency.
    """

    counts: np.ndarray
    groups: np.ndarray
    members: np.ndarray

    def permutation(self, draws: int, seed: int) -> np.ndarray:
        """Compare the largest standardised response with its null, over all conditions at once.

        The null shuffles trials among conditions and rotates each trial's windows, which keeps
        bursts and slow changes of gain.
        """
        _, n_trials, n_windows = self.counts.shape
        shuffles, turns = _null_draws(n_trials, n_windows, draws, seed)
        spread = self.counts.std(axis=(1, 2)), self.counts.mean(axis=2).std(axis=1)
        scales = np.nan_to_num(ratio(np.ones(1), np.array(spread).round(12)))
        # Units lie side by side, for SIMD, and each trial twice over, so a rotation is a slice.
        doubled = np.tile(self.counts.transpose(1, 2, 0), (1, 2, 1)).reshape(n_trials, -1)
        sizes = np.bincount(self.groups, minlength=len(self.members))
        largest = np.zeros((draws + 1, self.members.max() + 1, len(self.counts)))
        arguments = (self.groups, shuffles, turns, sizes, self.members, scales, largest)
        _largest_responses(np.ascontiguousarray(doubled, np.int32), *arguments)
        null = largest[1:].max(axis=1, keepdims=True)
        return ((1 + (null >= largest[0] * (1 - 1e-12)).sum(axis=0)) / (draws + 1)).T

    def mann_whitney(self) -> np.ndarray:
        """A frequency passes if any direction excites the unit, or every direction silences it."""
        excited, silenced = self.one_sided()
        return np.column_stack(
            [
                np.fmin(np.fmin.reduce(excited[:, own], axis=1), silenced[:, own].max(axis=1))
                for own in self.members == np.arange(self.members.max() + 1)[:, None]
            ]
        )

    def one_sided(self) -> np.ndarray:
        """Test each condition's fullest and emptiest window against its baseline."""
        from scipy.stats import mannwhitneyu

        units = np.arange(len(self.counts))
        p_values = np.full((2, len(units), len(self.members)), np.nan)
        for group in np.unique(self.groups):
            counts = self.counts[:, self.groups == group].astype(float)
            totals = counts[:, :, 1:].sum(axis=1)
            extremes = {"greater": totals.argmax(axis=1), "less": totals.argmin(axis=1)}
            for side, (alternative, window) in enumerate(extremes.items()):
                samples = counts[units, :, window + 1], counts[:, :, 0]
                test = mannwhitneyu(*samples, alternative=alternative, axis=1, method="asymptotic")
                p_values[side, :, group] = np.nan_to_num(test.pvalue, nan=1.0)
        return p_values


@lru_cache(maxsize=8)
def _null_draws(
    n_trials: int, n_windows: int, draws: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Every unit gets the same draws, so its result does not depend on the others. Row 0 is none."""
    rng = np.random.default_rng(seed)
    shuffles = np.tile(np.arange(n_trials, dtype=np.int32), (draws + 1, 1))
    shuffles[1:] = rng.permuted(shuffles[1:], axis=1)
    turns = rng.integers(n_windows, size=shuffles.shape, dtype=np.int32)
    turns[0] = 0
    return shuffles, turns


@reduction
def _largest_responses(
    doubled: np.ndarray,
    groups: np.ndarray,
    shuffles: np.ndarray,
    turns: np.ndarray,
    sizes: np.ndarray,
    members: np.ndarray,
    scales: np.ndarray,
    largest: np.ndarray,
) -> None:
    n_units, width = largest.shape[2], doubled.shape[1] // 2
    n_windows, n_trials = width // n_units, len(groups)
    sums, values = np.empty(len(sizes) * width, np.int32), doubled.ravel()
    baseline = np.empty(n_units)
    high, low, total = (
        np.empty(n_units, np.int32),
        np.empty(n_units, np.int32),
        np.empty(n_units, np.int32),
    )
    for draw in range(len(shuffles)):
        sums[:] = 0
        for trial in range(n_trials):
            target = np.uint64(groups[shuffles[draw, trial]] * width)
            source = np.uint64(trial * 2 * width + turns[draw, trial] * n_units)
            for index in range(np.uint64(width)):
                sums[target + np.uint64(index)] += values[source + np.uint64(index)]
        baseline[:] = 0
        for group in range(len(sizes)):
            for unit in range(n_units):
                baseline[unit] += sums[np.uint64(group * width + unit)]
        for group in range(len(sizes)):
            if sizes[group] == 0:
                continue
            high[:], low[:], total[:] = 0, np.iinfo(np.int32).max, 0
            for window in range(1, n_windows):
                for unit in range(n_units):
                    count = sums[np.uint64(group * width + window * n_units + unit)]
                    high[unit], low[unit] = max(high[unit], count), min(low[unit], count)
                    total[unit] += count
            weight, per_trial = math.sqrt(sizes[group]), 1 / sizes[group]
            out = largest[draw, members[group]]
            for unit in range(n_units):
                rest = baseline[unit] / n_trials
                brief = max(high[unit] * per_trial - rest, rest - low[unit] * per_trial)
                lasting = abs(total[unit] * per_trial / (n_windows - 1) - rest)
                score = weight * max(brief * scales[0, unit], lasting * scales[1, unit])
                out[unit] = max(out[unit], score)
