"""Units' responses to one stimulus set, and their coordinates in a basis of CP components."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import nnls

from spikelake.models.manifold.decomposition import improve, rotate
from spikelake.models.population.axes import principal_axes

ALIGNMENT_ROUNDS = 8
STEPS_A_ROUND = 5


@dataclass(frozen=True)
class Responses:
    """Rates (unit, frequency, direction, time), and which (unit, frequency) are significant."""

    rates: np.ndarray
    significant: np.ndarray

    def __getitem__(self, units: np.ndarray) -> "Responses":
        return Responses(self.rates[units], self.significant[units])

    @cached_property
    def shapes(self) -> np.ndarray:
        """Each response at unit norm. A silent one stays zero."""
        energies = np.einsum("nsdt,nsdt->nsd", self.rates, self.rates)
        # Summing in sorted order gives the same bits however a response is rotated.
        norms = np.sqrt(np.sort(energies).sum(axis=2))
        return self.rates / np.where(norms > 0, norms, 1)[..., None, None]

    @property
    def tensor(self) -> np.ndarray:
        """What is decomposed: the shapes, with those that are not significant at zero."""
        return self.shapes * self.significant[..., None, None]

    @cached_property
    def strengths(self) -> np.ndarray:
        """Each response's peak, as a share of its unit's largest."""
        peaks = self.rates.max(axis=(2, 3))
        largest = peaks.max(axis=1, keepdims=True)
        return peaks / np.where(largest > 0, largest, 1)


class Basis:
    """The frequency and response factors of a decomposition, with a column a component."""

    def __init__(self, tuning: np.ndarray, response: np.ndarray) -> None:
        self.tuning, self.response = tuning, response

    def matches(self, responses: Responses) -> np.ndarray:
        """Correlate each shape with each response factor: (unit, frequency, shift, component)."""
        n_units, n_frequencies, n_directions, n_times = responses.rates.shape
        factors = self.response.reshape(n_directions, n_times, -1)
        turned = np.stack([np.roll(factors, shift, 0) for shift in range(n_directions)], axis=2)
        flat = responses.shapes.reshape(n_units * n_frequencies, -1)
        products = flat @ turned.reshape(n_directions * n_times, -1)
        return products.reshape(n_units, n_frequencies, n_directions, -1)

    def best_shifts(self, matches: np.ndarray, neural: np.ndarray) -> np.ndarray:
        """Return the rotations that best suit units with these weighted neural factors."""
        return np.einsum("nskr,nsr->nsk", matches, neural[:, None] * self.tuning).argmax(axis=2)

    def align(self, responses: Responses) -> np.ndarray:
        """Find the rotations (unit, frequency) at which the basis fits each unit best.

        Shifts and loadings are improved in turn, from a start on each component.
        """
        matches = self.matches(responses) * responses.significant[..., None, None]
        gram = self._gram(self.tuning).astype(np.float32)
        n_units, rank = len(matches), len(gram)
        best, gains = np.zeros(matches.shape[:2], np.int64), np.full(n_units, -np.inf)
        for component in range(rank):
            shifts = matches[..., component].argmax(axis=2)
            neural = np.zeros((rank, n_units), np.float32)
            for _ in range(ALIGNMENT_ROUNDS):
                products = np.array((_at(matches, shifts) * self.tuning).sum(1).T, "f4", order="C")
                for _ in range(STEPS_A_ROUND):
                    improve(neural, products, gram)
                shifts = self.best_shifts(matches, neural.T)
            gain = (neural * (2 * products - gram @ neural)).sum(axis=0)
            best[gain > gains], gains = shifts[gain > gains], np.maximum(gain, gains)
        return best

    def neural_matrix(self, responses: Responses, shifts: np.ndarray) -> np.ndarray:
        """Refit each unit, at its relative strengths, and return the coefficients' square roots.

        Responses that are not significant take part, at whichever one rotation fits best.
        """
        tuning = self.tuning / self.tuning.max(axis=0)
        matches = self.matches(responses) * (responses.strengths[..., None] * tuning)[:, :, None]
        fixed = np.einsum("nsr,ns->nr", _at(matches, shifts), responses.significant)
        free = np.einsum("nskr,ns->nkr", matches, ~responses.significant)
        # Least squares on a square root of the Gram matrix has the same solution, and is small.
        variances, axes = principal_axes(self._gram(tuning))
        kept = variances > 1e-13 * variances[0]
        roots, axes = np.sqrt(variances[kept]), axes[:, kept]
        design, targets = (axes * roots).T, (fixed[:, None] + free) @ axes / roots
        coefficients = np.zeros_like(fixed)
        for unit, options in enumerate(targets):
            tried = options[:1] if responses.significant[unit].all() else options
            fits = [nnls(design, target, maxiter=100 * len(axes)) for target in tried]
            gains = (tried**2).sum(axis=1) - [residual**2 for _, residual in fits]
            coefficients[unit] = fits[gains.argmax()][0]
        return np.sqrt(coefficients)

    def _gram(self, tuning: np.ndarray) -> np.ndarray:
        return (tuning.T @ tuning) * (self.response.T @ self.response)


def aligned_means(responses: Responses, shifts: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Average each group's aligned rates, each unit over its peak (group, *response)."""
    # A response that is not significant has no rotation of its own, so it follows the strongest.
    strongest = (responses.strengths * responses.significant).argmax(axis=1, keepdims=True)
    shifts = np.where(responses.significant, shifts, np.take_along_axis(shifts, strongest, 1))
    peaks = responses.rates.max(axis=(1, 2, 3), keepdims=True)
    aligned = rotate(responses.rates, shifts) / np.where(peaks > 0, peaks, 1)
    return np.stack([aligned[groups == group].mean(axis=0) for group in range(groups.max() + 1)])


def _at(matches: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    return np.take_along_axis(matches, shifts[..., None, None], axis=2)[:, :, 0]
