"""The estimators against other libraries, and on simulated cells with planted filters."""

import tracemalloc

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, signal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import PoissonRegressor, Ridge

from spikelake.errors import InputError
from spikelake.models.encoding import GLM, LN, NIM, STA, HistogramLN, Inputs
from tests.models.encoding.cells import (
    BIN,
    LAGS,
    WINDOW,
    biphasic,
    cosine,
    filtered,
    lagged,
    noise,
    spikes,
)

HISTORY = [-3.0, -1.5, -0.5, 0.2]
PLAIN = {"window": WINDOW, "lag_step": BIN, "smoothness": 0, "tol": 1e-11}
OWN_SPIKES = {"history": 4 * BIN, "history_step": BIN}


@pytest.fixture(scope="module")
def cell():
    stimulus = noise(30_000, hold=2)
    return stimulus, spikes(filtered(stimulus, 0.8 * biphasic()) - 2.2, HISTORY)


def full_design(stimulus, counts):
    return np.hstack([lagged(stimulus, LAGS), lagged(counts, [1, 2, 3, 4])])


def coefficients(model):
    intercept = model.intercept_ + np.log(model.gain_ * BIN)
    return np.r_[intercept, model.filter_, model.history_filter_[1:]]


def test_glm_equals_scikit_learn_with_a_ridge(cell):
    ours = GLM(BIN, link="exp", ridge=30, history_ridge=30, **PLAIN, **OWN_SPIKES).fit(*cell)
    design, counts = full_design(*cell), cell[1]
    theirs = PoissonRegressor(alpha=30 / len(counts), solver="newton-cholesky", tol=1e-12)
    theirs.fit(design, counts)
    np.testing.assert_allclose(
        coefficients(ours), np.r_[theirs.intercept_, theirs.coef_], atol=1e-6
    )
    np.testing.assert_allclose(ours.predict(*cell) * BIN, theirs.predict(design), rtol=1e-5)


def test_glm_equals_statsmodels_without_a_penalty(cell):
    ours = GLM(BIN, link="exp", ridge=0, history_ridge=0, **PLAIN, **OWN_SPIKES).fit(*cell)
    theirs = sm.GLM(cell[1], sm.add_constant(full_design(*cell)), sm.families.Poisson()).fit()
    np.testing.assert_allclose(coefficients(ours), theirs.params, atol=1e-5)
    bits = (theirs.llf - theirs.llnull) / np.log(2) / cell[1].sum()
    assert ours.score(*cell) == pytest.approx(bits, abs=1e-6)


def test_smoothness_is_a_penalty_on_second_differences(cell):
    ours = LN(BIN, link="exp", ridge=0, **PLAIN | {"smoothness": 500}).fit(*cell)
    design, counts = lagged(cell[0], LAGS), cell[1]

    def loss(weights):
        drive = weights[0] + design @ weights[1:]
        return np.exp(drive).sum() - counts @ drive + 250 * (np.diff(weights[1:], 2) ** 2).sum()

    assert np.abs(optimize.approx_fprime(coefficients(ours), loss)).max() < 0.01


def test_many_channels_equal_scikit_learn():
    # Enough weights for the search to keep only each channel's curvature.
    rng = np.random.default_rng(0)
    stimulus = rng.normal(size=(3000, 13, 13))
    stimulus -= stimulus.mean(axis=0)
    stimulus /= stimulus.std()
    counts = spikes(filtered(stimulus[:, 2, 9], [0, 0.8]) - 0.5)
    ours = LN(1, link="exp", ridge=100, **PLAIN | {"window": 4, "lag_step": 1}).fit(
        stimulus, counts
    )
    design = np.hstack([lagged(pixel, range(4)) for pixel in stimulus.reshape(3000, -1).T])
    theirs = PoissonRegressor(alpha=100 / 3000, solver="newton-cholesky", tol=1e-12).fit(
        design, counts
    )
    np.testing.assert_allclose(
        ours.filter_, theirs.coef_.reshape(-1, 4).T.reshape(4, 13, 13), atol=1e-6
    )


def test_glm_recovers_its_filters_with_chosen_penalties(cell):
    model = GLM(BIN, window=WINDOW, link="exp", history=4 * BIN).fit(*cell)
    np.testing.assert_allclose(model.filter_, 0.8 * biphasic(), atol=0.06)
    np.testing.assert_allclose(model.history_filter_, [0, *HISTORY], atol=0.35)
    assert model.converged_
    assert model.latency_ == pytest.approx(0.02)


def test_held_out_blocks_choose_heavy_penalties_for_a_deaf_cell(cell):
    deaf = LN(BIN, window=WINDOW).fit(cell[0], spikes(np.full(len(cell[0]), -2.2)))
    driven = LN(BIN, window=WINDOW).fit(*cell)
    assert sum(deaf.penalties_.values()) >= 100 * sum(driven.penalties_.values())


