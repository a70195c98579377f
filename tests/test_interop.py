import neo
import numpy as np
import pynapple as nap
import pytest
import quantities as pq
from elephant.statistics import mean_firing_rate
from spikeinterface.core import NumpySorting

from spikelake import Session, SpikelakeError
from tests.support import rows


def test_elephant_and_pynapple_agree_with_our_rates_on_real_units(alm):
    lake, name = alm[0], "alm/sub-anm372904_ses-20170619"
    session = lake.session(name)
    ours = lake.features("firing_rate")["firing_rate"][[f"{name}/{u}" for u in session.unit_names]]
    np.testing.assert_allclose([mean_firing_rate(train) for train in session.to_neo()], ours)
    group = session.to_pynapple()
    np.testing.assert_allclose([group[int(unit)].rate for unit in session.unit_names], ours)
    assert set(group.get_info("cell_type")) == {"unidentified", "PTupper"}


def test_pynapple_gets_each_units_own_observed_time_and_keeps_short_trains():
    observed = [[(0, 1), (9, 10)], [(0, 4)], [(0, 8)]]
    session = Session("s", {"a": [0.2, 0.7, 5, 9.5], "b": [1.0], "c": []}, observed=observed)
    group = session.to_pynapple()
    assert [len(group[key]) for key in group] == [3, 1, 0]
    assert group.rates.tolist()[:2] == [1.5, 0.25]
    assert Session.from_neo("back", session.to_neo()).trains.observed_time().tolist() == [2, 4, 8]


def test_a_session_comes_from_pynapple(lake):
    group = nap.TsGroup(
        {7: nap.Ts(np.array([0.5, 1.5])), 3: nap.Ts(np.array([8.5]))},
        time_support=nap.IntervalSet([0, 8], [2, 10]),
    )
    group.set_info(area=["CA1", "VISp"])
    lake.add(Session.from_pynapple("s", group, subject_id="m1"))
    query = "SELECT source_unit_id, area, n_spikes, observed_time FROM units ORDER BY 1"
    assert rows(lake, query) == [("3", "CA1", 1, 4), ("7", "VISp", 2, 4)]


def test_a_session_comes_from_neo_in_any_time_unit():
    trains = [neo.SpikeTrain([250, 1750] * pq.ms, t_stop=2 * pq.s, name="x", area="V1")]
    session = Session.from_neo("s", trains)
    assert (session["x"].tolist(), session.observed[0].tolist()) == ([0.25, 1.75], [[0, 2]])
    assert session.units["area"].tolist() == ["V1"]


def test_a_session_comes_from_spikeinterface():
    segments = [{"a": np.array([15_000, 45_000]), "b": np.array([30])}] * 2
    sorting = NumpySorting.from_unit_dict(segments, 30_000.0)
    sorting.set_property("quality", ["good", "noise"])
    with pytest.raises(SpikelakeError, match="2 segments"):
        Session.from_spikeinterface("s", sorting)
    session = Session.from_spikeinterface("s", sorting, segment=1)
    assert (session["a"].tolist(), session.in_population.tolist()) == ([0.5, 1.5], [True, False])


def test_counts_become_events_at_bin_centres_and_bin_back_the_same(lake):
    counts = np.array([[[0, 2, 1], [3, np.nan, 0]]])
    trials = {"start_time": [0.1, 5], "stop_time": [0.4, 5.3]}
    session = Session.from_counts("s", counts, 0.1, starts=[0.1, 5], trials=trials)
    np.testing.assert_allclose(session[0], [0.25, 0.25, 0.35, 5.05, 5.05, 5.05])
    name = lake.add(session)
    lake.compute("trial_counts")
    np.testing.assert_array_equal(lake.array("trial_counts", name), counts)
    with pytest.raises(SpikelakeError, match="look like rates"):
        Session.from_counts("s", [[0.5]], 0.1)
