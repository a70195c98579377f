"""A cascade's penalised loss on some bins, with its gradient and a guess at its curvature."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import linalg, sparse

from spikelake.compiled import reduction
from spikelake.models.encoding.cascade import Cascade, apply_link
from spikelake.models.encoding.design import Term

# With more weights than this, curvature is kept only within each channel's filter.
MOST_JOINT_WEIGHTS = 600
ROWS_A_WEIGHT = 50
FEWEST_ROWS, MOST_ROWS = 1000, 6000
# Thresholds and the softplus gain can drift without changing the fit. This holds them.
WEAK_RIDGE = 0.1


@dataclass(frozen=True)
class Evaluation:
    """The loss at some weights, and what its gradient and curvature there are made from."""

    weights: np.ndarray
    loss: float
    expected: np.ndarray
    slope: np.ndarray
    active: list[np.ndarray]


class Objective:
    """The negative Poisson log-likelihood in nats, plus half of `w'Pw`.

    With the linear link it is the squared error instead, scaled to be about as curved.
    """

    def __init__(
        self, cascade: Cascade, counts: np.ndarray, mask: np.ndarray, penalties: Mapping[str, float]
    ) -> None:
        self.cascade, self._mask = cascade, mask.astype(np.float64)
        self._scratch = np.empty(len(mask))
        self._fired = np.flatnonzero(mask & (counts > 0))
        self._spikes = counts[self._fired]
        self.n_spikes = float(self._spikes.sum())

        self._blocks: list[np.ndarray] = []
        for design in cascade.designs:
            self._blocks.append(np.array([[0.0 if design is cascade.linear else WEAK_RIDGE]]))
            for term in design.terms:
                self._blocks += [_penalty(term, penalties)] * len(term.centre)
        self._blocks += [np.array([[WEAK_RIDGE]])] * cascade.has_gain
        self._joint = cascade.size <= MOST_JOINT_WEIGHTS
        if self._joint:
            self._blocks = [linalg.block_diag(*self._blocks)]

    @cached_property
    def _penalty(self) -> np.ndarray:
        return self._assemble(self._blocks)

    def _assemble(self, blocks: list[np.ndarray]) -> np.ndarray:
        return blocks[0] if self._joint else sparse.block_diag(blocks, format="csr")

    def evaluate(self, weights: np.ndarray) -> Evaluation:
        cascade = self.cascade
        drive, active = cascade.drive(weights)
        # A trial step can overflow. Its loss is then not finite, and the step is refused.
        with np.errstate(all="ignore"):
            expected, slope = apply_link(cascade.link, cascade.gain(weights), drive)
            at_spikes = expected[self._fired]
            if cascade.link == "linear":
                loss = (expected**2 @ self._mask / 2 - self._spikes @ at_spikes) / cascade.scale
            else:
                loss = expected @ self._mask - self._spikes @ np.log(at_spikes)
        loss += weights @ (self._penalty @ weights) / 2
        return Evaluation(weights, float(loss), expected, slope, active)

    def gradient(self, at: Evaluation) -> np.ndarray:
        cascade, fired = self.cascade, self._fired
        if cascade.link == "linear":
            residual = np.multiply(at.expected, self._mask, out=self._scratch)
            residual[fired] -= self._spikes
        else:
            residual = np.multiply(at.slope, self._mask, out=self._scratch)
            residual[fired] -= self._spikes * at.slope[fired] / at.expected[fired]
        subunits = zip(cascade.suppressive, at.active, strict=True)
        parts = [-design.transposed(residual * active) for design, active in subunits]
        parts.insert(0, cascade.linear.transposed(residual))
        if cascade.has_gain:
            parts.append(np.array([at.expected @ self._mask - self.n_spikes]))
        return np.concatenate(parts) + self._penalty @ at.weights

    def inverse_curvature(self, at: Evaluation) -> Callable[[np.ndarray], np.ndarray]:
        """Invert the Fisher information, as estimated from the bins that carry most of it.

        It only steers the search. The gradient is exact, and so the optimum is too.
        """
        cascade = self.cascade
        variance = at.slope if cascade.link == "linear" else at.expected
        size = min(MOST_ROWS, max(FEWEST_ROWS, ROWS_A_WEIGHT * max(map(len, self._blocks))))
        bins, stands_for = _sample(variance, self._mask, size)
        parts = [cascade.linear.rows(bins)]
        for design, active in zip(cascade.suppressive, at.active, strict=True):
            parts.append(-design.rows(bins) * active[bins, None])
        if cascade.has_gain:
            parts.append((at.expected[bins] / at.slope[bins])[:, None])
        rows = np.hstack(parts) if len(parts) > 1 else parts[0]
        rows *= (at.slope[bins] * np.sqrt(stands_for / variance[bins]))[:, None]

        edges, inverses = np.cumsum([0, *map(len, self._blocks)]), []
        for (low, high), penalty in zip(pairwise(edges), self._blocks, strict=True):
            block = rows[:, low:high].T @ rows[:, low:high] + penalty
            # Without a penalty, a column that the sample misses would make the block singular.
            block[np.diag_indices_from(block)] += 1e-3 + 1e-9 * block.diagonal()
            inverses.append(np.linalg.inv(block))
        return self._assemble(inverses).dot


def _penalty(term: Term, penalties: Mapping[str, float]) -> np.ndarray:
    identity = np.eye(term.basis.shape[1])
    if term.role in ("history", "coupling"):
        return penalties.get(f"{term.role}_ridge", 0.0) * identity
    bends = np.diff(identity, n=2, axis=0)
    return (
        penalties.get("ridge", 0.0) * identity + penalties.get("smoothness", 0.0) * bends.T @ bends
    )


@reduction
def _sample(importance: np.ndarray, mask: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Choose up to `size` bins without randomness, and say how many bins each stands for."""
    total = n_bins = 0.0
    for index in range(len(mask)):
        total += importance[index] * mask[index]
        n_bins += mask[index]
    # Some are chosen whatever their importance, or refractory bins would never be.
    by_importance, by_lot = 0.75 * size / total, 0.25 * size / n_bins
    bins, stands_for = np.empty(size, np.int64), np.empty(size)
    found, passed, reached, mark = 0, 0, 0.0, 0.5
    for index in range(len(mask)):
        chance = (importance[index] * by_importance + by_lot) * mask[index]
        reached += chance
        if mark < reached and passed < size:
            before = passed
            while mark < reached:
                passed += 1
                # Golden-ratio offsets, because even spacing would beat against frames and trials.
                mark = passed + (0.5 + passed * 0.6180339887) % 1
            bins[found], stands_for[found] = index, (passed - before) / chance
            found += 1
    return bins[:found], stands_for[:found]
