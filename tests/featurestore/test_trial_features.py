import numpy as np
import pynapple as nap
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spikelake import Session, SpikelakeError
from spikelake.featurestore.windows import count_in_windows, mean_rates


def array(lake, feature, train, trials, observed=((0, 2000),), **parameters):
    if not isinstance(trials, dict):
        trials = dict(zip(["start_time", "stop_time"], zip(*trials, strict=True), strict=True))
    name = lake.add(Session("s", [train], trials=trials, observed=observed))
    lake.compute(feature, **parameters)
    return lake.array(feature, name)[0]


@pytest.mark.parametrize("onset", [0, 1234.1])
def test_a_spike_on_a_decimal_edge_goes_in_the_bin_that_starts_there(lake, onset):
    train = onset + np.array([0.3, 0.6, 0.7, 1.0])
    counts = array(lake, "trial_counts", train, [(onset, onset + 1)], bin_size=0.1)
    assert counts.values.tolist() == [[0, 0, 0, 1, 0, 0, 1, 1, 0, 0]]
    assert counts.dtype.kind == "i"


def test_only_whole_bins_are_kept_and_their_edges_are_stored(lake):
    counts = array(lake, "trial_counts", [0.1, 0.5, 0.9], [(0, 1)], bin_size=0.4)
    assert counts.values.tolist() == [[1, 1]]
    assert [*counts["bin_left"].values, counts["bin_right"].values[-1]] == [0, 0.4, 0.8]
    assert array(lake, "trial_counts", [0.1], [(0, 0.7)], bin_size=0.1).sizes["time"] == 7


def test_overlapping_trials_share_a_spike(lake):
    counts = array(lake, "trial_counts", [1.75], [(1, 2), (1.5, 2.5)], bin_size=1)
    assert counts.values.tolist() == [[1], [1]]


def test_an_unobserved_trial_is_missing_not_silent(lake):
    case = (np.arange(6) / 6, [(0, 1), (5, 6)], [(0, 2)])
    assert array(lake, "psth", *case, bin_size=1).values.tolist() == [[6]]
    np.testing.assert_array_equal(array(lake, "trial_counts", *case, bin_size=1), [[6], [np.nan]])


def test_a_rate_divides_by_the_observed_part_of_its_bin(lake):
    train, observed = [0.01, 0.02, 0.05, 0.07, 0.08], [(0, 0.04), (0.06, 1)]
    assert array(lake, "psth", train, [(0, 0.1)], observed, bin_size=0.1).item() == pytest.approx(
        50
    )


def test_conditions_are_found_and_blanks_kept_apart(lake):
    trials = {
        "start_time": np.arange(6.0),
        "stop_time": np.arange(6.0) + 1,
        "direction": [0, 90, np.nan] * 2,
        "cue_time": [0, 0, 0, 1, 1, 1],
        "serial": range(6),
    }
    rates = array(lake, "psth", [1.1, 1.2, 4.3, 5.5], trials, bin_size=1)
    np.testing.assert_array_equal(rates["direction"], [0, 90, np.nan])
    assert rates.values.ravel().tolist() == [0, 1.5, 0.5]
    assert (rates.attrs["units"], rates["n_trials"].values.tolist()) == ("Hz", [2, 2, 2])
    lake.compute("psth", name="by_cue", by="cue_time", bin_size=1)
    assert lake.array("by_cue", "local/s").values.ravel() == pytest.approx([2 / 3, 2 / 3])


def test_each_stimulus_has_an_array_and_a_movie_is_not_cut_into_frames(lake):
    starts = np.r_[np.arange(60) / 30, 5, 6]
    trials = {
        "start_time": starts,
        "stop_time": starts + np.r_[[1 / 30] * 60, 0.25, 0.25],
        "stimulus_name": ["movie"] * 60 + ["flash"] * 2,
        "frame": [*range(30), *range(30), None, None],
    }
    name = lake.add(Session("s", [[0.5, 6.1]], trials=trials))
    lake.compute("trial_counts")
    assert lake.array("trial_counts", name, stimulus="movie").shape == (1, 2, 100)
    assert lake.array("trial_counts", name, stimulus="flash")["trial"].values.tolist() == [60, 61]
    with pytest.raises(SpikelakeError, match="Name one: flash, movie"):
        lake.array("trial_counts", name)


def test_real_counts_equal_pynapples(alm):
    lake, name = alm[0], "alm/sub-anm372904_ses-20170619"
    session, counts = lake.session(name), lake.array("trial_counts", name)[:, 1:, :500]
    starts = counts["start_time"].values - 1e-7  # pynapple puts some ties in the earlier bin.
    group = nap.TsGroup({row: nap.Ts(session[unit]) for row, unit in enumerate(session.unit_names)})
    expected = group.trial_count(nap.IntervalSet(starts, starts + 5), 0.01)
    np.testing.assert_array_equal(counts, expected[..., :500])


TENTHS = st.lists(st.integers(0, 60), max_size=25)


@settings(derandomize=True, deadline=None, database=None)
@given(TENTHS, TENTHS.filter(len), st.integers(0, 60), st.integers(0, 20))
def test_counts_and_rates_equal_exact_integer_arithmetic(spikes, starts, gap, length):
    session = Session(
        "s", [np.array(spikes) / 10], observed=[(0, 9)], gaps=[(gap / 10, (gap + length) / 10)]
    )
    window = {"starts": np.sort(starts) / 10, "bin_size": 0.3, "n_bins": 4}
    ticks = np.sort(starts)[:, None, None] + np.arange(12).reshape(4, 3)
    seen = (ticks < gap) | (ticks >= gap + length)
    counts = (np.bincount(np.array(spikes, int), minlength=99)[ticks] * seen).sum(axis=2)
    found = count_in_windows(session.trains, **window)[0]
    np.testing.assert_array_equal(found, np.where(seen.all(axis=2), counts, -1))
    rates = mean_rates(session.trains, groups=np.zeros(len(starts), int), **window)[0, 0]
    seconds = seen.sum(axis=(0, 2)) / 10
    np.testing.assert_allclose(rates, counts.sum(axis=0) / np.where(seconds, seconds, np.nan))
