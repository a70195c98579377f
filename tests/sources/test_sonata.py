import h5py
import pytest

from spikelake import SpikelakeError
from tests.support import rows, value


def write_spikes(path, unit):
    with h5py.File(path, "w") as file:
        file["spikes/net/node_ids"] = [4, 4]
        file["spikes/net/timestamps"] = [250.0, 1750.0]
        if unit:
            file["spikes/net/timestamps"].attrs["units"] = unit
    return path


@pytest.mark.parametrize(
    ("unit", "seconds"), [(None, [0.25, 1.75]), ("ms", [0.25, 1.75]), ("s", [250, 1750])]
)
def test_times_are_milliseconds_unless_the_file_says_otherwise(lake, tmp_path, unit, seconds):
    lake.ingest(write_spikes(tmp_path / "spikes.h5", unit))
    assert lake.session(value(lake, "SELECT session_id FROM sessions"))[4].tolist() == seconds


def test_an_unknown_time_unit_is_refused(lake, tmp_path):
    with pytest.raises(SpikelakeError, match="is in 'ticks'"):
        lake.ingest(write_spikes(tmp_path / "spikes.h5", "ticks"))


def test_the_v1_network_has_the_counts_of_its_description(v1):
    query = (
        "SELECT count(*), sum(n_spikes), count_if(n_spikes = 0), count_if(n_spikes > 30) FROM units"
    )
    assert rows(v1, query) == [(3410, 4_658_713, 150, 3017)]
    assert rows(v1, "SELECT modality, n_trials FROM sessions") == [("simulation", 100)]
    query = "SELECT label, count(*) FROM cell_types WHERE scheme = '{}' GROUP BY ALL"
    assert dict(rows(v1, query.format("cell_class"))) == {
        "E": 1200,
        "PV": 680,
        "SST": 680,
        "VIP": 850,
    }
    fine = dict(rows(v1, query.format("v1_type")))
    assert (len(fine), fine["e4"], fine["i23Sst"]) == (17, 300, 170)
