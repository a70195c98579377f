import numpy as np
import pytest

from spikelake import Session
from spikelake.featurestore.responsiveness import Trials
from tests.support import rows

FREQUENCIES = np.array([1.0, 2, 4, 8, 15])
GROUPS, MEMBERS = np.repeat(np.arange(40), 15), np.repeat(np.arange(5), 8)


@pytest.fixture
def key(lake, shared):
    key = np.load(shared / "keys/responsiveness.npz")
    neuron, *trial = key["spike_index"].T.astype(int)
    times = 3.0 * np.ravel_multi_index(trial, (5, 8, 15)) + key["spike_ms"].astype(float) / 1000
    starts = 3.0 * np.arange(600)
    trials = {
        "start_time": starts,
        "stop_time": starts + 2,
        "temporal_frequency": FREQUENCIES[MEMBERS[GROUPS]],
        "direction": GROUPS % 8 * 45,
    }
    lake.add(
        Session("s", [times[neuron == n] for n in range(8)], trials=trials, observed=[(-1, 1800)])
    )
    return key


def test_the_authors_test_matches_their_program(lake, key):
    lake.compute("responsiveness", name="theirs", test="mann_whitney")
    found = rows(lake, "SELECT responsive, responsive_frequencies FROM theirs ORDER BY unit_id")
    assert found == [(flags.any(), FREQUENCIES[flags].tolist()) for flags in key["significant"]]
    lake.compute("trial_counts", start=-0.25, stop=2, bin_size=0.25)
    sides = Trials(lake.array("trial_counts", "local/s").values, GROUPS, MEMBERS).one_sided()
    np.testing.assert_allclose(
        sides.reshape(2, 8, 5, 8), [key["p_greater"], key["p_less"]], rtol=1e-9
    )


def test_the_default_test_finds_the_planted_units_and_not_the_authors_false_one(lake, key):
    lake.compute("responsiveness")
    query = "SELECT unit_id[-1]::INT FROM responsiveness WHERE responsive ORDER BY 1"
    assert rows(lake, query) == [(3,), (4,), (5,), (6,)]


def null_counts(kind, rng, shape=(400, 600, 9)):
    mean = rng.lognormal(0, 0.8, (shape[0], 1, 1))
    if kind == "bursty":
        return rng.poisson(3 * rng.poisson(mean / 3, shape))
    if kind == "gain":
        mean = mean * rng.gamma(3, 1 / 3, (*shape[:2], 1))
    if kind == "autocorrelated":
        noise = rng.normal(size=(*shape[:2], 12))
        mean = mean * np.exp(0.3 * sum(noise[:, :, lag : lag + 9] for lag in range(4)))
    return rng.poisson(mean, shape)


def test_the_default_test_passes_at_most_two_percent_of_null_units():
    rng, passed = np.random.default_rng(0), {}
    for kind in ("poisson", "bursty", "gain", "autocorrelated"):
        p_values = Trials(null_counts(kind, rng), GROUPS, MEMBERS).permutation(999, 0)
        passed[kind] = np.mean(p_values.min(axis=1) <= 0.01)
    print(passed)
    assert 0 < np.mean(list(passed.values())) <= 0.02


def test_the_permutation_test_equals_its_definition():
    counts = np.random.default_rng(1).poisson(2, (3, 11, 4))
    groups = np.array([0, 0, 0, 0, 1, 1, 1, 2, 2, 2, 2])

    def statistic(values, labels):
        rest, largest = values[:, 0].mean(), 0
        for group in range(3):
            means = values[labels == group, 1:].mean(axis=0)
            brief, lasting = (
                np.abs(means - rest).max() / values.std(),
                abs(means.mean() - rest) / values.mean(axis=1).std(),
            )
            largest = max(largest, max(brief, lasting) * np.sum(labels == group) ** 0.5)
        return largest

    rng, expected = np.random.default_rng(2), []
    for values in counts:
        null = [
            statistic(
                np.array([np.roll(row, rng.integers(4)) for row in values]), rng.permutation(groups)
            )
            for _ in range(1000)
        ]
        expected.append(np.mean(np.array(null) >= statistic(values, groups) - 1e-9))
    found = Trials(counts, groups, np.zeros(3, int)).permutation(20_000, 0)
    np.testing.assert_allclose(found[:, 0], expected, atol=0.05)
