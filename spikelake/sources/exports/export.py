"""Choosing an export from the name of its output."""

from pathlib import Path

from spikelake.catalog.snapshot import Snapshot
from spikelake.catalog.sql import Database
from spikelake.catalog.storage import Storage
from spikelake.errors import InputError, some
from spikelake.report import Report
from spikelake.sources.exports.duckdb_file import export_duckdb
from spikelake.sources.exports.nwb_file import export_nwb
from spikelake.sources.exports.phy_labels import export_to_phy
from spikelake.sources.exports.query import SUFFIXES, write_result


def export(
    storage: Storage,
    snapshot: Snapshot,
    database: Database,
    output: Path,
    *,
    sql: str | None,
    session: str | None,
    model: str | None,
    overwrite: bool,
) -> Report:
    suffix = "folder" if output.is_dir() else output.suffix.lower()
    takes = {
        "folder": "model",
        ".nwb": "session",
        ".duckdb": None,
        **dict.fromkeys(SUFFIXES, "sql"),
    }
    if suffix not in takes:
        raise InputError(
            f"Cannot tell what to export to {output}. Name a Phy folder, or a file "
            f"ending in {some(list(takes)[1:], 9)}."
        )
    for option, value in {"sql": sql, "session": session, "model": model}.items():
        if value is not None and option != takes[suffix]:
            raise InputError(
                f"--{option} does not apply to {output}. See `spikelake export --help`."
            )

    if suffix == "folder":
        return export_to_phy(database, snapshot, output, model, overwrite=overwrite)
    if suffix == ".duckdb":
        return Report([export_duckdb(database, snapshot, output, overwrite=overwrite)])
    if suffix == ".nwb":
        sessions = [session] if session else snapshot.session_ids()
        if len(sessions) != 1:
            raise InputError(
                f"An NWB file holds one session. Choose it with --session: {some(sessions)}."
            )
        return Report(
            [export_nwb(storage, snapshot, database, sessions[0], output, overwrite=overwrite)]
        )
    with database.query(sql or "") as result:
        if result is None:
            raise InputError(f"Say what to write to {output} with --sql QUERY.")
        write_result(result, None, output, overwrite=overwrite)
    return Report([f"wrote {output}"])
