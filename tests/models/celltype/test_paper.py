"""The parts of Schneider et al. (2023): training rules, protocol, comparison and explanations."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import spikelake
from spikelake import Session, SpikelakeError
from spikelake.models.celltype import Lolcat, Mlp
from spikelake.models.celltype.estimators import sampling
from spikelake.models.celltype.estimators.presets import PRESETS
from spikelake.models.celltype.paper.attribution import barycentres, integrated_gradients
from tests.models.celltype.test_estimators import planted_histograms
from tests.support import SHAPES, label_with_truth, planted_session, planted_trains, rows, value


def test_trial_dropout_spares_busy_snippets_only_in_its_adaptive_form():
    counts, present = np.tile([0, 1, 3, 3, 0], (20_000, 1)), np.tile(np.arange(5) < 4, (20_000, 1))
    drop = lambda rate, **form: sampling.drop_trials(  # noqa: E731
        counts, present, rate, rng=np.random.default_rng(0), **form
    )
    # q is 1, 1/2, 1/4 and 1/4, whose mean is 1/2.
    assert drop(0.2, adaptive=True).mean(axis=0) == pytest.approx([0.8, 0.8, 0.9, 0.9, 0], abs=0.01)
    assert drop(0.2, adaptive=False).mean(axis=0) == pytest.approx([0.8] * 4 + [0], abs=0.01)
    assert drop(0.99, adaptive=False).sum(axis=1).min() == 1


def test_oversampling_grows_for_a_hard_class_unless_it_is_overfitted():
    classes, losses = np.arange(4), np.array([0.0, 0.0, 2.0, 2.0])  # Mean 1, SD 1.
    factors = sampling.adapt(np.array([0.8, 2, 2, 2]), classes, losses, np.r_[0, 0, 3, 5], classes)
    assert factors == pytest.approx([0.8, 2 / 1.01, 2 / 0.99, 2])


@pytest.mark.parametrize("preset", PRESETS)
def test_each_preset_learns_and_is_restored_from_its_weights(preset):
    histograms, labels = planted_histograms()
    quick = {"epochs": 15, "batch_size": 10, "learning_rate": 0.01, "dropout": 0.2}
    model = Lolcat(**PRESETS[preset] | quick | {"search": 2 * ("search" in PRESETS[preset])})
    model.fit(histograms[:20], labels[:20], validation=(histograms[20:30], labels[20:30]))
    assert model.score(histograms[30:], labels[30:]) >= 0.9
    again = Lolcat(**model.get_params()).restore(model.classes_, model.weights())
    np.testing.assert_array_equal(again.predict_proba(histograms), model.predict_proba(histograms))


def test_dropped_snippets_stay_out_of_batch_normalisation():
    network = Lolcat(epochs=1).fit(*planted_histograms()).trainer_.network.train()
    inputs = torch.randn(4, 6, 16, generator=torch.Generator().manual_seed(0))
    present = (torch.arange(6) < 4).expand(4, 6)
    torch.testing.assert_close(network(inputs, present), network(inputs[:, :4]))


def test_without_attention_snippets_weigh_alike():
    histograms, labels = planted_histograms()
    model = Lolcat(epochs=15, attention=False).fit(histograms, labels)
    assert model.score(histograms, labels) > 0.9
    np.testing.assert_allclose(model.attention_weights(histograms), np.full((40, 1, 12), 1 / 12))


def test_integrated_gradients_equal_captums_and_sum_to_the_change_in_the_logit():
    from captum.attr import IntegratedGradients

    histograms, labels = planted_histograms()
    model = Lolcat(epochs=15).fit(histograms, labels)
    shares, rise = integrated_gradients(model, histograms[1], "late")
    start, end = (model.trainer_.standardise(torch.tensor(k * histograms[1:2])) for k in (0, 1))
    network = model.trainer_.network
    peer = IntegratedGradients(network).attribute(end, start, target=1, n_steps=1000)
    np.testing.assert_allclose(shares, peer[0].sum(dim=1), atol=0.002 * abs(rise))
    assert shares.sum() == pytest.approx((network(end) - network(start))[0, 1].item(), rel=0.005)


def test_a_barycentre_lies_between_its_histograms_instead_of_mixing_them():
    found = barycentres(np.eye(4), np.array([1.0, 3.0, 20.0, 22.0]), 2)
    assert sorted(set(found["interval"])) == [2, 21]


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_mlp_finds_a_rare_class(n_classes):
    rng = np.random.default_rng(0)
    labels = np.tile(np.r_[np.arange(n_classes), np.zeros(7, int)], 18)
    counts = rng.poisson(5 + 10 * np.eye(8)[labels])
    model = Mlp(search=3, epochs=30)
    model.fit(counts[:60], labels[:60], validation=(counts[60:120], labels[60:120]))
    assert np.mean(model.predict(counts[120:])[labels[120:] == 1] == 1) > 0.8


@pytest.fixture(scope="module")
def mice(tmp_path_factory):
    lake = spikelake.open(tmp_path_factory.mktemp("mice") / "lake")
    trials = pd.DataFrame({"start_time": np.arange(0, 60, 3.0), "direction": [0, 90] * 10})
    trials["stop_time"] = trials["start_time"] + 2
    lake.add([planted_session(seed, tuple(SHAPES) * 5, trials=trials) for seed in range(3)])
    label_with_truth(lake)
    lake.label("sign", sql="SELECT unit_id, if(label = 'E', 'E', 'I') AS label FROM labels")
    return lake


def test_one_command_compares_the_models_on_shared_splits(mice, tmp_path, run):
    quick = ["splits=3", "mlp.search=0", "mlp.epochs=20", "lolcat.epochs=20", "celltype.epochs=5"]
    options = [word for setting in [*quick, "merge=sign"] for word in ("--set", setting)]
    (tmp_path / "statistics.csv").write_text("statistic,mean\ncv,0.3\nisi_rate,0.9\nisi_std,0.5")
    said = run(mice, "compare", tmp_path / "out", *options, "--against", tmp_path)
    assert "60 units in 4 classes, 3 splits with subjects held out" in said
    table = {path.stem: pd.read_csv(path) for path in tmp_path.glob("out/*.csv")}
    summary = table["summary"].set_index("model")["balanced_accuracy"]
    assert list(summary.index) == ["logreg", "celltype", "lolcat", "mlp", "shuffled"]
    assert summary["shuffled"] < 0.5 < summary[:4].min()
    scores = table["scores"].pivot_table("value", ["metric", "model"], "split")
    assert (scores.loc["merged_balanced_accuracy"].loc["logreg"] > 0.9).all()
    anova = stats.f_oneway(*scores.loc["balanced_accuracy"].to_numpy())
    assert table["tests"]["p"][0] == pytest.approx(anova.pvalue)
    assert len(table["tests"]) == 1 + 10
    alone = table["statistics"].set_index("statistic")["mean"]
    assert len(alone) == 17
    assert alone["cv"] > 0.9 > 0.5 > alone["isi_rate"]  # The classes differ in regularity alone.
    assert table["spearman"]["rho"][0] < -0.4
    assert len(list(tmp_path.glob("out/*.png"))) == 7
    assert "MODEL.NAME" in run(mice, "compare", tmp_path, "--set", "epochs=3", fails=True)


def test_a_comparison_replaces_no_file(mice, tmp_path):
    (tmp_path / "scores.csv").write_text("mine")
    with pytest.raises(SpikelakeError, match="Name a new folder"):
        mice.compare(tmp_path, "logreg")
    assert (tmp_path / "scores.csv").read_text() == "mine"


def test_fine_labels_merge_only_into_classes_that_hold_them_whole(mice):
    with pytest.raises(SpikelakeError, match="the units of I do not have exactly one class"):
        mice.fit("logreg", labels="sign", merge="cell_class")


def test_a_fitted_lolcat_is_explained(mice, tmp_path):
    mice.fit("lolcat", epochs=30, splits=1)
    # Compiling UMAP would take far longer than running it on so few units.
    script = "import spikelake.cli; spikelake.cli.main()"
    command = [sys.executable, "-c", script, "explain", "lolcat", tmp_path, "--umap", "--lake"]
    subprocess.run([*command, mice.path], check=True, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    table = {path.stem: pd.read_csv(path) for path in tmp_path.glob("*.csv")}
    assert {path.stem for path in tmp_path.glob("*.png")} == set(table) - {"heads"}
    attention = table["attention"].groupby(["unit_id", "head"])["attention"]
    np.testing.assert_allclose(attention.sum(), np.ones(20 * 4), rtol=1e-5)
    stored = mice.sql("FROM attended_snippets").groupby(["unit_id", "head"])["attention"].max()
    np.testing.assert_allclose(stored[attention.max().index], attention.max(), rtol=1e-4)
    by_unit = table["integrated_gradients"].groupby("unit_id")
    sums = by_unit["attribution"].sum()
    np.testing.assert_allclose(sums, by_unit["logit_change"].first(), rtol=0.01, atol=0.02)
    confidence = table["confidence"].groupby("snippets")["probability"].mean()
    assert confidence[20] > confidence[1]
    assert set(table["recall_by_direction"]["direction"]) == {0, 90}
    assert table["head_decoding"]["recall"].mean() > 0.6
    spans = table["fingerprints"].groupby("label")["interval"].std()
    assert spans["E"] > 2 * spans["VIP"]  # Irregular against regular.
    assert set(table["umap"]["unit_id"]) == set(sums.index)


def test_the_papers_rules_leave_out_sparse_units(lake):
    lake.add([planted_session(seed) for seed in range(3)])
    label_with_truth(lake)
    trains = {"slow": np.arange(6) / 10, "thin": np.arange(0, 90, 0.6), "fine": np.arange(180) / 2}
    lake.add(Session("new", trains, observed=[(0, 90)]))
    lake.fit("logreg", inclusion="paper")
    assert rows(lake, "SELECT unit_id FROM predictions WHERE NOT held_out") == [("local/new/fine",)]


@pytest.fixture(scope="module")
def bucket(shared, tmp_path_factory):
    """The sample of the Allen bucket, whose spikes are synthetic."""
    lake = spikelake.open(tmp_path_factory.mktemp("bucket") / "lake")
    files = (shared / "samples/allen-bucket").glob("visual-coding-*/**/*[12].nwb")
    lake.ingest(list(files), dataset="allen")
    return lake


def labelled(modality):
    return f"modality = '{modality}' AND unit_id IN (SELECT unit_id FROM labels)"


@pytest.mark.parametrize(("modality", "n_labelled"), [("ecephys", 10), ("calcium", 17)])
@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("logreg", {}),
        ("mlp", {"search": 0, "epochs": 5}),
        ("lolcat", {"epochs": 2}),
        ("celltype", {"epochs": 2}),
    ],
)
def test_allen_sessions_run_through_every_model(bucket, modality, n_labelled, model, settings):
    name = f"{model} {modality}"
    bucket.fit(model, name=name, where=labelled(modality), splits=1, **settings)
    assert value(bucket, f"SELECT n_units FROM models WHERE model = '{name}'") >= n_labelled
    query = f"SELECT list_sum(map_values(probabilities)) FROM predictions WHERE model = '{name}'"
    sums = np.ravel(rows(bucket, query))
    assert len(sums) >= n_labelled
    np.testing.assert_allclose(sums, 1)


def test_training_on_one_stimulus_or_both_is_tested_on_each(lake):
    """The classes swap their firing between the stimuli, so what one teaches fails on the other."""
    trials = {"start_time": [0, 60], "stop_time": [60, 120], "stimulus_name": ["gratings", "movie"]}
    first, second = planted_trains(0, ["E", "VIP"] * 5), planted_trains(1, ["VIP", "E"] * 5)
    trains = [np.r_[early, late + 60] for early, late in zip(first, second, strict=True)]
    units = pd.DataFrame({"truth": ["E", "VIP"] * 5})
    lake.add(Session("day", trains, units=units, trials=pd.DataFrame(trials), observed=[(0, 120)]))
    label_with_truth(lake)
    query = "SELECT avg(value) FROM model_scores WHERE stimulus IS NOT NULL GROUP BY stimulus ORDER BY stimulus"
    lake.fit("logreg", stimulus="gratings", test_stimulus="movie")
    assert rows(lake, query) == [(1,), (0,)]
    lake.fit("logreg", stimulus="movie", test_stimulus="gratings")
    assert rows(lake, query) == [(0,), (1,)]


@pytest.mark.parametrize("modality", ["ecephys", "calcium"])
def test_allen_sessions_run_through_the_mixed_task(bucket, modality):
    both = ["drifting_gratings", "natural_movie_three"]
    options = {"where": labelled(modality), "inclusion": "paper", "splits": 1, "epochs": 2}
    bucket.fit("lolcat", name=modality, stimulus=both, **options)
    query = f"SELECT stimulus FROM model_scores WHERE model = '{modality}' AND stimulus NOT NULL"
    assert [stimulus for (stimulus,) in rows(bucket, query)] == both
