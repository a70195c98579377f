import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.metrics import balanced_accuracy_score, f1_score

import spikelake
from spikelake import Session, SpikelakeError
from tests.support import label_with_truth, planted_session, planted_trains, rows, value

SERVED = "SELECT model, count(*) FROM cell_types WHERE evidence = 'prediction' GROUP BY ALL"
ACCURACY = (
    "SELECT avg((label = (extra->>'truth'))::INT) FROM predictions JOIN units USING (unit_id)"
)


@pytest.fixture
def lake(lake):
    """Three labelled mice, and a fourth without labels."""
    for seed in range(4):
        lake.add(planted_session(seed))
    label_with_truth(lake, where="session_id <> 'local/day3'")
    return lake


@pytest.mark.parametrize(("model", "settings"), [("logreg", {}), ("lolcat", {"epochs": 30})])
def test_a_fit_scores_predicts_and_can_be_used_later(lake, model, settings):
    lake.fit(model, **settings)
    assert rows(lake, "SELECT held_out, count(*) FROM predictions GROUP BY 1 ORDER BY 1") == [
        (False, 8),
        (True, 24),
    ]
    assert rows(lake, "SELECT DISTINCT split_by FROM model_scores") == [("subject",)]
    assert value(lake, ACCURACY) > 0.8
    assert rows(lake, SERVED) == [(model, 8)]

    # The same spikes as the fourth mouse's, so the stored model must give the same answers.
    lake.add(planted_session(3, excluded=[(70, 71)]))
    later = spikelake.open(lake.path)
    assert "fit up to date" in later.fit(model, **settings).results[0]
    query = "SELECT probability FROM predictions WHERE unit_id LIKE 'local/{}/%' ORDER BY unit_id"
    assert rows(later, query.format("day3-2")) == rows(later, query.format("day3"))
    assert {path.suffix for path in Path(lake.path).rglob("*.*")} == {".json", ".parquet", ".zarr"}


def test_scores_are_those_of_the_held_out_predictions(lake):
    lake.label("noise", sql="SELECT unit_id, hash(unit_id) % 2 AS label FROM units")
    lake.fit("logreg", labels="noise", split_by="unit")
    table = lake.sql("""SELECT fold, known.label AS truth, p.label AS guess
                        FROM model_units known JOIN predictions p USING (unit_id)""")
    scores = lake.sql("FROM model_scores WHERE metric = 'balanced_accuracy' ORDER BY split")
    expected = [
        balanced_accuracy_score(own["truth"], own["guess"]) for _, own in table.groupby("fold")
    ]
    assert scores["value"].tolist() == pytest.approx(expected)
    f1 = lake.sql("FROM model_scores WHERE metric = 'macro_f1' ORDER BY split")["value"]
    assert f1.tolist() == pytest.approx(
        [f1_score(own["truth"], own["guess"], average="macro") for _, own in table.groupby("fold")]
    )
    pooled = value(lake, "SELECT balanced_accuracy FROM models")
    assert pooled == pytest.approx(balanced_accuracy_score(table["truth"], table["guess"]))
    assert pooled < 0.75


def test_changed_labels_make_a_fit_stale_but_never_remove_it(lake):
    lake.fit("logreg")
    trained_at = value(lake, "SELECT lake_version FROM models")
    label_with_truth(lake)
    assert lake.status().set_index("name")["stale"]["logreg"]
    assert value(lake, "SELECT count(*) FROM predictions") == 32
    assert value(spikelake.open(lake.path, at=trained_at), "SELECT count(*) FROM labels") == 24
    lake.fit("logreg")
    assert rows(lake, "SELECT count(*), count_if(held_out) FROM predictions") == [(32, 32)]
    assert not lake.status().set_index("name")["stale"]["logreg"]


