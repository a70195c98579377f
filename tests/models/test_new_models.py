"""A model is one file in `spikelake/models/kinds`, as the one in `new_kinds` would be."""

from pathlib import Path

import pytest

from spikelake import Session
from spikelake.models import kinds
from tests.support import rows, value


@pytest.fixture(autouse=True)
def new_kinds(monkeypatch):
    folders = [*kinds.__path__, str(Path(__file__).with_name("new_kinds"))]
    monkeypatch.setattr(kinds, "__path__", folders)


def test_one_file_gives_another_model_its_table_and_status(lake):
    lake.add(Session("first", [[0, 1, 3, 8], [2]]))
    lake.fit("dead_time", quantile=0.5)
    assert rows(lake, "SELECT dead_time FROM dead_times ORDER BY unit_id") == [(2,), (None,)]
    lake.add(Session("second", [[0, 4]]))
    assert lake.status().set_index("name")["stale"]["dead_time"]
    assert lake.fit("dead_time", quantile=0.5).results == ["dead_time: fitted 2 sessions"]
    assert value(lake, "SELECT sum(dead_time) FROM dead_times") == 6
