import numpy as np
import pytest
from scipy import stats

from spikelake.models.encoding import scores
from tests.models.encoding.cells import noise, spikes


def test_bits_per_spike_is_the_poisson_likelihood_ratio():
    expected = np.exp(noise(2000) - 1)
    counts = spikes(np.log(expected))
    for baseline in (None, 0.3):
        constant = stats.poisson.logpmf(counts, baseline or counts.mean())
        nats = (stats.poisson.logpmf(counts, expected) - constant).sum()
        found = scores.bits_per_spike(np.r_[counts, np.nan], np.r_[expected, 9.0], baseline)
        assert found == pytest.approx(nats / np.log(2) / counts.sum())


def test_psth_and_r_squared_leave_missing_bins_out():
    mean = scores.psth(np.array([[0, 2, np.nan], [np.nan, 6, np.nan]]))
    np.testing.assert_array_equal(mean, [0, 4, np.nan])
    # The errors are 1 and 1, and the variance is 4.
    assert scores.r_squared(mean, np.array([1.0, 3.0, 50.0])) == 0.75


@pytest.mark.parametrize("width", [0.0007, 0.002, 0.01])
def test_time_scale_is_the_sd_of_gaussian_events(width):
    rng = np.random.default_rng(0)
    events = np.cumsum(rng.uniform(0.1, 0.3, 90))
    trains = events + rng.normal(0, width, (50, len(events)))
    repeats = np.array([np.histogram(train, 20_000, (0, 20))[0] for train in trains], float)
    repeats[:10, 5000:9000] = np.nan
    assert scores.response_time_scale(repeats, 0.001) == pytest.approx(width, rel=0.06)


def test_a_cell_that_ignores_the_stimulus_has_no_time_scale():
    repeats = np.random.default_rng(0).poisson(0.02, (50, 5000)).astype(float)
    assert np.isnan(scores.response_time_scale(repeats, 0.001))
    assert np.isnan(scores.response_time_scale(0 * repeats, 0.001))
    assert np.isnan(scores.response_time_scale(repeats[:1], 0.001))


@pytest.mark.parametrize("single", [False, True])
def test_time_rescaling_accepts_the_true_rate_even_in_coarse_bins(single):
    expected, rng = np.exp(noise(3000, hold=10) - 1.5).clip(max=0.9), np.random.default_rng(99)
    draws = [rng.random(3000) < expected if single else rng.poisson(expected) for _ in range(60)]
    p_values = [scores.time_rescaling(1.0 * n, expected, seed)[1] for seed, n in enumerate(draws)]
    assert stats.kstest(p_values, "uniform").pvalue > 0.01
    assert scores.time_rescaling(1.0 * draws[0], np.full(3000, expected.mean()))[1] < 0.001
