"""Checking every file of a version against its hash, and clearing the way to rebuild it."""

from collections.abc import Mapping
from contextlib import suppress

from spikelake.catalog import checkpoints
from spikelake.catalog.entries import LOG, read_entry, replay, versions_in
from spikelake.catalog.log import Catalog, resolve
from spikelake.catalog.snapshot import Draft, Output, Snapshot
from spikelake.catalog.storage import Storage
from spikelake.errors import DamagedFileError, LakeError, MissingFileError, counted
from spikelake.hashing import hash_bytes
from spikelake.report import Report, progress


def verify(catalog: Catalog, at: int | str | None = None) -> tuple[Report, list[Output], bool]:
    """Return a report, the outputs with a bad file, and whether a checkpoint has one."""
    storage, report = catalog.storage, Report()
    snapshot, tagged = _from_the_log(catalog, at)
    outputs, damaged = list(snapshot.outputs.values()), []
    with progress("Checking files", len(outputs)) as advance:
        for output in outputs:
            if faults := _faults(storage, output.files):
                damaged.append(output)
                report.failures += [f"{fault}. {_remedy(output)}" for fault in faults]
            advance()
    seen = {path for output in outputs for path in output.files}
    for tag, version in tagged.items():
        for output in version.outputs.values():
            older = {path: own for path, own in output.files.items() if path not in seen}
            seen.update(older)
            report.failures += [
                f"{fault}. The tag {tag} needs it. Copy it from a backup, or delete the tag."
                for fault in _faults(storage, older)
            ]
    stale_index = _index_faults(storage, [own.version for own in (snapshot, *tagged.values())])
    report.failures += [
        f"{fault}. It is an index: `spikelake verify --repair` rebuilds it."
        for fault in stale_index
    ]
    files = counted(len(seen), "file")
    report.results.append(
        f"checked {files} of version {snapshot.version}"
        + (f" and {counted(len(tagged), 'tag')}" if tagged else "")
        + ("" if report.failures else ": all sound")
    )
    return report, damaged, bool(stale_index)


def _index_faults(storage: Storage, versions: list[int]) -> list[str]:
    """Check the checkpoints from which these versions open."""
    stored, faults = checkpoints.stored(storage), []
    for start in sorted({checkpoints.start_of(version, stored) for version in versions} - {0}):
        try:
            faults += _faults(storage, checkpoints.files_of(storage, start))
        except DamagedFileError as error:
            faults.append(f"{error.args[0]} {error.fault}")
    return faults


def clear_checkpoints(catalog: Catalog) -> None:
    stored = checkpoints.stored(catalog.storage)
    catalog.storage.delete([checkpoints.checkpoint_path(version) for version in stored])


def withdraw(draft: Draft, damaged: list[Output]) -> None:
    """Take damaged outputs out of the lake, so that they count as stale."""
    for output in damaged:
        if draft.get(output.slot) == output:
            draft.remove(output.slot)


def _from_the_log(catalog: Catalog, at: int | str | None) -> tuple[Snapshot, dict[str, Snapshot]]:
    """Replay every entry, to give a version or else the newest and the tagged ones."""
    storage = catalog.storage
    if not (versions := versions_in(storage, LOG)):
        with suppress(DamagedFileError):
            return catalog.snapshot(at), {}
    try:
        entries = [
            read_entry(storage, version) for version in range(1, max(versions, default=1) + 1)
        ]
    except DamagedFileError as error:
        raise LakeError(
            f"{error.args[0]} {error.fault}. The log cannot be rebuilt: copy that file from a backup."
        ) from None
    latest = replay(Snapshot(), entries)

    def version(name: int | str) -> Snapshot:
        return replay(Snapshot(), entries[: resolve(latest, name)])

    if at is not None:
        return version(at), {}
    return latest, {tag.slot.name: version(tag.slot.name) for tag in latest.find("tag")}


def _faults(storage: Storage, files: Mapping[str, str]) -> list[str]:
    faults = []
    for path, expected in files.items():
        try:
            if hash_bytes(storage.read(path)) != expected:
                faults.append(f"{storage.location(path)} is damaged")
        except MissingFileError:
            faults.append(f"{storage.location(path)} is missing")
    return faults


def _remedy(output: Output) -> str:
    kind, name, session_id = output.slot
    origin = output.info.get("origin")
    what, redo = {
        "session": (
            f"the session {session_id}",
            f"ingest or pull {origin}" if origin else "add it again",
        ),
        "feature": (f"{name} of {session_id}", f"`spikelake compute {output.info.get('step')}`"),
        "labels": (f"labels in {output.info.get('scheme')}", f"give them again from {origin}"),
        "dataset": (f"the terms of {name}", "pull it again"),
        "summary": ("a run's summary", "do without it"),
        "fit": (f"the model {name}", "fit it again"),
    }.get(kind, (f"results of the model {name}", f"`spikelake fit` or `predict` {name}"))
    return f"It holds {what}. Copy it from a backup, or run `spikelake verify --repair` and then {redo}."
