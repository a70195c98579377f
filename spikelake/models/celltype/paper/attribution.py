"""Which snippets made LOLCAT choose a class, and what those snippets look like."""

import numpy as np
import pandas as pd
import torch
from sklearn.cluster import KMeans

from spikelake.models.celltype import Lolcat
from spikelake.models.celltype.estimators.runtime import one_thread

STEPS = 256
STEP_SNIPPETS = 8192
QUANTILES = (np.arange(32) + 0.5) / 32


@one_thread()
def integrated_gradients(
    model: Lolcat, histograms: np.ndarray, label: str
) -> tuple[np.ndarray, float]:
    """Share out among one unit's snippets (snippet, bin) the rise of a class's logit.

    The path starts from as many empty snippets. Returns the shares and the rise, which they sum
    to up to the error of the quadrature.
    """
    trainer, target = model.trainer_, list(model.classes_).index(label)
    trainer.network.eval()
    end = trainer.standardise(torch.tensor(histograms))
    start = trainer.standardise(torch.zeros(histograms.shape))
    # Attention changes fastest near the empty snippets, where Gauss's nodes are dense.
    nodes, weights = map(torch.from_numpy, np.polynomial.legendre.leggauss(STEPS))
    shares = torch.zeros(len(histograms), dtype=torch.float64)
    for part in torch.arange(STEPS).split(max(1, STEP_SNIPPETS // len(histograms))):
        points = torch.lerp(start, end, (nodes[part, None, None].float() + 1) / 2).requires_grad_()
        [slopes] = torch.autograd.grad(trainer.network(points)[:, target].sum(), points)
        shares += weights[part] / 2 @ (slopes * (end - start)).sum(dim=2).double()
    before, after = trainer.network(torch.stack([start, end]))[:, target].tolist()
    return shares.numpy(), after - before


def barycentres(histograms: np.ndarray, centres: np.ndarray, n_clusters: int) -> pd.DataFrame:
    """Cluster histograms by Wasserstein-2 distance, and give each barycentre's quantiles.

    On a line that distance is the one between quantile functions, and their mean is the barycentre.

    >>> barycentres(np.array([[2, 0, 0], [0, 0, 1]]), np.array([1, 2, 5]), 1)["interval"].unique()
    array([3.])
    """
    below = histograms.cumsum(axis=1) / histograms.sum(axis=1, keepdims=True)
    quantiles = centres[(below[:, :, None] < QUANTILES).sum(axis=1)].astype(float)
    count = min(n_clusters, len(np.unique(quantiles, axis=0)))
    clusters = KMeans(count, n_init=5, random_state=0).fit(quantiles)
    return pd.DataFrame(
        {
            "cluster": np.repeat(range(count), len(QUANTILES)),
            "n_snippets": np.repeat(np.bincount(clusters.labels_), len(QUANTILES)),
            "quantile": np.tile(QUANTILES, count),
            "interval": clusters.cluster_centers_.ravel(),
        }
    )
