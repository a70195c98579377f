import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter1d
from sklearn.decomposition import PCA

from spikelake import Session
from spikelake.errors import InputError
from tests.support import rows, value


def paper_recipe(trains, first_bin=0, n_bins=50_000):
    # Dividing gives the float nearest to each decimal edge, which multiplying does not.
    edges = np.arange(first_bin, first_bin + n_bins + 2) / 1000
    counts = np.column_stack([np.histogram(train, edges)[0][:-1] for train in trains])
    return gaussian_filter1d(counts.astype(float), 15, axis=0)


def assert_equals_scikit_learn(lake, smoothed, scale=1):
    reference = PCA().fit(smoothed / scale)
    variances = lake.sql("FROM pca_variance ORDER BY component")
    atol = 1e-12 * reference.explained_variance_[0]
    np.testing.assert_allclose(variances["variance"], reference.explained_variance_, 1e-5, atol)
    np.testing.assert_allclose(
        variances["explained"], reference.explained_variance_ratio_, 1e-5, 1e-12
    )

    rebuilt, scores = (lake.array(name, model="pca") for name in ("reconstruction", "trajectories"))
    count = scores.sizes["component"]
    loadings = lake.sql("FROM pca_loadings").pivot(
        index="unit_id", columns="component", values="loading"
    )
    axes = reference.components_[:count]
    np.testing.assert_allclose(loadings.loc[rebuilt["unit"].values].T, axes, atol=1e-5)
    expected = (smoothed / scale - reference.mean_) @ axes.T
    np.testing.assert_allclose(scores, expected, atol=1e-5 * np.abs(expected).max())
    back = (expected @ axes + reference.mean_) * scale
    np.testing.assert_allclose(rebuilt, back[:1000], atol=1e-5 * back.max())
    explained = reference.explained_variance_ratio_[:count].sum()
    assert value(lake, "SELECT explained FROM pca_sessions") == pytest.approx(explained)


@pytest.mark.parametrize("name", ["w_maze", "linear_track"])
def test_equals_the_paper_on_hippocampus(lake, shared, name):
    file = np.load(shared / f"data/hippocampus-nelpy/{name}.npz")
    trains = np.split(file["spike_times"], file["spike_times_index"][:-1])
    lake.add(Session(name, trains))
    lake.fit("pca", max_bins=50_000)
    # Observed time starts at the first spike, long after the clock's zero.
    assert_equals_scikit_learn(
        lake, paper_recipe(trains, np.ceil(file["spike_times"].min() * 1000))
    )


def test_equals_the_paper_on_kilosort(lake, shared):
    folder = shared / "data/phy-kilosort/kilosort4-ibl"
    times, clusters = (np.load(folder / f"spike_{name}.npy") for name in ("times", "clusters"))
    trains = [times[clusters == cluster] / 30_000 for cluster in np.unique(clusters)]
    lake.ingest(folder)
    lake.fit("pca", max_bins=50_000)
    assert_equals_scikit_learn(lake, paper_recipe(trains, np.ceil(times.min() / 30)))


def reaching(seed=0, **details):
    """Simulate eight units, of which half fire early in left trials and half in right ones."""
    rng = np.random.default_rng(seed)
    trials = pd.DataFrame({"start_time": np.arange(20.0), "side": ["left", "right"] * 10})
    trials["stop_time"] = trials["start_time"] + 1
    trains = [
        np.r_[
            rng.uniform(0, 20, 100),
            rng.choice(np.arange(unit % 2, 20, 2), 300) + rng.normal(0.3, 0.05, 300),
        ]
        for unit in range(8)
    ]
    details = {"observed": [(0, 20)], "modality": "simulation", **details}
    return Session(f"day{seed}", [np.sort(train) for train in trains], trials=trials, **details)


def test_zscoring_equals_scikit_learn_and_leaves_a_silent_unit_at_zero(lake):
    trains = [*(reaching()[unit] for unit in range(8)), []]
    lake.add(Session("s", trains, observed=[(0, 20)]))
    lake.fit("pca", scaling="zscore", n_components=3)
    smoothed = paper_recipe(trains, n_bins=20_000)
    assert_equals_scikit_learn(lake, smoothed, np.r_[smoothed.std(axis=0, ddof=1)[:-1], 1])
    assert rows(lake, "SELECT sd, explained FROM pca_units WHERE unit_id LIKE '%/8'") == [(0, None)]


def test_only_time_that_all_units_share_is_used(lake):
    observed = [[(0, 20)]] * 6 + [[(0, 9), (10, 20)], [(0, 2)]]
    lake.add(reaching(observed=observed, excluded=[(15, 16)]))
    report = lake.fit("pca", every=10)
    assert rows(lake, "SELECT n_units, duration FROM pca_sessions") == [(7, 18)]
    assert "/7" in value(lake, "SELECT unit_id FROM pca_units WHERE excluded_reason LIKE '%80%'")
    assert "left out 1 unit" in report.notes[0]
    seconds = np.unique(lake.array("trajectories", model="pca")["time"].astype(int))
    assert sorted(set(range(20)) - set(seconds.tolist())) == [9, 15]


