import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import spikelake
from spikelake import Session


@pytest.fixture(scope="module")
def cells(shared, tmp_path_factory):
    """The authors' two cells, with their trials laid end to end."""
    key = np.load(shared / "keys/psth_examples.npz")
    cell, *trial = key["spike_index"].T.astype(int)
    times = 2.0 * np.ravel_multi_index(trial, (6, 8, 9)) + key["spike_ms"] / 1000
    stimulus, direction, _ = np.indices((6, 8, 9)).reshape(3, -1)
    starts = 2.0 * np.arange(len(stimulus))
    trials = {
        "stimulus_name": stimulus,
        "direction": direction,
        "start_time": starts,
        "stop_time": starts + 1.25,
    }
    lake = spikelake.open(tmp_path_factory.mktemp("cells"))
    lake.add(Session("s", [times[cell == 0], times[cell == 1]], trials=pd.DataFrame(trials)))
    return lake, key


def stacked(lake):
    return [lake.array("psth", "local/s", stimulus=str(stimulus)) for stimulus in range(6)]


@pytest.mark.parametrize(("width", "step"), [(50, 1), (25, 10), (10, 5)])
def test_smoothed_rates_match_the_authors(cells, width, step):
    lake, key = cells
    lake.compute("psth", smoothing=width / 1000, bin_size=step / 1000)
    expected = key[f"psth_bw{width}_dt{step}"]
    error = np.abs(np.stack(stacked(lake), axis=1) - expected)
    assert (error <= 0.035 * expected.max(axis=3, keepdims=True) + 1e-9).all()


def test_automatic_widths_match_the_authors(cells):
    lake, key = cells
    lake.compute("psth", smoothing="isj")
    found = {
        name: np.column_stack([a[name] for a in stacked(lake)])
        for name in ("isj_bandwidth", "smoothing")
    }
    np.testing.assert_allclose(found["isj_bandwidth"] * 1000, key["isj_bandwidth_ms"], atol=0.01)
    np.testing.assert_array_equal(found["smoothing"], found["isj_bandwidth"].clip(0.01, 0.05))


@pytest.mark.parametrize("width", [0.0001, 0.03, 5])
def test_smoothing_is_an_exact_sum_over_wholly_observed_trials(lake, width):
    trials = {"start_time": [0, 2, 4], "stop_time": [1, 3, 5]}
    lake.add(Session("s", [[0.0151, 0.5, 1.01, 2.99, 4.1]], trials=trials, observed=[(0, 4.5)]))
    lake.compute("psth", smoothing=width)
    found = lake.array("psth", "local/s")[0, 0]
    expected = norm.pdf(found["time"].values[:, None], [0.0151, 0.5, 0.99], width).sum(axis=1) / 2
    np.testing.assert_allclose(found, expected, atol=1e-7 * expected.max())
