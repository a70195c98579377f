"""All the tables in one DuckDB file, for R, MATLAB and database tools."""

from pathlib import Path

from spikelake.catalog.snapshot import Snapshot
from spikelake.catalog.sql import Database
from spikelake.catalog.views import array_names, literal, quoted
from spikelake.errors import counted
from spikelake.sources.exports.files import staged

# Other programs' drivers lag behind, and every release since this one reads its format.
STORAGE_VERSION = "v1.0.0"


def export_duckdb(database: Database, snapshot: Snapshot, output: Path, *, overwrite: bool) -> str:
    """Copy every table and view, with its columns' meanings. Arrays stay in the lake."""
    names = [name for name in database.names if name not in array_names(snapshot)]
    with staged(output, overwrite=overwrite) as path:
        database.rows(f"ATTACH {literal(str(path))} AS _copy (STORAGE_VERSION '{STORAGE_VERSION}')")
        try:
            comments = []
            for name in names:
                database.rows(f'CREATE TABLE _copy."{name}" AS FROM "{name}"')
                for column, *_, unit, meaning in database.rows(f'DESCRIBE "{name}"'):
                    text = literal(f"{meaning} [{unit}]" if unit else meaning)
                    comments.append(f'COMMENT ON COLUMN _copy."{name}".{quoted(column)} IS {text}')
            database.rows("; ".join(["BEGIN", *comments, "COMMIT"]))
        finally:
            database.rows("DETACH _copy")
    return f"wrote {counted(len(names), 'table')} of version {snapshot.version} to {output}"
