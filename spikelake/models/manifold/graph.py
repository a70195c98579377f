"""Iterated adaptive neighbourhoods (Dyballa and Zucker, 2023), in the greedy form.

Start from the Gabriel graph, give each point a kernel that covers its edges, and cut the longest
edge of the points whose kernels hold too much for their degree, until none does.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import ndtri

from spikelake.compiled import kernel
from spikelake.errors import InputError

SMALLEST_WEIGHT = 1e-8
GABRIEL_SLACK = 1.2e-6
NEGLIGIBLE_EXPONENT = 36.0  # exp(-36) is a rounding error beside a point's own weight of 1.
MEDIAN_TOLERANCE = 0.1
MOST_BISECTIONS = 20


@dataclass(frozen=True)
class Graph:
    """Neighbours among distinct points.

    Attributes
    ----------
    edges
        Sorted pairs `i < j`.
    scales
        Each point's kernel width, in the points' units; 0 if it has no edge.
    widths
        The same, but with the smallest distance for a point with no edge, as `weights` has.
    weights
        `exp(-d² / (width_i width_j))` for all pairs.
    """

    edges: np.ndarray
    scales: np.ndarray
    widths: np.ndarray
    weights: np.ndarray
    n_pruned: int


def adaptive_graph(points: np.ndarray) -> Graph:
    """Link distinct points (point, dimension). The result depends on their order."""
    squared = cdist(points, points, "sqeuclidean")
    order = np.argsort(squared, axis=1).astype(np.int32)
    nearest = np.take_along_axis(squared, order, axis=1)
    smallest = nearest[:, 1].min() if len(points) > 2 else 0
    if not smallest > 0:
        raise InputError("A graph needs three or more points, all distinct.")
    squared /= smallest
    nearest /= smallest

    linked = np.zeros(squared.shape, np.bool_)
    _link_gabriel(squared, order, linked)
    pruner = _Pruner(np.argwhere(linked), squared, nearest)
    n_gabriel, factor = len(pruner.edges), pruner.first_factor()
    while True:
        factor, ratios = pruner.tune(factor, pruner.own_volumes)
        if not pruner.prune(ratios):
            break
    factor, _ = pruner.tune(factor, lambda scales: pruner.weights(scales).sum(axis=1))
    scales, unit = factor * pruner.cover, math.sqrt(smallest)
    return Graph(
        pruner.edges,
        scales * unit,
        _widths(scales) * unit,
        pruner.weights(scales),
        n_gabriel - len(pruner.edges),
    )


def kernel_weights(squared: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Weigh squared distances between points with these widths."""
    weights = squared / np.outer(-rows, columns)
    kept = weights >= math.log(SMALLEST_WEIGHT)
    return np.exp(weights, where=kept, out=np.zeros_like(weights))


def _widths(scales: np.ndarray) -> np.ndarray:
    return np.where(scales > 0, scales, 1.0)


