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
            for name in names:
                described = database.rows(f'DESCRIBE "{name}"')
                database.rows(f'CREATE TABLE _copy."{name}" AS FROM "{name}"')
                for column, *_, unit, meaning in described:
                    comment = f"{meaning} [{unit}]" if unit else meaning
                    database.rows(
                        f'COMMENT ON COLUMN _copy."{name}".{quoted(column)} IS {literal(comment)}'
                    )
        finally:
            database.rows("DETACH _copy")
    return f"wrote {counted(len(names), 'table')} of version {snapshot.version} to {output}"
