"""Encoding models in a lake, on simulated sessions."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from spikelake import Session, TimeSeries
from spikelake.errors import InputError, NotFoundError
from spikelake.models.encoding import LN
from spikelake.report import IncompleteError
from tests.models.encoding.cells import (
    BIN,
    WINDOW,
    biphasic,
    cosine,
    filtered,
    noise,
    noise_session,
    spikes,
    times_of,
)
from tests.support import rows

QUICK = {"bin_size": BIN, "window": WINDOW, "ridge": 1, "smoothness": 1}


def scores(lake):
    query = "FROM encoding_scores JOIN (SELECT unit_id, source_unit_id FROM units) USING (unit_id)"
    return lake.sql(query).set_index("source_unit_id")


def is_stale(lake, name):
    return lake.status().set_index("name").loc[name, "stale"]


def score_files(lake):
    return dict(rows(lake, "SELECT session_id, path FROM files WHERE name = 'encoding_scores'"))


@pytest.mark.parametrize(
    ("model", "settings"),
    [("sta", {}), ("ln", {}), ("ln", {"method": "histogram"}), ("glm", {}), ("nim", {})],
)
def test_each_model_gives_every_unit_a_row_and_a_filter(lake, model, settings):
    session_id = lake.add(noise_session())
    report = lake.fit(model, **QUICK, **settings)
    table, filters = scores(lake), lake.array("filter", session_id, model=model)
    assert table.loc[["early", "late"], "latency"].tolist() == pytest.approx([0.02, 0.035])
    assert table.loc["early", "bits_per_spike"] > 0.4
    assert table.loc["deaf", "bits_per_spike"] < 0.03
    assert cosine(filters.sel(unit=f"{session_id}/late").to_numpy(), biphasic(7)) > 0.85
    assert filters.sel(unit=f"{session_id}/sparse").isnull().all()
    unscored = rows(lake, "SELECT reason FROM encoding_scores WHERE bits_per_spike IS NULL")
    assert unscored == [("Only 3 spikes, and min_spikes is 100.",)]
    assert "gives no score to 1 unit" in str(report)
    assert all(cell == cell for row in rows(lake, "FROM encoding_scores") for cell in row), "NaN"


def test_a_fit_that_does_not_converge_is_a_row_with_a_reason(lake):
    lake.add(noise_session())
    lake.fit("glm", max_iter=1, **QUICK)
    early = scores(lake).loc["early"]
    assert not early.converged
    assert pd.isna(early.bits_per_spike)
    assert early.reason.startswith("No convergence in 1 iteration")


def test_frames_that_straddle_bins_are_averaged_over_them(lake):
    # Frames of 7 ms in bins of 5 ms: both are whole milliseconds, so the answer is a plain mean.
    frames = noise(5000)
    binned = np.repeat(frames, 7).reshape(-1, 5).mean(axis=1)
    counts = spikes(filtered(binned, biphasic()) - 2)
    series = {"noise": TimeSeries(frames, rate=1000 / 7, start=100)}
    lake.add(Session("simulated", [100 + times_of(counts)], observed=[(90, 140)], series=series))
    lake.fit("ln", link="exp", tol=1e-9, **QUICK | {"ridge": 0, "smoothness": 0})
    direct = LN(BIN, link="exp", window=WINDOW, ridge=0, smoothness=0, tol=1e-9).fit(binned, counts)
    rates = lake.array("predicted_rate", model="ln")[0]
    np.testing.assert_allclose(rates.time, 100 + BIN * (np.arange(7000) + 0.5))
    np.testing.assert_allclose(rates[16:], direct.predict(binned)[16:], rtol=1e-3)


def test_unobserved_and_excluded_time_is_missing(lake):
    lake.add(noise_session(gaps=[[(10, 30)], [], [], []], excluded=[(50, 55)]))
    lake.fit("glm", **QUICK)
    table, rates = scores(lake), lake.array("predicted_rate", model="glm")[0]
    assert table.loc[["early", "late"], "duration"].tolist() == pytest.approx([35, 55])
    missing = ((rates.time > 10) & (rates.time < 30)) | ((rates.time > 50) & (rates.time < 55))
    np.testing.assert_array_equal(rates.isnull(), missing)
    assert float(rates.mean()) == pytest.approx(table.loc["early", "n_spikes"] / 35, rel=0.01)


def test_only_new_and_replaced_sessions_are_fitted(lake):
    first = lake.add(noise_session(0))
    lake.fit("ln", **QUICK)
    before, version = score_files(lake), lake.version
    assert "up to date" in str(lake.fit("ln", **QUICK))
    assert (lake.version, is_stale(lake, "ln")) == (version, False)

    second = lake.add(noise_session(1))
    assert is_stale(lake, "ln")
    lake.fit("ln", **QUICK)
    assert score_files(lake).keys() == {first, second}
    assert score_files(lake)[first] == before[first]

    lake.add(noise_session(2), replace=second)
    assert (score_files(lake), is_stale(lake, "ln")) == (before, True)
    with pytest.raises(NotFoundError):
        lake.array("filter", second, model="ln")


def test_predict_adds_units_and_other_settings_replace_them(lake):
    lake.add(noise_session())
    own = {"name": "Ann's fit", "where": "source_unit_id = 'early'", **QUICK}
    lake.fit("ln", **own)
    lake.predict("Ann's fit", where="source_unit_id = 'late'")
    assert "up to date" in str(lake.fit("ln", **own))
    assert sorted(scores(lake).index) == ["early", "late"]
    assert "replaces a fit with model='ln'. Version" in lake.fit("glm", **own).notes[-1]
    assert scores(lake)["kind"].to_dict() == {"early": "glm"}
    assert rows(lake, "SELECT model, kind FROM encoding_models") == [("Ann's fit", "glm")]


def test_a_session_without_the_stimulus_is_skipped_once(lake):
    lake.add(noise_session(0, series="other"))
    lake.add(noise_session(1))
    assert "Choices: other" in str(lake.fit("ln", stimulus="noise", **QUICK))
    assert len(scores(lake)) == 4
    assert not is_stale(lake, "ln")


def test_one_failing_session_leaves_the_others_published(lake):
    lake.add(Session.from_counts("binned", np.ones((1, 500)), 0.003, series=noise_session().series))
    lake.add(noise_session())
    with pytest.raises(IncompleteError, match="multiple of that"):
        lake.fit("ln", **QUICK)
    assert len(scores(lake)) == 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"stimulus": "nois"}, "Did you mean 'noise'"),
        ({"covariates": "noise"}, "no time series"),
        ({"repeats": "movie"}, "no repeated stimulus"),
        ({"bin_size": 1e-9}, "raise bin_size"),
        ({"bin_size": -1}, "greater than 0"),
        ({"labels": "cell_class"}, "Drop --labels"),
        ({"where": "area = 'V9'"}, "No unit meets"),
    ],
)
def test_bad_settings_are_explained_and_replace_nothing(lake, settings, message):
    lake.add(noise_session())
    lake.fit("ln", where="source_unit_id = 'sparse'", **QUICK)
    version = lake.version
    with pytest.raises(InputError, match=message):
        lake.fit("ln", **QUICK | settings)
    assert lake.version == version


def test_coupling_is_to_all_other_units_that_are_not_noise(lake):
    stimulus = noise(20_000)
    driver, other, junk = (spikes(np.full(20_000, -2.0), seed=seed) for seed in (2, 3, 4))
    trains = {"follower": spikes(filtered(driver, [0, 1.0]) - 2), "driver": driver, "other": other}
    trains = {name: times_of(counts) for name, counts in (trains | {"junk": junk}).items()}

    def session(*quality):
        series = {"noise": TimeSeries(stimulus, rate=200)}
        return Session("s", trains, units={"quality": quality}, observed=[(0, 100)], series=series)

    session_id = lake.add(session("good", "good", "mua", "noise"))
    lake.fit("glm", coupling=True, link="exp", where="source_unit_id = 'follower'", **QUICK)
    coupling = lake.array("coupling", model="glm")[0].sel(lag=BIN).to_series()
    expected = {"follower": np.nan, "driver": 1.0, "other": 0.0}
    expected = {f"{session_id}/{name}": weight for name, weight in expected.items()}
    assert coupling.to_dict() == pytest.approx(expected, abs=0.12, nan_ok=True)
    lake.add(session("good", "good", "noise", "noise"))
    assert is_stale(lake, "glm")


def test_trial_conditions_and_events_are_regressors(lake, tmp_path):
    rng, starts = np.random.default_rng(0), 1.0 + 1.5 * np.arange(200)
    trials = pd.DataFrame(
        {"start_time": starts, "stop_time": starts + 0.5, "stimulus_name": "tone"}
    )
    trials["side"] = rng.choice(["left", "right"], 200)
    trials["lick/off_time"] = starts + 0.025 * rng.integers(10, 40, 200)
    drive = np.full(12_080, -0.5)
    for start, side, lick in trials[["start_time", "side", "lick/off_time"]].to_numpy():
        drive[round(start * 40) + 2 :][:20] += 1.0 if side == "left" else 0.0
        drive[round(lick * 40) + 3] += 1.5
    times = times_of(spikes(drive), 0.025)
    lake.add(Session("simulated", [times], trials=trials, observed=[(0, 302)]))
    lake.fit("ln", covariates="lick/off_time", link="exp", ridge=1, smoothness=0, figures=tmp_path)
    filters = lake.array("filter", model="ln")[0]
    contrast = filters.sel(condition="side=left") - filters.sel(condition="side=right")
    assert float(contrast.sum()) == pytest.approx(1.0, abs=0.08)
    assert float(contrast.idxmax()) == 0.05
    lick = lake.array("filter_lick/off_time", model="ln")
    assert lick.idxmax("lag").item() == 0.075
    assert float(lick.max()) == pytest.approx(1.5, abs=0.1)


def test_a_runaway_fit_is_reported(lake):
    lake.add(noise_session())
    assert "reaches max_rate" in str(lake.fit("glm", max_rate=30, **QUICK))
    assert scores(lake).loc["early", "capped_fraction"] > 0.1


def test_status_loads_nothing_heavy(lake):
    lake.add(noise_session())
    lake.fit("ln", **QUICK)
    script = (
        "import sys, spikelake; print(spikelake.open(sys.argv[1]).status().detail.iloc[-1]);"
        "print({'numba', 'dask', 'torch'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, lake.path], text=True)
    assert printed.startswith("fitted 3 units")
    assert printed.split()[-1] == "set()"


def test_a_pause_in_a_series_is_missing_time_not_a_held_value(lake):
    whole = noise_session()
    [(name, series)] = whole.series.items()
    half, trains = len(series.times) // 2, {"early": whole["early"]}
    pause = slice(half, half + len(series.times) // 10)
    blanked = series.values.astype(float)
    blanked[pause] = np.nan
    forms = {
        "cut": TimeSeries(np.delete(series.values, pause, 0), np.delete(series.times, pause)),
        "blanked": TimeSeries(blanked, series.times),
    }
    lake.add([Session(key, trains, series={name: form}) for key, form in forms.items()])
    lake.fit("ln", **QUICK)
    first, second = lake.sql("FROM encoding_scores")["bits_per_spike"]
    assert first == pytest.approx(second, rel=1e-3)


def test_an_event_time_that_counts_from_each_trial_is_refused(lake):
    whole, starts = noise_session(), np.arange(10.0)
    trials = {"start_time": starts, "stop_time": starts + 1, "cue_time": 0.5}
    lake.add(Session("s", [whole["early"]], series=whole.series, trials=trials))
    with pytest.raises(InputError, match="not on the session's clock"):
        lake.fit("ln", stimulus=next(iter(whole.series)), covariates="cue_time", **QUICK)
