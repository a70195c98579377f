"""Choosing how many components a tensor has, and the best of several starts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d
from tensorly.metrics.factors import congruence_coefficient

from spikelake.models.manifold.decomposition import TOLERANCE, Decomposition, Problem

Map = Callable[[Callable[[Any], Any], Sequence[Any]], Sequence[Any]]
"""Applies a function to each item, in order but perhaps side by side."""

SEARCH_ENERGY = 0.999
SEARCH_TOLERANCE = 1e-4
TRIAL_TOLERANCE = 0.03
UNTWISTING_PASSES = 3
WORTHWHILE = 0.001
CURVE_SMOOTHING = 1.5
PLATEAU = 0.95


@dataclass(frozen=True)
class RankCurve:
    """For each rank tried: the mean `spread` over starts, and the lowest error."""

    ranks: np.ndarray
    scores: np.ndarray
    errors: np.ndarray

    @property
    def smoothed(self) -> np.ndarray:
        return gaussian_filter1d(self.scores, CURVE_SMOOTHING, mode="nearest")

    @property
    def choice(self) -> int:
        """The smallest rank that is on the plateau, or that leaves nothing more to fit."""
        level = self.smoothed >= PLATEAU * self.smoothed.max()
        return int(self.ranks[np.argmax(level | self._exhausted)])

    @property
    def _exhausted(self) -> np.ndarray:
        # Spare components split real ones and keep raising the score, though the error is still.
        return self.errors <= self.errors.min() + (1 - SEARCH_ENERGY)

    @property
    def still_rising(self) -> bool:
        peaks_last = len(self.ranks) > 1 and self.smoothed.argmax() == len(self.ranks) - 1
        return bool(peaks_last and not self._exhausted[:-1].any())


@dataclass(frozen=True)
class Selection:
    """The best fit at the chosen rank, and the first few of the other starts, finished alike."""

    best: Decomposition
    others: list[Decomposition]
    curve: RankCurve


def in_turn(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    return [function(item) for item in items]


def select(
    tensor: np.ndarray,
    ranks: Sequence[int],
    starts: int,
    seed: int,
    *,
    compared: int = 0,
    apply: Map = in_turn,
    advance: Callable[[], None] = lambda: None,
) -> Selection:
    """Fit every rank from several starts, and finish the best start of the chosen rank.

    The search runs on a projection of the tensor; the finish, on the tensor itself. `advance` is
    called after each start, of which the chosen rank has a second round.
    """
    problem = Problem(tensor, energy=SEARCH_ENERGY)

    def fit(rank: int, start: int, tolerance: float = TOLERANCE) -> Decomposition:
        fitted = problem.fit(rank, (seed, rank, start), tolerance=tolerance)
        advance()
        return fitted

    def score(task: tuple[int, int]) -> tuple[float, float]:
        fitted = fit(*task, SEARCH_TOLERANCE)
        return spread(fitted.cp.factors[0]), fitted.error

    tasks = [(rank, start) for rank in ranks for start in range(starts)]
    scores, errors = np.reshape(apply(score, tasks), (len(ranks), starts, 2)).T
    curve = RankCurve(np.array(ranks), scores.mean(axis=0), errors.min(axis=0))
    fits = list(apply(partial(fit, curve.choice), range(starts)))
    best = fits.pop(int(np.argmin([fitted.error for fitted in fits])))
    whole = Problem(tensor)
    best, *others = (
        whole.refine(_untwist(problem, own, apply)) for own in (best, *fits[:compared])
    )
    return Selection(best, others, curve)


def _untwist(problem: Problem, fitted: Decomposition, apply: Map) -> Decomposition:
    """Try each component at every other rotation, and keep the trials that lower the error.

    A descent stalls when a component settles at the wrong rotation against those that it shares
    units with, because no small step turns it.
    """
    n_directions, try_out = problem.shape[2], partial(problem.refine, tolerance=TRIAL_TOLERANCE)
    for _ in range(UNTWISTING_PASSES):
        before, component = fitted.error, 0
        while component < fitted.cp.rank:
            turns = range(1, n_directions)
            starts = [fitted.with_component_turned(component, k, n_directions) for k in turns]
            trial = min(apply(try_out, starts), key=lambda own: own.error)
            if trial.error < (1 - WORTHWHILE) * fitted.error:
                fitted = problem.refine(trial)
            component += 1
        if fitted.error > (1 - 10 * WORTHWHILE) * before:
            break
    return fitted


def spread(neural: np.ndarray) -> float:
    """Return the neural factors' total variance over that of their first principal axis."""
    centred = neural - neural.mean(axis=1, keepdims=True)
    variances = np.linalg.eigvalsh(centred.T @ centred)
    return float(variances.sum() / variances[-1]) if variances[-1] > 0 else 1.0


def congruence(first: Decomposition, second: Decomposition) -> float:
    """Return the mean cosine between matched neural factors. One without a match counts as 0."""
    factors = first.cp.factors[0], second.cp.factors[0]
    rank = max(factor.shape[1] for factor in factors)
    # A row of its own makes each padding column orthogonal to every other factor.
    padded = []
    for side, factor in enumerate(factors):
        block = np.pad(factor, ((0, 2), (0, rank - factor.shape[1])))
        block[len(factor) + side, factor.shape[1] :] = 1
        padded.append(block)
    return float(congruence_coefficient(*padded)[0])
