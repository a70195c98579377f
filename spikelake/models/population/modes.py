"""A population's modes: principal components, or scikit-learn's ICA or NMF."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from spikelake.errors import InputError
from spikelake.models.population.activity import Activity
from spikelake.models.population.axes import principal_axes, signs_of_largest

SAMPLE_VALUES = 4_000_000
MOST_SAMPLES = 50_000
MOST_ITERATIONS = 1000


@dataclass(frozen=True)
class Modes:
    """Activity is about `offset + scale * (scores @ loadings.T)`.

    Attributes
    ----------
    mean, sd
        Of each unit's activity.
    variances
        Of all the principal components, whatever the method.
    loadings
        (unit, mode), each mode at unit norm.
    unmixing
        (unit, mode): what takes standardised activity to scores. None for non-negative scores.
    unexplained
        Each unit's variance that the modes do not reconstruct, as a share; NaN if it has none.
    """

    mean: np.ndarray
    sd: np.ndarray
    offset: np.ndarray
    scale: np.ndarray
    variances: np.ndarray
    loadings: np.ndarray
    unmixing: np.ndarray | None
    unexplained: np.ndarray
    notes: list[str] = field(default_factory=list)

    @property
    def explained(self) -> float:
        weights = (self.sd / self.scale) ** 2
        return float(1 - np.nansum(weights * self.unexplained) / weights.sum())

    def project(self, values: np.ndarray) -> np.ndarray:
        """Return the scores of activity (row, unit). A row with a missing value is missing."""
        standard = (values - self.offset) / self.scale
        if self.unmixing is not None:
            return standard @ self.unmixing
        from sklearn.decomposition import non_negative_factorization

        scores = np.full((len(values), self.loadings.shape[1]), np.nan)
        whole = np.isfinite(standard).all(axis=1)
        if whole.any():
            with _iterating([]):
                scores[whole], _, _ = non_negative_factorization(
                    standard[whole], H=self.loadings.T.copy(), update_H=False, tol=1e-6
                )
        return scores

    def scores(self, activity: Activity, rows: range) -> np.ndarray:
        """Return the trajectory (row, mode) at these rows."""
        if self.unmixing is not None:
            weights = self.unmixing / self.scale[:, None]
            return activity.read(rows, weights) - self.offset @ weights
        size = max(1, SAMPLE_VALUES // len(self.mean))
        parts = (rows[start : start + size] for start in range(0, len(rows), size))
        return np.concatenate([self.project(activity.read(part)) for part in parts])

    def reconstruct(self, scores: np.ndarray) -> np.ndarray:
        return self.offset + self.scale * (scores @ self.loadings.T)


def find_modes(
    activity: Activity, count: int, *, method: str = "pca", zscore: bool = False, seed: int = 0
) -> Modes:
    """Find up to `count` modes. Silent units have zero loadings.

    Principal components use every bin. ICA and NMF are fitted to evenly spaced bins, so that
    their memory is bounded too.
    """
    mean, covariance = activity.moments()
    # A unit that never varies is left with a rounding error, which z-scoring would blow up.
    varies = np.diag(covariance) > 1e-12 * mean**2
    if not varies.any():
        raise InputError("no unit's activity varies")
    covariance *= np.outer(varies, varies)
    sd = np.sqrt(np.diag(covariance))
    scale = np.where(varies, sd, 1) if zscore else np.ones(len(sd))
    variances, axes = principal_axes(covariance / np.outer(scale, scale))
    count = min(count, int(np.count_nonzero(variances > 1e-12 * variances[0])))
    axes = axes[:, :count]
    with np.errstate(invalid="ignore", divide="ignore"):
        unexplained = np.where(varies, 1 - axes**2 @ variances[:count] / (sd / scale) ** 2, np.nan)
    modes = Modes(mean, sd, mean, scale, variances, axes, axes, unexplained)
    if method == "pca":
        return modes
    return (_independent if method == "ica" else _non_negative)(modes, activity, seed)


def evenly_spaced(n_rows: int, most: int) -> range:
    """Return every row if there are at most `most`, or else every second, third, and so on."""
    return range(0, n_rows, -(-n_rows // max(1, most)))


def _independent(modes: Modes, activity: Activity, seed: int) -> Modes:
    """Rotate the principal components, so the reconstruction stays the same."""
    from sklearn.decomposition import FastICA

    scores = modes.scores(activity, evenly_spaced(len(activity), MOST_SAMPLES))
    with _iterating(modes.notes):
        ica = FastICA(max_iter=MOST_ITERATIONS, random_state=seed).fit(scores)
    loadings, unmixing = modes.loadings @ ica.mixing_, modes.loadings @ ica.components_.T
    sizes = np.linalg.norm(loadings, axis=0)
    order, factors = np.argsort(-sizes), sizes * signs_of_largest(loadings)
    return replace(
        modes, loadings=(loadings / factors)[:, order], unmixing=(unmixing * factors)[:, order]
    )


def _non_negative(modes: Modes, activity: Activity, seed: int) -> Modes:
    from sklearn.decomposition import NMF

    most = min(MOST_SAMPLES, SAMPLE_VALUES // len(modes.mean))
    sample = activity.read(evenly_spaced(len(activity), most)) / modes.scale
    nmf = NMF(modes.loadings.shape[1], max_iter=MOST_ITERATIONS, random_state=seed)
    with _iterating(modes.notes):
        scores = nmf.fit_transform(sample)
    sizes = np.linalg.norm(nmf.components_, axis=1)
    strengths = sizes * np.linalg.norm(scores, axis=0)
    order = np.argsort(-strengths)[: np.count_nonzero(strengths)]
    spread = sample.var(axis=0)
    residual = ((sample - scores @ nmf.components_) ** 2).mean(axis=0)
    return replace(
        modes,
        offset=np.zeros(len(modes.mean)),
        loadings=nmf.components_[order].T / sizes[order],
        unmixing=None,
        unexplained=residual / np.where(spread > 0, spread, np.nan),
    )


@contextmanager
def _iterating(notes: list[str]) -> Iterator[Any]:
    """Turn scikit-learn's warning that it ran out of iterations into a note."""
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        yield
    if any(issubclass(warning.category, ConvergenceWarning) for warning in caught):
        notes.append(f"the modes had not settled after {MOST_ITERATIONS:,} iterations")
