"""Against the outputs of the authors' programs, at the tolerances that come with them."""

import numpy as np
import pytest

from spikelake.models.manifold import spectra
from spikelake.models.manifold.decomposition import rotate
from spikelake.models.manifold.diffusion import diffusion_map
from spikelake.models.manifold.graph import adaptive_graph
from spikelake.models.manifold.responses import Basis, Responses

POINT_SETS = [
    "stingray",
    "spiral",
    "bentplane",
    "clusters",
    "blob5d",
    "neural_r17",
    "neural_retina",
]


@pytest.mark.parametrize("name", POINT_SETS)
def test_graph_and_diffusion_map_match_the_authors(shared, name):
    key = np.load(shared / f"keys/ian_{name}.npz")
    graph = adaptive_graph(key["X"])
    np.testing.assert_array_equal(graph.edges, key["greedy_edges"])
    assert len(graph.edges) + graph.n_pruned == len(key["gabriel_edges"])
    np.testing.assert_allclose(graph.scales, key["greedy_scales"], rtol=1e-5)
    rows = key["greedy_W_rows"]
    np.testing.assert_allclose(graph.weights[: len(rows)], rows, rtol=0, atol=1e-4)
    np.testing.assert_allclose(graph.weights.sum(axis=1), key["greedy_W_rowsum"], rtol=1e-5)

    found, members = diffusion_map(key["X"], graph)
    np.testing.assert_array_equal(members, key["greedy_diffusion_index"])
    np.testing.assert_allclose(found.eigenvalues, key["greedy_eigenvalues"], rtol=0, atol=1e-6)
    expected = key["greedy_diffusion"]
    expected *= np.sign((expected * found.coordinates).sum(axis=0))
    np.testing.assert_allclose(found.coordinates, expected, rtol=0, atol=1e-4 * abs(expected).max())

    np.testing.assert_allclose(found.place(key["X"][members]), found.coordinates, atol=1e-10)
    assert np.isnan(found.place(key["X"][:1] + 1e6)).all()


def test_neural_matrix_matches_the_authors(shared):
    def by_direction(values):  # In the keys, direction varies fastest.
        return values.reshape(*values.shape[:-1], -1, 8).swapaxes(-1, -2)

    key = np.load(shared / "keys/neural_matrix.npz")
    responses = Responses(by_direction(key["rates"]), key["significant"])
    basis = Basis(key["stimulus"], by_direction(key["response"].T).reshape(6, -1).T)
    shifts = basis.best_shifts(basis.matches(responses), key["neural"] * key["lambdas"])
    aligned = rotate(responses.tensor, shifts)
    np.testing.assert_allclose(aligned, by_direction(key["aligned"]), rtol=0, atol=1e-6)
    # The same again without the neural factors, as for units that a fit has never seen.
    for own in (shifts, basis.align(responses)):
        matrix = basis.neural_matrix(responses, own)
        np.testing.assert_allclose(matrix, key["neural_matrix"], rtol=0, atol=1e-6)


def test_the_real_scenes_have_the_spectrum_of_the_gratings(shared):
    files = spectra.image_files(shared / "data/allen-natural-scenes")
    scenes = spectra.mean_spectrum(map(spectra.read_scene, files))
    found = spectra.similarity(scenes, spectra.mean_spectrum(spectra.static_gratings(306)))
    assert len(files) == 118
    assert found == pytest.approx({"pearson": 0.90, "cosine": 0.90}, abs=0.02)


def test_filters_and_rings_separate_known_frequencies():
    position = np.arange(196) / 196
    waves = np.array([np.tile(np.sin(2 * np.pi * k * position), (196, 1)) for k in (3, 4, 22)])
    np.testing.assert_allclose(spectra.split_bands(waves.sum(axis=0)), waves, atol=1e-12)
    assert spectra.RINGS[spectra.mean_spectrum(waves[2:]).argmax()] == 22
