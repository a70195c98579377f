import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure

from spikelake import Session, plots


@pytest.fixture
def ax():
    return Figure().subplots()


def drawn(ax):
    return sorted((round(x, 6), y) for line in ax.lines for x, y in line.get_xydata().tolist())


def test_a_raster_aligns_trials_and_groups_them_by_condition(ax):
    # A window is [onset, onset + 1), so the spike at 11 is in none.
    spikes, onsets = np.array([0.5, 10.0, 10.25, 11.0, 20.75]), np.array([0.0, 10.0, 20.0])
    plots.unit.raster(spikes, onsets, 1.0, pd.Categorical(["b", "a", "b"]), "side", ax=ax)
    assert drawn(ax) == [(0, 0), (0.25, 0), (0.5, 1), (0.75, 2)]
    assert [(t.get_text(), t.get_position()[1]) for t in ax.get_yticklabels()] == [
        ("a", 0),
        ("b", 1.5),
    ]


def test_a_raster_of_many_trials_says_that_it_is_a_sample(ax):
    plots.unit.raster(np.arange(1000) + 0.5, np.arange(1000.0), 1.0, ax=ax)
    assert ax.get_ylabel() == "334 of 1,000 trials"
    assert len(drawn(ax)) == 334


def test_an_autocorrelogram_is_mirrored_and_in_milliseconds(ax):
    edges = {"bin_left": ("lag", [0, 0.001]), "bin_right": ("lag", [0.001, 0.002])}
    plots.unit.autocorrelogram(xr.DataArray([1.0, 5.0], edges, "lag"), ax=ax)
    values, edges, _ = ax.patches[0].get_data()
    assert (values.tolist(), edges.tolist()) == ([5, 1, 1, 5], [-2, -1, 0, 1, 2])


def test_a_tuning_curve_does_not_join_the_blank(ax):
    rates = xr.DataArray([2.0, 4.0, 1.0], {"direction": ["0", "90", "none"]})
    plots.unit.tuning(rates, np.full(3, 0.1), ax=ax)
    assert ax.lines[-1].get_ydata().tolist() == [2, 4]


def test_a_stored_array_is_drawn_without_glue(lake):
    trials = {"start_time": [0, 1, 2], "stop_time": [1, 2, 3], "orientation": [0, 90, 0]}
    lake.add(Session("day", [[0.1, 0.2, 1.5, 2.1, 2.2, 2.3, 2.4]], trials=trials))
    lake.compute("condition_rates")
    ax = plots.unit.tuning(lake.array("condition_rates", "local/day").sel(unit="local/day/0"))
    assert ax.lines[0].get_ydata().tolist() == [3, 1]


def test_attended_snippets_are_in_order_of_weight(ax):
    snippets = pd.DataFrame(
        {"head": 0, "start_time": [0.0, 6.0], "stop_time": [3.0, 9.0], "attention": [0.1, 0.6]}
    )
    plots.unit.attended_snippets(np.array([1.0, 4.0, 8.0]), snippets, ax=ax)
    assert drawn(ax) == [(1, 1), (2, 0)]
    assert ax.get_yticklabels()[0].get_text() == "0: 6 s, 60.0%"
