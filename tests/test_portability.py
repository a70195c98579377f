"""Paths and text that are awkward on some system."""

import os
import sys

import pandas as pd
import pytest

import spikelake
from tests.support import command, rows, write_nwb, write_phy

AWKWARD = "Zoë's [1] {day} 100% #2 & 神経"


def test_a_folder_may_have_any_name(tmp_path):
    folder = tmp_path / AWKWARD
    write_nwb(folder / "raw/a.nwb", [[0.1, 0.5, 2.0]])
    sorting = write_phy(folder / "raw" / AWKWARD, {0: [10, 20]})
    lake = spikelake.open(folder / "lake")
    lake.ingest(folder / "raw/*.nwb", sorting)
    lake.compute("autocorrelogram")
    lake.label("kind", sql="SELECT unit_id, 'é' AS label FROM units")
    for name in ("units.parquet", "units.csv"):
        lake.export(folder / name, sql="SELECT unit_id FROM autocorrelogram ORDER BY 1")
    lake.export(folder / "all.duckdb")
    lake.export(sorting)
    expected = [f"local/{AWKWARD}/0", "local/a/0"]
    assert pd.read_parquet(folder / "units.parquet")["unit_id"].tolist() == expected
    assert pd.read_csv(folder / "units.csv")["unit_id"].tolist() == expected
    assert pd.read_csv(sorting / "cluster_kind.tsv", sep="\t")["kind"].tolist() == ["é"]
    assert rows(lake, "SELECT count(*) FROM sessions") == [(2,)]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_a_name_in_another_encoding_fails_alone(lake, tmp_path):
    for name, time in {b"Zo\xeb.csv": 1, b"plain.csv": 2}.items():
        (tmp_path / os.fsdecode(name)).write_text(f"unit,time\n1,{time}")
    with pytest.raises(spikelake.SpikelakeError, match="not in this locale's encoding"):
        lake.ingest(tmp_path)
    assert rows(lake, "SELECT session_id FROM sessions") == [("local/plain",)]


def test_text_is_utf_8_whatever_the_locale(tmp_path):
    (tmp_path / "s.csv").write_text("unit,time\n神経,0.5\n", encoding="utf-8")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    options = {"cwd": tmp_path, "env": os.environ | ascii_only}
    command("ingest", "s.csv", **options)
    assert "local/s/神経" in command("sql", "SELECT unit_id FROM units", **options).stdout
