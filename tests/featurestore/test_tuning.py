import numpy as np
import pandas as pd
import pytest

import spikelake
from spikelake import Session, SpikelakeError
from tests.support import rows

BUCKET = "samples/allen-bucket/visual-coding-neuropixels/ecephys-cache"


@pytest.fixture(scope="module")
def allen(shared, tmp_path_factory):
    """Our values for a synthetic session in Allen's layout, AllenSDK's, and the planted ones."""
    lake = spikelake.open(tmp_path_factory.mktemp("allen"))
    lake.ingest(shared / BUCKET / "session_100000001/session_100000001.nwb")
    names = ["tuning", "receptive_fields", "scene_ratio", "waveforms", "responsiveness"]
    lake.compute(*names)
    ours = lake.features(names).join(lake.sql("FROM units").set_index("unit_id")["observed_time"])
    ours.index = [int(unit_id.rpartition("/")[2]) for unit_id in ours.index]
    answers = shared / "samples/answers/neuropixels"
    sdk = pd.read_csv(answers / "100000001/sdk_metrics.csv.gz", index_col="unit_id")
    truth = pd.read_csv(answers / "truth_units.csv.gz", index_col="unit_id")
    return lake, ours.join(sdk, how="inner").join(truth.add_prefix("true_"))


def test_tuning_equals_allensdks_where_it_does_not_count_a_dropout_as_silence(allen):
    table = allen[1][lambda t: t["observed_time"] == t["observed_time"].max()]
    assert len(table) > 20
    for ours, theirs in {
        "g_osi": "g_osi_dg",
        "g_dsi": "g_dsi_dg",
        "static_g_osi": "g_osi_sg",
    }.items():
        np.testing.assert_allclose(table[ours], table[theirs], atol=0.003, err_msg=ours)
    for ours, theirs in {
        "pref_direction": "pref_ori_dg",
        "pref_temporal_frequency": "pref_tf_dg",
        "pref_spatial_frequency": "pref_sf_sg",
    }.items():
        visual = table[table["true_visual"]]
        np.testing.assert_array_equal(visual[ours], visual[theirs], err_msg=ours)


def test_planted_tuning_is_recovered(allen):
    table = allen[1][lambda t: t["true_visual"]]
    np.testing.assert_array_equal(table["pref_temporal_frequency"], table["true_pref_tf"])
    sharp = table[table["true_kappa"] >= 1]
    np.testing.assert_array_equal(sharp["pref_direction"], sharp["true_pref_dir"])
    np.testing.assert_allclose(table["g_osi"], table["true_expected_g_osi"], atol=0.08)
    assert table["responsive"].all()
    assert not allen[1]["responsive"][~allen[1]["true_visual"]].any()
    # What was planted is where the rise begins; ours is where it is half done.
    assert 0 < (table["latency"] - table["true_latency_s"]).median() < 0.01


def test_receptive_fields_agree_with_the_planted_ones_and_allensdks(allen):
    table = allen[1][lambda t: t["true_visual"]]
    for ours, planted, theirs, offset in [
        ("rf_x", "true_rf_x", "azimuth_rf", 50),
        ("rf_y", "true_rf_y", "elevation_rf", 10),
    ]:
        np.testing.assert_allclose(table[ours], table[planted], atol=4)
        np.testing.assert_allclose(table[ours] + offset, table[theirs], atol=8)
    assert (table["rf_width"] / table["true_rf_sigma"]).median() == pytest.approx(1, abs=0.1)
    assert allen[1]["rf_x"][~allen[1]["true_visual"]].isna().all()


def test_waveform_widths_are_the_planted_ones(allen):
    lake, table = allen
    np.testing.assert_allclose(
        table["trough_to_peak"] * 1000, table["true_waveform_duration_ms"], atol=0.04
    )
    np.testing.assert_array_equal(table["waveform_class"] == "narrow", table["true_narrow"])
    lake.compute("waveforms", name="mixed", classify="mixture")
    assert rows(lake, "SELECT waveform_class FROM mixed ORDER BY unit_id") == rows(
        lake, "SELECT waveform_class FROM waveforms ORDER BY unit_id"
    )


