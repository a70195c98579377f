"""The nonlinear input model (Butts et al., 2011; McFarland, Cui and Butts, 2013)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage, signal

from spikelake.models.encoding.cascade import Cascade
from spikelake.models.encoding.design import Design
from spikelake.models.encoding.glm import GLM
from spikelake.models.encoding.objective import Objective
from spikelake.models.encoding.parameters import NIMSettings
from spikelake.models.encoding.search import ROUGH_TOLERANCE, minimize
from spikelake.models.encoding.signals import Inputs

# In steps between the filter's knots. One is early, so that a delay is found and not assumed.
START_DELAYS = (-1, 1, 3)
START_ITERATIONS = 30


@dataclass(eq=False, repr=False, kw_only=True)
class NIM(GLM):
    """The GLM, less the rectified outputs of further stimulus filters.

    The likelihood has several peaks. The search starts from the GLM with shifted copies of its
    filter as suppression, and from random filters, and goes on from the likeliest.

    Excitation `k` with suppression `s` predicts exactly what `k - s` with `-s` does. Of the two,
    the one with the stronger excitation is kept, in which suppression cuts the response back.

    Parameters
    ----------
    n_suppressive, n_random_starts
        How many suppressive filters there are, and how many random starts are tried.

    Attributes
    ----------
    suppressive_filters_, thresholds_
        (subunit, lag, ...), and the output above which each acts. `filter_` is the excitatory one.
    """

    n_suppressive: int = 1
    n_random_starts: int = 1
    tol: float = 0.01
    random_state: int = 0

    _settings = NIMSettings

    @property
    def suppression_delay_(self) -> float:
        """The shift in seconds at which the strongest suppressive filter is most like `filter_`."""
        strongest = max(self.suppressive_filters_, key=np.linalg.norm)
        overlap = signal.fftconvolve(strongest, self.filter_[::-1], axes=0)
        by_shift = np.pad(overlap.reshape(len(overlap), -1).sum(axis=1), 1, mode="reflect")
        best = by_shift[1:-1].argmax()
        # The top of a parabola through three points, since the delay may be about one bin.
        before, at, after = by_shift[best : best + 3]
        if bend := before - 2 * at + after:
            best = best + (before - after) / (2 * bend)
        return float((best - len(strongest) + 1) * self.bin_size)

    def _cascade(self, inputs: Inputs, counts: np.ndarray) -> Cascade:
        glm = super()._cascade(inputs, counts)
        suppression = Design([replace(glm.linear.terms[0], role="suppression")], inputs.n_bins)
        return replace(glm, suppressive=[suppression] * self.n_suppressive)

    def _start(self, cascade: Cascade, counts: np.ndarray, mask: np.ndarray) -> np.ndarray:
        glm = replace(cascade, suppressive=[])
        fitted = minimize(
            Objective(glm, counts, mask, self.penalties_),
            np.zeros(glm.size),
            ROUGH_TOLERANCE,
            self.max_iter,
        )
        objective = Objective(cascade, counts, mask, self.penalties_)
        tried = (
            minimize(objective, start, ROUGH_TOLERANCE, START_ITERATIONS)
            for start in self._starts(cascade.linear, fitted.weights)
        )
        weights = min(tried, key=lambda solution: solution.loss).weights
        _prefer_strong_excitation(cascade, weights)
        return weights

    def _starts(self, linear: Design, glm: np.ndarray) -> Iterator[np.ndarray]:
        stimulus, own = next(linear.parts(glm))
        excitatory = own.reshape(len(stimulus.centre), -1)
        generator, subunits = np.random.default_rng(self.random_state), range(self.n_suppressive)
        shifted = [
            [0.5 * ndimage.shift(excitatory, (0, delay + 2 * n), order=0) for n in subunits]
            for delay in START_DELAYS
        ]
        random = generator.normal(
            0, 0.2 * own.std(), (self.n_random_starts, len(subunits), len(own))
        )
        for filters in (*shifted, *random):
            added = np.concatenate([np.r_[0.0, weights.ravel()] for weights in filters])
            yield np.insert(glm, linear.size, added)

    def _keep(self, cascade: Cascade, counts: np.ndarray, mask: np.ndarray) -> None:
        _prefer_strong_excitation(cascade, self.weights_)
        super()._keep(cascade, counts, mask)
        self.thresholds_ = -np.array([own[0] for own in cascade.by_design(self.weights_)[1:]])
        self.suppressive_filters_ = np.array(cascade.filters(self.weights_, "suppression"))


def _prefer_strong_excitation(cascade: Cascade, weights: np.ndarray) -> None:
    """Use `max(0, u) = u + max(0, -u)` in place, wherever it lengthens the excitatory filter."""
    linear, *subunits = cascade.by_design(weights)
    for own in subunits:
        shared = linear[: len(own)]  # The offset and the stimulus filter, laid out as in a subunit.
        if np.linalg.norm(shared[1:] - own[1:]) > np.linalg.norm(shared[1:]):
            shared -= own
            own *= -1
