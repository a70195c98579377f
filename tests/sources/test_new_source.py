"""A format or an archive takes one new file, and is listed nowhere."""

import sys

import pytest

import spikelake.sources
import spikelake.sources.archives
from spikelake.sources import registry
from tests.support import rows, write_nwb

FORMAT = '''
"""A JSON object that gives each unit's spike times in seconds."""

import json
from pathlib import Path

import pandas as pd

from spikelake.sources.format import Declared, Format, Recording


def _read(path: Path, declared: Declared) -> Recording:
    trains = json.loads(path.read_bytes())
    units = pd.DataFrame({"source_unit_id": list(trains)})
    return {"name": path.stem, "spike_times": trains, "units": units}


TRAINS = Format("trains", 1, lambda path: path.suffix == ".trains", _read)
'''
ARCHIVE = '''
"""The NWB files in a bucket or folder."""

import pandas as pd

from spikelake.sources.nwb import read_nwb_file
from spikelake.sources.pull.archive import Archive, Credit, Offer
from spikelake.sources.remote.stores import open_store


class Shelf(Archive):
    name = dataset = "shelf"
    credit = Credit(version=None, terms="CC0", citation=None)

    def __init__(self, client, origin, version, options):
        self._store = open_store(origin, client)
        self.uri = self._store.uri
        keys = [key for key in self._store.names("") if key.endswith(".nwb")]
        self.sessions = pd.DataFrame({"key": keys}, [key.removesuffix(".nwb") for key in keys])

    def offer(self, name):
        file = self._store.file(f"{name}.nwb")
        return Offer(file.version(), [file], lambda: file.read_hdf5(read_nwb_file))
'''


@pytest.fixture
def add_file(tmp_path_factory, monkeypatch):
    """Put a module in a package, without writing to the package's own folder."""

    def forget():
        registry.formats.cache_clear()
        registry.archives.cache_clear()

    def add(package, text):
        folder = tmp_path_factory.mktemp("package")
        (folder / "added.py").write_text(text, encoding="utf-8")
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(folder)])
        forget()

    yield add
    forget()
    for package in (spikelake.sources, spikelake.sources.archives):
        sys.modules.pop(f"{package.__name__}.added", None)


def test_a_format_in_a_new_file_is_found_and_takes_the_usual_options(lake, tmp_path, add_file):
    add_file(spikelake.sources, FORMAT)
    (tmp_path / "day1.trains").write_bytes(b'{"a": [0.1, 0.7], "b": [0.5]}')
    (tmp_path / "units.csv").write_bytes(b"unit,area\nb,CA1")
    lake.ingest(tmp_path, units=tmp_path / "units.csv")
    assert rows(lake, "SELECT unit_id, n_spikes, area FROM units ORDER BY 1") == [
        ("local/day1/a", 2, None),
        ("local/day1/b", 1, "CA1"),
    ]


def test_an_archive_in_a_new_file_is_pulled(lake, tmp_path, add_file):
    add_file(spikelake.sources.archives, ARCHIVE)
    write_nwb(tmp_path / "shelf/day1.nwb", [[0.1, 0.7]])
    lake.pull("shelf", origin=str(tmp_path / "shelf"))
    query = "SELECT unit_id, n_spikes, terms FROM units JOIN archive_sessions USING (session_id)"
    assert rows(lake, query) == [("shelf/day1/0", 2, "CC0")]
