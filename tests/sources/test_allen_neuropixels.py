"""The sample bucket's sessions (synthetic spikes), against what AllenSDK read from them."""

import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.stats import poisson

import spikelake
from tests.allen_file import write_session
from tests.support import rows, value

SESSIONS = ["100000001", "100000002", "100000003"]
RATES = ("evoked", "baseline")
CACHE = "samples/allen-bucket/visual-coding-neuropixels/ecephys-cache"


@pytest.fixture(scope="module")
def allen(shared, tmp_path_factory):
    """The three sessions, ingested from a cache folder that also holds LFP and a movie."""
    folder = tmp_path_factory.mktemp("allen")
    cache = shutil.copytree(shared / CACHE, folder / "cache", copy_function=shutil.copyfile)
    cache.chmod(0o755)
    shutil.copyfile(shared / "samples/answers/neuropixels/layer_info.csv", cache / "layer_info.csv")
    (cache / "probe_110000011_lfp.nwb").write_bytes(b"not read")
    (cache / "natural_movie_1.h5").write_bytes(b"\x93NUMPY")
    lake = spikelake.open(folder / "lake")
    lake.ingest(cache, dataset="allen")
    return lake


@pytest.fixture(scope="module")
def answer(shared):
    def read(name):
        path = shared / "samples/answers/neuropixels" / name
        if name.endswith(".npz"):
            return np.load(path)
        return pd.read_csv(path if path.suffix else f"{path}.csv.gz")

    return read


@pytest.fixture(scope="module", params=SESSIONS)
def session(request, allen):
    return allen.session(f"allen/{request.param}")


def by_id(session):
    return session.units.set_index(session.units["source_unit_id"].astype(int))


def test_every_unit_is_kept_with_its_area_layer_and_filter_flag(session, answer):
    truth = answer("truth_units").query(f"session_id == {session.name}").set_index("unit_id")
    units = by_id(session)
    truth = truth.loc[units.index]
    assert len(truth) == (answer("truth_units")["session_id"] == int(session.name)).sum()
    for column in ("area", "probe", "passes_default_filter"):
        assert units[column].fillna("").tolist() == truth[column].fillna("").tolist()
    assert np.diff(session.offsets).tolist() == truth["n_spikes_clean"].tolist()
    # Like the real table, that of the layers leaves out a few units.
    listed = truth.index.isin(answer("layer_info.csv")["ecephys_unit_id"])
    layers = truth["cortical_layer"].where(listed, 0).astype(str)
    layers = layers.replace({"0": "", "2": "2/3", "3": "2/3"})
    assert units["layer"].fillna("").tolist() == layers.tolist()


def test_metrics_positions_and_waveforms_are_the_sdks(session, answer):
    theirs = answer(f"{session.name}/sdk_units").set_index("unit_id")
    ours = by_id(session).query("passes_default_filter")
    assert set(ours.index) == set(theirs.index)
    columns = ["snr", "isi_violations", "waveform_duration", "probe_channel_number"]
    columns += [name for name in theirs if name.endswith("_ccf_coordinate")]
    np.testing.assert_array_equal(ours.loc[theirs.index, columns], theirs[columns])
    counts = answer(f"{session.name}/counts.npz")
    positions = by_id(session).index.get_indexer(counts["unit_id"])
    np.testing.assert_array_equal(session.waveforms[positions], counts["peak_waveform"])
    speed = session.series["running_speed"].values
    assert len(speed) == counts["running_n"]
    assert speed.sum() == pytest.approx(counts["running_velocity_sum"])


def test_presentations_are_the_sdks_with_numbers_as_numbers(session, answer):
    theirs = answer(f"{session.name}/sdk_presentations").set_index("stimulus_presentation_id")
    ours = session.trials.loc[theirs.index]
    for column in ("start_time", "stop_time"):
        np.testing.assert_array_equal(ours[column], theirs[column])
    valid = theirs["stimulus_name"] != "invalid_presentation"
    assert ours["is_invalid"].tolist() == (~valid).tolist()
    assert ours["stimulus_name"][valid].tolist() == theirs["stimulus_name"][valid].tolist()
    for column in ("orientation", "spatial_frequency", "temporal_frequency", "contrast", "frame"):
        assert ours[column].dtype == float
        expected = pd.to_numeric(theirs[column], errors="coerce")
        np.testing.assert_array_equal(ours[column][valid], expected[valid])
    gratings = theirs["stimulus_name"].str.contains("gratings")
    blank = (gratings & theirs["orientation"].isna()) | (theirs["frame"] == -1)
    assert ours["is_blank"][valid].tolist() == blank[valid].tolist()
    assert set(ours.query("stimulus_name == 'flashes'")["color"]) == {-1, 1}

    light = session.trials.query("source_table == 'optogenetic_stimulation'")
    epochs = answer(f"{session.name}/sdk_opto_epochs")
    columns = ["start_time", "stop_time", "level", "stimulus_name"]
    assert light[columns].to_numpy().tolist() == epochs[columns].to_numpy().tolist()
    shown = answer(f"{session.name}/sdk_stimulus_summary")["n_presentations"].sum()
    assert len(session.trials) == shown + len(epochs)


