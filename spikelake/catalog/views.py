"""The SQL definition of each table and view of a snapshot."""

import glob
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from spikelake.catalog.schema import TABLES, VIEWS, Table
from spikelake.catalog.snapshot import Pack, Snapshot, TableFiles
from spikelake.catalog.storage import Storage

RUNS, AXES = "_runs", "_axes_"
SESSION_OF_UNIT = "regexp_extract(unit_id, '^[^/]*/[^/]*')"
"""A unit's session, without reading `units`."""


def literal(text: str | None) -> str:
    """Quote text for SQL.

    >>> literal("Ann's mouse")
    "'Ann''s mouse'"
    """
    return "NULL" if text is None else "'" + text.replace("'", "''") + "'"


def quoted(name: str) -> str:
    """Quote the name of a column for SQL."""
    return '"' + name.replace('"', '""') + '"'


def units_where(condition: str | None, columns: str = "unit_id") -> str:
    """Return the query for the units, joined to their session, that meet a condition."""
    # The line break ends any comment in the condition.
    joined = "units JOIN sessions USING (session_id)"
    return f"SELECT {columns} FROM {joined} WHERE ({condition or 'true'}\n)"


def axes_table(array: str) -> str:
    """Name the table of an array's coordinates. No user's name starts with an underscore."""
    return AXES + array


def array_names(snapshot: Snapshot) -> set[str]:
    return {name.removeprefix(AXES) for name in snapshot.tables if name.startswith(AXES)}


def serving(snapshot: Snapshot) -> list[tuple[str, str, str]]:
    """Return the scheme, name and scope of each serving model."""
    return [
        (
            output.slot.name,
            output.info["model"],
            output.info["scope"] or snapshot.fit(output.info["model"]).info["scope"],
        )
        for output in snapshot.find("serving")
    ]


def definitions(storage: Storage, snapshot: Snapshot) -> dict[str, Callable[[], str]]:
    """Return a function that writes the query behind each name."""
    return {
        **{name: partial(_empty, table) for name, table in TABLES.items()},
        **{name: partial(_stored, storage, name, files) for name, files in snapshot.tables.items()},
        **{name: partial(_array, name) for name in array_names(snapshot)},
        "labels": lambda: f"SELECT * EXCLUDE (holds) FROM ({latest_labels()}) WHERE holds",
        "labels_set_aside": lambda: (
            f"SELECT * EXCLUDE (holds) FROM ({latest_labels()}) WHERE NOT holds"
        ),
        "cell_types": partial(cell_types, snapshot),
        "serving_models": lambda: _view_rows("serving_models", serving(snapshot)),
        "skipped_features": partial(_skipped, snapshot),
        "runs": lambda: runs_query(
            storage, snapshot.tables.get(RUNS, TableFiles()).packs, snapshot.runs
        ),
        "tags": partial(_tags, snapshot),
        "files": partial(_files, storage, snapshot),
    }


def _stored(storage: Storage, name: str, files: TableFiles) -> str:
    # Files from before a column was declared lack it, and must read as NULL there.
    declared = f"{_empty(TABLES[name])} UNION ALL BY NAME " if name in TABLES else ""
    return declared + rows_of(storage, files)


def rows_of(storage: Storage, files: TableFiles, *, with_file: bool = False) -> str:
    """Return the query for a table's rows; `with_file`, each with the published file it is from."""

    def scan(paths: Sequence[str], options: str = "") -> str:
        # DuckDB reads each path as a pattern.
        listed = ", ".join(literal(glob.escape(path)) for path in storage.local_files(paths))
        return f"read_parquet([{listed}], union_by_name = true, hive_partitioning = false{options})"

    parts = []
    for pack in files.packs:
        dropped = ", ".join(literal(path.rpartition("/")[2]) for path in pack.dropped)
        columns, kept = "*" if with_file else "* EXCLUDE (_file)", f"_file NOT IN ({dropped})"
        parts.append(
            f"SELECT {columns} FROM {scan([pack.path])} WHERE {kept if dropped else 'true'}"
        )
    if files.loose and with_file:
        named = scan(files.loose, ", filename = '_file'")
        parts.append(f"SELECT * REPLACE (parse_filename(_file) AS _file) FROM {named}")
    elif files.loose:
        parts.append(f"SELECT * FROM {scan(files.loose)}")
    return " UNION ALL BY NAME ".join(parts)


def runs_query(
    storage: Storage, packs: tuple[Pack, ...], recent: Sequence[Mapping[str, Any]]
) -> str:
    rows = _view_rows("runs", (run.values() for run in recent))
    return f"{rows_of(storage, TableFiles(packs))} UNION ALL BY NAME {rows}" if packs else rows


