import numpy as np
import pytest
from tensorly import cp_to_tensor
from tensorly.metrics.factors import congruence_coefficient

from spikelake.models.manifold.decomposition import Problem, rotate
from spikelake.models.manifold.embedding import agreement, embed
from spikelake.models.manifold.rank import RankCurve, select, spread
from spikelake.models.manifold.responses import Basis, Responses
from tests.models.manifold.simulated import rotated_tensor


@pytest.mark.parametrize("name", ["r17", "retina_r16"])
def test_real_factors_are_recovered_from_a_rotated_noisy_tensor(shared, name):
    key = np.load(shared / f"keys/cp_factors_{name}.npz")
    tensor, response = rotated_tensor(key, noise=0.1)
    rank = len(key["lambdas"])
    best = select(tensor, [rank], starts=2, seed=0).best

    neural, tuning, found = best.cp.factors
    neural_match, order = congruence_coefficient(key["neural"], neural)
    tuning_match = (key["stimulus"] * tuning[:, order]).sum(axis=0).mean()
    # Every response may rotate, so which direction comes first in a component is arbitrary.
    found = found[:, order].reshape(response.shape)
    matches = [(np.roll(found, k, 0) * response).sum(axis=(0, 1)) for k in range(8)]
    response_match = np.max(matches, axis=0).mean()
    assert min(neural_match, tuning_match, response_match) >= 0.95


def planted_responses(n_units=80, rank=4, seed=0):
    """Units that mostly follow one of a few components, with noise and random rotations."""
    rng = np.random.default_rng(seed)
    factors = [
        rng.random((size, rank)) ** power for size, power in ((n_units, 6), (3, 1), (160, 4))
    ]
    rates = cp_to_tensor((None, factors)).reshape(n_units, 3, 8, 20)
    rates = rotate(rates, rng.integers(8, size=(n_units, 1)))
    significant = rng.random((n_units, 3)) < [1, 0.8, 0.5]
    return Responses(rates * rng.lognormal(0, 0.1, rates.shape), significant)


def test_the_reported_error_and_shifts_are_those_of_the_factors():
    responses = planted_responses()
    best = select(responses.tensor, [4], starts=3, seed=0).best
    weights, (neural, tuning, response) = best.cp
    residual = rotate(responses.tensor, best.shifts).reshape(80, 3, -1) - cp_to_tensor(best.cp)
    # A response that is not significant counts as zeros, as it does for the authors.
    assert best.error == pytest.approx((residual**2).sum() / (responses.tensor**2).sum(), abs=1e-5)
    basis = Basis(tuning, response)
    expected = basis.best_shifts(basis.matches(responses), neural * weights)
    np.testing.assert_array_equal(
        best.shifts[responses.significant], expected[responses.significant]
    )
    assert (np.diff(weights) <= 0).all() and min(f.min() for f in best.cp.factors) >= 0


@pytest.mark.parametrize("seed", range(3))
def test_one_start_reaches_the_noise_floor_that_a_plain_fit_cannot(seed):
    tensor = planted_responses().rates
    # Noise of 10% leaves 1% of the squared norm.
    assert select(tensor, [4], starts=1, seed=seed).best.error < 0.011
    assert Problem(tensor, permute=False).fit(4, seed).error > 0.2


def test_rotating_each_units_preferred_direction_leaves_the_manifold_unchanged():
    def manifold(responses):
        selection = select(responses.tensor, range(2, 7), starts=2, seed=0)
        return embed([responses], [selection.best])

    responses = planted_responses()
    turns = np.random.default_rng(1).integers(1, 8, size=(80, 1))
    first = manifold(responses)
    second = manifold(Responses(rotate(responses.rates, turns), responses.significant))
    np.testing.assert_array_equal(first.edges, second.edges)
    np.testing.assert_allclose(first.coordinates, second.coordinates, atol=1e-9)


def test_the_rank_is_the_first_near_the_top_of_the_smoothed_curve():
    ranks = np.arange(2, 21)
    level = RankCurve(ranks, np.minimum(ranks, 10.0), 1 / ranks)
    # Smoothing lowers the corner at 10 to 9.42, under 95% of the top, and leaves 11 at 9.79.
    assert level.choice == 11 and not level.still_rising
    assert RankCurve(ranks, ranks * 1.0, 1 / ranks).still_rising
    # Four disjoint factors lose one dimension to the centring, and share the rest equally.
    assert spread(np.kron(np.eye(4), np.ones((5, 1)))) == pytest.approx(3)


def test_the_search_stops_at_the_planted_rank():
    rng = np.random.default_rng(0)
    # Six kinds of unit, each with one bump at its own time.
    bumps = np.kron(np.eye(6), np.hanning(5))[:, None] * np.array([1, 0.3, 0, 0.3])[:, None]
    tensor = np.tensordot(rng.random((150, 1, 6)) ** 8, bumps, 1)
    tensor = rotate(tensor, rng.integers(4, size=(150, 1)))
    curve = select(tensor, range(2, 15), starts=5, seed=0).curve
    assert curve.choice == 6


def test_duplicates_share_a_place_and_fitted_units_are_placed_back():
    responses = planted_responses()[np.r_[0:80, 5]]
    selection = select(responses.tensor, [4], starts=3, seed=0)
    embedding = embed([responses], [selection.best])
    np.testing.assert_array_equal(embedding.coordinates[5], embedding.coordinates[80])
    assert [5, 80] in embedding.edges.tolist()
    placed = embedding.encoder.place([responses[np.arange(0, 80, 3)]])
    np.testing.assert_allclose(placed, embedding.coordinates[:80:3], atol=1e-9)


def test_agreement_tells_the_same_start_from_an_unrelated_one():
    responses = planted_responses()
    selection = select(responses.tensor, [4], starts=1, seed=0)
    unrelated = select(planted_responses(seed=1).tensor, [3], starts=1, seed=0).best
    selection.others.extend([selection.best, unrelated])
    embedding = embed([responses], [selection.best])
    same, other = (agreement([responses], [selection], embedding, start) for start in (0, 1))
    assert same == pytest.approx((1, 1, 1))
    assert max(other) < 0.8