def test_a_prediction_never_replaces_a_known_label(lake):
    lake.fit("logreg")
    lake.label("cell_class", sql="SELECT 'local/day3/0' AS unit_id, 'VIP' AS label")
    query = "SELECT label, model FROM cell_types WHERE unit_id = 'local/day3/0'"
    assert rows(lake, query) == [("VIP", None)]


def test_the_first_fit_serves_until_another_is_chosen(lake):
    lake.fit("logreg")
    lake.fit("logreg", name="Ann's", c=0.1)
    assert rows(lake, SERVED) == [("logreg", 8)]
    lake.use("Ann's")
    lake.fit("logreg", c=10)
    assert rows(lake, SERVED) == [("Ann's", 8)]


def test_a_model_serves_only_in_its_scope_and_refuses_another_modality(lake):
    lake.fit("logreg")
    lake.add(planted_session(8), dataset="other")
    lake.add(planted_session(9, modality="calcium"))
    assert lake.use("logreg", scope="true").notes == [
        "logreg has no prediction for 8 units in its scope: run `spikelake predict logreg`",
        "logreg has no prediction for 8 units in its scope: it judges only ecephys",
    ]
    assert not lake.use("logreg").notes
    report = lake.predict("logreg")
    assert "by subject (chance 0.250)" in report.results[-1]
    notes = " ".join(report.notes)
    assert "cannot judge 8 units of calcium" in notes
    assert "leaves out 8 predictions" in notes
    assert rows(lake, SERVED) == [("logreg", 8)]
    lake.use("logreg", scope="true")
    lake.fit("logreg", c=10)
    assert rows(lake, SERVED) == [("logreg", 16)]
    with pytest.raises(SpikelakeError, match="trained on ecephys"):
        lake.predict("logreg", where="modality = 'calcium'")
    with pytest.raises(SpikelakeError, match="cell_types"):
        lake.use("logreg", scope="unit_id IN (SELECT unit_id FROM cell_types)")


def test_a_model_that_lacks_a_class_serves_only_with_an_explicit_scope(lake):
    report = lake.fit("logreg", where="(extra->>'truth') <> 'E'")
    assert "has never seen E" in report.notes[-1]
    assert not rows(lake, SERVED)
    with pytest.raises(SpikelakeError, match="--scope"):
        lake.use("logreg")
    lake.use("logreg", scope="(extra->>'truth') = 'PV'")
    assert rows(lake, SERVED) == [("logreg", 2)]


def test_predictions_accumulate_and_skip_units_without_an_interval(lake):
    lake.fit("logreg")
    lake.add(Session("new", [*planted_trains(7, ["E", "PV"]), []]))
    lake.predict("logreg", where="source_unit_id = '0'")
    assert "no interval" in lake.predict("logreg", where="source_unit_id <> '0'").notes[0]
    assert value(lake, "SELECT count(*) FROM predictions WHERE unit_id LIKE 'local/new/%'") == 2
    assert lake.predict("logreg").results == ["logreg: predictions up to date"]


def test_too_few_units_are_fitted_unscored_with_the_reason(lake):
    label_with_truth(lake, "few", "session_id = 'local/day0'")
    lake.fit("logreg", labels="few")
    assert "E has 2 units" in value(lake, "SELECT unscored_reason FROM models")
    assert rows(lake, "SELECT count(*), count_if(held_out) FROM predictions") == [(32, 0)]
    assert value(lake, "SELECT count_if(in_training) FROM predictions") == 8
    assert not rows(lake, "FROM model_scores")


def test_a_model_gets_its_own_features_when_the_usual_name_has_others(lake):
    lake.compute("iei_histograms", bins=8)
    lake.fit("lolcat", epochs=1)
    assert lake.array("iei_histograms", "local/day0").sizes["bin"] == 8
    assert lake.tables()["name"].str.fullmatch("iei_histograms_[0-9a-f]{8}").sum() == 1


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("locat", {}, "Did you mean 'lolcat'"),
        ("logreg", {"labels": "cellclass"}, "Did you mean 'cell_class'"),
        ("lolcat", {"epoch": 3}, "Did you mean 'epochs'"),
        ("logreg", {"where": "source_unit_id = '0'"}, "needs two classes"),
    ],
)
def test_mistakes_are_explained(lake, model, options, message):
    with pytest.raises(SpikelakeError, match=message):
        lake.fit(model, **options)