def _tags(snapshot: Snapshot) -> str:
    return _view_rows(
        "tags", ((own.slot.name, own.info["version"]) for own in snapshot.find("tag"))
    )


def _array(name: str) -> str:
    # Unnesting a list of positions keeps each unit's rows together, as its values are stored.
    return f"""
        SELECT * EXCLUDE (_unit, _part, _position),
               _read_{name}(session_id, _part, _unit, _position) AS "{name}"
        FROM (
            SELECT unit_id, session_id, unit_index AS _unit, unnest(positions, max_depth := 2)
            FROM units JOIN (
                SELECT session_id, list(axes) AS positions
                FROM (
                    SELECT session_id, struct_pack(*COLUMNS(* EXCLUDE (session_id))) AS axes
                    FROM {axes_table(name)}
                )
                GROUP BY ALL
            ) USING (session_id)
        )"""


def latest_labels(among: str = "true") -> str:
    """Return the query for each unit's winning label in a scheme, and whether it still `holds`.

    `among` is a condition on `unit_id`. DuckDB would not take it down to each table by itself.
    """
    return f"""
        SELECT unit_id, scheme, label, evidence, origin, author,
               coalesce(given.spike_hash = own.spike_hash, false) AS holds
        FROM (FROM label_records WHERE {among}) AS given
        LEFT JOIN (FROM units WHERE {among}) AS own USING (unit_id)
        QUALIFY row_number() OVER (PARTITION BY unit_id, scheme ORDER BY holds DESC, precedence DESC) = 1
    """


def cell_types(snapshot: Snapshot, among: str = "true") -> str:
    """Return the query behind `cell_types`, for the units whose `unit_id` meets a condition."""
    return f"""
        WITH known AS MATERIALIZED (
            SELECT unit_id, scheme, label, evidence FROM ({latest_labels(among)}) WHERE holds
        )
        SELECT *, NULL::VARCHAR AS model, NULL::DOUBLE AS probability,
               NULL::DOUBLE AS balanced_accuracy, NULL::DOUBLE AS chance
        FROM known
        UNION ALL
        SELECT unit_id, scheme, label, 'prediction', model, probability, balanced_accuracy, chance
        FROM predictions ANTI JOIN known USING (unit_id, scheme)
        LEFT JOIN (SELECT model, balanced_accuracy, chance FROM models) USING (model)
        WHERE {among} AND {is_served(snapshot)}
    """


def is_served(snapshot: Snapshot) -> str:
    """Return the condition that a prediction is of a serving model, and inside its scope."""
    served = []
    for choice, (_, model, scope) in zip(snapshot.find("serving"), serving(snapshot), strict=True):
        within = f"unit_id IN ({units_where(scope)})"
        if not choice.info["scope"]:
            # A model's own scope is whole data sets, which ids begin with: no need to read `units`.
            datasets = f"SELECT replace(dataset, '/', '_') FROM sessions WHERE {scope}"
            within = f"split_part(unit_id, '/', 1) IN ({datasets})"
        served.append(f"(model = {literal(model)} AND {within})")
    return f"({' OR '.join(served) or 'false'})"


def _skipped(snapshot: Snapshot) -> str:
    rows = [
        (output.slot.name, output.slot.session_id, output.info["skipped"])
        for output in snapshot.find("feature")
        if "skipped" in output.info
    ]
    return _view_rows("skipped_features", rows)


def _empty(table: Table) -> str:
    columns = (f'NULL::{column.type} AS "{name}"' for name, column in table.columns.items())
    return f"SELECT {', '.join(columns)} WHERE false"


def _files(storage: Storage, snapshot: Snapshot) -> str:
    rows = []
    for slot, output in snapshot.outputs.items():
        found: list[tuple] = [(n, None, own) for n, own in output.tables.items() if n[0] != "_"]
        for part, record in output.arrays.items():
            name, stimulus = (slot.name, part or None) if slot.kind == "feature" else (part, None)
            found.append((name, stimulus, record))
        for name, stimulus, record in found:
            rows.append((name, slot.session_id or None, stimulus, f"{storage}/{record['path']}"))
    return _view_rows("files", rows)


def _view_rows(name: str, rows: Iterable[Iterable[Any]]) -> str:
    return literal_rows({key: own.type for key, own in VIEWS[name].columns.items()}, rows)


def literal_rows(types: Mapping[str, str], rows: Iterable[Iterable[Any]]) -> str:
    """Return a query that gives these rows. DuckDB reads JSON far faster than it does VALUES."""
    records = json.dumps([dict(zip(types, row, strict=True)) for row in rows])
    return f"SELECT unnest(from_json({literal(records)}, '{json.dumps([types])}'), max_depth := 2)"