def test_ln_recovers_a_softplus_cell_in_the_units_of_its_stimulus():
    stimulus = noise(40_000)
    mean = 0.2 * np.logaddexp(0, filtered(stimulus, 3 * biphasic()) - 1)
    model = LN(BIN, window=WINDOW).fit(10 * stimulus + 7, spikes(np.log(mean)))
    np.testing.assert_allclose(model.filter_, 0.3 * biphasic(), atol=0.025)
    assert model.gain_ == pytest.approx(0.2 / BIN, rel=0.15)


def test_histogram_ln_recovers_a_saturating_nonlinearity():
    stimulus = noise(40_000)
    rate = 100 / (1 + np.exp(-4 * filtered(stimulus, biphasic())))
    model = HistogramLN(BIN, window=WINDOW).fit(stimulus, spikes(np.log(rate * BIN)))
    assert cosine(model.filter_, biphasic()) > 0.99
    assert np.abs(model.predict(stimulus) - rate).mean() < 4
    assert model.rates_.min() > 0


def test_sta_is_the_mean_stimulus_before_a_spike_and_whitening_is_ridge_regression(cell):
    model = STA(BIN, ridge=50, **PLAIN).fit(*cell)
    design, counts = lagged(cell[0], LAGS), cell[1]
    np.testing.assert_allclose(model.average_, counts @ design / counts.sum(), atol=1e-9)
    theirs = Ridge(alpha=50 / counts.mean()).fit(design, counts)
    np.testing.assert_allclose(model.filter_ * model.gain_ * BIN, theirs.coef_, atol=1e-7)


def test_whitening_undoes_a_correlated_stimulus():
    stimulus = signal.lfilter([0.45], [1, -0.9], noise(60_000))
    model = STA(BIN, window=WINDOW).fit(
        stimulus, spikes(0.7 * filtered(stimulus, biphasic()) - 1.5)
    )
    assert cosine(model.average_, biphasic()) < 0.7 < 0.97 < cosine(model.filter_, biphasic())


def test_sta_is_significant_only_for_a_driven_cell(cell):
    assert STA(BIN, window=WINDOW).fit(*cell).p_value_ == 0.01
    model = STA(BIN, window=WINDOW, n_shuffles=19, ridge=1, smoothness=0)
    deaf = [
        model.fit(cell[0][:2000], spikes(np.full(2000, -2), seed=n)).p_value_ for n in range(40)
    ]
    assert np.mean(np.array(deaf) <= 0.1) < 0.25
    assert 0.35 < np.mean(deaf) < 0.7


def test_sta_separates_space_from_time():
    stimulus = np.random.default_rng(0).choice([-1, 1], (30_000, 3, 4)).astype(np.int8)
    field = np.outer([0.2, 1, 0.2], [-0.3, 0.5, 1, -0.3])
    drive = filtered((stimulus * field).sum(axis=(1, 2)), -0.7 * biphasic())
    model = STA(BIN, window=WINDOW, n_shuffles=0).fit(stimulus, spikes(drive - 1.5))
    assert cosine(model.spatial_, field) > 0.99
    assert cosine(model.temporal_, -biphasic()) > 0.99
    assert model.separability_ > 0.9


@pytest.mark.parametrize("shift", [2, -1])
def test_nim_recovers_suppression_whether_late_or_early(shift):
    stimulus = noise(60_000)
    excitation, suppression = 1.2 * biphasic(), 0.9 * (0.6 * biphasic(4 + shift) + 0.4 * biphasic())
    drive = filtered(stimulus, excitation) - np.maximum(0, filtered(stimulus, suppression))
    counts, tested = spikes(drive - 1), np.arange(60_000) >= 48_000
    options = {"window": WINDOW, "link": "exp", "history": 0}
    model = NIM(BIN, **options).fit(stimulus, counts, ~tested)
    np.testing.assert_allclose(model.filter_, excitation, atol=0.08)
    np.testing.assert_allclose(model.suppressive_filters_[0], suppression, atol=0.08)
    assert np.sign(model.suppression_delay_) == np.sign(shift)
    glm = GLM(BIN, **options).fit(stimulus, counts, ~tested)
    assert model.score(stimulus, counts, tested) > glm.score(stimulus, counts, tested) + 0.01


def test_covariates_and_coupling_get_their_own_filters():
    stimulus, speed = noise(30_000), noise(30_000, seed=5, hold=40)
    driver, bystander = (spikes(np.full(30_000, -2.0), seed=seed) for seed in (7, 8))
    counts = spikes(filtered(stimulus, biphasic()) + 0.5 * speed + filtered(driver, [0, 0.8]) - 2.5)
    inputs = Inputs(stimulus, {"speed": speed, "still": np.ones(30_000)}, [bystander, driver])
    model = GLM(BIN, window=WINDOW, link="exp").fit(inputs, counts)
    assert model.covariate_filters_["speed"].sum() == pytest.approx(0.5, abs=0.05)
    assert not model.covariate_filters_["still"].any()
    planted = np.zeros_like(model.coupling_filters_)
    planted[1, 1] = 0.8
    np.testing.assert_allclose(model.coupling_filters_, planted, atol=0.1)


