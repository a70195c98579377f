"""Where a row came from: its source files, and each step, parameter and person since."""

import json
from typing import Any

import pandas as pd

from spikelake.catalog.snapshot import Output, Slot, session_slot
from spikelake.catalog.sql import Database
from spikelake.catalog.views import axes_table, literal
from spikelake.errors import NotFoundError

COLUMNS = [
    "what",
    "version",
    "created_at",
    "author",
    "step",
    "parameters",
    "code_version",
    "source",
    "checksum",
]
LABEL_TABLES = {"labels", "label_records", "labels_set_aside", "cell_types"}


def log(database: Database, limit: int) -> pd.DataFrame:
    return database.frame(f"""
        SELECT version, strftime(created_at, '%Y-%m-%d %H:%M') AS utc, author, step,
               if(len(inputs) = 1, inputs[1], nullif(len(inputs), 0) || ' inputs') AS inputs,
               (SELECT string_agg(tag, ', ' ORDER BY tag) FROM tags WHERE version = runs.version) AS tags
        FROM runs ORDER BY version DESC LIMIT {max(0, int(limit))}""")


def why(database: Database, name: str, table: str | None = None) -> pd.DataFrame:
    """Return a row for each step behind a unit, session or model; or behind its rows in `table`."""
    if table is not None and table not in database.names:
        raise NotFoundError("table", table, database.names)
    outputs = _outputs_about(database, name)
    if table is not None:
        outputs = [
            output for output in outputs if output.slot.kind == "session" or _fills(output, table)
        ]
    needed = (database.snapshot.outputs[slot] for output in outputs for slot, _ in output.needs)
    outputs = list({output.slot: output for output in (*outputs, *needed)}.values())
    runs = database.frame("FROM runs").set_index("version")
    rows = [
        row for output in sorted(outputs, key=lambda o: o.version) for row in _rows(output, runs)
    ]
    return pd.DataFrame(rows, columns=COLUMNS)


def _outputs_about(database: Database, name: str) -> list[Output]:
    snapshot = database.snapshot
    if fit := snapshot.get(Slot("fit", name)):
        return [fit]
    unit = database.rows(f"SELECT session_id FROM units WHERE unit_id = {literal(name)}")
    session_id = unit[0][0] if unit else name
    if not snapshot.get(session_slot(session_id)):
        choices = [*snapshot.session_ids(), *(fit.slot.name for fit in snapshot.find("fit"))]
        if within := next((own for own in choices if name.startswith(f"{own}/")), None):
            units = database.rows(f"SELECT unit_id FROM units WHERE session_id = {literal(within)}")
            raise NotFoundError("unit", name, [unit_id for (unit_id,) in units])
        raise NotFoundError("unit, session or model", name, choices)
    labels = set(
        database.rows(f"""SELECT scheme, origin FROM labels JOIN units USING (unit_id)
                          WHERE {literal(name)} IN (unit_id, session_id)""")
    )
    return [
        output
        for slot, output in snapshot.outputs.items()
        if (slot.session_id == session_id and "skipped" not in output.info)
        or (slot.kind == "labels" and (output.info["scheme"], output.info["origin"]) in labels)
    ]


def _fills(output: Output, table: str) -> bool:
    sources = {table, axes_table(table)}
    sources |= {"label_records"} if table in LABEL_TABLES else set()
    sources |= {"predictions"} if table == "cell_types" else set()
    return bool(sources & set(output.tables))


def _rows(output: Output, runs: pd.DataFrame) -> list[tuple[Any, ...]]:
    kind, name, session_id = output.slot
    run, info = runs.loc[output.version], output.info
    what = {
        "session": session_id,
        "feature": name,
        "labels": f"labels in {info.get('scheme')}",
        "fit": f"model {name}",
    }
    step = (
        f"{info['step']} (version {info['step_version']})"
        if "step_version" in info
        else run["step"]
    )
    parameters = json.dumps(info["parameters"]) if "parameters" in info else run["parameters"]
    start: tuple[Any, ...] = (
        what.get(kind, f"{kind} of {name}"),
        output.version,
        run["created_at"],
        run["author"],
    )
    start += (step, parameters, run["code_version"])
    sources = {
        path: file["sha256"] for path, file in info.get("sources", {}).items() if file["sha256"]
    }
    if kind == "session":
        return [(*start, info["origin"], f"content {output.key}")] + [
            (*start, path, f"sha256 {checksum}") for path, checksum in sources.items()
        ]
    return [(*start, info.get("origin"), f"key {output.key}")]
