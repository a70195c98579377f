"""Tensor components of trials (Williams et al., 2018): each is units x trials x time."""

from typing import NamedTuple

import numpy as np
from tensorly.cp_tensor import cp_normalize, cp_to_tensor
from tensorly.decomposition import non_negative_parafac_hals

from spikelake.errors import InputError

STARTS = 3
MOST_SWEEPS = 200


class TensorComponents(NamedTuple):
    """Factors as columns, by falling weight. The trials' carry the weight; the others have norm 1."""

    units: np.ndarray
    trials: np.ndarray
    times: np.ndarray
    explained: float


def tensor_components(counts: np.ndarray, rank: int, seed: int = 0) -> TensorComponents:
    """Decompose counts (unit, trial, time). A trial with a missing bin is left out, and is NaN."""
    whole = np.isfinite(counts).all(axis=(0, 2))
    tensor = counts[:, whole].astype(float)
    if whole.sum() < 2 or not tensor.any():
        raise InputError("tensor components need two valid, wholly observed trials, with spikes")
    fits = [
        non_negative_parafac_hals(
            tensor, rank, MOST_SWEEPS, init="random", tol=1e-6, random_state=seed * STARTS + start
        )
        for start in range(STARTS)
    ]
    errors = [np.sum((tensor - cp_to_tensor(fitted)) ** 2) for fitted in fits]
    weights, factors = cp_normalize(fits[int(np.argmin(errors))])
    order = np.argsort(-weights)
    trials = np.full((len(whole), rank), np.nan)
    trials[whole] = (factors[1] * weights)[:, order]
    explained = 1 - min(errors) / np.sum(tensor**2)
    return TensorComponents(factors[0][:, order], trials, factors[2][:, order], float(explained))
