import numpy as np
import pandas as pd
import pytest
import quantities as pq
from hypothesis import given, settings
from hypothesis import strategies as st

from spikelake import Session, SpikelakeError
from tests.support import rows, value


def test_unsorted_times_and_a_placeholder_are_repaired_and_reported():
    given_times = np.array([0.7, 0.8, -1, 0.2, np.nan])
    session = Session("s", [given_times])
    assert session[0].tolist() == [0.2, 0.7, 0.8]
    assert "dropped 2 spikes" in session.notes[0]
    assert "sorted the spike times of 1 unit (1 backward step)" in session.notes
    assert given_times[0] == 0.7


def test_negative_times_are_kept_when_they_are_not_placeholders():
    assert Session("s", [[-1.5, -1.0, 0.2]])[0].tolist() == [-1.5, -1.0, 0.2]


def test_repeated_times_are_kept_and_counted():
    session = Session("s", [[1, 1, 1, 2]])
    assert len(session[0]) == 4
    assert "2 repeated spike times" in session.notes[0]


@pytest.mark.parametrize("ends", [[2, 2, 3], [0, 2, 3], [2, 3, 3]])
def test_an_empty_unit_stays(lake, ends):
    name = lake.add(Session("s", np.array([0.2, 0.4, 0.9]), offsets=[0, *ends]))
    counts = np.diff([0, *ends]).tolist()
    assert lake.sql("FROM units ORDER BY unit_id")["n_spikes"].tolist() == counts
    assert [len(lake.session(name)[unit]) for unit in range(3)] == counts


def test_ids_that_repeat_across_probes_stay_distinct(lake):
    units = {"source_unit_id": [0, 1, 0, 1, 2], "probe": list("AABBB")}
    lake.add(Session("s", [[0.5]] * 5, units=units))
    found = rows(lake, "SELECT unit_id, source_unit_id, probe FROM units ORDER BY 1")
    assert found[1:3] == [("local/s/A/1", "1", "A"), ("local/s/B/0", "0", "B")]
    with pytest.raises(SpikelakeError, match="repeat: A/0"):
        Session("s", [[0.5]] * 2, units={"source_unit_id": [0, 0], "probe": ["A", "A"]})


def test_assumed_observation_is_widened_only_by_trials_that_overlap_the_spikes():
    trials = {"start_time": [0, 9, 50], "stop_time": [2, 12, 51]}
    session = Session("s", [[1.0], [10.0]], trials=trials)
    assert session.observed[0].tolist() == [[0, 12]]
    assert "1 trial outside the span of the spikes (row 3)" in session.notes
    assert "assumed that observed time runs from 0 to 12 s" in session.notes


def test_whole_numbers_that_look_like_samples_are_noted_and_never_rescaled():
    session = Session("s", [[15000, 45000, 90000]])
    assert session[0][-1] == 90000
    assert "look like samples" in session.notes[-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"spike_times": [[0.5, 1e12]]}, "samples or milliseconds"),
        ({"spike_times": np.ones(2), "offsets": [0, 9]}, "runs to 9"),
        ({"spike_times": [[1]], "observed": [(2, 1)]}, "Row 1 of the observed"),
        ({"spike_times": [[1]], "units": {"area": ["a", "b"]}}, "2 rows for 1 spike train"),
        ({"spike_times": [[1]], "modality": "calcum"}, "Did you mean 'calcium'"),
        ({"spike_times": [0.1, 0.2]}, "for each unit"),
    ],
)
def test_impossible_sessions_are_refused(arguments, message):
    with pytest.raises(SpikelakeError, match=message):
        Session("s", **arguments)


def test_a_session_comes_back_as_it_went_in(lake):
    session = Session(
        "s",
        {"a": [0.1, 1 / 3], "b": [5.0]},
        units={"area": ["VISp", None], "snr": [np.float32(2.5), np.inf], "tags": [[1, 2], None]},
        trials={"start_time": [4.0, 0.0], "stop_time": [np.nan, 1], "side": ["l", "r"]},
        observed=[[(0, 1)], [(0, 1), (4, 6)]],
        excluded=[(0.5, 0.6)],
    )
    back = lake.session(lake.add(session))
    assert back.to_xarray().identical(session.to_xarray())
    assert back.trials["side"].tolist() == ["r", "l"]
    assert back.notes == session.notes
    assert rows(lake, "SELECT area, extra FROM units ORDER BY unit_id") == [
        ("VISp", '{"snr":2.5,"tags":[1,2]}'),
        (None, '{"snr":null}'),
    ]
    assert value(lake, "SELECT count(*) FROM trials WHERE stop_time IS NULL") == 1


PAIRS = st.lists(st.tuples(st.integers(0, 20), st.integers(0, 6)), max_size=6)


@settings(derandomize=True, deadline=None, database=None)
@given(PAIRS, PAIRS)
def test_observed_time_is_the_union_less_the_gaps(observed, gaps):
    def seconds(pairs):
        return {second for start, length in pairs for second in range(start, start + length)}

    def spans(pairs):
        return [(start, start + length) for start, length in pairs]

    session = Session("s", [[0.5]], observed=spans(observed), gaps=spans(gaps))
    assert session.trains.observed_time()[0] == len(seconds(observed) - seconds(gaps))


@pytest.mark.parametrize(
    "units",
    [
        {"source_unit_id": ["b", "a"], "area": ["B", "A"]},
        {"unit_id": ["b", "a"], "area": ["B", "A"]},
        pd.DataFrame({"area": ["B", "A"]}, index=["b", "a"]),
    ],
)
def test_facts_and_amplitudes_follow_their_ids_not_their_order(units):
    trains = {"a": [250, 500] * pq.ms, "b": [5]}
    session = Session("s", trains, units=units, amplitudes={"b": [3], "a": [1, 2]})
    assert (session["a"].tolist(), session.amplitudes.tolist()) == ([0.25, 0.5], [1, 2, 3])
    assert session.units["area"].tolist() == ["A", "B"]
