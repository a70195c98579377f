"""Checkpoints: a version's state, so that opening a lake need not replay its whole log.

A checkpoint also compacts tables, since DuckDB pays for each file that it opens. It holds
nothing that the log and the published files do not, so it is no commit, cannot conflict with
one, and can always be thrown away. It holds no row of an earlier version, so that `gc` erases those.
"""

import gc
import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection

from spikelake.catalog.entries import (
    FORMAT_VERSION,
    encode,
    numbered,
    read_document,
    sealed,
    versions_in,
)
from spikelake.catalog.snapshot import Output, Outputs, Pack, Slot, Snapshot, TableFiles
from spikelake.catalog.sql import connect
from spikelake.catalog.storage import Storage, unique_name
from spikelake.catalog.views import RUNS, literal, rows_of, runs_query
from spikelake.errors import DamagedFileError
from spikelake.hashing import hash_bytes

CHECKPOINTS, INDEX = "_checkpoints", "_index"
EVERY = 32
MOST_LOOSE_FILES = 64
FEWEST_TO_PACK = 4
# Looking up one unit reads its whole group of rows, and a scan pays a little for each group.
ROW_GROUP = 32_768


@contextmanager
def _without_cycle_search() -> Iterator[None]:
    """Parsing makes many small objects, and Python's search for cycles among them costs as much."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class _Section:
    """Outputs that are stored together, and read when one is first needed."""

    def __init__(self, storage: Storage, record: Mapping[str, Any]) -> None:
        self.storage, self.record = storage, record

    def __call__(self) -> dict[Slot, Output]:
        return self._outputs

    @cached_property
    @_without_cycle_search()
    def _outputs(self) -> dict[Slot, Output]:
        records = self.record.get("outputs")
        if records is None:
            data = self.storage.read(self.record["path"])
            if hash_bytes(data) != self.record["hash"]:
                raise DamagedFileError(self.storage.location(self.record["path"]))
            records = json.loads(data)
        return {output.slot: output for output in map(Output.from_json, records)}


def checkpoint_path(version: int) -> str:
    return f"{CHECKPOINTS}/{numbered(version)}"


def stored(storage: Storage) -> list[int]:
    return versions_in(storage, CHECKPOINTS)


def start_of(version: int, among: list[int]) -> int:
    """Return the checkpoint from which a version opens, or 0 for the start of the log."""
    return max((start for start in among if start <= version), default=0)


def read_checkpoint(storage: Storage, version: int) -> Snapshot:
    document = read_document(storage, checkpoint_path(version))
    sections = {
        tuple(record["section"]): _Section(storage, record) for record in document["sections"]
    }
    tables = {
        name: TableFiles(
            tuple(Pack._make([*p[:3], tuple(p[3])]) for p in packs), tuple(loose), n_files
        )
        for name, (packs, loose, n_files) in document["tables"].items()
    }
    return Snapshot(version, Outputs(sections, {}), tables, version)


def files_of(storage: Storage, version: int) -> dict[str, str]:
    """Return the path and hash of each file that a checkpoint keeps in the index."""
    document = read_document(storage, checkpoint_path(version))
    files = {record["path"]: record["hash"] for record in document["sections"] if "path" in record}
    return files | {pack[0]: pack[1] for packs, *_ in document["tables"].values() for pack in packs}


def is_due(snapshot: Snapshot) -> bool:
    # Of several writers at work, only the one that makes every 32nd commit takes it on.
    many = any(len(files.loose) >= MOST_LOOSE_FILES for files in snapshot.tables.values())
    return many or (snapshot.version - snapshot.checkpoint) % EVERY == 0 < len(snapshot.runs)


def write_checkpoint(storage: Storage, snapshot: Snapshot) -> None:
    with connect() as connection:
        tables = {
            name: _compact(storage, connection, files)
            for name, files in snapshot.tables.items()
            if name != RUNS
        }
        tables[RUNS] = _compact_runs(storage, connection, snapshot)
    sections = []
    for section in snapshot.outputs.sections():
        earlier = snapshot.outputs.stored.get(section)
        if isinstance(earlier, _Section) and section not in snapshot.outputs.changes:
            sections.append(earlier.record)
        elif outputs := [vars(output) for output in snapshot.outputs.within(section)]:
            # A fit, a tag or a set of labels is alone in its section, and not worth a file.
            own = (
                {"outputs": outputs}
                if len(outputs) == 1
                else _store(storage, "json", encode(outputs))
            )
            sections.append({"section": section, **own})
    document = {"format": FORMAT_VERSION, "sections": sections, "tables": tables}
    storage.create(checkpoint_path(snapshot.version), sealed(document))


def _store(storage: Storage, suffix: str, data: bytes) -> dict[str, str]:
    path = f"{INDEX}/{unique_name()}.{suffix}"
    storage.write(path, data)
    return {"path": path, "hash": hash_bytes(data)}


def _compact(storage: Storage, connection: DuckDBPyConnection, files: TableFiles) -> TableFiles:
    if any(pack.dropped for pack in files.packs):
        kept: tuple[Pack, ...] = ()
    elif len(files.loose) >= FEWEST_TO_PACK:
        loose = connection.sql(rows_of(storage, TableFiles((), files.loose)))
        kept = _packs_to_keep(files.packs, len(loose))
    else:
        return files
    merged = TableFiles(files.packs[len(kept) :], files.loose)
    _check(storage, merged)
    pack = _pack(storage, connection, rows_of(storage, merged, with_file=True))
    return TableFiles((*kept, pack), (), files.n_files)


def _compact_runs(
    storage: Storage, connection: DuckDBPyConnection, snapshot: Snapshot
) -> TableFiles:
    packs = snapshot.tables.get(RUNS, TableFiles()).packs
    kept = _packs_to_keep(packs, len(snapshot.runs))
    _check(storage, TableFiles(packs[len(kept) :]))
    merged = (
        f"SELECT *, '' AS _file FROM ({runs_query(storage, packs[len(kept) :], snapshot.runs)})"
    )
    return TableFiles((*kept, _pack(storage, connection, merged)), (), 1)


def _check(storage: Storage, files: TableFiles) -> None:
    """A pack gets a hash of its own, which would vouch for any damage that went into it."""
    hashes = {pack.path: pack.hash for pack in files.packs}
    hashes |= {path: Path(path).stem[16:] for path in files.loose}
    for path, local in zip(hashes, storage.local_files(list(hashes)), strict=True):
        if not hash_bytes(Path(local).read_bytes()).startswith(hashes[path]):
            raise DamagedFileError(local)


def _packs_to_keep(packs: tuple[Pack, ...], new_rows: int) -> tuple[Pack, ...]:
    """Merge a pack only when as much again has come after it, so each row moves log(n) times."""
    while packs and packs[-1].rows <= 2 * new_rows:
        packs, new_rows = packs[:-1], new_rows + packs[-1].rows
    return packs


def _pack(storage: Storage, connection: DuckDBPyConnection, query: str) -> Pack:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pack.parquet")
        options = f"FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE {ROW_GROUP}"
        [(rows,)] = connection.execute(
            f"COPY ({query}) TO {literal(str(path))} ({options})"
        ).fetchall()
        record = _store(storage, "parquet", path.read_bytes())
    return Pack(record["path"], record["hash"], rows)
