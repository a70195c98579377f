import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import numpy as np
import pytest
import xarray as xr

import spikelake
from spikelake import Session, SpikelakeError
from spikelake.catalog.log import Catalog
from spikelake.featurestore import storing
from tests.support import planted_session, rows, value


def test_xarray_and_a_bare_duckdb_read_the_stored_files(lake, recwarn):
    session = planted_session(1, trials={"start_time": [0, 10], "stop_time": [1, 11]})
    name = lake.add(session)
    lake.compute()
    paths = dict(rows(lake, "SELECT name, path FROM files"))

    spikes = xr.open_zarr(paths["spikes"])
    np.testing.assert_array_equal(spikes["spike_times"], session.spike_times)
    np.testing.assert_array_equal(spikes["spike_times_index"], session.offsets[1:])
    for feature in ("psth", "trial_counts", "iei_histograms"):
        assert xr.open_zarr(paths[feature])[feature].identical(lake.array(feature, name))
    bare = duckdb.sql(f"SELECT sum(firing_rate) * 60 FROM '{paths['spike_stats']}'").fetchall()
    assert bare[0][0] == pytest.approx(len(session.spike_times))
    assert not [str(warning.message) for warning in recwarn]


def test_large_arrays_are_sharded_and_a_lost_shard_is_an_error(lake):
    name = lake.add(Session("s", [np.arange(600_000) / 100]))
    folder = Path(value(lake, "SELECT path FROM files WHERE name = 'spikes'")) / "spike_times"
    metadata = json.loads((folder / "zarr.json").read_text())
    assert (metadata["zarr_format"], metadata["codecs"][0]["name"]) == (3, "sharding_indexed")
    (folder / "c/0").unlink()
    with pytest.raises(SpikelakeError, match="is missing from the lake"):
        lake.session(name)


def test_old_versions_stay_readable_and_frozen(lake):
    name = lake.add(Session("s", [[1, 2, 3]]))
    lake.compute("spike_stats")
    lake.add(Session("s", [[1, 3]]), replace=name)
    old = spikelake.open(lake.path, at=2)
    assert value(old, "SELECT firing_rate FROM spike_stats") == 1.5
    assert old.session(name)[0].tolist() == [1, 2, 3]
    with pytest.raises(SpikelakeError, match="frozen"):
        old.compute()
    with pytest.raises(SpikelakeError, match="The newest is 3"):
        spikelake.open(lake.path, at=4)


def test_replacing_a_session_retires_its_results_in_the_same_commit(lake):
    first, second = lake.add(planted_session(1)), lake.add(planted_session(2))
    lake.compute()
    before = lake.version
    lake.add(planted_session(3), replace=first)
    assert lake.version == before + 1
    query = "SELECT DISTINCT session_id FROM spike_stats JOIN units USING (unit_id)"
    assert rows(lake, query) == [(second,)]
    with pytest.raises(SpikelakeError, match="no array"):
        lake.array("iei_histograms", first)


def test_a_writer_whose_session_was_replaced_meanwhile_does_not_publish(lake, monkeypatch):
    name = lake.add(Session("s", [[1, 2, 3]]))
    store = storing.store_features

    def store_then_lose_the_race(*arguments):
        output = store(*arguments)
        spikelake.open(lake.path).add(Session("s", [[1, 5]]), replace=name)
        return output

    monkeypatch.setattr(storing, "store_features", store_then_lose_the_race)
    assert "replaced meanwhile" in lake.compute("spike_stats").notes[0]
    assert "spike_stats" not in lake.tables()["name"].tolist()


def test_writers_that_race_lose_nothing_and_duplicate_nothing(lake):
    def add(number):
        return spikelake.open(lake.path).add(Session("same name", [[0.5, 1 + number % 8]]))

    with ThreadPoolExecutor(8) as pool:
        names = list(pool.map(add, range(16)))
    assert names[:8] == names[8:]
    assert len(set(names)) == value(lake, "SELECT count(*) FROM sessions") == lake.version == 8


def test_an_open_connection_keeps_its_version_and_blocks_nobody(lake):
    lake.add(planted_session(1))
    connection = lake.connect()
    lake.add(planted_session(2))
    assert connection.sql("SELECT count(*) FROM sessions").fetchall() == [(1,)]
    assert value(lake, "SELECT count(*) FROM sessions") == 2


def test_a_lake_opens_wherever_it_is_moved(lake, tmp_path):
    name = lake.add(planted_session(1))
    moved = shutil.move(lake.path, tmp_path / "Ann's [best] lake é=1")
    assert value(spikelake.open(moved), "SELECT count(*) FROM units, runs") == 8
    assert len(spikelake.open(moved).session(name)) == 8


def test_runs_say_who_did_what(lake):
    name = lake.add(planted_session(1))
    lake.compute("spike_stats", name="strict", refractory_period=0.002)
    run = lake.sql("FROM runs WHERE version = 2").iloc[0]
    assert (run["step"], list(run["inputs"])) == ("strict", [name])
    assert json.loads(run["parameters"]) == {"refractory_period": 0.002}
    assert run["code_version"] == spikelake.__version__
    assert run["author"]


def test_a_newer_format_is_refused(lake):
    lake.add(planted_session(1))
    [entry] = Path(lake.path, "_log").iterdir()
    entry.write_text(entry.read_text().replace('"format":1', '"format":99'))
    with pytest.raises(SpikelakeError, match="Upgrade spikelake"):
        spikelake.open(lake.path).sql("FROM units")


def test_every_table_of_an_empty_lake_can_be_read(lake):
    with pytest.raises(SpikelakeError, match="There is no lake"):
        lake.sql("FROM units")
    Catalog(lake.path).create()
    sizes = lake.tables().set_index("name")["size"]
    assert sizes["cell_types"] == sizes["runs"] == sizes.sum() == 0


def test_a_condition_that_chooses_nothing_is_told_the_values(lake):
    lake.add(Session("s", [[1.0], [2.0], [3.0]], units={"area": ["VISp", "CA1", None]}))
    error = lake.database().no_unit_meets("area = 'visp' AND n_spikes > 0")
    assert str(error).endswith("The values of area are: CA1, VISp.")