def test_condition_trajectories_are_means_of_the_whole_one(lake, tmp_path):
    lake.add(reaching(), dataset="it's")
    settings = {"by": "side", "trial_bin_size": 0.001, "tensor_rank": 2, "n_components": 3}
    lake.fit("pca", figures=tmp_path / "figures", **settings)
    means = lake.array("condition_trajectories", model="pca")
    whole = lake.array("trajectories", model="pca").to_numpy().reshape(10, 2, 1000, 3)
    assert means["side"].values.tolist() == ["left", "right"]
    # Away from the window's ends, where the smoothing reflects.
    np.testing.assert_allclose(means[:, 60:-60], whole.mean(axis=0)[:, 60:-60], atol=1e-6)

    trials = lake.array("tensor_trials", model="pca")
    sides = trials.groupby("side").mean().argmax("side").values
    assert sorted(sides) == [0, 1]
    drawn = {path.stem.removeprefix("pca-it_s_day0-") for path in (tmp_path / "figures").iterdir()}
    assert drawn == {"scree", "trajectory", "reconstruction", "conditions", "tensor"}


def test_only_stale_sessions_are_redone_and_results_retire_with_theirs(lake):
    def stale():
        return lake.status().query("kind == 'model'")["stale"].item()

    first = lake.add(reaching(0), dataset="a")
    lake.fit("pca", where="dataset = 'a'", bin_size=0.01)
    version = lake.version
    assert lake.fit("pca", where="dataset = 'a'", bin_size=0.01).results == ["pca: fit up to date"]
    assert lake.version == version and not stale()

    other = lake.add(reaching(1), dataset="b")
    assert not stale()
    lake.predict("pca", where="dataset = 'b'")
    lake.add(reaching(2), dataset="a", replace=first)
    assert rows(lake, "SELECT DISTINCT session_id FROM pca_loadings") == [(other,)] and stale()
    assert "in 1 session" in lake.fit("pca", where="dataset = 'a'", bin_size=0.01).results[-1]
    assert value(lake, "SELECT count(*) FROM pca_sessions") == 2 and not stale()


def test_predicted_modes_follow_corrected_areas_and_others_are_not_replaced(lake):
    def add(seed, areas):
        lake.add(reaching(seed, units={"area": list(areas)}), dataset="x")

    def stale():
        return lake.status().query("kind == 'model'")["stale"].item()

    def sizes():
        return lake.sql("FROM pca_sessions ORDER BY session_id")["n_units"].tolist()

    add(0, "AAABBBBB")
    add(1, "AAAABBBB")
    lake.fit("pca", where="area = 'A' AND session_id = 'x/day0'", bin_size=0.1)
    lake.predict("pca", where="area = 'A'")
    assert sizes() == [3, 4] and not stale()
    add(1, "AABBBBBB")
    assert stale()
    lake.predict("pca", where="area = 'A'")
    assert sizes() == [3, 2] and not stale()

    report = lake.predict("pca", where="area = 'B'")
    assert report.results == ["pca: left 2 sessions unchanged"] and sizes() == [3, 2]
    assert "already has modes from other units in x/day0" in report.notes[0]

    add(1, "AAAAABBB")
    lake.predict("pca")
    assert sizes() == [3, 5]
    add(1, "CCCCCBBB")
    lake.predict("pca", where="area = 'C'")
    assert sizes() == [3, 5] and not stale()
    add(1, "BBBBBBBB")
    assert "removed the modes of x/day1" in lake.predict("pca").results[0]
    assert sizes() == [3] and not stale()


def test_invalid_trials_have_no_part_in_tensor_components(lake):
    flagged, cut = reaching(), reaching()
    flagged.trials["is_invalid"] = np.arange(20) < 4
    trains = [cut[unit] for unit in range(8)]
    lake.add(flagged, dataset="x")
    lake.add(Session("cut", trains, trials=cut.trials[4:], observed=[(0, 20)]), dataset="x")
    lake.fit("pca", bin_size=0.1, tensor_rank=2)
    found, expected = (lake.array("tensor_trials", s, model="pca") for s in ("x/day0", "x/cut"))
    assert np.isnan(found[:4]).all() and np.isfinite(expected).all()
    np.testing.assert_allclose(found[4:], expected, atol=1e-6)


def test_noise_is_left_out_unless_asked_for(lake):
    lake.add(reaching(units={"quality": ["noise"] + ["good"] * 7}))
    lake.fit("pca", bin_size=0.01)
    lake.fit("pca", name="all", where="true", bin_size=0.01)
    assert rows(lake, "SELECT model, n_units FROM pca_sessions ORDER BY 2") == [
        ("pca", 7),
        ("all", 8),
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"start": 500}, "share under two observed bins"),
        ({"where": "source_unit_id = '0'"}, "fewer than two units"),
        ({"smoothing": 15}, "give it in seconds"),
        ({"start": 2, "stop": 1}, "stop must be after start"),
        ({"labels": "cell_class"}, "no labels"),
        ({"where": "false"}, "No unit meets"),
    ],
)
def test_unusable_settings_are_explained_and_keep_the_earlier_fit(lake, settings, message):
    lake.add(reaching())
    lake.fit("pca", bin_size=0.1)
    with pytest.raises(InputError, match=message):
        lake.fit("pca", **settings)
    assert value(lake, "SELECT n_bins FROM pca_sessions") == 200
