"""The scripts that load real data sets give the counts that their sources state."""

import numpy as np
import pytest
from scipy.io import loadmat

from tests.manual.runner import run_script
from tests.support import rows, value

COUNTS = "SELECT count(DISTINCT session_id), count(*), sum(n_spikes) FROM units"
CLASSES = "SELECT label, count(*) FROM labels WHERE scheme = 'cell_class' GROUP BY ALL"


@pytest.fixture
def example(lake, shared, monkeypatch):
    monkeypatch.setenv("SPIKELAKE_LAKE", lake.path)
    return lambda name: run_script(f"examples/{name}")


def test_hippocampus(lake, example):
    example("hippocampus.py")
    assert rows(lake, COUNTS) == [(2, 25 + 31, 518_352 + 28_829)]


def test_cellexplorer_and_its_waveform_widths(lake, example):
    example("cellexplorer.py")
    assert rows(lake, COUNTS) == [(33, 74, 8_583_810)]
    assert dict(rows(lake, CLASSES)) == {"PV": 15, "SST": 11, "VIP": 10}
    lake.compute("waveforms")
    error = "abs(1000 * trough_to_peak - (extra->>'troughToPeak')::DOUBLE)"
    assert value(lake, f"SELECT median({error}) FROM waveforms JOIN units USING (unit_id)") < 0.05


def test_cascade(lake, example):
    example("cascade.py")
    assert rows(lake, COUNTS) == [(420, 420, 629_591 - 5_374)]
    assert dict(rows(lake, CLASSES)) == {"E": 346, "PV": 24, "SST": 22, "VIP": 11}


def test_macaque_and_its_tuning_against_numpy(lake, example, shared):
    example("macaque.py")
    assert rows(lake, COUNTS) == [(27 + 17, 577 + 307, 1_926_228 + 558_630)]
    lake.compute("tuning")
    found = lake.features("tuning")
    assert found["g_osi"].isna().equals(found["peak_rate"] == 0)
    path = shared / "data/macaque-v1-gratings/data_v1_binned_moving.mat"
    for data in loadmat(path, simplify_cells=True)["data"]:
        totals = data["spikes"][:, :, (data["times"] > 0) & (data["times"] < 500)].sum(
            axis=(2, 3), dtype=float
        )
        directions = np.array([condition["direction"] for condition in data["conditions"]], float)
        ours = found.loc[[f"macaque/moving_{data['date']}/{unit}" for unit in range(len(totals))]]
        expected = np.abs(totals @ np.exp(2j * np.deg2rad(directions))) / totals.sum(axis=1)
        np.testing.assert_allclose(ours["g_osi"], expected, atol=1e-9)
        order = np.argsort(directions)
        preferred = directions[order][totals[:, order].argmax(axis=1)]
        np.testing.assert_array_equal(
            ours["pref_direction"], np.where(totals.any(axis=1), preferred, np.nan)
        )
