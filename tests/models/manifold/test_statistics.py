from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from spikelake.models.manifold.embedding import adjacency
from spikelake.models.manifold.scene_preference import layer_tests, u_shape
from spikelake.models.manifold.smoothness import local_density, smoothness
from tests.models.manifold.simulated import LAYERS, SPATIAL

CHAIN = adjacency(np.column_stack([np.arange(59), np.arange(1, 60)]), 60)
ONE_SESSION = np.zeros(60)


def assert_about_five_percent(p_values):
    # Three binomial SDs either way.
    assert abs(np.mean(np.array(p_values) <= 0.05) - 0.05) < 3 * np.sqrt(0.0475 / len(p_values))


def test_density_counts_a_unit_and_its_known_neighbours():
    density = local_density(CHAIN[:5, :5], np.array([1, 1, 0, np.nan, 0]))
    np.testing.assert_allclose(density, [1, 2 / 3, 1 / 2, 0, 0])


@pytest.mark.parametrize("as_text", [False, True])
def test_smoothness_is_morans_i(as_text):
    values = pd.Series(np.random.default_rng(0).integers(3, size=60))
    scores = (
        pd.get_dummies(values).to_numpy(float) if as_text else values.rank().to_numpy()[:, None]
    )
    scores, links = scores - scores.mean(axis=0), CHAIN.toarray()
    expected = 60 / links.sum() * np.trace(scores.T @ links @ scores) / (scores**2).sum()
    found = smoothness(CHAIN, values.astype(str) if as_text else values, ONE_SESSION, 19, 0)
    assert found.smoothness == pytest.approx(expected)


def test_a_gradient_is_smooth_and_a_session_effect_is_told_apart():
    rng = np.random.default_rng(0)
    gradient = smoothness(CHAIN, pd.Series(np.arange(60.0)), ONE_SESSION, 999, 0)
    assert gradient.smoothness > 0.9 and gradient.p_value == gradient.p_within_sessions == 0.001
    sessions = np.repeat([2, 0, 1], 20)
    batch = smoothness(CHAIN, pd.Series(10 * sessions + rng.random(60)), sessions, 999, 0)
    assert batch.p_value == 0.001 and batch.p_within_sessions > 0.05
    constant = smoothness(CHAIN, pd.Series([np.nan] * 10 + [1.0] * 50), ONE_SESSION, 19, 0)
    assert constant.n_units == 50 and np.isnan(constant.p_value)


def test_unorganised_values_are_called_smooth_one_time_in_twenty():
    rng = np.random.default_rng(0)
    found = [smoothness(CHAIN, pd.Series(rng.random(60)), ONE_SESSION, 99, n) for n in range(1000)]
    assert_about_five_percent([own.p_value for own in found])


def test_u_is_the_outer_means_less_the_inner_ones():
    # Log ratios of 1 and 3, then 0, 0.3 and 0.6, then 1. A silent unit counts for nothing.
    preferred = SPATIAL[[0, 0, 1, 2, 3, 4, 4]]
    scenes = np.r_[2 * np.exp([1, 3, 0, 0.3, 0.6, 1]), 0]
    found = u_shape(preferred, scenes, np.full(7, 2.0), 10_000, 0)
    assert found["u"] == pytest.approx((2 + 1) / 2 - 0.3) and found["n_units"] == 6
    weights = np.array([1 / 4, 1 / 4, -1 / 3, -1 / 3, -1 / 3, 1 / 2])
    every_u = np.array(list(permutations([1, 3, 0, 0.3, 0.6, 1]))) @ weights
    assert found["p_value"] == pytest.approx(np.mean(every_u >= 1.2 - 1e-9), abs=0.01)
    lacking = pd.Categorical(preferred[2:], SPATIAL)
    assert np.isnan(u_shape(lacking, scenes[2:], np.ones(5), 100, 0)["u"])


def test_u_finds_a_planted_shape_and_keeps_its_false_positive_rate():
    rng = np.random.default_rng(0)

    def p_value(depth, seed):
        preferred = rng.choice(SPATIAL, 200, p=[0.3, 0.3, 0.2, 0.1, 0.1])
        scenes, gratings = rng.lognormal(1, 0.5, (2, 200))
        scenes *= np.exp(depth * np.isin(preferred, (0.02, 0.32)))
        return u_shape(preferred, scenes, gratings, 200, seed)["p_value"]

    assert_about_five_percent([p_value(0, seed) for seed in range(1000)])
    assert max(p_value(0.5, seed) for seed in range(20)) < 0.05


def test_shuffling_ratios_is_not_misled_by_rates_that_follow_the_frequency():
    rng, found = np.random.default_rng(0), []
    for seed in range(500):
        preferred = rng.choice(SPATIAL, 200)
        gain = rng.lognormal(0.5 * np.isin(preferred, (0.02, 0.32)), 1)
        found.append(u_shape(preferred, *(gain * rng.lognormal(1, 0.5, (2, 200))), 200, seed))
    found = pd.DataFrame(found)
    assert_about_five_percent(found["p_ratios"])
    assert np.mean(found["p_value"] <= 0.05) > 0.8


def ratios(rng, n_units=30):
    levels = [list("ABCDEF"), LAYERS, ["mean", "max"], range(n_units)]
    table = pd.MultiIndex.from_product(levels, names=["area", "layer", "measure", "unit"])
    return table.to_frame(index=False).assign(ratio=rng.normal(size=len(table)))


def test_layer_tests_equal_scipy_and_statsmodels_and_find_what_is_planted():
    table = ratios(np.random.default_rng(0))
    table.loc[(table["area"] == "A") & (table["layer"] == "6"), "ratio"] -= 1.5
    found = layer_tests(table)
    samples = table.groupby(["area", "layer", "measure"])["ratio"].apply(np.array).tolist()
    expected = stats.ttest_1samp(samples, 0, axis=1)
    np.testing.assert_allclose(found[["t", "p_value"]].T, expected)
    np.testing.assert_allclose(found["q_value"], multipletests(expected.pvalue, method="fdr_bh")[1])
    np.testing.assert_allclose(found["cohens_d"], np.mean(samples, 1) / np.std(samples, 1, ddof=1))
    assert found.query("area == 'A' and layer == '6'")["significant"].tolist() == [True, True]
    assert layer_tests(table[:1])["q_value"].isna().all()


def test_null_layers_give_five_percent_false_positives():
    rng = np.random.default_rng(0)
    found = [layer_tests(ratios(rng, 10)) for _ in range(200)]
    assert_about_five_percent(pd.concat(found)["p_value"])
    assert_about_five_percent([own["q_value"].min() for own in found])
