"""Permuted non-negative CP (Dyballa et al., 2024), by hierarchical alternating least squares.

A tensor is (unit, frequency, direction, time). Each unit's response to each frequency may be
rotated among the directions, so that units which differ only in preferred direction share
components. A response factor is (direction, time), flattened with time varying fastest.
"""

from dataclasses import dataclass

import numpy as np
from tensorly.cp_tensor import CPTensor, cp_normalize

from spikelake.compiled import reduction
from spikelake.models.population.axes import components_for, principal_axes

TINY = 1e-9  # Factors stay above zero, so that a component which empties can come back.
INNER_PASSES = 3
SWEEPS_A_ROUND = 4
MOST_SWEEPS = 1000
TOLERANCE = 1e-5
BLOCK_ROWS = 256


@dataclass(frozen=True)
class Decomposition:
    """Unit-norm factors (unit, frequency, response) by falling weight.

    `shifts` (unit, frequency) are the rotations that align the responses with them, and `error`
    is the squared residual as a share of the tensor's squared norm.
    """

    cp: CPTensor
    shifts: np.ndarray
    error: float

    def with_component_turned(
        self, component: int, turn: int, n_directions: int
    ) -> "Decomposition":
        """Return a start in which one response factor is rotated against the others."""
        weights, (neural, tuning, response) = self.cp
        response = response.copy()
        response[:, component] = np.roll(
            response[:, component], turn * len(response) // n_directions
        )
        return Decomposition(CPTensor((weights, [neural, tuning, response])), self.shifts, np.inf)


