"""What a lake's tables, views and arrays are, and what their columns mean."""

from typing import TYPE_CHECKING, NamedTuple

from spikelake.catalog.schema import TABLES, VIEWS, Column, Table
from spikelake.catalog.snapshot import Snapshot
from spikelake.catalog.sql import Database
from spikelake.catalog.views import array_names
from spikelake.errors import NotFoundError
from spikelake.featurestore.feature import FEATURES, Feature

if TYPE_CHECKING:
    import pandas as pd

AXES = Table(
    "a unit and a position on the leading axes",
    """
    unit_id        VARCHAR   The unit
    session_id     VARCHAR   Its session. A filter on it, or on units, limits what is read
    stimulus_name  VARCHAR   The stimulus
    condition      VARCHAR   The values of the trial columns, which are columns here too
    n_trials       BIGINT    The trials of the condition, observed or not
    trial          BIGINT    The trial_id
    snippet        BIGINT    The snippet, from 0
    start_time     DOUBLE    The start of the trial or snippet [s]
    time           DOUBLE[]  The centre of each bin, from the onset [s]
    lag            DOUBLE[]  The centre of each bin, from the spike [s]
    frequency      DOUBLE[]  The frequency of each value [Hz]
    bin_left       DOUBLE[]  The shortest interval of each bin [s]
    bin_right      DOUBLE[]  The shortest interval of the next bin [s]
    """,
)


class Entry(NamedTuple):
    name: str
    kind: str
    size: int
    description: str


def contents(database: Database) -> list[Entry]:
    """Describe each name. The size of a table is its rows, and of an array its sessions."""
    snapshot = database.snapshot
    entries, arrays = [], array_names(snapshot)
    for name in database.names:
        declared, feature = (TABLES | VIEWS).get(name), _feature(snapshot, name)
        description = (
            f"A row is {declared.row}." if declared else feature.description if feature else ""
        )
        if name in arrays:
            size = sum(bool(output.arrays) for output in snapshot.find("feature", name))
        else:
            [(size,)] = database.rows(f'SELECT count(*) FROM "{name}"')
        kind = "array" if name in arrays else "view" if name in VIEWS else "table"
        entries.append(Entry(name, kind, size, description))
    return entries


def columns(database: Database, name: str) -> "pd.DataFrame":
    if name not in database.names:
        raise NotFoundError("table", name, database.names)
    described = database.frame(f'DESCRIBE "{name}"')
    return described[["column_name", "column_type", "unit", "meaning"]].fillna("")


def column_meanings(snapshot: Snapshot, name: str) -> dict[str, Column]:
    feature = _feature(snapshot, name)
    if table := (TABLES | VIEWS).get(name) or (feature and feature.table):
        return table.columns
    own = Column("", feature.unit, feature.description) if feature else Column("", "", "")
    return {**AXES.columns, name: own}


def _feature(snapshot: Snapshot, name: str) -> Feature | None:
    output = next(snapshot.find("feature", name), None)
    return FEATURES.get(output.info["step"]) if output else None
