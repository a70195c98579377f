"""The SQL definition of each table and view of a snapshot."""

import glob
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from spikelake.catalog.log import entry_path
from spikelake.catalog.schema import TABLES, VIEWS, Table
from spikelake.catalog.snapshot import Snapshot
from spikelake.catalog.storage import Storage

LATEST_LABELS = """
    SELECT given.unit_id, scheme, label, evidence, origin, author,
           coalesce(given.spike_hash = units.spike_hash, false) AS holds
    FROM label_records AS given LEFT JOIN units ON given.unit_id = units.unit_id
    QUALIFY row_number() OVER (
        PARTITION BY given.unit_id, scheme ORDER BY holds DESC, precedence DESC
    ) = 1
"""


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
    return f"_axes_{array}"


def array_names(snapshot: Snapshot) -> set[str]:
    return {output.slot.name for output in snapshot.find("feature") if output.arrays}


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
    paths: dict[str, list[str]] = {name: [] for name in TABLES}
    for output in snapshot.outputs.values():
        for name, record in output.tables.items():
            paths.setdefault(name, []).append(record["path"])
    return {
        **{name: partial(_stored, storage, name, files) for name, files in paths.items()},
        **{name: partial(_array, name) for name in array_names(snapshot)},
        "labels": lambda: f"SELECT * EXCLUDE (holds) FROM ({LATEST_LABELS}) WHERE holds",
        "labels_set_aside": lambda: (
            f"SELECT * EXCLUDE (holds) FROM ({LATEST_LABELS}) WHERE NOT holds"
        ),
        "cell_types": partial(_cell_types, snapshot),
        "serving_models": lambda: text_rows(["scheme", "model", "scope"], serving(snapshot)),
        "skipped_features": partial(_skipped, snapshot),
        "runs": partial(_runs, storage, snapshot),
        "files": partial(_files, storage, snapshot),
    }


def _file_list(storage: Storage, paths: Iterable[str]) -> str:
    root = glob.escape(storage.location(""))  # DuckDB reads each path as a pattern.
    return "[" + ", ".join(literal(f"{root}/{path}") for path in paths) + "]"


def _stored(storage: Storage, name: str, paths: list[str]) -> str:
    if not paths:
        return _empty(TABLES[name])
    files = _file_list(storage, paths)
    return f"FROM read_parquet({files}, union_by_name = true, hive_partitioning = false)"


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


def _cell_types(snapshot: Snapshot) -> str:
    served = " OR ".join(
        f"(model = {literal(model)} AND unit_id IN ({units_where(scope)}))"
        for _, model, scope in serving(snapshot)
    )
    return f"""
        SELECT unit_id, scheme, label, evidence, NULL::VARCHAR AS model, NULL::DOUBLE AS probability
        FROM labels
        UNION ALL
        SELECT unit_id, scheme, label, 'prediction', model, probability
        FROM predictions ANTI JOIN labels USING (unit_id, scheme)
        WHERE {served or "false"}
    """


def _skipped(snapshot: Snapshot) -> str:
    rows = [
        (output.slot.name, output.slot.session_id, output.info["skipped"])
        for output in snapshot.find("feature")
        if "skipped" in output.info
    ]
    return text_rows(["feature", "session_id", "reason"], rows)


def _runs(storage: Storage, snapshot: Snapshot) -> str:
    if not snapshot.version:
        return _empty(VIEWS["runs"])
    files = _file_list(storage, map(entry_path, range(1, snapshot.version + 1)))
    types = {name: column.type for name, column in VIEWS["runs"].columns.items()}
    return (
        f"FROM read_json({files}, columns = {types}, format = 'newline_delimited', "
        "hive_partitioning = false, maximum_object_size = 100000000)"
    )


def _empty(table: Table) -> str:
    columns = (f'NULL::{column.type} AS "{name}"' for name, column in table.columns.items())
    return f"SELECT {', '.join(columns)} WHERE false"


def _files(storage: Storage, snapshot: Snapshot) -> str:
    rows = []
    for slot, output in snapshot.outputs.items():
        found: list[tuple] = [(name, None, record) for name, record in output.tables.items()]
        for part, record in output.arrays.items():
            name, stimulus = (slot.name, part or None) if slot.kind == "feature" else (part, None)
            found.append((name, stimulus, record))
        for name, stimulus, record in found:
            rows.append((name, slot.session_id or None, stimulus, storage.location(record["path"])))
    return text_rows(["name", "session_id", "stimulus", "path"], rows)


def text_rows(columns: Sequence[str], rows: Sequence[Sequence[str | None]]) -> str:
    """Return a query that gives these rows of text."""
    tuples = ", ".join(
        f"({', '.join(map(literal, row))})" for row in rows or [[None] * len(columns)]
    )
    names = ", ".join(f"col{index}::VARCHAR AS {name}" for index, name in enumerate(columns))
    return f"SELECT {names} FROM (VALUES {tuples}) WHERE {bool(rows)}"