class _Pruner:
    """The graph as it shrinks. Distances are in units of the smallest."""

    def __init__(self, edges: np.ndarray, squared: np.ndarray, nearest: np.ndarray) -> None:
        self.squared, self.nearest, self.size = squared, nearest, len(squared)
        self._summed_at, self._volumes = np.full(self.size, -1.0), np.zeros(self.size)
        self._keep(np.ascontiguousarray(edges), np.sqrt(squared[edges[:, 0], edges[:, 1]]))

    def _keep(self, edges: np.ndarray, lengths: np.ndarray) -> None:
        self.edges, self.lengths = edges, lengths
        self.degrees = np.bincount(edges.ravel(), minlength=self.size)
        self.reach, self.cover = np.zeros(self.size), np.zeros(self.size)
        self.longest = np.zeros(self.size, np.int64)
        _cover_edges(edges, lengths, self.reach, self.longest, self.cover)

    def first_factor(self) -> float:
        """Return the typical ratio of a point's middle neighbour to its farthest."""
        ends, lengths, degrees = self.edges.ravel(), self.lengths.repeat(2), self.degrees
        rising = lengths[np.lexsort((lengths, ends))]
        middle = np.minimum(degrees - 1, np.maximum(1, (degrees + 1) // 2 - 1))
        ratios = rising[np.cumsum(degrees) - degrees + middle] / self.reach
        return float(np.clip(np.median(ratios), 0.55, 0.95))

    def own_volumes(self, scales: np.ndarray) -> np.ndarray:
        _sum_kernels(self.nearest, scales, self._summed_at, self._volumes)
        return self._volumes

    def weights(self, scales: np.ndarray) -> np.ndarray:
        return kernel_weights(self.squared, _widths(scales), _widths(scales))

    def tune(
        self, factor: float, volumes: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[float, np.ndarray]:
        """Bisect for the factor on all scales that brings the median volume ratio near 1."""
        counts, linked = np.maximum(2, self.degrees), self.degrees > 0
        expected = counts * (math.sqrt(math.pi) / 2) ** np.log2(counts)
        low, high = 0.5, 1.0
        for attempt in range(MOST_BISECTIONS + 1):
            ratios = np.where(linked, volumes(factor * self.cover) / expected, 0)
            excess = np.median(ratios[linked]) - 1
            at_limit = math.isclose(factor, 0.5 if excess > 0 else 1, rel_tol=1e-5)
            if abs(excess) <= MEDIAN_TOLERANCE or at_limit or attempt == MOST_BISECTIONS:
                break
            low, high = (low, factor) if excess > 0 else (factor, high)
            factor = (low + high) / 2
        return factor, ratios

    def prune(self, ratios: np.ndarray) -> bool:
        """Cut the longest edges of the worst tenth of the outliers, and say if there were any."""
        outliers = _count_outliers(ratios[self.degrees > 0])
        if not outliers:
            return False
        kept, touched = np.ones(len(self.edges), bool), set[int]()
        for edge in self.longest[np.argsort(ratios)[::-1][: max(1, outliers // 10)]]:
            ends = self.edges[edge].tolist()
            if touched.isdisjoint(ends):
                kept[edge] = False
                touched.update(ends)
        if not kept.any():
            return False
        self._keep(self.edges.compress(kept, axis=0), self.lengths[kept])
        return True


def _count_outliers(ratios: np.ndarray) -> int:
    size, (first, median, third) = len(ratios), np.percentile(ratios, [25, 50, 75])
    # A mean and an SD that outliers cannot move, from the quartiles.
    centre = 0.333 * (first + median + third)
    spread = (third - first) / (2 * ndtri((0.75 * size - 0.125) / (size + 0.25)))
    threshold = max(2.75, centre + 4.5 * spread)
    if ratios.max() <= threshold:
        threshold = min(threshold, 6 - median)
    count = int((ratios > threshold).sum())
    if median > 1 + MEDIAN_TOLERANCE:
        count = max(count, size - 2 * int((ratios < 1 + MEDIAN_TOLERANCE).sum()))
    return count


@kernel
def _link_gabriel(squared: np.ndarray, order: np.ndarray, linked: np.ndarray) -> None:
    for i in range(len(order)):
        for rank in range(1, len(order)):
            j = order[i, rank]
            if j < i:
                continue
            # Only a point nearer to i can block the edge, and the nearest usually does.
            limit, free = squared[i, j] + GABRIEL_SLACK, True
            for earlier in range(1, rank):
                k = order[i, earlier]
                if squared[i, k] + squared[k, j] <= limit:
                    free = False
                    break
            linked[i, j] = free


@kernel
def _cover_edges(
    edges: np.ndarray,
    lengths: np.ndarray,
    reach: np.ndarray,
    longest: np.ndarray,
    scales: np.ndarray,
) -> None:
    """Find each point's longest edge, then scales whose products cover each squared length."""
    for edge in range(len(edges)):
        for end in range(2):
            point = edges[edge, end]
            if lengths[edge] > reach[point]:
                reach[point], longest[point] = lengths[edge], edge
    for edge in range(len(edges)):
        i, j, area = edges[edge, 0], edges[edge, 1], lengths[edge] ** 2
        if scales[i] == 0 and scales[j] == 0:
            scales[i] = scales[j] = lengths[edge]
            continue
        if scales[i] == 0:
            scales[i] = area / scales[j]
        elif scales[j] == 0:
            scales[j] = area / scales[i]
        elif scales[i] * scales[j] < area:
            growth = math.sqrt(area / (scales[i] * scales[j]))
            scales[i] *= growth
            scales[j] *= growth
        if scales[i] > reach[i]:
            scales[j] *= scales[i] / reach[i]
            scales[i] = reach[i]
        elif scales[j] > reach[j]:
            scales[i] *= scales[j] / reach[j]
            scales[j] = reach[j]


@kernel
def _sum_kernels(
    nearest: np.ndarray, scales: np.ndarray, summed_at: np.ndarray, volumes: np.ndarray
) -> None:
    for i in range(len(scales)):
        # A cut edge moves few scales, so most sums carry over from the last round.
        if scales[i] == summed_at[i] or scales[i] == 0:
            continue
        rate, total = 1 / scales[i] ** 2, 0.0
        for rank in range(len(scales)):
            exponent = nearest[i, rank] * rate
            if exponent > NEGLIGIBLE_EXPONENT:
                break
            total += math.exp(-exponent)
        volumes[i], summed_at[i] = total, scales[i]
