import re

import numpy as np
import pytest

from spikelake import Session, SpikelakeError
from tests.support import rows, value

TRIALS = {
    "stimulus_name": ["tone", "tone", "tone", "flash", "epochs"],
    "start_time": [0, 3, 6, 10, 2.5],
    "stop_time": [2, 5, 8, 11, 12],
    "side": ["l", "r", "l", None, None],
    "cue_time": [1, 4.5, 6.5, None, None],
    "delay": [1, 1.5, 0.5, None, None],
    "tags": [None, None, None, None, ["awake"]],
}


@pytest.fixture
def lake(lake):
    train = [0.5, 1, 2, 2.5, 3.5, 4.5, 6, 6.5, 7, 10.5]
    lake.add(Session("s", [train], trials=TRIALS, observed=[(-1, 20)]))
    return lake


@pytest.mark.parametrize(
    ("context", "rate", "longest"),
    [
        ({"stimulus": "tone"}, 7 / 6, 1),
        ({"stimulus": "tone", "bridge": 1}, 9 / 8, 1.5),
        ({"trials": "side = 'l'"}, 5 / 4, 0.5),
        ({"trials": "(extra->>'side') = 'r'"}, 2 / 2, 1),
        ({"intervals": "awake"}, 7 / 9.5, 3.5),
        ({"intervals": "awake", "trials": "side = 'l'"}, 3 / 2, 0.5),
    ],
)
def test_a_context_limits_the_time_of_any_feature(lake, context, rate, longest):
    lake.compute("spike_stats", name="part", **context)
    assert rows(lake, "SELECT firing_rate, isi_max FROM part") == [pytest.approx((rate, longest))]


def test_a_trial_window_may_reach_outside_the_chosen_trials(lake):
    lake.compute("trial_counts", trials="side = 'r'", start=-1, stop=1, bin_size=1)
    counts = lake.array("trial_counts", "local/s")
    assert (counts.values.tolist(), counts["trial"].values.tolist()) == ([[[2, 1]]], [2])


@pytest.mark.parametrize("align", ["cue_time", "start_time + delay"])
def test_trials_align_to_any_time(lake, align):
    lake.compute("psth", stimulus="tone", align=align, by="side", stop=1, bin_size=0.5)
    np.testing.assert_array_equal(lake.array("psth", "local/s")[0], [[2, 1], [2, 0]])


def test_snippets_can_begin_at_trials(lake):
    lake.compute("iei_histograms", stimulus="tone", snippets="trials", scale="linear", bins=3)
    assert lake.array("iei_histograms", "local/s")[0].values.tolist() == [
        [2, 1, 0],
        [0, 1, 0],
        [2, 0, 0],
    ]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"stimulus": "tones"}, "it has epochs, flash, tone"),
        ({"trials": "sid = 'l'"}, "side"),
        ({"intervals": "asleep"}, "no intervals named"),
        ({"align": "delay"}, "align to `start_time + delay`"),
        ({"by": "sid"}, "Did you mean 'side'"),
    ],
)
def test_a_context_that_every_session_lacks_is_refused_with_the_reason(lake, settings, reason):
    with pytest.raises(SpikelakeError, match=re.escape(reason)):
        lake.compute("psth", name="part", **settings)


def test_a_context_that_one_session_lacks_is_a_stored_reason(lake):
    lake.add(Session("other", [[0.5, 1.5]], trials={"start_time": [1], "stimulus_name": "dark"}))
    assert "skipped 1 session" in lake.compute("psth", name="part", stimulus="tone").results[0]
    assert "it has dark" in value(lake, "SELECT reason FROM skipped_features")


def test_a_condition_is_one_expression(lake):
    with pytest.raises(SpikelakeError, match="trials"):
        lake.compute("psth", trials="true) FROM trials; SELECT (1")
