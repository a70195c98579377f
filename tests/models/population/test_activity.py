import tracemalloc

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

from spikelake import Session
from spikelake.models.population.activity import Activity
from spikelake.models.population.modes import find_modes
from spikelake.models.population.trial_tensor import tensor_components


def random_trains(n_units, duration, rate, seed=0):
    rng = np.random.default_rng(seed)
    return [np.sort(rng.uniform(0, duration, rng.poisson(rate * duration))) for _ in range(n_units)]


@pytest.mark.parametrize("smoothing", [0, 0.002, 0.015])
def test_activity_equals_scipy_within_each_stretch(smoothing):
    # Stretches shorter than the kernel reflect many times; the last spans several chunks.
    stretches = np.array([[3, 4], [10, 27], [40, 300], [1000, 40_000]])
    trains = [*random_trains(5, 40, 60), np.array([])]
    session = Session("s", trains, observed=[(0, 40)])
    units = np.array([0, 2, 3, 5])
    activity = Activity(session.trains, units, stretches, 0.0, 0.001, smoothing)
    parts = []
    for first, stop in stretches:
        edges = np.arange(first, stop + 1) / 1000
        counts = np.column_stack([np.histogram(trains[unit], edges)[0] for unit in units]) * 1.0
        parts.append(gaussian_filter1d(counts, smoothing * 1000, axis=0) if smoothing else counts)
    expected = np.concatenate(parts)

    mean, covariance = activity.moments()
    np.testing.assert_allclose(mean, expected.mean(axis=0), atol=1e-14)
    np.testing.assert_allclose(covariance, np.cov(expected.T), atol=1e-14)
    weights = np.random.default_rng(0).normal(size=(4, 2))
    for rows in (range(len(expected)), range(5, 30_000, 7)):
        np.testing.assert_allclose(activity.read(rows), expected[rows], atol=1e-14)
        np.testing.assert_allclose(
            activity.read(rows, weights), expected[rows] @ weights, atol=1e-13
        )
    assert activity.times(range(3)) == pytest.approx([0.0035, 0.0105, 0.0115])


def test_a_spike_on_a_decimal_edge_opens_its_bin():
    session = Session("s", [[0.3, 0.7]], observed=[(0, 1)])
    activity = Activity(session.trains, np.array([0]), np.array([[0, 10]]), 0.0, 0.1, 0)
    assert np.flatnonzero(activity.read(range(10))).tolist() == [3, 7]


def test_memory_does_not_grow_with_the_recording():
    def peak(duration):
        trains = Session("s", random_trains(40, duration, 10), observed=[(0, duration)]).trains
        activity = Activity(
            trains, np.arange(40), np.array([[0, duration * 1000]]), 0.0, 1e-3, 0.015
        )
        tracemalloc.start()
        find_modes(activity, 3)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(1)  # Compiling takes memory too.
    # The whole matrix would be 1.3 GB, and the spikes' bins 6 MB. Other threads can only add to a peak.
    assert any(peak(4000) < 1e6 for _ in range(3))


@pytest.mark.parametrize("method", ["nmf", "ica"])
def test_nmf_and_ica_separate_planted_assemblies(method):
    rng = np.random.default_rng(0)
    bursts = [rng.uniform(0, 60, 60) for _ in range(3)]
    trains = [
        np.sort(rng.choice(bursts[unit // 4], 500) + rng.normal(0, 0.02, 500)) for unit in range(12)
    ]
    session = Session("s", trains, observed=[(0, 60)])
    activity = Activity(session.trains, np.arange(12), np.array([[0, 6000]]), 0.0, 0.01, 0.02)
    modes = find_modes(activity, 3, method=method)

    assemblies = np.kron(np.eye(3), np.ones((4, 1))) / 2
    assert (assemblies.T @ modes.loadings).max(axis=1).min() > 0.99
    values, scores = activity.read(range(6000)), modes.scores(activity, range(6000))
    residual = ((values - modes.reconstruct(scores)) ** 2).mean(axis=0).sum()
    assert modes.explained == pytest.approx(1 - residual / values.var(axis=0).sum(), abs=1e-3)
    assert (scores.min() >= 0) == (method == "nmf")


def test_tensor_components_recover_planted_factors_and_skip_broken_trials():
    rng = np.random.default_rng(0)
    factors = [rng.random((size, 2)) ** 3 for size in (12, 30, 20)]
    counts = rng.poisson(200 * np.einsum("ur,kr,tr->ukt", *factors)).astype(float)
    counts[3, 7, 0] = np.nan
    found = tensor_components(counts, 2)
    for planted, fitted in [(factors[0], found.units), (factors[2], found.times)]:
        cosines = (planted / np.linalg.norm(planted, axis=0)).T @ fitted
        assert cosines.max(axis=1).min() > 0.999
    assert np.flatnonzero(np.isnan(found.trials[:, 0])).tolist() == [7]
