"""The authors' factors (641 x 6 x 1,080, rank 17, noise added) and points (1,149 x 7)."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import ndtri
from tensorly import cp_to_tensor
from tensorly.decomposition import non_negative_parafac_hals

from benchmarks.timing import Row, best_time, threads
from spikelake.models.manifold.decomposition import Decomposition, Problem
from spikelake.models.manifold.graph import adaptive_graph
from spikelake.models.manifold.rank import SEARCH_ENERGY
from tests.models.manifold.simulated import rotated_tensor
from tests.support import ROOT

RANK, SEEDS, PEER_SWEEPS = 17, range(3), 100


def run() -> Iterator[Row]:
    keys = Path(os.environ.get("SPIKELAKE_TEST_DATA", ROOT.parent / "shared"), "keys")
    factors, points = (
        np.load(keys / "cp_factors_r17.npz"),
        np.load(keys / "ian_neural_retina.npz")["X"],
    )
    with threads(1):
        yield from decompositions(factors)
        np.testing.assert_array_equal(numpy_graph(points), adaptive_graph(points).edges)
        peer, ours = (best_time(partial(work, points)) for work in (numpy_graph, adaptive_graph))
        yield Row("IAN graph", "The same steps in NumPy", 1, peer, ours, 5)


def decompositions(factors) -> Iterator[Row]:
    """Each time is the sum over three random starts, and includes preparing the tensor."""
    aligned, rotated = (rotated_tensor(factors, 0.1, turn=turn)[0] for turn in (False, True))
    flat = aligned.reshape(*aligned.shape[:2], -1)

    def error(cp) -> float:
        return np.sum((flat - cp_to_tensor(cp)) ** 2) / np.sum(flat**2)

    def tensorly(sweeps: int, seed: int):
        options = {"random_state": seed, "return_errors": True}
        return non_negative_parafac_hals(flat, RANK, sweeps, "random", **options)

    def reach(target: float, seed: int) -> Decomposition:
        # A start that stalls above the target is paid for, and another is drawn.
        problem = Problem(aligned, permute=False, energy=SEARCH_ENERGY)
        fits = (problem.fit(RANK, (seed, n), tolerance=1e-4, target=target) for n in range(50))
        return next(fitted for fitted in fits if fitted.error <= target)

    Problem(rotated[:20]).fit(2)  # Compile.
    peer = own = 0.0
    for seed in SEEDS:
        # Both stop on coming within 2% of where the peer ends, so neither is timed while it idles.
        errors = np.square(tensorly(PEER_SWEEPS, seed)[1])
        target = 1.02 * errors[-1]
        peer += best_time(partial(tensorly, 1 + np.argmax(errors <= target), seed), most=1)
        own += best_time(partial(reach, target, seed), most=3)
        assert error(reach(target, seed).cp) <= 1.001 * target
    yield Row("Non-negative CP to the same error", "TensorLy's HALS", 1, peer, own, 10)

    def converge(tensor: np.ndarray, permute: bool) -> list[Decomposition]:
        problem = Problem(tensor, permute=permute, energy=SEARCH_ENERGY)
        return [problem.fit(RANK, seed) for seed in SEEDS]

    plain, permuted = (
        best_time(lambda: converge(aligned, False)),
        best_time(lambda: converge(rotated, True)),
    )
    yield Row(
        "Permuted CP of the rotated tensor", "Our plain CP, unrotated", 1, plain, permuted, 1 / 3
    )


def numpy_graph(points: np.ndarray) -> np.ndarray:
    """IAN with whole-array operations, and a Python loop only for the greedy pass."""
    squared = cdist(points, points, "sqeuclidean")
    squared /= squared[squared > 0].min()
    size, linked = len(points), np.zeros(squared.shape, bool)
    for i in range(size):
        blocked = squared[i] + squared[i + 1 :] <= squared[i, i + 1 :, None] + 1.2e-6
        linked[i, i + 1 :] = blocked.sum(axis=1) == 2  # The two ends count themselves.
    lengths = np.where(linked | linked.T, np.sqrt(squared), 0)
    rising = [np.sort(row[row > 0]) for row in lengths]
    middles = [row[min(len(row) - 1, max(1, (len(row) - 1) // 2))] / row[-1] for row in rising]
    factor = np.clip(np.median(middles), 0.55, 0.95)
    while True:
        degrees, cover = np.count_nonzero(lengths, axis=1), greedy_scales(lengths)
        counts, low, high = np.maximum(2, degrees), 0.5, 1.0
        for _ in range(20):
            volumes = np.exp(-squared / (factor * cover[:, None]) ** 2).sum(axis=1)
            ratios = volumes / (counts * (np.sqrt(np.pi) / 2) ** np.log2(counts))
            first, median, third = np.percentile(ratios, [25, 50, 75])
            if abs(median - 1) <= 0.1 or np.isclose(factor, 0.5 if median > 1 else 1):
                break
            low, high = (low, factor) if median > 1 else (factor, high)
            factor = (low + high) / 2
        spread = (third - first) / (2 * ndtri((0.75 * size - 0.125) / (size + 0.25)))
        limit = max(2.75, 0.333 * (first + median + third) + 4.5 * spread)
        outliers = np.sum(ratios > (limit if ratios.max() > limit else min(limit, 6 - median)))
        if median > 1.1:
            outliers = max(outliers, size - 2 * np.sum(ratios < 1.1))
        if not outliers:
            return np.argwhere(np.triu(lengths))
        touched = set()
        for i in np.argsort(-ratios)[: max(1, outliers // 10)]:
            if touched.isdisjoint(ends := (i, j := lengths[i].argmax())):
                lengths[i, j] = lengths[j, i] = 0
                touched.update(ends)


def greedy_scales(lengths: np.ndarray) -> np.ndarray:
    reach, scales = lengths.max(axis=1).tolist(), [0.0] * len(lengths)
    ends = np.nonzero(np.triu(lengths))
    for i, j, length in zip(*(own.tolist() for own in (*ends, lengths[ends])), strict=True):
        if not scales[i] and not scales[j]:
            scales[i] = scales[j] = length
            continue
        first, second = scales[i] or length**2 / scales[j], scales[j] or length**2 / scales[i]
        growth = max(1, length / (first * second) ** 0.5)
        first, second = first * growth, second * growth
        shift = reach[i] / first if first > reach[i] else max(1, second / reach[j])
        scales[i], scales[j] = first * shift, second / shift
    return np.array(scales)
