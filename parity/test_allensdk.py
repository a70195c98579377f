"""A pull of the sample bucket (synthetic spikes), against AllenSDK run on the same files now."""

import numpy as np
import pandas as pd
import pytest

import spikelake
from parity.environment import BUCKET, CACHE, ask_allensdk
from tests.archive_server import ArchiveServer

METRICS = ["amplitude_cutoff", "presence_ratio", "isi_violations", "snr", "waveform_duration"]
PARAMETERS = ["orientation", "temporal_frequency", "spatial_frequency", "contrast", "frame"]
PARAMETERS += ["phase", "x_position", "y_position", "stimulus_block", "Dir", "Speed"]


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = spikelake.open(tmp_path_factory.mktemp("lake"))
    with ArchiveServer(BUCKET) as server:
        for source in ("allen-neuropixels", "allen-2p"):
            lake.pull(source, origin=server.url)
    return lake


@pytest.mark.parametrize("name", ["100000001", "100000002", "100000003"])
def test_neuropixels(lake, name, tmp_path):
    ask_allensdk("ecephys", CACHE / f"session_{name}/session_{name}.nwb", tmp_path)
    session, arrays = lake.session(f"allen-neuropixels/{name}"), np.load(tmp_path / "arrays.npz")
    units, shown, light = (
        pd.read_csv(tmp_path / f"{table}.csv", index_col=0, low_memory=False)
        for table in ("units", "presentations", "light")
    )

    ours = session.units.reset_index(names="row").query("passes_default_filter")
    ours.index = ours["source_unit_id"].astype(int)
    assert sorted(ours.index) == sorted(units.index)
    np.testing.assert_array_equal(ours.loc[units.index, METRICS], units[METRICS])
    assert ours["area"][units.index].tolist() == units["structure_acronym"].tolist()
    for unit, row in ours["row"].items():
        # AllenSDK hands on unsorted times and the -1 of a spike without one.
        times = arrays[f"spikes{unit}"]
        np.testing.assert_array_equal(session[unit], np.sort(times[times >= 0]))
        np.testing.assert_array_equal(session.waveforms[row], arrays[f"waveform{unit}"])

    assert len(session.trials) == len(shown) + len(light)
    trials, valid = (
        session.trials.loc[shown.index],
        shown["stimulus_name"] != "invalid_presentation",
    )
    bounds = ["start_time", "stop_time"]
    np.testing.assert_array_equal(trials[bounds], shown[bounds])
    np.testing.assert_array_equal(session.trials[bounds][len(shown) :], light[bounds])
    assert trials["is_invalid"].tolist() == (~valid).tolist()
    assert trials["stimulus_name"][valid].tolist() == shown["stimulus_name"][valid].tolist()
    numbers = shown.reindex(columns=PARAMETERS).apply(pd.to_numeric, errors="coerce")
    np.testing.assert_array_equal(trials.reindex(columns=PARAMETERS)[valid], numbers[valid])

    speed = session.series["running_speed"]
    np.testing.assert_array_equal(np.column_stack([speed.times, speed.values]), arrays["running"])


@pytest.mark.parametrize("name", ["200000001", "200000002"])
def test_two_photon(lake, name, tmp_path):
    folder = BUCKET / "visual-coding-2p"
    ask_allensdk("ophys", folder / f"ophys_experiment_data/{name}.nwb", tmp_path)
    session, arrays = lake.session(f"allen-2p/{name}"), np.load(tmp_path / "arrays.npz")
    events = np.load(folder / f"ophys_experiment_events/{name}_events.npz")["ev"]
    for cell, sizes in zip(arrays["cells"], events, strict=True):
        np.testing.assert_array_equal(session[cell], arrays["times"][sizes > 0])

    assert {table.stem for table in tmp_path.glob("*.csv")} == set(session.trials["stimulus_name"])
    for stimulus, trials in session.trials.groupby("stimulus_name"):
        table = pd.read_csv(tmp_path / f"{stimulus}.csv")
        bounds = arrays["times"][table[["start", "end"]]]
        np.testing.assert_array_equal(trials[["start_time", "stop_time"]], bounds)
        columns = table.columns.difference(["start", "end", "blank_sweep"])
        np.testing.assert_array_equal(trials[columns], table[columns])
