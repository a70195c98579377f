import h5py
import numpy as np
import pytest
from pynwb import NWBHDF5IO

from spikelake import SpikelakeError
from tests.support import rows, value, write_nwb


def test_observed_intervals_and_invalid_times_are_read(lake, tmp_path):
    observed = [[(0, 10)], [(0, 2), (6, 10)]]
    lake.ingest(write_nwb(tmp_path / "a.nwb", [[1], [7]], observed=observed, invalid=[(8, 9)]))
    assert rows(lake, "SELECT observed_time FROM units ORDER BY unit_id") == [(9,), (5,)]


def test_bytes_and_text_are_one_kind_of_value(lake, tmp_path):
    write_nwb(tmp_path / "a.nwb", [[1]], location=np.array([b"VISp"]))
    write_nwb(tmp_path / "b.nwb", [[2]], location=["VISp"])
    lake.ingest(tmp_path)
    assert value(lake, "SELECT count(*) FROM units WHERE area = 'VISp'") == 2


@pytest.mark.parametrize("rate", [30_000.0, None])
def test_the_mean_waveform_is_that_of_the_largest_electrode(lake, tmp_path, rate):
    path = write_nwb(tmp_path / "a.nwb", [[1], [2]])
    means = np.full((2, 100, 3), 5.0)
    means[0, 10], means[1, 20] = [4, -9, 0], [1, np.nan, 30]
    with h5py.File(path, "a") as file:
        file["units/waveform_mean"] = means
        if rate:
            file["units/waveform_mean"].attrs["sampling_rate"] = rate
    lake.ingest(path)
    session = lake.session("local/a")
    if rate:
        np.testing.assert_array_equal(session.waveforms, [means[0, :, 1], means[1, :, 2]])
    else:
        assert session.waveforms is None
        assert "has no sampling_rate" in session.notes[0]


@pytest.mark.parametrize(
    "name",
    [
        "dandi-000006-alm/sub-anm372904/sub-anm372904_ses-20170619.nwb",
        "nwb-samples/zheng2022_sub-4_ses-4.nwb",
        "nwb-samples/pynapple_A8604-211122.nwb",
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_real_files_read_as_pynwb_reads_them(lake, shared, name):
    lake.ingest(shared / "data" / name)
    session = lake.session(value(lake, "SELECT session_id FROM sessions"))
    with NWBHDF5IO(shared / "data" / name) as reader:
        file = reader.read()
        assert len(session) == len(file.units)
        for row, unit in enumerate(file.units.id[:]):
            np.testing.assert_array_equal(session[unit], np.sort(file.units["spike_times"][row]))
        assert len(session.trials) == sum(map(len, file.intervals.values()))
        for table, intervals in file.intervals.items():
            ours = session.trials[session.trials["stimulus_name"] == table]
            np.testing.assert_array_equal(ours["start_time"], np.sort(intervals["start_time"][:]))
        assert session.subject_id == (file.subject.subject_id or None)


def test_an_early_matnwb_file_with_region_references(lake, shared):
    lake.ingest(shared / "data/nwb-samples/matnwb_2.0b_tutorial.nwb")
    assert rows(lake, "SELECT count(*), sum(n_spikes) FROM units") == [(3, 10)]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("allen_ecephys_760693773_truncated.nwb", "cut short"),
        ("nwb1_allen_ophys_496908818_truncated.nwb", "NWB 1"),
        ("nwb1_bmtk_spikes.nwb", "NWB 1"),
    ],
)
def test_unusable_samples_are_refused_by_name(lake, shared, name, cause):
    with pytest.raises(SpikelakeError, match=f"{name}: .*{cause}"):
        lake.ingest(shared / "data/nwb-samples" / name)
