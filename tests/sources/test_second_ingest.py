"""A later ingest that leaves out what an earlier one declared."""

import pytest

from spikelake import SpikelakeError
from tests.support import rows, value, write_nwb


@pytest.fixture
def files(lake, tmp_path):
    spikes, trials = tmp_path / "data/s.csv", tmp_path / "t.csv"
    spikes.parent.mkdir()
    spikes.write_text("unit,time\n1,500\n1,2000", encoding="utf-8")
    trials.write_text("start_time,stop_time\n1000,1500", encoding="utf-8")
    lake.ingest(spikes, trials=trials, time_unit="ms")
    return spikes, trials


def test_an_unchanged_recording_stays_as_it_is_even_if_its_trials_file_has_gone(lake, files):
    version = lake.version
    assert "1 unchanged" in str(lake.ingest(files[0].parent))
    files[1].unlink()
    assert "1 unchanged" in str(lake.ingest(files[0].parent))
    assert lake.version == version

    files[0].write_text("unit,time\n1,750", encoding="utf-8")
    with pytest.raises(SpikelakeError, match=r"t\.csv, which is gone.*--replace local/s"):
        lake.ingest(files[0])


def test_new_content_keeps_the_trials_and_the_time_unit(lake, files):
    files[0].write_text("unit,time\n1,750\n1,2000", encoding="utf-8")
    assert "--time-unit ms" in str(lake.ingest(files[0]))
    assert lake.session("local/s")[1].tolist() == [0.75, 2]
    assert rows(lake, "SELECT start_time, stop_time FROM trials") == [(1, 1.5)]


def test_another_table_does_not_inherit_a_time_unit_and_replace_starts_afresh(lake, files):
    other = files[1].rename(files[1].with_name("other.csv"))
    with pytest.raises(SpikelakeError, match="also ingested with --time-unit ms"):
        lake.ingest(files[0], trials=other)
    lake.ingest(files[0], replace="local/s", time_unit="s")
    assert lake.session("local/s")[1].tolist() == [500, 2000]
    assert value(lake, "SELECT count(*) FROM trials") == 0


def test_another_recording_at_the_same_place_inherits_nothing(lake, tmp_path):
    (tmp_path / "t.csv").write_text("start_time,stop_time\n1,2", encoding="utf-8")
    lake.ingest(write_nwb(tmp_path / "a.nwb", [[0.5, 3]]), trials=tmp_path / "t.csv")
    lake.ingest(write_nwb(tmp_path / "a.nwb", [[0.7, 3]], subject="m2"))
    assert rows(lake, "SELECT subject_id, n_trials FROM sessions ORDER BY 1") == [
        ("m1", 1),
        ("m2", 0),
    ]


def test_a_new_time_unit_does_not_rescale_a_table_that_is_left_out(lake, tmp_path):
    for name in ("t.csv", "x.csv"):
        (tmp_path / name).write_text("start_time,stop_time\n1,2", encoding="utf-8")
    lake.ingest(path := write_nwb(tmp_path / "a.nwb", [[0.5, 3]]), trials=tmp_path / "t.csv")
    with pytest.raises(SpikelakeError, match="also ingested with --trials"):
        lake.ingest(path, exclude=tmp_path / "x.csv", time_unit="ms")

    (tmp_path / "t.csv").unlink()
    lake.ingest(write_nwb(path, [[0.7, 3]], subject="m2"))
    assert rows(lake, "SELECT subject_id, n_trials FROM sessions ORDER BY 1") == [
        ("m1", 1),
        ("m2", 0),
    ]


def test_a_pipeline_keeps_what_a_person_gave_and_drops_what_it_gave_itself(lake, files, tmp_path):
    def run(keys=""):
        text = f'features = []\n[[sources]]\npath = "data"\n{keys}'
        (tmp_path / "spikelake.toml").write_text(text, encoding="utf-8")
        lake.run(tmp_path / "spikelake.toml")
        return value(lake, "SELECT start_time FROM trials")

    tables = 'trials = "t.csv"\ntime_unit = "ms"\n'
    assert [run(), run(f"{tables}trial_offset = 0.25"), run(tables)] == [1, 1.25, 1]
