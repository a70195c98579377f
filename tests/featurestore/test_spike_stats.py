import numpy as np
import pandas as pd
import pytest
import quantities as pq
from elephant import statistics
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from spikelake import Session
from spikelake.featurestore.spike_stats import interval_statistics
from tests.support import rows


def stored(lake, columns, trains, **details):
    lake.add(Session("s", trains, **details))
    lake.compute("spike_stats")
    return rows(lake, f"SELECT {columns} FROM spike_stats ORDER BY unit_id")


def test_short_trains_give_null_and_do_not_stop_the_batch(lake):
    found = stored(lake, "lv, cv2, cv", [[3], [3, 4], [3, 4, 6]])
    assert found == [(None,) * 3, (None,) * 3, pytest.approx((1 / 3, 2 / 3, 1 / 3))]


def test_a_silent_unit_has_a_rate_of_zero_unless_it_was_never_observed(lake):
    found = stored(lake, "firing_rate, isi_rate", [[], []], observed=[[(0, 8)], []])
    assert found == [(0, None), (None, None)]


def test_repeated_times_make_no_interval(lake):
    assert stored(lake, "isi_min, isi_rate, lv", [[1, 1, 1, 2]]) == [(1, 1, None)]


def test_overlapping_observations_are_merged(lake):
    assert stored(lake, "firing_rate", [np.arange(20) / 2], observed=[(0, 6), (4, 10)]) == [(2,)]


def test_no_interval_or_pair_spans_a_gap(lake):
    # Intervals 1, 2 and then 3; the spike at 7 was not observed.
    found = stored(
        lake, "firing_rate, isi_max, lv", [[0, 1, 3, 7, 10, 13]], observed=[(0, 4), (9, 15)]
    )
    assert found == [pytest.approx((0.5, 3, 1 / 3))]


def test_light_stimulation_stays_stored_but_out_of_features(lake):
    found = stored(lake, "firing_rate", [[1, 4, 4.5, 5, 8]], observed=[(0, 10)], excluded=[(4, 5)])
    assert found == [(3 / 9,)]
    assert rows(lake, "SELECT n_spikes FROM units") == [(5,)]


def test_undefined_values_do_not_poison_an_average_by_any_route(lake):
    stored(lake, "cv", [[0, 1, 4], [1], [0, 1, 2]])
    assert rows(lake, "SELECT avg(cv), count_if(cv > 0.4) FROM spike_stats") == [(0.25, 1)]
    assert lake.sql("FROM spike_stats")["cv"].mean() == 0.25


def test_a_clockwork_train_has_no_gamma_fit(lake):
    assert stored(lake, "gamma_shape, round(cv, 9)", [np.arange(100) / 10]) == [(None, 0)]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(1, 5000), min_size=1, max_size=60))
def test_order_statistics_equal_numpys(ticks):
    intervals = np.array(ticks) / 1024
    found = interval_statistics(Session("s", [np.r_[0, np.cumsum(intervals)]]).trains)
    expected = [intervals.min(), np.median(intervals), intervals.max()]
    assert [found[name][0] for name in ("isi_min", "isi_median", "isi_max")] == expected
    counts, edges = np.histogram(intervals[intervals < 3], 128, (0, 3))
    mode = edges[counts.argmax()] + 3 / 256 if counts.any() else np.nan
    np.testing.assert_allclose(found["isi_mode"][0], mode)


def check_against_elephant_and_scipy(train, row):
    intervals = np.diff(np.unique(train))
    expected = {
        "cv": statistics.cv(intervals),
        "cv2": statistics.cv2(intervals),
        "lv": statistics.lv(intervals),
        "lvr": statistics.lvr(intervals * pq.s, R=5 * pq.ms),
        "isi_median": np.median(intervals),
        "isi_std": intervals.std(),
        "isi_rate": 1 / intervals.mean(),
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected, rel=1e-9)
    shape, _, scale = stats.gamma.fit(intervals[intervals < 3], floc=0)
    assert (row["gamma_shape"], row["gamma_rate"]) == pytest.approx((shape, 1 / scale), rel=1e-6)


def test_every_alm_unit_agrees_with_elephant_and_scipy(alm):
    lake, _ = alm
    table = lake.sql("FROM spike_stats JOIN units USING (unit_id)")
    assert len(table) == 132
    for session_id, units in table.groupby("session_id"):
        session = lake.session(session_id)
        for _, row in units.iterrows():
            check_against_elephant_and_scipy(session[row["source_unit_id"]], row)


def test_every_tagged_interneuron_agrees_with_elephant_and_scipy(shared):
    folder = shared / "data/cellexplorer-optotagged"
    rates = pd.read_csv(folder / "units.csv").set_index("unit_id")["tick_hz"]
    ticks = pd.read_parquet(folder / "spikes.parquet").groupby("unit_id")["tick"]
    trains = [values.to_numpy() / rates[unit] for unit, values in ticks]
    table = pd.DataFrame(interval_statistics(Session("s", trains).trains))
    assert len(table) == 74
    for train, (_, row) in zip(trains, table.iterrows(), strict=True):
        check_against_elephant_and_scipy(train, row)
