import os
import shutil
import stat
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import spikelake
from spikelake import Session, SpikelakeError
from spikelake.catalog import checkpoints, collection
from tests.support import label_with_truth, planted_session, rows, value

FIXTURE = Path(__file__).with_name("format_1")


def files_in(lake):
    return {path for path in Path(lake.path).rglob("*") if path.is_file()}


def path_of(lake, name):
    return Path(value(lake, f"SELECT path FROM files WHERE name = '{name}'"))


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def test_many_commits_are_compacted_without_changing_any_version(lake, monkeypatch):
    monkeypatch.setattr(checkpoints, "EVERY", 8)
    for number in range(20):
        lake.add(
            Session("s", [[0.0, 1 + number]]), replace="local/s-5" if number % 9 == 8 else None
        )
    newest = spikelake.open(lake.path)
    assert len(newest.database().snapshot.tables["units"].loose) < checkpoints.EVERY
    expected = {
        at: rows(spikelake.open(lake.path, at=at), "FROM units ORDER BY 1") for at in (7, 10, 20)
    }
    assert rows(newest, "SELECT version FROM runs ORDER BY 1") == [(n,) for n in range(1, 21)]
    shutil.rmtree(Path(lake.path, "_checkpoints"))
    assert {
        at: rows(spikelake.open(lake.path, at=at), "FROM units ORDER BY 1") for at in expected
    } == expected


@pytest.mark.parametrize("harm", [flip_a_byte, Path.unlink])
def test_a_bad_shard_is_an_error_that_verify_names_and_repair_clears(lake, harm):
    name = lake.add(planted_session(0))
    lake.compute("iei_histograms")
    before = lake.array("iei_histograms", name).values
    shard = path_of(lake, "iei_histograms") / "iei_histograms/c/0/0/0"
    harm(shard)
    with pytest.raises(SpikelakeError, match="spikelake verify"):
        lake.array("iei_histograms", name).load()
    with pytest.raises(SpikelakeError, match=f"{shard} is .* `spikelake compute iei_histograms`"):
        lake.verify()
    lake.verify(repair=True)
    lake.compute("iei_histograms")
    np.testing.assert_array_equal(lake.array("iei_histograms", name), before)
    assert "all sound" in lake.verify().results[0]


def test_a_flipped_bit_inside_a_shard_is_an_error_too(lake):
    name = lake.add(Session("s", [np.arange(600_000) / 100]))
    flip_a_byte(path_of(lake, "spikes") / "spike_times/c/0")
    with pytest.raises(SpikelakeError, match="is damaged"):
        lake.session(name)


def test_a_damaged_index_is_rebuilt_and_a_damaged_log_is_named(lake):
    lake.add([planted_session(seed) for seed in range(5)])
    lake.compact()
    for path in Path(lake.path, "_index").iterdir():
        path.write_bytes(b"")
    with pytest.raises(SpikelakeError, match="spikelake verify"):
        lake.sql("FROM units")
    spikelake.open(lake.path).verify(repair=True)
    assert value(lake, "SELECT count(*) FROM units") == 40
    for name in ("_checkpoints/0000000002.json", "_log/0000000001.json"):
        assert value(spikelake.open(lake.path), "SELECT count(*) FROM units") == 40
        path = Path(lake.path, name)
        path.write_text(path.read_text().replace('"units"', '"unitr"'))
        with pytest.raises(SpikelakeError, match=f"{name} is damaged"):
            lake.verify()
    with pytest.raises(SpikelakeError, match="is damaged"):
        spikelake.open(lake.path).sql("FROM units")


def test_compaction_takes_in_no_damage(lake, caplog):
    lake.add([planted_session(seed) for seed in range(5)])
    path = Path(lake.sql("FROM files WHERE name = 'units'")["path"][0])
    sound = path.read_bytes()
    path.write_bytes(sound.replace(b"local/day", b"local/dax"))
    lake.compact()
    assert f"{path} is damaged" in caplog.text
    path.write_bytes(sound)
    assert value(lake, "SELECT count(*) FROM units WHERE session_id LIKE 'local/day%'") == 40


def test_verify_checks_what_only_a_tag_holds(lake):
    name = lake.add(planted_session(0))
    lake.tag("paper")
    path_of(lake, "units").unlink()
    lake.remove(name)
    with pytest.raises(SpikelakeError, match="The tag paper needs it"):
        lake.verify()


def test_a_condition_on_some_units_removes_no_session(lake):
    lake.add(planted_session(0))
    with pytest.raises(SpikelakeError, match="Only some units of local/day0"):
        lake.remove(where="unit_index = 0")


