"""The shapes that filters are built from. A basis has a row for each lag, from 0 bins."""

import numpy as np

BOXES_OF_A_WIDTH = 4


def lag_basis(n_lags: int, step: int, *, interpolate: bool) -> np.ndarray:
    """Put a knot at every `step` lags, and either join them with lines or leave gaps.

    Each column sums to one, so that a penalty means the same whatever the bin size.

    >>> lag_basis(4, 2, interpolate=False).T.tolist()
    [[1.0, 0.0, 0.0, 0.0], [0.0, 0.0, 1.0, 0.0]]
    """
    distances = np.abs(np.arange(n_lags)[:, None] - np.arange(0, n_lags, step))
    tents = np.maximum(0, 1 - distances / (step if interpolate else 1))
    return tents / tents.sum(axis=0)


def box_basis(
    n_lags: int, width: int | None = None, per_width: int = BOXES_OF_A_WIDTH
) -> np.ndarray:
    """Cover lags 1 to `n_lags` with boxes of one `width`, or else of widths that double.

    >>> box_basis(7, per_width=1).sum(axis=0).tolist()
    [1.0, 2.0, 4.0]
    """
    edges = [1]
    while edges[-1] <= n_lags:
        edges.append(edges[-1] + (width or 2 ** ((len(edges) - 1) // per_width)))
    lags = np.arange(n_lags + 1)[:, None]
    return ((lags >= edges[:-1]) & (lags < edges[1:])).astype(np.float64)