def test_a_model_of_interneurons_serves_by_no_indirect_route(lake):
    lake.fit("logreg")
    lake.use("logreg", scope="true")
    lake.fit("logreg", where="(extra->>'truth') <> 'E'")
    assert not rows(lake, SERVED)
    label_with_truth(lake, "cre", where="(extra->>'truth') <> 'E'")
    assert "has never seen E" in str(lake.fit("logreg", name="cre", labels="cre").notes)
    assert not rows(lake, SERVED)


def test_a_condition_on_trials_reads_no_file(lake, tmp_path):
    (tmp_path / "private.txt").write_text("private")
    lake.add(planted_session(9, trials={"start_time": [0], "stop_time": [30]}))
    condition = f"(SELECT content FROM read_text('{tmp_path / 'private.txt'}')) = 'private'"
    with pytest.raises(SpikelakeError, match="Permission Error"):
        lake.compute("spike_stats", name="peek", trials=condition)


def test_a_label_with_dollar_signs_is_drawn_as_text(lake, tmp_path):
    odd = r"if((extra->>'truth') = 'E', '$\nope$', 'other')"
    lake.label("odd", sql=f"SELECT unit_id, {odd} AS label FROM units")
    lake.fit("logreg", labels="odd", figures=tmp_path / "fit")
    lake.compare(tmp_path / "compared", "logreg", labels="odd", splits=2)
    assert (tmp_path / "fit/logreg-confusion.png").read_bytes().startswith(b"\x89PNG")
    assert list(tmp_path.glob("compared/*.png"))


PREDICT = """
import sys, spikelake
print(spikelake.open(sys.argv[1]).predict("logreg").results[-1])
print(spikelake.open(sys.argv[1]).predict("celltype").results[-1])
print(sorted({"torch", "sklearn", "scipy.stats", "scipy.optimize"} & set(sys.modules)))
"""


def test_a_new_session_needs_no_training_library_and_no_other_sessions_results(lake):
    lake.fit("logreg")
    lake.fit("celltype", epochs=1, width=8, splits=1, inputs="spikes")
    others = (
        "SELECT path FROM files WHERE session_id NOT NULL AND name NOT IN ('sessions', 'units')"
    )
    paths = [Path(path) for (path,) in rows(lake, others)]
    lake.add(planted_session(7))
    lake.compute()
    for path in paths:
        path.rename(f"{path}.hidden")
    said = subprocess.check_output([sys.executable, "-c", PREDICT, lake.path], text=True)
    assert [line.split(";")[0] for line in said.splitlines()] == [
        "logreg: predicted 8 units in 1 session",
        "celltype: predicted 8 units in 1 session",
        "[]",
    ]


def test_a_blank_condition_neither_removes_all_nor_lets_a_partial_model_serve(lake):
    lake.label("cell_class", sql="FROM labels WHERE label <> 'E'", replace=True)
    lake.fit("logreg")
    with pytest.raises(SpikelakeError, match="--where is empty"):
        lake.remove(where=" ")
    with pytest.raises(SpikelakeError, match="--scope"):
        lake.use("logreg", scope="")
    assert "The values of dataset are: local" in str(lake.use("logreg", scope="dataset = 'locl'"))
    for mistyped in (lake.predict, lake.fit):
        with pytest.raises(SpikelakeError, match="The values of dataset are: local"):
            mistyped("logreg", where="dataset = 'locl'")


def test_a_missing_optuna_is_met_before_any_training(lake, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    version = lake.version
    with pytest.raises(SpikelakeError, match="needs Optuna"):
        lake.compare(tmp_path / "compared", "mlp")
    assert lake.version == version
