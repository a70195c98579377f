"""Where a manifold's results lie in the lake, and their keys. Nothing here is slow to import.

The fit holds what names no unit. Rows about units are outputs that need their sessions, so they
retire with them: coordinates with their own session, edges and statistics with any.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from spikelake.catalog.snapshot import Output, Slot, Snapshot
from spikelake.catalog.sql import Database, check_condition
from spikelake.catalog.storage import Storage
from spikelake.catalog.tables import read_table, write_table
from spikelake.errors import InputError
from spikelake.featurestore.feature import find_feature
from spikelake.hashing import hash_values
from spikelake.models.inputs import NOT_NOISE
from spikelake.models.manifold.parameters import STATISTICS
from spikelake.steps.step import Step

ALL = "all"
UNITS, PLACED = "manifold_units", "manifold_placed"
GRAPH, TESTS, SPECTRA = "manifold_graph", "manifold_statistics", "manifold_spectra"
FEATURES = ("psth", "responsiveness", "tuning")


def chosen_units(database: Database, where: str | None, by: str | None) -> pd.DataFrame:
    """Return `unit_id`, `session_id` and `part`, which is the value of `by` as text."""
    if by is not None:
        check_condition(by)
    where = where or NOT_NOISE
    if database.units(where, "unit_id").empty:
        raise database.no_unit_meets(where)
    try:
        return database.units(where, f"unit_id, session_id, ({by or 'NULL'}\n)::VARCHAR AS part")
    except InputError as error:
        cause = str(error).partition("`. ")[2]
        raise InputError(f"Cannot divide the units by `{by}`. {cause}") from None


def feature_versions() -> list[Any]:
    return [find_feature(name).version for name in FEATURES]


def fit_key(snapshot: Snapshot, step: Step, units: pd.DataFrame) -> str:
    shaping = {name: value for name, value in step.parameters.items() if name not in STATISTICS}
    sessions = [snapshot.session(session_id).key for session_id in units["session_id"].unique()]
    rows = units.to_json(orient="values")
    return Step(step.name, step.version, shaping).key(rows, sessions, feature_versions())


def is_current(snapshot: Snapshot, name: str, key: str) -> bool:
    """The graph needs every session, so it is missing if one was replaced and then restored."""
    return snapshot.holds(Slot("fit", name), key) and snapshot.holds(Slot(GRAPH, name), key)


def listed_units(storage: Storage, snapshot: Snapshot, name: str, kind: str) -> pd.DataFrame:
    """Return the `unit_id` and `manifold` of the `UNITS` or `PLACED` rows, mapped or excluded."""
    columns = ["unit_id", "manifold"]
    frames = [
        read_table(storage, record).select(columns).to_pandas()
        for output in snapshot.find(kind, name)
        for record in output.tables.values()
    ]
    return pd.concat(frames) if frames else pd.DataFrame(columns=columns, dtype="str")


def placed_key(fit: Output, session: Output, units: pd.DataFrame) -> str:
    """Return the key of a session's placed units, as `chosen_units` gives them."""
    return hash_values(fit.key, session.key, units[["unit_id", "part"]].to_json(orient="values"))


def stale_placements(snapshot: Snapshot, fit: Output, units: pd.DataFrame) -> list[str]:
    """Return the sessions whose placed units are not these, with these values of `by`."""
    return [
        session_id
        for session_id, own in ((str(s), own) for s, own in units.groupby("session_id"))
        if not snapshot.holds(
            Slot(PLACED, fit.slot.name, session_id),
            placed_key(fit, snapshot.session(session_id), own),
        )
    ]


def write_rows(
    storage: Storage, name: str, rows: Mapping[str, pd.DataFrame]
) -> dict[str, Mapping[str, Any]]:
    """Write each table that has rows, under a model's name."""
    return {
        table: write_table(
            storage, table, {**own.drop(columns="session_id", errors="ignore"), "model": name}
        )
        for table, own in rows.items()
        if len(own)
    }


def session_outputs(
    storage: Storage,
    snapshot: Snapshot,
    fit: Output,
    kind: str,
    rows: Mapping[str, pd.DataFrame],
) -> list[Output]:
    """Divide rows that have a `session_id` and a `unit_id` into an output for each session."""
    outputs = []
    for session_id in sorted({session for own in rows.values() for session in own["session_id"]}):
        session = snapshot.session(session_id)
        own = {table: frame[frame["session_id"] == session_id] for table, frame in rows.items()}
        tables = write_rows(storage, fit.slot.name, own)
        key = Step(kind, 1, {}).key(fit.key, session.key, [t["hash"] for t in tables.values()])
        slot = Slot(kind, fit.slot.name, session_id)
        outputs.append(Output(slot, key, tables, needs=(fit.as_need, session.as_need)))
    return outputs


def read_weights(storage: Storage, fit: Output) -> dict[str, dict[str, np.ndarray]]:
    """Return each manifold's arrays by name."""
    weights: dict[str, dict[str, np.ndarray]] = {}
    for row in read_table(storage, fit.tables["manifold_weights"]).to_pandas().to_dict("records"):
        weights.setdefault(row["manifold"], {})[row["name"]] = row["weights"].reshape(row["shape"])
    return weights
