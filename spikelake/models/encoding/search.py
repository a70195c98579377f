"""Finding the weights of least loss, and the penalties that predict held-out time best."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from spikelake.models.encoding.cascade import Cascade
from spikelake.models.encoding.objective import Evaluation, Objective

MEMORY = 20
STALL_ITERATIONS = 10
# Curvature is estimated again once the loss has fallen by this many nats a spike.
REFRESH_GAIN = 0.05
# Enough to rank penalties and starts, in nats.
ROUGH_TOLERANCE = 0.02
PENALTY_RANGE = (1e-2, 1e8)
N_BLOCKS = 25


class Solution(NamedTuple):
    weights: np.ndarray
    loss: float
    n_iter: int
    converged: bool


def minimize(objective: Objective, start: np.ndarray, tol: float, max_iter: int) -> Solution:
    """Run L-BFGS from the objective's own curvature, until a step gains under `tol` nats."""
    at = objective.evaluate(start)
    gradient, refreshed_at = objective.gradient(at), np.inf
    pairs: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=MEMORY)
    losses: deque[float] = deque(maxlen=STALL_ITERATIONS + 1)
    for iteration in range(max_iter):
        losses.append(at.loss)
        # On a rectifier's corners the gradient never vanishes, so only progress can tell.
        stalled = iteration >= STALL_ITERATIONS and losses[0] - at.loss < STALL_ITERATIONS * tol
        if stalled and objective.cascade.suppressive:
            return Solution(at.weights, at.loss, iteration, True)
        if fresh := refreshed_at - at.loss > REFRESH_GAIN * objective.n_spikes:
            inverse, refreshed_at = objective.inverse_curvature(at), at.loss
            pairs.clear()
        direction = -_precondition(gradient, pairs, inverse)
        descent = float(gradient @ direction)
        if -descent / 2 < tol:
            return Solution(at.weights, at.loss, iteration, True)
        better = _step(objective, at, direction, descent)
        if better is None:
            if fresh:
                return Solution(at.weights, at.loss, iteration, -descent / 2 < ROUGH_TOLERANCE)
            refreshed_at = np.inf
            continue
        previous, gradient = gradient, objective.gradient(better)
        move, change = better.weights - at.weights, gradient - previous
        if move @ change > 0:
            pairs.append((move, change))
        at = better
    return Solution(at.weights, at.loss, max_iter, False)


def _precondition(
    gradient: np.ndarray,
    pairs: Sequence[tuple[np.ndarray, np.ndarray]],
    inverse: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """The two-loop recursion of Nocedal (1980)."""
    vector, shares = gradient.copy(), []
    for move, change in reversed(pairs):
        shares.append(move @ vector / (move @ change))
        vector -= shares[-1] * change
    vector = inverse(vector)
    for (move, change), share in zip(pairs, reversed(shares), strict=True):
        vector += (share - change @ vector / (move @ change)) * move
    return vector


def _step(
    objective: Objective, at: Evaluation, direction: np.ndarray, descent: float
) -> Evaluation | None:
    """Shorten a step until it gains a fair part of what it promised."""
    for length in 0.4 ** np.arange(20):
        trial = objective.evaluate(at.weights + length * direction)
        if -np.inf < trial.loss < at.loss + 0.1 * length * descent:
            return trial
    return None


def held_out_blocks(mask: np.ndarray) -> np.ndarray:
    """Cut the chosen bins into 25 consecutive blocks, and return every fifth.

    >>> np.flatnonzero(held_out_blocks(np.ones(25, bool))).tolist()
    [2, 7, 12, 17, 22]
    """
    block = (np.cumsum(mask) - 1) * N_BLOCKS // max(1, mask.sum())
    return mask & (block % 5 == 2)


def choose_penalties(
    cascade: Cascade,
    counts: np.ndarray,
    mask: np.ndarray,
    start: np.ndarray,
    penalties: Mapping[str, float],
    free: Sequence[str],
    max_iter: int,
) -> tuple[dict[str, float], np.ndarray]:
    """Move each `free` penalty by factors of ten for as long as held-out blocks gain.

    Returns the penalties, and weights from which to start the fit to all of `mask`.
    """
    held_out = held_out_blocks(mask)
    training, judge = mask & ~held_out, Objective(cascade, counts, held_out, {})

    def attempt(values: Mapping[str, float], start: np.ndarray) -> tuple[float, np.ndarray]:
        objective = Objective(cascade, counts, training, values)
        weights = minimize(objective, start, ROUGH_TOLERANCE, max_iter).weights
        return judge.evaluate(weights).loss, weights

    best = dict(penalties)
    if not (counts[training].any() and counts[held_out].any()):
        return best, start
    least, weights = attempt(best, start)
    for name in free:
        for factor in (10.0, 0.1):
            while PENALTY_RANGE[0] <= best[name] * factor <= PENALTY_RANGE[1]:
                trial = {**best, name: round(best[name] * factor, 12)}
                loss, found = attempt(trial, weights)
                if not loss < least - ROUGH_TOLERANCE:
                    break
                best, least, weights = trial, loss, found
            if best[name] != penalties[name]:
                break
    return best, weights
