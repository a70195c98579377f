"""Principal axes of a covariance matrix, and how many of them matter."""

import numpy as np


def principal_axes(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the variances, largest first, and their unit axes as columns."""
    variances, axes = np.linalg.eigh(covariance)
    return np.maximum(variances[::-1], 0), largest_positive(axes[:, ::-1])


def signs_of_largest(columns: np.ndarray) -> np.ndarray:
    largest = columns[np.abs(columns).argmax(axis=0), np.arange(columns.shape[1])]
    return np.where(largest < 0, -1.0, 1.0)


def largest_positive(columns: np.ndarray) -> np.ndarray:
    """Settle each column's arbitrary sign, so that its largest entry is positive."""
    return columns * signs_of_largest(columns)


def components_for(variances: np.ndarray, share: float) -> int:
    """Count the fewest leading components that hold more than a share of the variance.

    >>> components_for(np.array([5.0, 3.0, 2.0]), 0.8)
    3
    """
    enough = np.searchsorted(np.cumsum(variances), share * variances.sum(), side="right")
    return min(int(enough) + 1, len(variances))


def participation_ratio(variances: np.ndarray) -> float:
    """Return the number of equal components that would spread the variance as widely.

    >>> participation_ratio(np.array([2.0, 2.0, 0.0]))
    2.0
    """
    return float(variances.sum() ** 2 / (variances**2).sum())