def test_spike_counts_are_the_clean_ones(session, answer):
    counts = answer(f"{session.name}/counts.npz")
    stimuli = [name.removesuffix(".bin_edges") for name in counts if name.endswith(".bin_edges")]
    assert len(stimuli) >= 4
    for stimulus in stimuli:
        starts = session.trials["start_time"].to_numpy()[counts[f"{stimulus}.presentation_id"]]
        edges = starts[:, None] + counts[f"{stimulus}.bin_edges"]
        ours = [np.diff(np.searchsorted(session[unit], edges)).sum(0) for unit in counts["unit_id"]]
        expected = counts[f"{stimulus}.clean_sum_over_presentations"]
        np.testing.assert_array_equal(np.transpose(ours), expected)


def test_the_digit_of_ca1_is_no_layer(lake, tmp_path):
    path, _ = write_session(tmp_path, 1, n_units=2)
    with h5py.File(path, "a") as file:
        file["general/extracellular_ephys/electrodes/location"][0] = "CA1"
    table = "ecephys_unit_id,cortical_depth,cortical_layer\n0,0.0,1\n1,0.05,1\n"
    (tmp_path / "layer_info.csv").write_text(table)
    lake.ingest(path)
    assert rows(lake, "SELECT area, layer FROM units") == [("CA1", None), ("VISp", "1")]


def test_a_dropout_is_unobserved_time_for_its_own_probe_only(allen):
    query = "SELECT probe, observed_time FROM units WHERE session_id = 'allen/{}' GROUP BY ALL"
    first = dict(rows(allen, query.format(SESSIONS[0])))
    assert first["probeC"] - first["probeD"] == pytest.approx(3381.5 - 3300.25)
    second = allen.session(f"allen/{SESSIONS[1]}")
    for observed in second.observed:
        assert observed.ravel()[1:-1] == pytest.approx([4900, 4906])


def test_opto_tags_are_the_planted_units_and_no_decoy(allen, answer):
    planted = answer("truth_units").query("role == 'opto_tagged'")
    classes = planted["cre"].map({"Pvalb": "PV", "Sst": "SST", "Vip": "VIP"})
    query = "SELECT source_unit_id::INT, label FROM cell_types JOIN units USING (unit_id)"
    assert len(planted) == 13
    assert dict(rows(allen, query)) == dict(zip(planted["unit_id"], classes, strict=True))


def test_the_evidence_for_each_rule_is_in_a_table(allen, answer):
    allen.compute("optotagging")
    allen.compute("optotagging", name="tutorial", rule="tutorial")
    theirs = pd.concat(answer(f"{name}/opto_rules") for name in SESSIONS).set_index("unit_id")
    query = "SELECT source_unit_id::INT id, t.* FROM {} t JOIN units USING (unit_id)"
    strict, tutorial = (
        allen.sql(query.format(table)).set_index("id").loc[theirs.index]
        for table in ("optotagging", "tutorial")
    )
    assert strict["responds"].tolist() == theirs["rule_strict"].tolist()
    assert tutorial["responds"].tolist() == theirs["rule_tutorial"].tolist()
    np.testing.assert_allclose(
        tutorial[["n_pulses", "evoked_rate", "baseline_rate", "reliability"]],
        theirs[["n_pulses", "evoked_hz", "baseline_8ms_hz", "reliability"]],
    )
    # The key does not say where its 500 ms end, and a shift moves a few spikes in or out.
    np.testing.assert_allclose(strict["baseline_rate"], theirs["baseline_500ms_hz"], atol=0.25)
    active = strict.query("baseline_rate > 0")
    spikes, expected = (active[f"{r}_rate"] * active["n_pulses"] * 0.008 for r in RATES)
    np.testing.assert_allclose(active["p_value"], poisson.sf(spikes.round() - 1, expected))
    planted = answer("truth_units").set_index("unit_id")["opto_latency_ms"].dropna()
    tagged = strict.query("responds")
    np.testing.assert_allclose(tagged["latency"] * 1000, planted[tagged.index], atol=0.5)
    assert value(allen, "SELECT count_if(responds) FROM optotagging") == 13


def test_the_tables_of_a_real_file_are_understood(lake, shared, tmp_path):
    # Its arrays were cut to ten rows but their indexes were not, so mend those.
    real = shared / "data/nwb-samples/allen_ecephys_760693773_truncated.nwb"
    with h5py.File(shutil.copyfile(real, tmp_path / "real.nwb"), "a") as file:
        for column in ("spike_times", "waveform_mean"):
            file[f"units/{column}_index"][:] = np.arange(1, 11)
    lake.ingest(tmp_path / "real.nwb")
    session = lake.session("local/760693773")
    gratings = session.trials.query("stimulus_name == 'drifting_gratings'")
    assert gratings["orientation"].tolist()[:2] == [0, 90]
    assert set(gratings["spatial_frequency"].dropna()) == {0.04}
    assert session.extra["session_type"] == "brain_observatory_1.1"
    assert len(session.excluded) == 1
    assert "found no waveform on the peak channel of 10 units" in session.notes
