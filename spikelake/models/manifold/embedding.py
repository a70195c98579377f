"""From response tensors to a manifold: decompose, refit, reduce, link and map."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.neighbors import kneighbors_graph

from spikelake.errors import InputError
from spikelake.models.manifold.decomposition import Decomposition
from spikelake.models.manifold.diffusion import DiffusionMap, diffusion_map
from spikelake.models.manifold.graph import adaptive_graph
from spikelake.models.manifold.rank import Selection, congruence
from spikelake.models.manifold.responses import Basis, Responses
from spikelake.models.population.axes import components_for, principal_axes

COMPARED_NEIGHBOURS = 10


@dataclass(frozen=True)
class Encoder:
    """All that takes a unit's responses to its diffusion coordinates."""

    bases: list[Basis]
    centre: np.ndarray
    axes: np.ndarray
    diffusion: DiffusionMap

    def place(self, responses: Sequence[Responses]) -> np.ndarray:
        """Return the coordinates of new units; NaN for one that is unlike every mapped unit."""
        matrix, _ = _encode(self.bases, responses)
        return self.diffusion.place((matrix - self.centre) @ self.axes)


@dataclass(frozen=True)
class Embedding:
    """Units on a manifold. One outside the graph's largest component has NaN and no edges."""

    encoder: Encoder
    shifts: list[np.ndarray]
    neural_matrix: np.ndarray
    coordinates: np.ndarray
    edges: np.ndarray
    lengths: np.ndarray
    weights: np.ndarray
    n_pruned: int

    @property
    def mapped(self) -> np.ndarray:
        return ~np.isnan(self.coordinates[:, 0])


class Agreement(NamedTuple):
    factor_congruence: float
    distance_correlation: float
    neighbour_overlap: float


def embed(
    responses: Sequence[Responses], fits: Sequence[Decomposition], variance: float = 0.8
) -> Embedding:
    """Map the units of one or more tensors, given each tensor's decomposition."""
    bases = [Basis(*fitted.cp.factors[1:]) for fitted in fits]
    matrix, shifts = _encode(bases, responses)
    centre = matrix.mean(axis=0)
    variances, axes = principal_axes((matrix - centre).T @ (matrix - centre))
    axes = axes[:, : components_for(variances, variance)]
    points, twins = _merge_duplicates((matrix - centre) @ axes)
    if len(points) < 3:
        raise InputError("The units' responses are all alike, so they span no manifold.")

    graph = adaptive_graph(points)
    diffusion, members = diffusion_map(points, graph)
    coordinates = np.full((len(points), len(diffusion.eigenvalues)), np.nan)
    coordinates[members] = diffusion.coordinates
    # Duplicates are neighbours of one another, and share their point's edges.
    links = adjacency(graph.edges, len(points)) + sparse.eye_array(len(points))
    edges = np.column_stack(sparse.triu(links.tocsr()[twins][:, twins], 1).nonzero())
    edges = np.unique(edges[np.isin(twins[edges], members).all(axis=1)], axis=0)
    first, second = twins[edges].T
    return Embedding(
        Encoder(bases, centre, axes, diffusion),
        shifts,
        matrix,
        coordinates[twins],
        edges,
        np.linalg.norm(points[first] - points[second], axis=1),
        graph.weights[first, second],
        graph.n_pruned,
    )


def adjacency(edges: np.ndarray, size: int) -> sparse.csr_array:
    """Return the symmetric 0-or-1 matrix of edges that are each listed once."""
    upper = sparse.csr_array((np.ones(len(edges)), tuple(edges.T)), shape=(size, size))
    return upper + upper.T


def agreement(
    responses: Sequence[Responses],
    selections: Sequence[Selection],
    chosen: Embedding,
    start: int,
    variance: float = 0.8,
) -> Agreement:
    """Build the manifold again from another random start, and compare it with the chosen one."""
    factors = float(np.mean([congruence(own.best, own.others[start]) for own in selections]))
    try:
        other = embed(responses, [own.others[start] for own in selections], variance)
    except InputError:
        return Agreement(factors, np.nan, np.nan)
    both = chosen.mapped & other.mapped
    if both.sum() < 3:
        return Agreement(factors, np.nan, np.nan)
    maps = chosen.coordinates[both], other.coordinates[both]
    count = max(1, min(COMPARED_NEIGHBOURS, both.sum() // 5))
    near, other_near = (kneighbors_graph(coordinates, count) for coordinates in maps)
    correlation = np.corrcoef(pdist(maps[0]), pdist(maps[1]))[0, 1]
    return Agreement(factors, float(correlation), near.multiply(other_near).sum() / near.sum())


def _encode(
    bases: Sequence[Basis], responses: Sequence[Responses]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the joined neural matrix, and the shifts in each tensor.

    Fitted units are aligned afresh, like new ones, so that equal responses get equal places.
    """
    shifts = [basis.align(own) for basis, own in zip(bases, responses, strict=True)]
    return np.hstack(list(map(Basis.neural_matrix, bases, responses, shifts))), shifts


def _merge_duplicates(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct points in their first order, and each point's place among them."""
    _, firsts, twins = np.unique(points.round(9), axis=0, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return points[firsts[order]], np.argsort(order)[twins]