def rotate(tensor: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Bring direction `shift` of each response to the front. Directions are the last axis but one."""
    n_directions = tensor.shape[-2]
    rows = tensor.reshape(-1, *tensor.shape[-2:])
    flat = np.broadcast_to(shifts, tensor.shape[:-2]).reshape(-1, 1)
    order = (np.arange(n_directions) + flat) % n_directions
    return rows[np.arange(len(rows))[:, None], order].reshape(tensor.shape)


def strongest_direction(tensor: np.ndarray) -> np.ndarray:
    return np.einsum("...t,...t->...", tensor, tensor).argmax(axis=-1)


class Problem:
    """A tensor made ready for many fits, which may run side by side.

    Parameters
    ----------
    permute
        Whether responses may rotate. Without it this is plain non-negative CP.
    energy
        Fit the tensor's projection on the fewest time courses that hold this share of its
        squared norm. Smoothed responses need few, and rotation does not touch them.
    """

    def __init__(self, tensor: np.ndarray, *, permute: bool = True, energy: float = 1.0) -> None:
        self.shape, self.permute = tensor.shape, permute
        self.units, self.frequencies = np.nonzero(tensor.any(axis=(2, 3)))
        rows = tensor[self.units, self.frequencies].astype(np.float32)
        # Starting from the strongest direction makes the fit blind to preferred directions.
        self.origins = strongest_direction(rows) * permute
        rows = rotate(rows, self.origins) if permute else rows
        self.norm = float(np.einsum("ndt,ndt->n", rows, rows).sum(dtype=float))
        self.basis = _time_courses(rows, energy) if energy < 1 else None
        self.rows = self._reduce(rows)

    def fit(
        self,
        rank: int,
        seed: int | tuple[int, ...] = 0,
        *,
        tolerance: float = TOLERANCE,
        target: float = 0.0,
    ) -> Decomposition:
        """Fit from a random start, until a sweep gains under `tolerance` or reaches `target`."""
        rng = np.random.default_rng(seed)
        n_units, n_frequencies, n_directions, n_times = self.shape
        sizes = n_units, n_frequencies, n_directions * n_times
        factors = [rng.random((rank, size), np.float32) for size in sizes]
        factors = [factor / np.linalg.norm(factor, axis=1, keepdims=True) for factor in factors]
        rows = self.rows.copy() if self.permute else self.rows
        return self._descend(rows, np.zeros(len(rows), np.int64), factors, tolerance, target)

    def refine(self, start: Decomposition, *, tolerance: float = TOLERANCE) -> Decomposition:
        """Carry on from a fit, such as one of a projection of this tensor."""
        weights, (neural, *others) = start.cp
        factors = [np.array(f.T, np.float32, order="C") for f in (neural * weights, *others)]
        shifts = (start.shifts[self.units, self.frequencies] - self.origins) % self.shape[2]
        rows = rotate(self.rows, shifts)
        if self.permute:
            self._align(rows, shifts, *factors)
        return self._descend(rows, shifts, factors, tolerance, 0.0)

    def _descend(
        self,
        rows: np.ndarray,
        shifts: np.ndarray,
        factors: list[np.ndarray],
        tolerance: float,
        target: float,
    ) -> Decomposition:
        """Sweep, and now and then rotate `rows`, which are at `shifts`, in place."""
        error = settled = np.inf
        momentum, ceiling, ahead = 0.5, 1.0, factors
        for sweep in range(1, MOST_SWEEPS + 1):
            trial = [factor.copy() for factor in ahead]
            reached = self._sweep(rows, *trial)
            # Extrapolation with restarts (Ang and Gillis, 2019) saves most of the sweeps.
            if reached <= error or ahead is factors:
                ahead = [
                    np.maximum(new + np.float32(momentum) * (new - old), np.float32(TINY))
                    for new, old in zip(trial, factors, strict=True)
                ]
                factors, error = trial, reached
                momentum, ceiling = min(ceiling, momentum * 1.05), min(1.0, ceiling * 1.01)
            else:
                momentum, ceiling, ahead = momentum / 1.5, momentum, factors
            if error <= target:
                break
            if sweep % SWEEPS_A_ROUND == 0:
                if self.permute:
                    error -= self._align(rows, shifts, *factors)
                if settled - error < SWEEPS_A_ROUND * tolerance * max(error, 0.01):
                    break
                settled = error
        all_shifts = np.zeros(self.shape[:2], np.int64)
        all_shifts[self.units, self.frequencies] = (shifts + self.origins) % self.shape[2]
        return Decomposition(_tidy(factors), all_shifts, max(float(error), 0.0))

    def _sweep(
        self, rows: np.ndarray, neural: np.ndarray, tuning: np.ndarray, response: np.ndarray
    ) -> float:
        """Update each (component, entry) factor in place, and return the error."""
        rank, flat = len(neural), rows.reshape(len(rows), -1)
        # One pass over the tensor serves the first two modes.
        scores = flat @ self._reduce_response(response).T
        response_gram = response @ response.T
        for own, index, other, other_index in (
            (neural, self.units, tuning, self.frequencies),
            (tuning, self.frequencies, neural, self.units),
        ):
            products = np.zeros(own.shape[::-1], np.float32)
            _collect(scores, np.ascontiguousarray(other.T), other_index, index, products)
            improve(own, np.ascontiguousarray(products.T), response_gram * (other @ other.T))
        products = self._loadings(neural, tuning).T @ flat
        if self.basis is not None:
            products = (products.reshape(-1, len(self.basis)) @ self.basis).reshape(rank, -1)
        gram = (neural @ neural.T) * (tuning @ tuning.T)
        improve(response, products, gram)
        agreement = np.einsum("rt,rt->r", response, products).sum(dtype=float)
        modelled = (gram * (response @ response.T)).sum(dtype=float)
        return 1 + (modelled - 2 * agreement) / self.norm

    def _align(
        self,
        rows: np.ndarray,
        shifts: np.ndarray,
        neural: np.ndarray,
        tuning: np.ndarray,
        response: np.ndarray,
    ) -> float:
        """Rotate each row to suit its model best, and return the fall in error."""
        loadings, reduced = self._loadings(neural, tuning), self._reduce_response(response)
        flat, gain = rows.reshape(len(rows), -1), 0.0
        for start in range(0, len(rows), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            gain += _turn(flat[block], loadings[block] @ reduced, shifts[block], self.shape[2])
        return 2 * gain / self.norm

    def _loadings(self, neural: np.ndarray, tuning: np.ndarray) -> np.ndarray:
        by_unit, by_frequency = np.ascontiguousarray(neural.T), np.ascontiguousarray(tuning.T)
        return by_unit.take(self.units, axis=0) * by_frequency.take(self.frequencies, axis=0)

    def _reduce(self, responses: np.ndarray) -> np.ndarray:
        if self.basis is None:
            return responses
        reduced = responses.reshape(-1, self.shape[3]) @ self.basis.T
        return reduced.reshape(*responses.shape[:-1], -1)

    def _reduce_response(self, response: np.ndarray) -> np.ndarray:
        rank = len(response)
        return self._reduce(response.reshape(rank, *self.shape[2:])).reshape(rank, -1)


def _time_courses(rows: np.ndarray, energy: float) -> np.ndarray | None:
    """Return orthonormal time courses as rows, or None if too many are needed to gain by it."""
    courses = rows.reshape(-1, rows.shape[-1])
    strengths, axes = principal_axes((courses.T @ courses).astype(float))
    count = components_for(strengths, energy)
    return np.array(axes.T[:count], np.float32, order="C") if count < 0.8 * len(axes) else None


def _tidy(factors: list[np.ndarray]) -> CPTensor:
    columns = [np.where(factor.T > TINY * 1.01, factor.T, 0).astype(float) for factor in factors]
    weights, columns = cp_normalize((np.ones(len(factors[0])), columns))
    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights > 1e-6 * weights.max())]
    return CPTensor((weights[order], [column[:, order] for column in columns]))


@reduction
def improve(factor: np.ndarray, products: np.ndarray, gram: np.ndarray) -> None:
    """Step each column x of `factor` towards the x >= 0 that minimises x'Gx / 2 - p'x."""
    rank, size = factor.shape
    slope = np.empty(size, factor.dtype)
    for _ in range(INNER_PASSES):
        for r in range(rank):
            if gram[r, r] <= 1e-30:
                continue
            for n in range(size):
                slope[n] = products[r, n]
            for q in range(rank):
                overlap = gram[r, q]
                for n in range(size):
                    slope[n] -= overlap * factor[q, n]
            curvature = gram[r, r]
            for n in range(size):
                factor[r, n] = max(factor[r, n] + slope[n] / curvature, np.float32(TINY))


@reduction
def _collect(
    scores: np.ndarray, weights: np.ndarray, source: np.ndarray, target: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(scores)):
        weight, total = weights[source[row]], out[target[row]]
        for r in range(scores.shape[1]):
            total[r] += scores[row, r] * weight[r]


@reduction
def _turn(rows: np.ndarray, models: np.ndarray, shifts: np.ndarray, n_directions: int) -> float:
    size = rows.shape[1]
    stride, twice, gain = size // n_directions, np.empty(2 * size, np.float32), 0.0
    for row in range(len(rows)):
        values, model, second = rows[row], models[row], twice[size:]
        # With the row laid out twice, every rotation is one contiguous run.
        for n in range(size):
            twice[n] = values[n]
        for n in range(size):
            second[n] = values[n]
        best, choice, unturned = np.float32(0), 0, np.float32(0)
        for shift in range(n_directions):
            turned, match = twice[shift * stride :], np.float32(0)
            for n in range(size):
                match += turned[n] * model[n]
            if shift == 0:
                best = unturned = match
            elif match > best:
                best, choice = match, shift
        if choice:
            turned = twice[choice * stride :]
            for n in range(size):
                values[n] = turned[n]
            shifts[row] = (shifts[row] + choice) % n_directions
            gain += float(best - unturned)
    return gain
