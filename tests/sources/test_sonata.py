import gc

import h5py
import pytest
from h5py._objects import phil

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


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("300_cells", [("internal", 300, 13_010, 299)]),
        ("300_cells_2018_gids", [("internal", 300, 11_330, 298)]),
        ("300_intfire", [("v1", 300, 4322, 273)]),
        ("bmtk_450cells/output_full", [("internal", 450, 4844, 404)]),
        ("bmtk_450cells/output_prev", [("internal", 450, 8373, 396)]),
        ("spike_files/spikes.old.h5", [("default", 14, 124, 14)]),
        ("spike_files/spikes.one_pop.h5", [("v1", 14, 124, 14)]),
        ("libsonata", [("All", 3, 5, 3), ("spikes1", 3, 5, 3), ("spikes2", 3, 5, 3)]),
    ],
)
def test_example_networks_have_the_counts_of_their_description(lake, shared, path, expected):
    lake.ingest(shared / "data/sonata-examples" / path)
    query = "SELECT population, count(*), sum(n_spikes), count_if(n_spikes > 0) FROM units"
    assert rows(lake, f"{query} GROUP BY ALL ORDER BY ALL") == expected


def test_inputs_and_several_populations_are_read_when_named(lake, shared):
    folder = shared / "data/sonata-examples"
    lake.ingest([folder / "300_intfire/inputs", folder / "spike_files/spikes.multipop.h5"])
    query = "SELECT population, sum(n_spikes) FROM units GROUP BY session_id, population ORDER BY 2"
    assert rows(lake, query) == [("tw", 295), ("lgn", 2738), ("tw", 21_078), ("lgn", 123_356)]


def test_a_run_is_observed_for_as_long_as_its_configuration_says(lake, shared):
    lake.ingest(shared / "data/sonata-examples/300_intfire")
    assert rows(lake, "SELECT DISTINCT observed_time FROM units") == [(3.0,)]


def test_text_beside_the_same_spikes_in_hdf5_is_read_only_when_named(lake, tmp_path):
    (tmp_path / "run").mkdir()
    write_spikes(tmp_path / "run/spikes.h5", "ms")
    (tmp_path / "run/spikes.csv").write_text("node_ids timestamps\n4 125\n")
    for search in (tmp_path / "run", tmp_path / "run/*"):
        lake.ingest(search)
        assert rows(lake, "SELECT session_id FROM sessions") == [("local/run",)]
    lake.ingest(tmp_path / "run/spikes.csv", session="text")
    assert lake.session("local/text")[4].tolist() == [0.125]


@pytest.mark.parametrize("separator", " ,")
def test_text_output_is_in_milliseconds_too(lake, tmp_path, separator):
    (tmp_path / "run").mkdir()
    text = "node_ids timestamps population\n4 250 a\n4 1750 b\n"
    (tmp_path / "run/spikes.csv").write_text(text.replace(" ", separator))
    lake.ingest(tmp_path / "run")
    session = lake.session("local/run")
    assert (session["a/4"].tolist(), session["b/4"].tolist()) == ([0.25], [1.75])


def test_only_a_broken_file_that_may_be_spikes_is_a_failure(lake, tmp_path):
    (tmp_path / "run").mkdir()
    whole = write_spikes(tmp_path / "run/spikes.h5", "ms").read_bytes()
    (tmp_path / "run/tracking.h5").write_bytes(whole[:2000])
    assert "skipped 1 other file: tracking.h5" in lake.ingest(tmp_path / "run").notes
    (tmp_path / "run/more_spikes.h5").write_bytes(whole[:2000])
    with pytest.raises(SpikelakeError, match=r"more_spikes.h5: the file is truncated"):
        lake.ingest(tmp_path / "run")


def write_network(folder, codes=(1, 0, 1)):
    """Write three nodes each of exc, inh and the virtual lgn."""
    (folder / "network").mkdir()
    for name, kind in {"exc": "point_process", "inh": "point_process", "lgn": "virtual"}.items():
        types = folder / f"network/{name}_node_types.csv"
        types.write_text(f"node_type_id model_type\n1 {kind}\n")
        with h5py.File(folder / f"network/{name}_nodes.h5", "w") as file:
            nodes = file.create_group(f"nodes/{name}")
            nodes["node_type_id"], nodes["node_group_id"] = [1, 1, 1], [0, 0, 0]
            nodes["node_group_index"] = [1, 0, 2]
            nodes["0/pop_name"], nodes["0/@library/pop_name"] = codes, [b"e4Rorb", b"i4Pvalb"]


def write_population(path, population):
    path.parent.mkdir()
    with h5py.File(path, "w") as file:
        file[f"spikes/{population}/node_ids"] = [0, 1, 0]
        file[f"spikes/{population}/timestamps"] = [1.0, 20.0, 300.0]
    return path


@pytest.mark.parametrize(
    ("name", "population", "expected"),
    [
        ("output/spikes.h5", "exc", [("exc", 3, 3), ("inh", 3, 0)]),
        ("output/exc_spikes.h5", "exc", [("exc", 3, 3)]),
        ("inputs/spikes.h5", "exc", [("exc", 3, 3)]),
        ("drive/spikes.h5", "lgn", [("lgn", 3, 3)]),
    ],
)
def test_a_runs_output_has_its_silent_populations(lake, tmp_path, name, population, expected):
    write_network(tmp_path)
    lake.ingest(write_population(tmp_path / name, population))
    query = "SELECT population, count(*), sum(n_spikes) FROM units GROUP BY ALL ORDER BY ALL"
    assert rows(lake, query) == expected


def test_an_enumerated_property_is_decoded(lake, tmp_path):
    write_network(tmp_path)
    lake.ingest(write_population(tmp_path / "output/exc_spikes.h5", "exc"))
    query = """SELECT extra->>'pop_name', label FROM units JOIN labels USING (unit_id)
               WHERE scheme = 'cell_class' ORDER BY unit_index"""
    assert rows(lake, query) == [("e4Rorb", "E"), ("i4Pvalb", "PV"), ("i4Pvalb", "PV")]


@pytest.mark.parametrize("code", [2, -1])
def test_an_enumeration_that_lacks_a_value_is_refused(lake, tmp_path, code):
    write_network(tmp_path, codes=(0, 1, code))
    gc.disable()  # The error's frames then stay, with any lock that they hold.
    try:
        with pytest.raises(SpikelakeError, match="pop_name points outside the 2 values"):
            lake.ingest(write_population(tmp_path / "output/spikes.h5", "exc"))
        assert phil.acquire(blocking=False), "no other thread could read HDF5"
        phil.release()
    finally:
        gc.enable()
