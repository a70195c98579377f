import shutil

import h5py
import pytest

from spikelake import SpikelakeError
from tests.support import rows, value, write_nwb

SESSIONS = "SELECT session_id FROM sessions ORDER BY 1"


def test_the_same_content_is_the_same_session_wherever_it_lies(lake, tmp_path):
    path = write_nwb(tmp_path / "old/a.nwb", [[1, 2]])
    lake.ingest(path)
    lake.compute("spike_stats")
    moved = shutil.move(path, tmp_path / "b.nwb")
    lake.ingest(moved, dataset="other")
    assert rows(lake, "SELECT session_id, source_uri FROM sessions") == [("local/a", str(moved))]
    assert "up to date" in lake.compute("spike_stats").results[0]


def test_a_copy_is_no_second_session_and_settles(lake, tmp_path):
    shutil.copy(write_nwb(tmp_path / "in/a.nwb", [[1, 2]]), tmp_path / "in/b.nwb")
    assert "is a copy of local/a" in lake.ingest(tmp_path / "in").notes[0]
    lake.ingest(tmp_path / "in")
    assert (rows(lake, SESSIONS), lake.version) == ([("local/a",)], 1)


def test_corrected_metadata_updates_rows_and_recomputes_nothing(lake, tmp_path):
    lake.ingest(write_nwb(tmp_path / "a.nwb", [[1, 2]], location=["VISp"]))
    lake.compute("spike_stats")
    lake.ingest(write_nwb(tmp_path / "a.nwb", [[1, 2]], location=["VISl"], subject="m2"))
    joined = "units JOIN sessions USING (session_id) JOIN spike_stats USING (unit_id)"
    assert rows(lake, f"SELECT area, subject_id, firing_rate FROM {joined}") == [("VISl", "m2", 2)]


def test_new_content_at_the_same_place_replaces_the_session(lake, tmp_path):
    lake.ingest(write_nwb(tmp_path / "a.nwb", [[1, 2]]))
    report = lake.ingest(write_nwb(tmp_path / "a.nwb", [[1, 2, 3]]))
    assert "replaces local/a" in report.notes[0]
    assert rows(lake, "SELECT unit_id, n_spikes FROM units") == [("local/a/0", 3)]


@pytest.mark.parametrize(
    ("second", "details"), [("a.nwb", {"day": 2}), ("a.nwb", {"subject": "m2"}), ("x/a.nwb", {})]
)
def test_another_recording_never_overwrites_one(lake, tmp_path, second, details):
    lake.ingest(write_nwb(tmp_path / "a.nwb", [[1, 2]]))
    report = lake.ingest(write_nwb(tmp_path / second, [[1, 3]], **details))
    assert rows(lake, SESSIONS) == [("local/a",), ("local/a-2",)]
    assert "is local/a-2" in report.notes[0]


def test_replace_names_the_session_to_give_way(lake, tmp_path):
    lake.ingest(write_nwb(tmp_path / "a.nwb", [[1, 2]]))
    lake.ingest(write_nwb(tmp_path / "b.nwb", [[1, 2, 3]], day=2), replace="local/a")
    assert rows(lake, "SELECT unit_id, n_spikes FROM units") == [("local/a/0", 3)]


def test_a_file_that_moved_aside_is_not_replaced_by_its_successor(lake, tmp_path):
    lake.ingest(write_nwb(tmp_path / "in/a.nwb", [[1, 2]]))
    shutil.move(tmp_path / "in/a.nwb", tmp_path / "in/z.nwb")
    write_nwb(tmp_path / "in/a.nwb", [[1, 2, 3]])
    lake.ingest(tmp_path / "in")
    assert rows(lake, "SELECT session_id, n_spikes FROM units ORDER BY 1") == [
        ("local/a", 2),
        ("local/a-2", 3),
    ]


def test_bad_files_are_named_and_the_good_ones_are_published(lake, tmp_path):
    folder = tmp_path / "in"
    good = write_nwb(folder / "good.nwb", [[1, 2]])
    (folder / "cut.nwb").write_bytes(good.read_bytes()[:20_000])
    (folder / "empty.nwb").touch()
    (folder / "text.nwb").write_text("not a recording")
    h5py.File(folder / "plain.nwb", "w").close()
    with h5py.File(shutil.copy(good, folder / "odd.nwb"), "r+") as file:
        del file["units/spike_times_index"]
    with pytest.raises(SpikelakeError) as caught:
        lake.ingest(folder, tmp_path / "absent")
    for expected in (
        "cut.nwb: the file is truncated",
        "empty.nwb: the file is empty",
        "text.nwb: this is not an HDF5 file",
        "plain.nwb: this HDF5 file is not NWB",
        "odd.nwb: the file is damaged or incomplete",
        "absent: there is no such file",
    ):
        assert expected in str(caught.value)
    assert rows(lake, SESSIONS) == [("local/good",)]


def test_a_changed_trial_table_is_noticed(lake, tmp_path):
    path, trials = write_nwb(tmp_path / "a.nwb", [[1, 2]]), tmp_path / "trials.csv"
    for start in (1.25, 1.75):
        trials.write_text(f"start_time,stop_time\n{start},2\n")
        lake.ingest(path, trials=trials)
        assert value(lake, "SELECT start_time FROM trials") == start


def test_one_trial_table_is_not_spread_over_several_recordings(lake, tmp_path):
    for number in (1, 2):
        write_nwb(tmp_path / f"{number}.nwb", [[number]])
    (tmp_path / "trials.csv").write_text("start_time\n1\n")
    with pytest.raises(SpikelakeError, match="one at a time"):
        lake.ingest(tmp_path / "*.nwb", trials=tmp_path / "trials.csv")
