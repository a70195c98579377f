"""Measuring a classifier's doubt, from units that the networks in question did not train on."""

import math

import numpy as np

SHRINKAGE = 0.2
NOVELTY_MARGIN = 1.5


def temperature(logits: np.ndarray, targets: np.ndarray) -> float:
    """Return the divisor of the logits under which the known classes are most likely.

    As in Platt scaling, the targets are softened by one unit's worth, so that a few units that
    are all right do not make the model certain.
    """
    from scipy.optimize import minimize_scalar
    from scipy.special import log_softmax

    n_units, n_classes = logits.shape
    soft = (n_units * np.eye(n_classes)[targets] + 1 / n_classes) / (n_units + 1)

    def loss(log_divisor: float) -> float:
        return -float(np.sum(soft * log_softmax(logits / math.exp(log_divisor), axis=1)))

    return math.exp(minimize_scalar(loss, bounds=(-2, 4), method="bounded").x)


def cutoff(known: np.ndarray, coverage: float) -> float:
    """Return the conformal bound on the probabilities that units' `known` classes were given.

    With too few units to promise the coverage it is 0, so that every label is plausible.

    >>> cutoff(np.arange(1, 20) / 20, 0.9), cutoff(np.array([0.9, 0.8]), 0.9)
    (0.1, 0.0)
    """
    missed = math.floor(round((len(known) + 1) * (1 - coverage), 9))
    return float(np.sort(np.r_[0, known])[missed])


def whitening(rows: np.ndarray) -> np.ndarray:
    """Return the matrix that makes the length of a standardised row its Mahalanobis distance."""
    variances, axes = np.linalg.eigh(rows.T @ rows / len(rows))
    return axes / np.sqrt((1 - SHRINKAGE) * variances + SHRINKAGE)


def distance_limit(rows: np.ndarray, folds: np.ndarray) -> float:
    """Return a distance well beyond that of 99 in 100 training rows from the other folds."""
    distances = [
        np.linalg.norm(rows[folds == fold] @ whitening(rows[folds != fold]), axis=1)
        for fold in np.unique(folds)
    ]
    return NOVELTY_MARGIN * max(1.0, float(np.quantile(np.concatenate(distances), 0.99)))