def test_missing_bins_are_not_silence(cell):
    stimulus, counts = (values.copy() for values in cell)
    counts[5000:15_000], stimulus[20_000:21_000] = np.nan, np.nan
    rates = GLM(BIN, window=WINDOW).fit(stimulus, counts).predict(stimulus, counts)
    known = ~np.isnan(stimulus + counts)
    np.testing.assert_array_equal(~np.isnan(rates), known)
    assert rates[known].mean() * BIN == pytest.approx(counts[known].mean(), rel=0.01)


def test_bins_outside_the_mask_do_not_move_a_fit(cell):
    mask = np.arange(30_000) < 20_000
    stimulus, counts = np.where(mask, cell[0], 50.0), np.where(mask, cell[1], 3.0)
    model = GLM(BIN, window=WINDOW)
    first, second = (clone(model).fit(*data, mask).filter_ for data in (cell, (stimulus, counts)))
    np.testing.assert_allclose(first, second, atol=1e-6)


def test_simulation_has_the_rate_and_the_refractoriness_of_the_cell(cell):
    stimulus, counts = cell
    model = GLM(BIN, window=WINDOW, link="exp").fit(*cell)
    simulated = model.simulate(stimulus, 10, random_state=0)
    assert simulated.counts.mean() == pytest.approx(counts.mean(), rel=0.03)
    assert simulated.expected.mean() == pytest.approx(counts.mean(), rel=0.03)
    pairs = (simulated.counts[:, 1:] * simulated.counts[:, :-1]).mean()
    assert pairs == pytest.approx((counts[1:] * counts[:-1]).mean(), rel=0.3)
    assert simulated.capped == 0
    np.testing.assert_array_equal(
        model.simulate(stimulus, random_state=0).counts[0], simulated.counts[0]
    )


def test_a_runaway_simulation_is_capped_and_says_so(cell):
    model = GLM(BIN, window=WINDOW, link="exp").fit(*cell)
    model.history_filter_[1:] = 1.0
    simulated = model.simulate(cell[0], max_rate=600, random_state=0)
    assert simulated.capped > 0.9
    assert simulated.counts.mean() / BIN == pytest.approx(600, rel=0.03)


def test_a_cell_that_never_fires_twice_in_a_bin_is_simulated_so(cell):
    counts = cell[1].clip(max=1)
    simulated = GLM(BIN, window=WINDOW).fit(cell[0], counts).simulate(cell[0], 5, random_state=0)
    assert simulated.counts.max() == 1
    assert simulated.counts.mean() == pytest.approx(counts.mean(), rel=0.03)


def test_twenty_minutes_of_checkerboard_never_hold_the_lagged_design():
    stimulus = np.random.default_rng(0).choice(np.int8([-1, 1]), (72_000, 16, 16))
    counts = spikes(filtered(stimulus[:, 7, 8], [0, 0.6, -0.3]) - 1)
    model = GLM(1 / 60, ridge=1000, smoothness=0)
    tracemalloc.start()
    model.fit(stimulus, counts)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert model.converged_
    assert np.unravel_index(model.filter_.argmax(), model.filter_.shape) == (1, 7, 8)
    assert peak < len(counts) * model.filter_.size * 8 / 6


def test_a_search_that_is_cut_short_says_so(cell):
    assert not GLM(BIN, max_iter=1, ridge=1, smoothness=1).fit(*cell).converged_


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, y: GLM(BIN).fit(x[1:], y), "one count a bin"),
        (lambda x, y: GLM(BIN).fit(x, -y), "Mark a missing bin with NaN"),
        (lambda x, y: GLM(BIN).fit(x, 0 * y), "no spike"),
        (lambda x, y: GLM(BIN).fit(0 * x + 0.1, y), "constant"),
        (lambda x, y: GLM(BIN).fit(x, y, [0, 1]), "True or False"),
        (lambda x, y: GLM(BIN, link="logit").fit(x, y), "'exp' or 'softplus'"),
        (lambda x, y: GLM(BIN, window=200).fit(x, y), "in seconds"),
        (lambda x, y: GLM(BIN).fit(x, y).predict(x), "depends on the spikes"),
        (lambda x, y: LN(BIN).fit(x, y).predict(Inputs(x, {"a": x})), "was fitted to"),
    ],
)
def test_bad_input_is_explained(cell, call, message):
    with pytest.raises(InputError, match=message):
        call(*(values[:3000] for values in cell))


def test_an_unfitted_model_does_not_predict(cell):
    with pytest.raises(NotFittedError):
        LN(BIN).predict(cell[0])
