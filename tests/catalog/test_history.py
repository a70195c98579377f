import hashlib

import pandas as pd
import pytest

import spikelake
from spikelake import Session, SpikelakeError
from spikelake.cli import main
from tests.support import label_with_truth, planted_session, rows, value, write_phy

EVERYTHING = (
    "FROM units JOIN spike_stats USING (unit_id) JOIN cell_types USING (unit_id) ORDER BY unit_id"
)


@pytest.fixture
def lake(lake):
    lake.add([planted_session(seed) for seed in range(4)])
    label_with_truth(lake, where="session_id <> 'local/day3'")
    lake.fit("logreg")
    lake.tag("figure 2")
    return lake


def test_a_tag_gives_the_same_rows_for_good_and_never_moves(lake):
    before = rows(lake, EVERYTHING)
    lake.remove("local/day0", "logreg")
    lake.gc(keep_days=0, apply=True)
    assert rows(spikelake.open(lake.path, at="figure 2"), EVERYTHING) == before
    with pytest.raises(SpikelakeError, match="already names version 5"):
        lake.tag("figure 2")
    with pytest.raises(SpikelakeError, match="Did you mean 'figure 2'"):
        spikelake.open(lake.path, at="figure2")
    with pytest.raises(SpikelakeError, match="look like a version"):
        lake.tag("12")


def test_restore_brings_back_everything_as_a_new_version(lake):
    before = rows(lake, EVERYTHING)
    lake.add(planted_session(9), replace="local/day1")
    lake.remove("cell_class", "feature:spike_stats", where="subject_id = 'mouse2'")
    removed = lake.version
    lake.restore("figure 2")
    assert (rows(lake, EVERYTHING), lake.version) == (before, removed + 1)
    assert lake.diff("figure 2").empty
    assert not lake.status().set_index("name")["stale"]["logreg"]
    assert value(spikelake.open(lake.path, at=removed), "SELECT count(*) FROM sessions") == 3
    assert rows(lake, "FROM tags") == [("figure 2", 5)]


def test_removing_the_serving_model_hands_over_to_the_next(lake):
    lake.fit("logreg", name="local", c=3)
    lake.remove("logreg")
    assert rows(lake, "SELECT DISTINCT model FROM cell_types WHERE model IS NOT NULL") == [
        ("local",)
    ]
    with pytest.raises(SpikelakeError, match="Say which: dataset:local, model:local"):
        lake.remove("local")


def test_diff_lists_units_labels_predictions_and_features_that_moved(lake):
    old = lake.session("local/day3")
    trains = {"0": old["3"], **{unit: old[unit] for unit in "123456"}, "new": old["7"]}
    lake.add(Session("x", trains, observed=[(0, 60)]), replace="local/day3")
    lake.predict("logreg")
    lake.label("cell_class", pd.DataFrame({"unit_id": ["local/day0/0"], "label": ["VIP"]}))
    changes = lake.diff("figure 2")

    def of(what):
        return sorted(map(tuple, changes[changes["what"] == what][["change", "id"]].to_numpy()))

    moved = [("added", "local/day3/new"), ("changed", "local/day3/0"), ("removed", "local/day3/7")]
    assert of("unit") == of("prediction") == moved
    assert changes[changes["what"] == "label"][["before", "after"]].to_numpy().tolist() == [
        ["E", "VIP"]
    ]
    assert changes[changes["name"] == "spike_stats.cv"]["id"].tolist() == ["local/day3/0"]
    assert lake.diff()["what"].tolist() == ["label"]


def test_why_traces_a_prediction_to_files_checksums_parameters_and_people(lake, tmp_path):
    folder = write_phy(tmp_path / "day9", {4: range(0, 900_000, 3001)})
    lake.ingest(folder, subject="m9")
    lake.predict("logreg")
    trace = lake.why("local/day9/4", "cell_types")
    assert list(trace["what"].unique()) == ["model logreg", "local/day9", "predictions of logreg"]
    digest = hashlib.sha256((folder / "spike_times.npy").read_bytes()).hexdigest()
    assert (
        trace.set_index("source")["checksum"][str(folder / "spike_times.npy")] == f"sha256 {digest}"
    )
    assert '"subject":"m9"' in trace["parameters"].iloc[1]
    assert set(trace["code_version"]) == {spikelake.__version__}
    assert set(trace["author"]) == {value(lake, "SELECT max(author) FROM runs")}
    assert "labels in cell_class" in lake.why("local/day0/0")["what"].tolist()


def test_status_says_why_things_are_stale(lake, tmp_path):
    lake.ingest(write_phy(tmp_path / "day9", {4: [1, 2]}), dataset="mine")
    write_phy(tmp_path / "day9", {4: [1, 2, 3]})
    found = lake.status().set_index("name")["detail"]
    assert "files have changed since ingest: mine/day9" in found["mine"]
    assert found["spike_stats"] == "1 session to compute: new or replaced"


def test_the_commands_show_history(lake, capsys):
    def output(*arguments):
        main([*arguments, "--lake", lake.path])
        return capsys.readouterr().out

    assert "undoes this" in output("remove", "local/day3")
    assert "figure 2" in output("log")
    assert "local/day3/0" in output("diff", "figure 2")
    assert "local/day3/7" in output("diff", "--all")
    assert "refractory_period" in output("why", "local/day0/0", "spike_stats")
    assert "Add --apply" not in output("gc")
    assert "holds what version 5 did" in output("restore", "figure 2")
    assert "all sound" in output("verify")
    assert "deleted the tag" in output("tag", "figure 2", "--delete")


def test_a_report_describes_the_data_of_a_fit_though_they_have_left(tmp_path):
    lake = spikelake.open(tmp_path / "simulated")
    lake.add([planted_session(seed, modality="simulation") for seed in range(4)])
    label_with_truth(lake)
    lake.fit("logreg")
    lake.remove("local/day0")
    lake.report("logreg", output=tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "32 units in 4 sessions of the data set local (a simulation)" in text
