"""Garbage collection: deleting the files that no kept version, tag or writer needs.

A writer publishes only files that it has just written, or that the newest version holds. So a
file that only expired versions name can go at once, and one that nothing names can go once it
is older than any writer. The oldest kept version is committed before anything is deleted, so a
`restore` or `tag` either comes first, and is seen here, or comes second, and is refused.
"""

import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from spikelake.catalog import checkpoints
from spikelake.catalog.entries import LOG, read_entry, versions_in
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


@dataclass(frozen=True)
class Plan:
    """The versions to keep, and the size of each file to delete, by the reason for it."""

    oldest: int
    tagged: list[int]
    files: dict[str, dict[str, int]]


def collect(catalog: Catalog, *, keep_days: float, apply: bool) -> Report:
    """Show what is no longer needed, and with `apply` delete it."""
    if not keep_days >= 0:
        raise InputError("--keep-days must be 0 or more.")
    storage, snapshot = catalog.storage, catalog.snapshot()
    history = _History(storage, snapshot, time.time() - keep_days * DAY)
    tagged = _tagged(snapshot)

    def change(draft: Draft) -> tuple[int, list[int], Snapshot]:
        # Another `gc`, a tag or a restore may have come since the history was read.
        earlier = draft.get(RETENTION)
        oldest = max(history.oldest, earlier.info["oldest"] if earlier else 0)
        info = {"oldest": oldest, "tagged": [v for v in _tagged(draft) if v < oldest]}
        if history.expired(catalog, draft.base, oldest, _tagged(draft)):
            draft.put(Output(RETENTION, hash_values(info), info=info))
        return oldest, _tagged(draft), draft.base

    oldest = history.oldest
    if apply:
        oldest, tagged, snapshot = catalog.commit("gc", {"keep_days": keep_days}, change)
    plan = Plan(
        oldest,
        tagged,
        {
            "of versions that are not kept": history.expired(catalog, snapshot, oldest, tagged),
            "left by interrupted writers": history.abandoned(),
            "of earlier checkpoints": _old_checkpoints(storage, oldest, tagged),
        },
    )
    if apply:
        for files in plan.files.values():
            storage.delete(list(files))
    return _describe(plan, apply)


def _tagged(snapshot: Snapshot) -> list[int]:
    return sorted({tag.info["version"] for tag in snapshot.find("tag")})


class _History:
    """What is on storage, and which of it the log has ever named."""

    def __init__(self, storage: Storage, latest: Snapshot, keep_since: float) -> None:
        self.stored = {**_ours(storage, "tables"), **_ours(storage, "arrays")}
        self._staged = {**_ours(storage, LOG), **_ours(storage, checkpoints.CHECKPOINTS)}
        self._added: dict[int, set[str]] = {}
        self._storage, self.oldest = storage, 0
        for version in range(1, latest.version + 1):
            created = datetime.fromisoformat(self._read(version)).replace(tzinfo=UTC)
            if created.timestamp() <= keep_since:
                self.oldest = version  # It was the newest at that time, so it is kept too.

    def _read(self, version: int) -> str:
        entry = read_entry(self._storage, version)
        self._added[version] = _files(map(Output.from_json, entry["add"]))
        return entry["created_at"]

    def expired(
        self, catalog: Catalog, latest: Snapshot, oldest: int, tagged: list[int]
    ) -> dict[str, int]:
        for version in range(len(self._added) + 1, latest.version + 1):
            self._read(version)
        needed = set().union(*(files for version, files in self._added.items() if version > oldest))
        for version in {oldest, *tagged}:
            needed |= _files(catalog.version(version).outputs.values())
        published = set().union(*self._added.values())
        return {
            p: size for p, (size, _) in self.stored.items() if p in published and p not in needed
        }

    def abandoned(self) -> dict[str, int]:
        published, cutoff = set().union(*self._added.values()), time.time() - LONGEST_WRITER
        found = self.stored | self._staged
        return {
            p: size for p, (size, when) in found.items() if p not in published and when < cutoff
        }


def _ours(storage: Storage, folder: str) -> dict[str, tuple[int, float]]:
    return {p: found for p, found in storage.walk(folder).items() if OUR_NAMES.fullmatch(p)}


def _files(outputs: Iterable[Output]) -> set[str]:
    return {path for output in outputs for path in output.files}


def _old_checkpoints(storage: Storage, oldest: int, tagged: list[int]) -> dict[str, int]:
    """Keep the recent checkpoints, and those from which the oldest and tagged versions open."""
    index, headers = _ours(storage, checkpoints.INDEX), storage.walk(checkpoints.CHECKPOINTS)
    paths = {
        v: checkpoints.checkpoint_path(v) for v in versions_in(storage, checkpoints.CHECKPOINTS)
    }
    settled = time.time() - LONGEST_READER
    old = [v for v, path in paths.items() if path in headers and headers[path][1] < settled]
    starts = {max((v for v in paths if v <= version), default=0) for version in (oldest, *tagged)}
    spent = [version for version in old[:-1] if version not in starts]
    needed: set[str] = set()
    for version in set(paths) - set(spent):
        try:
            needed |= set(checkpoints.files_of(storage, version))
        except DamagedFileError:
            return {}  # Without knowing what it needs, take nothing. `verify --repair` clears it.
    # Headers first, so that no reader finds a checkpoint whose files have gone.
    return {paths[version]: headers[paths[version]][0] for version in spent} | {
        path: size for path, (size, when) in index.items() if path not in needed and when < settled
    }


def _describe(plan: Plan, applied: bool) -> Report:
    older = [version for version in plan.tagged if version < plan.oldest]
    kept = f"every version from {plan.oldest}" if plan.oldest > 1 else "every version"
    lines = [f"keeping {kept}" + (f", and the tagged {some(older, 10)}" if older else "")]
    for reason, files in plan.files.items():
        if files:
            size = spelled_size(sum(files.values()))
            lines.append(
                f"{'deleted' if applied else 'would delete'} {counted(len(files), 'file')} {reason} ({size})"
            )
    if len(lines) == 1:
        lines.append("nothing to delete")
    elif not applied:
        lines.append("This is the plan, and nothing has changed. Add --apply to carry it out.")
    return Report(lines)
