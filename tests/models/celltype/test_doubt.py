"""The recommended model: its accuracy, what it does without some inputs, and its doubt."""

import shutil

import numpy as np
import pandas as pd
import pytest

import spikelake
from spikelake import Session, SpikelakeError
from spikelake.models.celltype import Celltype
from spikelake.models.celltype.estimators.descriptors import WIDTHS, Curves, describe
from tests.support import label_with_truth, planted_session, rows, value


@pytest.mark.parametrize(
    ("scheme", "settings", "floor"),
    [
        ("cell_class", {}, 0.945),
        ("cell_class", {"inputs": "spikes"}, 0.85),
        ("v1_type", {}, 0.83),
        ("v1_type", {"inputs": "spikes"}, 0.60),
    ],
)
def test_celltype_is_accurate_and_calibrated_on_the_simulated_network(
    network, scheme, settings, floor
):
    # The goals are 95, 85, 83 and 60 to the nearest point.
    network.fit("celltype", labels=scheme, inclusion="paper", **settings)
    table = network.sql("""
        SELECT known.label, p.label = known.label AS correct, probability,
               list_contains(label_set, known.label) AS covered
        FROM predictions p JOIN model_units known USING (model, unit_id) WHERE held_out""")
    assert value(network, "SELECT n_units FROM models") == 3017
    card = dict(rows(network, "SELECT metric, value FROM model_cards WHERE label IS NULL"))
    gaps = (table["probability"] - table["correct"]).groupby(table["probability"] // 0.1).sum()
    assert table.groupby("label")["correct"].mean().mean() == pytest.approx(
        card["balanced_accuracy"]
    )
    assert gaps.abs().sum() / len(table) == pytest.approx(card["calibration_error"], abs=1e-3)
    assert table["covered"].mean() == pytest.approx(card["coverage"])
    by_class = "SELECT label, value FROM model_cards WHERE metric = 'coverage' AND label NOT NULL"
    covered = table.groupby("label")["covered"].mean().to_dict()
    assert dict(rows(network, by_class)) == pytest.approx(covered)
    assert card["balanced_accuracy"] >= floor
    assert card["coverage"] >= 0.87
    assert "inputs" in settings or card["calibration_error"] <= 0.05


@pytest.fixture(scope="module")
def network(v1, tmp_path_factory):
    return spikelake.open(shutil.copytree(v1.path, tmp_path_factory.mktemp("network") / "lake"))


def planted_rows(seed, stimulus="gratings", families=("spikes", "population", "responses")):
    """A unit's own spikes hint at its class, and the other families give it away."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=300)
    strength = {"spikes": 0.1, "population": 1.0, "responses": 1.0}
    values = {n: rng.normal(strength[n] * labels[:, None], 1, (300, WIDTHS[n])) for n in families}
    return describe(values, stimulus), labels


def test_without_a_family_the_model_is_less_sure_and_its_sets_still_cover():
    model = Celltype(width=32, epochs=20).fit(*planted_rows(0))
    whole, labels = planted_rows(1)
    assert model.score(whole, labels) > 0.97
    said = model.assess(planted_rows(1, families=["spikes"])[0])
    right = said.probabilities.argmax(axis=1) == labels
    assert 0.55 < right.mean() < 0.8
    assert said.probabilities.max(axis=1).mean() == pytest.approx(right.mean(), abs=0.1)
    assert said.plausible[np.arange(300), labels].mean() > 0.85
    assert said.plausible.sum(axis=1).mean() > 1.2


def test_responses_to_another_stimulus_are_ignored_and_a_seed_repeats_the_fit():
    first, second = (Celltype(width=8, epochs=2).fit(*planted_rows(0)) for _ in range(2))
    without = first.predict_proba(planted_rows(1, families=["spikes", "population"])[0])
    np.testing.assert_array_equal(second.predict_proba(planted_rows(1, "odours")[0]), without)
    assert not np.allclose(first.predict_proba(planted_rows(1)[0]), without)


def test_curves_are_averaged_by_overlap_around_what_is_missing():
    curves = Curves(np.array([[1, 3, np.nan, 7]]), np.array([0.5, 1.5, 2.5, 3.5]))
    np.testing.assert_allclose(
        curves.between(np.array([0, 1.5, 3.5, 4, 5])), [[5 / 3, 5, 7, np.nan]]
    )


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    lake = spikelake.open(tmp_path_factory.mktemp("fitted") / "lake")
    lake.add([planted_session(seed, ("E", "PV", "SST", "VIP") * 4) for seed in range(4)])
    label_with_truth(lake, where="session_id <> 'local/day3'")
    pacemaker = np.arange(0, 60, 0.004) + np.random.default_rng(0).uniform(0, 1e-4, 15_000)
    lake.add(Session("odd", [pacemaker]))
    return lake, lake.fit("celltype", epochs=15)


def test_a_unit_unlike_the_training_data_is_unknown(fitted):
    lake, report = fitted
    unknown = "SELECT unit_id, probability FROM cell_types WHERE label = 'unknown'"
    assert rows(lake, unknown) == [("local/odd/0", None)]
    assert any("unknown for 1 unit" in note for note in report.notes)
    typed = (
        "SELECT count(*) FROM cell_types JOIN units USING (unit_id) WHERE label = (extra->>'truth')"
    )
    assert value(lake, typed) >= 62


def test_a_small_population_is_not_read(fitted):
    lake, _ = fitted
    lake.fit("celltype", name="alone", epochs=15, inputs="spikes")
    query = "SELECT probability FROM predictions WHERE model = '{}' ORDER BY unit_id"
    assert rows(lake, query.format("alone")) == rows(lake, query.format("celltype"))


def test_the_nearest_embeddings_are_of_the_same_class(fitted):
    query = """
        WITH e AS (FROM unit_embeddings JOIN units USING (unit_id) WHERE model = 'celltype')
        SELECT a.extra->>'truth',
               arg_min(b.extra->>'truth', list_distance(a.embedding, b.embedding))
        FROM e a JOIN e b ON a.unit_id <> b.unit_id
        WHERE a.session_id = 'local/day3' GROUP BY a.unit_id, 1"""
    assert sum(own == nearest for own, nearest in rows(fitted[0], query)) >= 15


def test_an_exported_model_gives_the_same_answers_in_another_lake(fitted, lake, tmp_path, run):
    source, file = fitted[0], tmp_path / "model.zip"
    run(source, "export-model", "celltype", file)
    lake.add(planted_session(3, ("E", "PV", "SST", "VIP") * 4))
    run(lake, "import-model", file, "--as", "theirs")
    lake.predict("theirs")
    query = """SELECT label, round(probability, 9), label_set FROM predictions
               WHERE model IN ('celltype', 'theirs') AND unit_id LIKE '%day3%' ORDER BY unit_id"""
    assert len(rows(lake, query)) == 16
    assert rows(lake, query) == rows(source, query)
    card = "SELECT * EXCLUDE (model) FROM model_cards WHERE model IN ('celltype', 'theirs')"
    pd.testing.assert_frame_equal(lake.sql(card), source.sql(card))
    assert not lake.status().set_index("name")["stale"]["theirs"]

    assert not rows(lake, "FROM cell_types")
    with pytest.raises(SpikelakeError, match="trained in another lake"):
        lake.use("theirs")
    lake.use("theirs", scope="true")
    assert value(lake, "SELECT count(*) FROM cell_types") == 16

    file.write_bytes(file.read_bytes()[:1000])
    assert "is not a whole model" in run(lake, "import-model", file, fails=True)


def test_marking_neighbours_as_noise_redoes_an_unlabelled_sessions_predictions(lake):
    def session(seed, quality="good"):
        made = planted_session(seed, ("E", "PV", "SST", "VIP") * 6)
        units = made.units.assign(quality=["good"] * 8 + [quality] * 16)
        return Session(made.name, made.spike_times, offsets=made.offsets, units=units)

    lake.add([session(seed) for seed in range(4)])
    label_with_truth(lake, where="session_id <> 'local/day3'")
    lake.fit("celltype", epochs=2)
    query = "SELECT probability FROM predictions WHERE model = '{}' AND unit_id LIKE '%day3/0'"
    before = value(lake, query.format("celltype"))
    lake.add(session(3, "noise"))
    assert lake.status().set_index("name")["stale"]["celltype"]
    lake.predict("celltype")
    lake.fit("celltype", name="fresh", epochs=2)
    assert before != value(lake, query.format("celltype")) == value(lake, query.format("fresh"))
    # These sessions name no subject.
    assert rows(lake, "SELECT DISTINCT split_by FROM models") == [("session",)]