def test_real_sst_cells_agree_with_numpy(lake, shared):
    folder = shared / "data/allen-715093703-partial"
    trials, spikes = pd.read_csv(folder / "drifting_gratings.csv"), np.load(folder / "spikes.npz")
    session = Session(
        "s", spikes["spike_times"], offsets=[0, *spikes["spike_times_index"]], trials=trials
    )
    lake.add(session)
    lake.compute("tuning", "condition_rates")
    for unit, (_, found) in enumerate(lake.features("tuning").iterrows()):
        counts = np.diff(np.searchsorted(session[unit], trials[["start_time", "stop_time"]]))[:, 0]
        table = trials.assign(count=counts, time=trials["stop_time"] - trials["start_time"])
        grouped = table.groupby(["orientation", "temporal_frequency"])
        rates = grouped["count"].sum() / grouped["time"].sum()
        by_frequency = rates.groupby("temporal_frequency").mean()
        curve, shares = rates.xs(by_frequency.idxmax(), level=1), by_frequency / by_frequency.sum()
        best = grouped.get_group(rates.idxmax())["count"].to_numpy()
        expected = {
            "g_osi": abs(curve @ np.exp(2j * np.deg2rad(curve.index))) / curve.sum(),
            "g_dsi": abs(curve @ np.exp(1j * np.deg2rad(curve.index))) / curve.sum(),
            "pref_direction": rates.groupby("orientation").mean().idxmax(),
            "pref_temporal_frequency": by_frequency.idxmax(),
            "entropy_index": 2 ** -(shares @ np.log2(shares)),
            "fano_factor": best.var() / best.mean(),
            "lifetime_sparseness": (1 - rates.mean() ** 2 / (rates**2).mean()) / (1 - 1 / 40),
        }
        assert found[list(expected)].to_dict() == pytest.approx(expected, rel=1e-8)
        assert 0.04 < found["latency"] < 0.11
        stored = rows(
            lake,
            f"""SELECT condition_rates FROM condition_rates
            WHERE unit_id = 'local/s/{unit}' AND NOT is_blank ORDER BY orientation, temporal_frequency""",
        )
        np.testing.assert_allclose(np.ravel(stored), rates, rtol=1e-8)


def test_scene_ratios_leave_out_blanks_and_zero_rates(lake):
    trials = {
        "stimulus_name": ["natural_scenes"] * 3 + ["static_gratings"] * 3,
        "frame": [-1, 0, 1, None, None, None],
        "orientation": [None, None, None, 0, 60, 120],
        "start_time": np.arange(6),
        "stop_time": np.arange(6) + 1,
    }
    lake.add(
        Session(
            "s",
            [np.repeat(np.arange(6) + 0.5, [9, 2, 6, 1, 2, 3]), [1.5]],
            trials=trials,
            observed=[(0, 6)],
        )
    )
    lake.compute("scene_ratio")
    found = rows(
        lake, "SELECT exp(mean_log_ratio), exp(max_log_ratio) FROM scene_ratio ORDER BY unit_id"
    )
    assert found == [pytest.approx((2, 2)), (None, None)]


def test_half_a_circle_gives_orientation_but_not_direction_selectivity(lake):
    trials = {
        "direction": [0, 45, 90, 135],
        "start_time": np.arange(4),
        "stop_time": np.arange(4) + 1,
    }
    lake.add(Session("s", [[1.5], []], trials=trials, observed=[(0, 4)]))
    lake.compute("tuning")
    found = rows(lake, "SELECT g_osi, g_dsi, pref_direction FROM tuning ORDER BY unit_id")
    assert found == [(pytest.approx(1), None, 45), (None, None, None)]


@pytest.mark.parametrize(
    "angles", [range(0, 210, 30), [0, 30, 45, 60, 90, 135], range(-60, 120, 30)]
)
def test_an_untuned_unit_has_no_selectivity_whatever_the_angles(lake, angles):
    starts = np.arange(len(angles))
    trials = {"orientation": angles, "start_time": starts, "stop_time": starts + 1}
    lake.add(Session("s", [starts + 0.5], trials=trials))
    lake.compute("tuning")
    assert rows(lake, "SELECT round(g_osi, 9), g_dsi, pref_direction FROM tuning") == [
        (0, None, None)
    ]


def test_radians_and_bins_that_split_counts_are_reasons_to_skip(lake):
    trials = {"direction": [0, 1.57, 3.14], "start_time": [0, 1, 2], "stop_time": [1, 2, 3]}
    lake.add(Session.from_counts("s", np.ones((1, 60)), 0.05, trials=trials))
    assert "not in degrees" in lake.compute("tuning").results[0]
    with pytest.raises(SpikelakeError, match="no multiple"):
        lake.compute("psth", name="fine", bin_size=0.02)
