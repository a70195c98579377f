"""Garbage collection: deleting the files that no kept version, tag or writer needs.

A writer publishes only files that it has just written, or that the newest version holds. So a
file that only expired versions name can go at once, and one that nothing names can go once it
is older than any writer. The oldest kept version is committed before anything is deleted, so a
`restore` or `tag` either comes first, and is seen here, or comes second, and is refused.
"""

import re
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from spikelake.catalog import checkpoints
from spikelake.catalog.entries import LOG, read_entry
from spikelake.catalog.log import RETENTION, Catalog
from spikelake.catalog.snapshot import Draft, Output, Snapshot
from spikelake.catalog.storage import Storage
from spikelake.errors import DamagedFileError, InputError, counted, some, spelled_size
from spikelake.hashing import hash_values
from spikelake.report import Report

DAY = 86_400.0
LONGEST_WRITER = 7 * DAY
# How long a reader or a compaction may go on using a checkpoint after the next one is written.
LONGEST_READER = DAY
# A lake may share its folder with other files, and those are not ours to delete.
OUR_NAMES = re.compile(
    r"(\w+/)+(\d+\.json\.)?[0-9a-f]{32}\.(parquet|json|probe|staged|zarr/.+)(#\d+)?"
)
Sizes = dict[str, int]


class Plan(NamedTuple):
    """Keep every version from `oldest`, and the earlier ones that are `tagged`."""

    oldest: int
    tagged: list[int]
    expired: Sizes

    @property
    def firsts(self) -> list[int]:
        """The kept versions that follow one that is not kept."""
        return [*self.tagged, self.oldest]


def collect(catalog: Catalog, *, keep_days: float, apply: bool) -> Report:
    """Show what is no longer needed, and with `apply` delete it."""
    if not keep_days >= 0:
        raise InputError("--keep-days must be 0 or more.")
    storage, snapshot = catalog.storage, catalog.snapshot()
    history = _History(catalog, snapshot, time.time() - keep_days * DAY)

    def change(draft: Draft) -> Plan:
        # Another `gc`, a tag or a restore may have come since the history was read.
        plan = history.plan(draft.base)
        if plan.expired:
            info = {"oldest": plan.oldest, "tagged": plan.tagged}
            draft.put(Output(RETENTION, hash_values(info), info=info))
        return plan

    if apply:
        plan = catalog.commit("gc", {"keep_days": keep_days}, change)
        _renew_checkpoints(catalog, plan)
    else:
        plan = history.plan(snapshot)
    files = {
        "of versions that are not kept": plan.expired,
        "left by interrupted writers": history.abandoned(),
        "of earlier checkpoints": _old_checkpoints(storage, plan.firsts),
    }
    report = _describe(plan, files, apply)
    if apply:
        for sizes in files.values():
            storage.delete(list(sizes))
        if any(v < plan.oldest and v not in plan.tagged for v in checkpoints.stored(storage)):
            report.notes.append(
                "Readers may still be using an index that has rows of versions that are not kept. "
                "A `gc` from this time tomorrow deletes it."
            )
    return report


class _History:
    """What is on storage, and which of it the log has ever named."""

    def __init__(self, catalog: Catalog, latest: Snapshot, keep_since: float) -> None:
        self._catalog, storage = catalog, catalog.storage
        self._stored = {**_ours(storage, "tables"), **_ours(storage, "arrays")}
        self._staged = {**_ours(storage, LOG), **_ours(storage, checkpoints.CHECKPOINTS)}
        self._added: dict[int, set[str]] = {}
        self._oldest = 0
        for version in range(1, latest.version + 1):
            created = datetime.fromisoformat(self._read(version)).replace(tzinfo=UTC)
            if created.timestamp() <= keep_since:
                self._oldest = version  # It was the newest at that time, so it is kept too.

    def _read(self, version: int) -> str:
        entry = read_entry(self._catalog.storage, version)
        self._added[version] = _files(map(Output.from_json, entry["add"]))
        return entry["created_at"]

    def plan(self, latest: Snapshot) -> Plan:
        for version in range(len(self._added) + 1, latest.version + 1):
            self._read(version)
        earlier = latest.get(RETENTION)
        oldest = max(self._oldest, earlier.info["oldest"] if earlier else 0)
        tagged = sorted(v for v in {t.info["version"] for t in latest.find("tag")} if v < oldest)
        spent = set().union(*(files for v, files in self._added.items() if v <= oldest))
        spent.difference_update(*(files for v, files in self._added.items() if v > oldest))
        for version in (*tagged, oldest):
            spent -= _files(self._catalog.version(version).outputs.values())
        return Plan(
            oldest, tagged, {p: size for p, (size, _) in self._stored.items() if p in spent}
        )

    def abandoned(self) -> Sizes:
        published, cutoff = set().union(*self._added.values()), time.time() - LONGEST_WRITER
        found = self._stored | self._staged
        return {
            p: size for p, (size, when) in found.items() if p not in published and when < cutoff
        }


def _ours(storage: Storage, folder: str) -> dict[str, tuple[int, float]]:
    return {p: found for p, found in storage.walk(folder).items() if OUR_NAMES.fullmatch(p)}


def _files(outputs: Iterable[Output]) -> set[str]:
    return {path for output in outputs for path in output.files}


def _renew_checkpoints(catalog: Catalog, plan: Plan) -> None:
    """Let no kept version open from the checkpoint of another, which has that one's rows."""
    stored = checkpoints.stored(catalog.storage)
    for version in plan.firsts:
        if 0 < checkpoints.start_of(version, stored) < version:
            catalog.checkpoint(catalog.version(version))


def _old_checkpoints(storage: Storage, kept: list[int]) -> Sizes:
    """Keep the recent checkpoints, and those from which a reader may have opened these versions."""
    index, headers = _ours(storage, checkpoints.INDEX), storage.walk(checkpoints.CHECKPOINTS)
    paths = {v: checkpoints.checkpoint_path(v) for v in checkpoints.stored(storage)}
    settled = time.time() - LONGEST_READER
    old = [v for v, path in paths.items() if path in headers and headers[path][1] < settled]
    spent = set(old[:-1]) - {checkpoints.start_of(version, old) for version in kept}
    needed: set[str] = set()
    for version in set(paths) - spent:
        try:
            needed |= set(checkpoints.files_of(storage, version))
        except DamagedFileError:
            return {}  # Without knowing what it needs, take nothing. `verify --repair` clears it.
    # Headers first, so that no reader finds a checkpoint whose files have gone.
    return {paths[version]: headers[paths[version]][0] for version in spent} | {
        path: size for path, (size, when) in index.items() if path not in needed and when < settled
    }


def _describe(plan: Plan, files: dict[str, Sizes], applied: bool) -> Report:
    kept = f"every version from {plan.oldest}" if plan.oldest > 1 else "every version"
    tagged = f", and the tagged {some(plan.tagged, 10)}" if plan.tagged else ""
    verb = "deleted" if applied else "would delete"
    lines = [
        f"{verb} {counted(len(sizes), 'file')} {reason} ({spelled_size(sum(sizes.values()))})"
        for reason, sizes in files.items()
        if sizes
    ]
    if lines and not applied:
        lines.append("This is the plan, and nothing has changed. Add --apply to carry it out.")
    return Report([f"keeping {kept}{tagged}", *(lines or ["nothing to delete"])])
