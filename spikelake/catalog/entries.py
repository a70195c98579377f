"""Log entries: what one says, and the snapshot that follows from some."""

import getpass
import json
import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from spikelake.catalog.schema import VIEWS
from spikelake.catalog.snapshot import Draft, Output, Slot, Snapshot, TableFiles
from spikelake.catalog.storage import Storage
from spikelake.errors import DamagedFileError, LakeError
from spikelake.hashing import hash_bytes
from spikelake.version import __version__

FORMAT_VERSION = 1
LOG = "_log"
HASH_KEY = b',"hash":'
Entry = Mapping[str, Any]


def numbered(version: int) -> str:
    return f"{version:010d}.json"


def versions_in(storage: Storage, folder: str, after: int = 0) -> list[int]:
    names = storage.names(folder, numbered(after))
    return sorted(int(name[:10]) for name in names if re.fullmatch(r"\d{10}\.json", name))


def make_entry(draft: Draft, step: str, parameters: Mapping[str, Any]) -> Entry | None:
    """Describe a draft's changes, or return None if it has none."""
    if not (changes := draft.changes()):
        return None
    files: dict[str, dict[str, list[str]]] = {}
    for old, new in changes:
        before, after = (
            {(n, t["path"]) for n, t in o.tables.items()} if o else set() for o in (old, new)
        )
        for side, paths in {"add": after - before, "drop": before - after}.items():
            for name, path in sorted(paths):
                files.setdefault(name, {"add": [], "drop": []})[side].append(path)
    added = [new for _, new in changes if new]
    inputs = (output.info.get("origin") or output.slot.session_id for output in added)
    return {
        "format": FORMAT_VERSION,
        "version": draft.version,
        "created_at": datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S.%f"),
        "author": author(),
        "step": step,
        "parameters": parameters,
        "inputs": sorted(set(filter(None, inputs))),
        "code_version": __version__,
        "add": [vars(output) for output in added],
        "remove": [old.slot for old, new in changes if old and not new],
        "files": files,
    }


def encode(document: Any) -> bytes:
    return json.dumps(document, allow_nan=False, separators=(",", ":")).encode()


def sealed(document: Entry) -> bytes:
    """Encode an entry or a checkpoint, ending with the hash of all that comes before."""
    return _with_hash(encode(document).removesuffix(b"}"))


def _with_hash(body: bytes) -> bytes:
    return body + HASH_KEY + f'"{hash_bytes(body)}"}}'.encode()


def read_document(storage: Storage, path: str) -> Entry:
    """Read an entry or a checkpoint, unless it is of a newer format."""
    data = storage.read(path)
    try:
        document = json.loads(data)
        newer = document["format"] > FORMAT_VERSION
    except (ValueError, LookupError, TypeError):
        raise DamagedFileError(storage.location(path)) from None
    if newer:
        raise LakeError(
            f"The lake at {storage} has format {document['format']}, but spikelake "
            f"{__version__} reads up to {FORMAT_VERSION}. Upgrade spikelake."
        )
    if data != _with_hash(data.rpartition(HASH_KEY)[0]):
        raise DamagedFileError(storage.location(path))
    return document


def read_entry(storage: Storage, version: int) -> Entry:
    return read_document(storage, f"{LOG}/{numbered(version)}")


def replay(start: Snapshot, entries: Iterable[Entry]) -> Snapshot:
    version, outputs, tables, runs = (
        start.version,
        start.outputs.copy(),
        dict(start.tables),
        list(start.runs),
    )
    for entry in entries:
        version = entry["version"]
        for slot in entry["remove"]:
            outputs.set(Slot(*slot), None)
        for output in map(Output.from_json, entry["add"]):
            outputs.set(output.slot, output)
        for name, files in entry["files"].items():
            tables[name] = tables.get(name, TableFiles()).changed(files["add"], files["drop"])
            if not tables[name].n_files:
                del tables[name]
        runs.append({column: entry[column] for column in VIEWS["runs"].columns})
    return Snapshot(version, outputs, tables, start.checkpoint, tuple(runs))


def author() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run under a user id that has no name.
        return "unknown"
