"""How a property of units is laid out over the manifold's graph."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import rankdata

SHUFFLES_AT_ONCE = 100


class Smoothness(NamedTuple):
    n_units: int
    smoothness: float
    shuffled_mean: float
    shuffled_sd: float
    p_value: float
    p_within_sessions: float


def local_density(links: sparse.csr_array, members: np.ndarray) -> np.ndarray:
    """Return the share of each unit and its neighbours that are members.

    NaN in `members` marks a unit that is not known to be in or out, and is not counted.
    """
    known, inside = np.isfinite(members).astype(float), np.nan_to_num(members)
    with np.errstate(invalid="ignore"):
        return (links @ inside + inside) / (links @ known + known)


def smoothness(
    links: sparse.csr_array, values: pd.Series, sessions: np.ndarray, shuffles: int, seed: int
) -> Smoothness:
    """Return Moran's I over the graph's edges, against shuffles of the values.

    Numbers enter by their ranks and anything else as categories. It is near 1 when neighbours
    are alike and near 0 when they are no more alike than any two units. Missing values are left
    out, and it is NaN if the others are all equal or share no edge.
    """
    known = np.flatnonzero(values.notna())
    values, links = values.iloc[known], links[known][:, known]
    if values.nunique() < 2 or not links.nnz:
        return Smoothness(len(known), *[np.nan] * 5)
    first, second = sparse.triu(links).nonzero()
    moran = _numeric if pd.api.types.is_numeric_dtype(values) else _categorical
    observed = moran(values, np.arange(len(known))[None], first, second)[0]

    rng = np.random.default_rng(seed)

    def null(strata: np.ndarray) -> np.ndarray:
        home, draws = np.argsort(np.argsort(strata, kind="stable")), []
        for done in range(0, shuffles, SHUFFLES_AT_ONCE):
            jitter = rng.random((min(SHUFFLES_AT_ONCE, shuffles - done), len(known)))
            draws.append(moran(values, np.argsort(strata + jitter)[:, home], first, second))
        return np.concatenate(draws)

    free, within = null(np.zeros(len(known))), null(pd.factorize(sessions[known])[0])
    p_values = [
        (1 + np.sum(draws >= observed - 1e-12)) / (1 + shuffles) for draws in (free, within)
    ]
    return Smoothness(len(known), observed, free.mean(), free.std(), *p_values)


def _numeric(
    values: pd.Series, orders: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    ranks = rankdata(values.to_numpy(float))
    scores = ((ranks - ranks.mean()) / ranks.std())[orders]
    return np.einsum("se,se->s", scores[:, first], scores[:, second]) / len(first)


def _categorical(
    values: pd.Series, orders: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Moran's I pooled over the categories' centred indicators, without forming them."""
    codes = pd.factorize(values.astype(str))[0]
    shares = np.bincount(codes) / len(codes)
    chance, left, right = shares @ shares, codes[orders][:, first], codes[orders][:, second]
    return (((left == right) - shares[left] - shares[right]).mean(axis=1) + chance) / (1 - chance)