def test_gc_shows_its_plan_and_takes_only_what_nothing_needs(lake):
    name = lake.add(planted_session(0))
    lake.tag("first")
    lake.add(planted_session(1), replace=name)
    doomed = path_of(lake, "units")
    lake.add(planted_session(2), replace=name)
    writing, abandoned, foreign = (
        Path(lake.path, f"tables/units/{n}.parquet") for n in ("a" * 32, "b" * 32, "table1")
    )
    for path in (writing, abandoned, foreign):
        path.write_text("unpublished")
    for path in (abandoned, foreign):
        os.utime(path, (0, time.time() - collection.LONGEST_WRITER - 60))

    before = files_in(lake)
    assert "would delete 1 file left by interrupted writers" in str(lake.gc(keep_days=0))
    assert files_in(lake) == before
    lake.gc(apply=True)
    assert before - files_in(lake) == {abandoned}
    lake.gc(keep_days=0, apply=True)
    assert writing.exists()
    assert not doomed.exists()
    for at in ("first", None):
        lake.verify(at=at)
    for attempt in (
        lambda: spikelake.open(lake.path, at=3),
        lambda: lake.restore(3),
        lambda: lake.tag("x", at=3),
    ):
        with pytest.raises(SpikelakeError, match="`gc` has taken"):
            attempt()


def test_gc_keeps_the_checkpoints_that_are_still_used(lake, monkeypatch):
    for seed in range(4):
        lake.add([Session(f"s{seed}-{n}", [[seed, n + 9]]) for n in range(4)])
        lake.compact()
    lake.tag("old", at=1)
    lake.compact()
    monkeypatch.setattr(collection, "LONGEST_READER", -1)
    lake.gc(keep_days=0, apply=True)
    assert sorted(int(path.stem) for path in Path(lake.path, "_checkpoints").iterdir()) == [1, 5]
    counts = [
        value(spikelake.open(lake.path, at=at), "SELECT count(*) FROM units")
        for at in ("old", None)
    ]
    assert counts == [4, 16]


def test_remove_and_gc_leave_no_row_of_a_session_in_any_table_or_index(lake, monkeypatch):
    def holders():
        paths = Path(lake.path).rglob("*.parquet")
        tables = {path: pd.read_parquet(path) for path in paths}
        # The history of commands, like the log, keeps the name.
        return {p for p, t in tables.items() if "step" not in t and "local/day1/" in t.to_csv()}

    lake.add([planted_session(seed) for seed in range(12)])
    lake.compute("spike_stats")
    label_with_truth(lake)
    given = lake.version
    lake.compact()
    lake.remove("local/day1")
    assert rows(lake, "SELECT count(*) FROM labels_set_aside") == [(0,)]
    lake.tag("without")
    lake.remove("local/day2")
    assert {path.parent.name for path in holders()} >= {"_index", "units", "label_records"}

    assert "tomorrow" in lake.gc(keep_days=0, apply=True).notes[0]
    monkeypatch.setattr(collection, "LONGEST_READER", -1)
    assert not lake.gc(apply=True).notes
    assert not holders()
    for at, sessions in (("without", 11), (None, 10)):
        then = spikelake.open(lake.path, at=at)
        assert (
            value(then, "SELECT count(*) FROM labels JOIN spike_stats USING (unit_id)")
            == 8 * sessions
        )
        then.verify()
    assert lake.why("local/day0/0", "labels")["version"].max() == given


@pytest.mark.skipif(os.name == "nt", reason="Windows has no umask")
def test_files_and_folders_follow_the_groups_umask(lake):
    usual = os.umask(0o002)
    try:
        lake.add([planted_session(seed) for seed in range(4)])
        lake.compact()
    finally:
        os.umask(usual)
    modes = {
        (path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in Path(lake.path).rglob("*")
    }
    assert modes == {(True, 0o775), (False, 0o664)}


def test_a_lake_of_format_1_opens_whole_and_reading_writes_nothing(tmp_path):
    """The fixture's sessions are simulated. It is never rewritten: every release must read it."""
    lake = spikelake.open(shutil.copytree(FIXTURE, tmp_path / "copy"))
    before = {path: path.stat().st_mtime_ns for path in Path(lake.path).rglob("*")}
    assert "all sound" in lake.verify().results[0]
    assert lake.tables().set_index("name")["size"][["units", "predictions", "trials"]].tolist() == [
        8,
        8,
        8,
    ]
    assert rows(lake, "SELECT label, count(model) FROM cell_types GROUP BY 1 ORDER BY 1") == [
        ("fast", 1),
        ("slow", 1),
    ]
    assert (
        value(lake, "SELECT firing_rate FROM spike_stats WHERE unit_id = 'simulated/day0/0'") == 2
    )
    assert lake.session("simulated/day3")[0][:2].tolist() == [0.03, 0.53]
    assert lake.array("psth", "simulated/day0").values.tolist() == [[[2, 2]], [[10, 10]]]
    assert value(spikelake.open(lake.path, at="early"), "SELECT count(*) FROM labels") == 0
    assert len(lake.why("simulated/day3/0")) > 3
    assert not lake.diff("early").empty
    assert len(lake.status())
    assert {path: path.stat().st_mtime_ns for path in Path(lake.path).rglob("*")} == before
    lake.add(Session("day4", [[0.1, 0.2]]))
    assert value(lake, "SELECT count(*) FROM sessions") == 5
