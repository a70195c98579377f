import neo
import numpy as np
import pytest
import quantities as pq
from elephant.conversion import BinnedSpikeTrain
from elephant.spike_train_correlation import cross_correlation_histogram
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

from spikelake import Session
from spikelake.featurestore.population_coupling import Population
from tests.support import rows

MILLISECONDS = np.sort(np.random.default_rng(0).choice(30_000, 1500, replace=False))


def array(lake, feature, trains, settings=None, **details):
    name = lake.add(Session("s", trains, **details))
    lake.compute(feature, **(settings or {}))
    return lake.array(feature, name)


@pytest.mark.filterwarnings("ignore")
def test_the_autocorrelogram_equals_elephants(lake):
    train = MILLISECONDS / 1000
    binned = BinnedSpikeTrain(neo.SpikeTrain(train, units="s", t_stop=30), bin_size=1 * pq.ms)
    expected = cross_correlation_histogram(binned, binned, window=[-99, 99])[0].magnitude.ravel()
    found = array(lake, "autocorrelogram", [train])[0]
    np.testing.assert_allclose(found * 1500 * 0.001, [0, *expected[100:]])


def test_no_pair_or_interval_spans_a_gap_or_repeats_a_time(lake):
    case = {"trains": [[0, 0, 0.3, 1.0, 1.2, 5.0]], "observed": [(0, 1), (1.1, 9)]}
    pairs = array(
        lake, "autocorrelogram", settings={"bin_size": 0.3, "max_lag": 1.2, "counts": True}, **case
    )
    assert pairs.values.tolist() == [[0, 2, 1, 2]]
    assert array(lake, "isi_histogram", settings={"bins": 10}, **case).values.tolist() == [
        [0, 1, 1] + [0] * 7
    ]
    assert array(lake, "isi_histogram", settings={"scale": "log"}, **case).sum() == 2


def test_the_interval_histogram_equals_numpys_for_a_train_of_any_length(lake):
    times = np.sort(np.r_[MILLISECONDS, MILLISECONDS[::7]]) / 1000
    trains = [times[:length] for length in range(700)]
    found = array(lake, "isi_histogram", trains, {"duration": 0.1, "bins": 20}, observed=[(0, 30)])
    intervals = (np.diff(np.unique(train)) + 1e-9 for train in trains)
    np.testing.assert_array_equal(found, [np.histogram(own, 20, (0, 0.1))[0] for own in intervals])


def test_the_spectrum_equals_scipys_welch_pooled_over_observed_blocks(lake):
    rate = np.bincount(np.r_[MILLISECONDS, MILLISECONDS[::7]], minlength=30_000) * 1000.0
    train = np.repeat(np.arange(30_000), (rate / 1000).astype(int)) / 1000
    found = array(lake, "psd", [train], {"max_frequency": 500}, observed=[(0, 10.5), (20, 25)])[0]
    (frequencies, first), (_, second) = (
        signal.welch(block, 1000, nperseg=2000) for block in (rate[:10_500], rate[20_000:25_000])
    )
    np.testing.assert_array_equal(found["frequency"], frequencies)
    np.testing.assert_allclose(found, (9 * first + 4 * second) / 13, rtol=1e-9)


def test_quality_and_bursts_by_hand(lake):
    train = [0, 0.001, 0.001, 0.005, 1, 1.0015, 9.5, 10]
    lake.add(Session("s", [train, []], observed=[(0, 2), (8, 10)]))
    lake.compute("bursts")
    lake.compute("spike_quality", name="quarters", presence_bins=4)
    assert rows(lake, "FROM quarters ORDER BY 1") == [
        ("local/s/0", 2, 2 / 8, pytest.approx(2 * 4 / (0.003 * 64)), 3 / 4),
        ("local/s/1", 0, None, None, 0),
    ]
    assert rows(lake, "FROM bursts ORDER BY 1") == [
        ("local/s/0", 5 / 7, 2 / 4, 2.5),
        ("local/s/1", None, 0, None),
    ]


UNIT = st.tuples(
    st.lists(st.integers(0, 39), max_size=12), st.integers(0, 40), st.integers(0, 9), st.booleans()
)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(UNIT, min_size=2, max_size=4))
def test_population_coupling_equals_its_definition(units):
    spikes, starts, lengths, members = zip(*units, strict=True)
    gaps = [
        [(start / 10, (start + length) / 10)] for start, length in zip(starts, lengths, strict=True)
    ]
    session = Session("s", [np.array(own) / 10 for own in spikes], observed=[(-1, 4)], gaps=gaps)
    found = Population(session.trains, np.array(members), 0.1, 3).triggered_rates(session.trains)
    ticks = np.arange(50)
    seen = np.array(
        [
            ((ticks < a) | (ticks >= a + n)) & (ticks < 40)
            for a, n in zip(starts, lengths, strict=True)
        ]
    )
    seen[:, -3:] = True  # Negative lags wrap round to here.
    counts = np.array([np.bincount(np.array(own, int), minlength=50) for own in spikes]) * seen
    for unit, own in enumerate(counts):
        others = np.array(members) & (np.arange(len(units)) != unit)
        windows = np.repeat(ticks, own)[:, None] + np.arange(-3, 4)
        time = seen[others].sum(axis=0)[windows].sum(axis=0) / 10
        expected = counts[others].sum(axis=0)[windows].sum(axis=0) / np.where(time, time, np.nan)
        np.testing.assert_allclose(found[unit], expected)


def test_marking_a_unit_as_noise_redoes_only_what_reads_the_population(lake):
    trains = [[1.0, 2.0], [1.002], [1.005]]
    before = array(lake, "population_coupling", trains, observed=[(0, 3)])
    assert before[0].sel(lag=[0.002, 0.005]).values.tolist() == [250, 250]
    lake.compute("spike_stats")
    details = {"observed": [(0, 3)], "units": {"quality": ["good", "mua", "noise"]}}
    assert array(lake, "population_coupling", trains, **details)[0].sel(
        lag=[0.002, 0.005]
    ).values.tolist() == [500, 0]
    assert "up to date" in lake.compute("spike_stats").results[0]


def test_binned_counts_have_rates_but_no_intervals(lake):
    lake.add(Session.from_counts("s", [[0, 2, np.nan, 1] * 100] * 2, 0.05))
    lake.compute()
    assert rows(lake, "SELECT DISTINCT firing_rate, cv FROM spike_stats") == [
        (pytest.approx(20), None)
    ]
    skipped = {
        name
        for (name,) in rows(
            lake, "SELECT feature FROM skipped_features WHERE reason LIKE '%binned%'"
        )
    }
    assert skipped == {
        "iei_histograms",
        "isi_histogram",
        "autocorrelogram",
        "spike_quality",
        "bursts",
    }
