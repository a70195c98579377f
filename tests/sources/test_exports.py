import csv

import duckdb
import numpy as np
import pandas as pd
import pynwb
import pytest

import spikelake
from spikelake import Session, SpikelakeError, TimeSeries
from tests.support import SHAPES, planted_trains, rows, value, visual_session, write_phy


def round_trip(lake, session_id, tmp_path, **options):
    lake.export(tmp_path / "out.nwb", session=session_id)
    assert not pynwb.validate(path=tmp_path / "out.nwb")
    other = spikelake.open(tmp_path / "other")
    other.ingest(tmp_path / "out.nwb", **options)
    before, after = lake.session(session_id), other.session("local/out")
    assert after.spike_times.tobytes() == before.spike_times.tobytes()
    for ours, theirs in zip(before.trains.arrays, after.trains.arrays, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    return before, after


def test_a_real_session_goes_to_valid_nwb_and_back_with_its_results(alm, tmp_path):
    lake, name = alm[0], "alm/sub-anm372904_ses-20170619"
    before, after = round_trip(lake, name, tmp_path)
    assert (after.unit_names, after.subject_id) == (before.unit_names, before.subject_id)
    pd.testing.assert_frame_equal(
        after.trials[["start_time", "stop_time", "type"]],
        before.trials[["start_time", "stop_time", "type"]],
    )
    expected = lake.sql(f"""SELECT cv2, label FROM units JOIN spike_stats USING (unit_id)
        JOIN cell_types USING (unit_id) WHERE session_id = '{name}' ORDER BY unit_index""")
    with pynwb.NWBHDF5IO(tmp_path / "out.nwb") as reader:
        units = reader.read().units
        assert units["cv2"][:].tolist() == expected["cv2"].tolist()
        assert units["projection"][:].tolist() == expected["label"].tolist()
        assert units["isi_median"].description.endswith("[s]")


def test_every_feature_and_a_waveform_go_to_nwb(lake, tmp_path):
    name = lake.add(visual_session())
    lake.compute()
    before, after = round_trip(lake, name, tmp_path)
    np.testing.assert_array_equal(after.waveforms, before.waveforms)


def test_an_awkward_session_goes_to_nwb_and_back(lake, tmp_path):
    session = Session(
        "s",
        {"a/b": [0.1, 1 / 3], "silent": [], "7": [2.0]},
        units={
            "id": [1, 2, 3],
            "a/b": ["x", None, "é"],
            "tags": [[1], None, [2, 3]],
            "x": 1,
            "x_index": 2,
        },
        observed=[[(0, 3)], [], [(0, 1), (1.5, 3)]],
        excluded=[(0.2, 0.3)],
        series={"speed": TimeSeries([1.0, 2.0, 4.0], rate=2, unit="cm/s")},
        modality="calcium",
        frame_rate=30,
    )
    _, after = round_trip(lake, lake.add(session), tmp_path, series=["speed"])
    speed = after.series["speed"]
    assert (speed.values.tolist(), speed.times.tolist(), speed.unit) == (
        [1, 2, 4],
        [0, 0.5, 1],
        "cm/s",
    )
    assert (after.modality, after.frame_rate, len(after.trials)) == ("calcium", 30, 0)
    with pytest.raises(SpikelakeError, match="--overwrite"):
        lake.export(tmp_path / "out.nwb")
    with pytest.raises(SpikelakeError, match="Did you mean 'speed'"):
        lake.ingest(tmp_path / "out.nwb", series=["sped"])


def test_the_tables_go_to_one_duckdb_file(alm, tmp_path):
    alm[0].export(tmp_path / "lab.duckdb")
    query = "SELECT label, avg(cv2) FROM cell_types JOIN spike_stats USING (unit_id) GROUP BY 1 ORDER BY 1"
    with duckdb.connect(tmp_path / "lab.duckdb", read_only=True) as connection:
        assert dict(connection.sql(query).fetchall()) == pytest.approx(dict(rows(alm[0], query)))
        comments = connection.sql(
            "SELECT comment FROM duckdb_columns() WHERE column_name = 'firing_rate'"
        )
        assert comments.fetchall() == [("Spikes over observed time [Hz]",)]
    assert [path.name for path in tmp_path.iterdir()] == ["lab.duckdb"]


def test_a_formula_stays_text_in_csv_and_is_exact_in_parquet(lake, tmp_path):
    lake.add(Session("s", [[1]]))
    lake.label("k", sql="SELECT unit_id, '=1+1' AS label FROM units")
    for name in ("l.csv", "l.parquet"):
        lake.export(tmp_path / name, sql="SELECT unit_id, label FROM labels")
    assert (tmp_path / "l.csv").read_text() == "unit_id,label\nlocal/s/0,'=1+1\n"
    assert pd.read_parquet(tmp_path / "l.parquet")["label"].tolist() == ["=1+1"]
    with pytest.raises(SpikelakeError, match="--overwrite"):
        lake.export(tmp_path / "l.csv", sql="SELECT 1")
    lake.label("again", tmp_path / "l.csv")
    assert value(lake, "SELECT DISTINCT label FROM labels") == "=1+1"


def test_predictions_go_to_phy_for_the_clusters_that_have_not_changed(lake, tmp_path):
    classes = list(SHAPES) * 4
    trains = {n: (train * 30_000).astype(int) for n, train in enumerate(planted_trains(0, classes))}
    folder = write_phy(tmp_path / "s", trains, group="cluster_id\tgroup\n0\tgood\n")
    lake.ingest(folder)
    lake.label("cell_class", pd.DataFrame({"unit": range(12), "label": classes[:12]}))
    lake.fit("logreg", name="group")
    write_phy(folder, {**trains, 15: trains[15][1:]})

    def table(name):
        with (folder / f"cluster_{name}.tsv").open() as file:
            return list(csv.reader(file, delimiter="\t"))

    lake.export(folder, model="group")
    assert table("group") == [["cluster_id", "group"], ["0", "good"]]
    header, *found = table("spikelake_group")
    assert header[:3] == ["cluster_id", "spikelake_group", "spikelake_group_probability"]
    assert [row[0] for row in found] == list(map(str, range(15)))
    assert found[14][1] == value(lake, "SELECT label FROM predictions WHERE unit_id = 'local/s/14'")
    lake.export(folder)
    assert table("cell_class")[1] == ["0", "E", "", "table"]


def test_schemes_that_would_share_a_phy_file_get_one_each_or_none(lake, tmp_path):
    folder = write_phy(tmp_path / "s", {0: [1, 2]})
    lake.ingest(folder)
    for number, scheme in enumerate(["kind é", "Kind ü"]):
        lake.label(scheme, sql=f"SELECT unit_id, 'class {number}' AS label FROM units")
    (folder / "cluster_spikelake_kind_.tsv").touch()
    with pytest.raises(SpikelakeError, match="--overwrite"):
        lake.export(folder)
    assert len(list(folder.glob("*.tsv"))) == 1
    lake.export(folder, overwrite=True)
    found = {path.name: pd.read_csv(path, sep="\t").iloc[0, 1] for path in folder.glob("*.tsv")}
    assert found == {"cluster_Kind_.tsv": "class 1", "cluster_spikelake_kind_.tsv": "class 0"}


def test_csv_guards_just_the_cells_that_a_spreadsheet_would_run(lake, tmp_path):
    lake.add(Session("s", [[1]]))
    cells = ["-1+A1", "+SUM(1)", "@x", "\tx", "-0.5", "-1e-3", "-inf", "-", "PV+"]
    lake.export(tmp_path / "c.csv", sql=f"SELECT unnest({cells}) AS cell".replace("\\t", "\t"))
    found = (tmp_path / "c.csv").read_text(encoding="utf-8").splitlines()[1:]
    assert found == [f"'{cell}" for cell in cells[:4]] + cells[4:]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("x.mat", {}, "Cannot tell what to export"),
        ("x.csv", {}, "--sql"),
        ("x.duckdb", {"sql": "FROM units"}, "does not apply"),
        ("absent/x.csv", {"sql": "FROM units"}, "folder does not exist"),
        ("", {}, "not a Phy folder"),
    ],
)
def test_a_mistaken_export_writes_nothing(lake, tmp_path, name, options, message):
    lake.add(Session("s", [[1]]))
    with pytest.raises(SpikelakeError, match=message):
        lake.export(tmp_path / name, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["lake"]
