"""The diffusion map of a weighted graph (Coifman and Lafon, 2006), and new points on it."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from spikelake.errors import InputError
from spikelake.models.manifold.graph import Graph, kernel_weights
from spikelake.models.population.axes import largest_positive

N_COORDINATES = 6


@dataclass(frozen=True)
class DiffusionMap:
    """The points of a graph's largest component, with all that placing others needs."""

    points: np.ndarray
    widths: np.ndarray
    densities: np.ndarray
    coordinates: np.ndarray
    eigenvalues: np.ndarray

    def place(self, points: np.ndarray) -> np.ndarray:
        """Extend the map by Nyström's formula, which returns a mapped point to its own place.

        A new point takes its nearest neighbour's width. One that no kernel reaches is NaN.
        """
        squared = cdist(points, self.points, "sqeuclidean")
        widths = self.widths[squared.argmin(axis=1)]
        steps = kernel_weights(squared, widths, self.widths) / self.densities
        with np.errstate(invalid="ignore"):
            steps /= steps.sum(axis=1, keepdims=True)
        return steps @ self.coordinates / self.eigenvalues


def diffusion_map(points: np.ndarray, graph: Graph) -> tuple[DiffusionMap, np.ndarray]:
    """Return the map of the largest connected component, and the positions of its points."""
    _, parts = connected_components(sparse.csr_array(graph.weights > 0), directed=False)
    members = np.flatnonzero(parts == np.bincount(parts).argmax())
    size = len(members)
    if size <= N_COORDINATES:
        raise InputError(f"Only {size} of the units are joined in the graph. Add more units.")
    affinity = graph.weights[np.ix_(members, members)]
    densities = affinity.sum(axis=1)
    affinity /= np.outer(densities, densities)
    roots = np.sqrt(affinity.sum(axis=1))
    affinity /= np.outer(roots, roots)
    # Near-separate clusters put several eigenvalues beside 1, which Lanczos would confuse.
    values, vectors = linalg.eigh(affinity, subset_by_index=(size - N_COORDINATES - 1, size - 1))
    values, vectors = values[-2::-1], vectors[:, -2::-1]
    coordinates = largest_positive(values * vectors / roots[:, None])
    found = DiffusionMap(points[members], graph.widths[members], densities, coordinates, values)
    return found, members
