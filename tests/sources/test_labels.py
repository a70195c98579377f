import pandas as pd
import pytest

import spikelake
from spikelake import Session, SpikelakeError
from spikelake.catalog.sql import Database
from tests.support import rows

LABELS = "SELECT unit_id, label FROM cell_types ORDER BY 1"


@pytest.fixture
def lake(lake):
    lake.add(Session("s", [[1, 2], [1, 3], [1, 4]]))
    return lake


def table(*pairs):
    return pd.DataFrame([(f"local/s/{u}", name) for u, name in pairs], columns=["unit_id", "label"])


def test_a_later_label_corrects_an_earlier_one_and_keeps_the_rest(lake):
    lake.label("kind", table((0, "a"), (1, "b")))
    report = lake.label("kind", table((1, "c")))
    assert rows(lake, LABELS) == [("local/s/0", "a"), ("local/s/1", "c")]
    assert report.notes == ["corrected 1 label: local/s/1"]
    lake.label("kind", table((1, "c")))
    assert lake.version == 3
    lake.label("kind", table((2, "d")), replace=True)
    assert rows(lake, LABELS) == [("local/s/2", "d")]


def test_a_label_is_set_aside_when_its_spikes_change(lake, caplog):
    lake.label("kind", table((0, "a"), (1, "b"), (2, "c")))
    lake.add(Session("s", [[1, 2], [1, 3, 4]]), replace="local/s")
    assert rows(lake, LABELS) == [("local/s/0", "a")]
    assert rows(lake, "SELECT label FROM labels_set_aside ORDER BY 1") == [("b",), ("c",)]
    assert "2 labels set aside" in caplog.text
    lake.label("kind", table((1, "b")))
    assert rows(lake, "SELECT label FROM labels_set_aside") == [("c",)]


def test_a_replacement_succeeds_though_its_version_is_collected_at_once(lake, caplog, monkeypatch):
    def overtaken(database, query):
        monkeypatch.undo()
        other = spikelake.open(lake.path)
        other.add(Session("s", [[5, 6]]), replace="local/s")
        other.gc(keep_days=0, apply=True)
        caplog.clear()
        return database.rows(query)

    lake.label("kind", table((0, "a"), (1, "b")))
    monkeypatch.setattr(Database, "rows", overtaken)
    assert lake.add(Session("s", [[1, 2], [1, 3, 4]]), replace="local/s") == "local/s"
    assert "2 labels set aside" in caplog.text


def test_projects_that_share_a_lake_keep_their_labels_also_when_moved(lake, tmp_path):
    def run(project, *pairs):
        (tmp_path / project).mkdir(exist_ok=True)
        table(*pairs).to_csv(tmp_path / project / "l.csv", index=False)
        (tmp_path / project / "spikelake.toml").write_text(
            'features = []\n[labels.kind]\nfile = "l.csv"'
        )
        lake.run(tmp_path / project / "spikelake.toml")
        return {int(unit_id[-1]): label for unit_id, label in rows(lake, LABELS)}

    run("a", (0, "a"), (1, "a"))
    assert run("b", (2, "b")) == {0: "a", 1: "a", 2: "b"}
    (tmp_path / "a").rename(tmp_path / "moved")
    assert run("b", (2, "c")) == {0: "a", 1: "a", 2: "c"}
    assert run("moved", (1, "a")) == {1: "a", 2: "c"}
    assert run("moved", (0, "d")) == {0: "d", 2: "c"}


def test_unknown_units_are_reported_by_row_and_the_rest_kept(lake, tmp_path):
    (tmp_path / "l.csv").write_text(
        "My labels\n\nUnit ID;Label\nlocal/s/0;Pvalb\n\nlocal/s/9;Sst\n"
    )
    with pytest.raises(SpikelakeError, match=r"l.csv: the lake has no unit 'local/s/9' \(row 6\)"):
        lake.label("cell_class", tmp_path / "l.csv")
    assert rows(lake, LABELS) == [("local/s/0", "PV")]


def test_two_labels_for_one_unit_are_refused(lake):
    with pytest.raises(SpikelakeError, match="local/s/0 is 'a' in row 1 and 'b' in row 3"):
        lake.label("kind", table((0, "a"), (1, "a"), (0, "b")))
    assert not rows(lake, LABELS)


def test_a_users_text_stays_text(lake):
    nasty = "x'); DROP VIEW units; --"
    lake.label(nasty, table((0, nasty), (1, "NA")))
    assert rows(lake, "SELECT scheme, label FROM labels ORDER BY 2") == [
        (nasty, "NA"),
        (nasty, nasty),
    ]


def test_predictions_and_strange_classes_do_not_become_known_cell_classes(lake):
    given = table((0, "PV+"), (1, "unknown"), (2, "E")).assign(
        evidence=["tag", "tag", "prediction"]
    )
    notes = " ".join(lake.label("cell_class", given).notes)
    assert rows(lake, LABELS) == [("local/s/0", "PV")]
    assert "skipped unknown (rows 2)" in notes
    assert "1 row whose evidence is a prediction" in notes
