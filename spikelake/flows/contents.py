"""The list of a lake's tables, views and arrays."""

from typing import NamedTuple

from spikelake.catalog.schema import TABLES, VIEWS
from spikelake.catalog.snapshot import Snapshot
from spikelake.catalog.sql import Database
from spikelake.featurestore.feature import FEATURES


class Entry(NamedTuple):
    name: str
    kind: str
    size: int
    description: str


def contents(database: Database, snapshot: Snapshot) -> list[Entry]:
    """Describe each name. The size of a table is its rows, and of an array its sessions."""
    descriptions = {name: f"A row is {table.row}." for name, table in (TABLES | VIEWS).items()}
    sessions: dict[str, int] = {}
    for output in snapshot.find("feature"):
        name, feature = output.slot.name, FEATURES.get(output.info["step"])
        descriptions[name] = (feature and feature.plan.__doc__) or ""
        if output.arrays:
            sessions[name] = sessions.get(name, 0) + 1
    entries = [Entry(name, "array", count, descriptions[name]) for name, count in sessions.items()]
    for name in database.names:
        [(rows,)] = database.rows(f'SELECT count(*) FROM "{name}"')
        entries.append(Entry(name, "view" if name in VIEWS else "table", rows, descriptions[name]))
    return sorted(entries)
