"""The commit log: one numbered JSON entry a version, created exclusively.

A writer first stores its files under unique names, where no reader looks. Creating the next
entry then publishes them all at once. A writer that loses the race for a number reads the
winner's entry and makes its change again on top of it.
"""

import json
import logging
import os
import random
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import count
from typing import Any, TypeVar

import duckdb

from spikelake.catalog import checkpoints
from spikelake.catalog.entries import (
    LOG,
    author,
    make_entry,
    numbered,
    read_entry,
    replay,
    sealed,
    versions_in,
)
from spikelake.catalog.snapshot import Draft, Slot, Snapshot
from spikelake.catalog.storage import open_storage
from spikelake.errors import (
    DamagedFileError,
    InputError,
    LakeError,
    MissingFileError,
    NotFoundError,
)

__all__ = ["LOG", "RETENTION", "Catalog", "author", "resolve"]

RETENTION = Slot("retention")
"""What `gc` has kept: every version from `oldest`, and those listed as `tagged`."""
LONGEST_PAUSE = 0.25
Result = TypeVar("Result")


class Catalog:
    """Reads the versions of one lake and commits new ones."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.storage = open_storage(root)
        self._latest = Snapshot()

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalog, (self.storage.root,)

    def create(self) -> None:
        self.storage.make_folder(LOG)

    def snapshot(self, at: int | str | None = None) -> Snapshot:
        """Return the lake as it is now, or as it was at a version or tag."""
        stored = checkpoints.stored(self.storage)
        start = self._latest
        if start.checkpoint != max(stored, default=0):
            start = self._checkpoint(stored)
        # From the version that we have, which shows that the lake is still the one that we knew.
        listed = versions_in(self.storage, LOG, after=max(0, start.version - 1))
        if not listed and start is self._latest and start.version:
            self._latest = Snapshot()
            return self.snapshot(at)
        if not listed and start.version:
            raise MissingFileError(self.storage.location(f"{LOG}/{numbered(start.version)}"))
        if not listed and not self.storage.has_folder(LOG):
            raise LakeError(
                f"There is no lake at {self.storage}. Name another with --lake, or start one "
                "with `spikelake ingest` or `spikelake demo`."
            )
        latest = self._latest = self._advance(start, max(listed, default=0))
        version = latest.version if at is None else resolve(latest, at)
        return latest if version == latest.version else self.version(version)

    def version(self, version: int) -> Snapshot:
        """Return a version's outputs, whether or not `gc` has kept their files."""
        stored = checkpoints.stored(self.storage)
        return self._advance(self._checkpoint([n for n in stored if n <= version]), version)

    def commit(
        self, step: str, parameters: Mapping[str, Any], change: Callable[[Draft], Result]
    ) -> Result:
        """Publish what `change` does to a draft, all or nothing, and return its result.

        `change` runs again if another writer commits first. No change makes no version.
        """
        for lost in count():
            draft = Draft(self.snapshot())
            result = change(draft)
            if (entry := make_entry(draft, step, parameters)) is None:
                break
            data = sealed(entry)
            if self.storage.create(f"{LOG}/{numbered(draft.version)}", data):
                self._latest = replay(draft.base, [json.loads(data)])
                if checkpoints.is_due(self._latest):
                    self.checkpoint(self._latest)
                break
            time.sleep(random.uniform(0, min(0.002 * 2 ** min(lost, 10), LONGEST_PAUSE)))
        return result

    def checkpoint(self, snapshot: Snapshot) -> None:
        """Compact the lake as of a snapshot. Failing only leaves it slower, so that is no error."""
        try:
            if snapshot.runs:
                checkpoints.write_checkpoint(self.storage, snapshot)
        except (LakeError, OSError, duckdb.Error) as error:
            logging.getLogger("spikelake").warning(f"The lake was not compacted. {error}")

    def _checkpoint(self, stored: list[int]) -> Snapshot:
        for version in reversed(stored):
            with suppress(DamagedFileError):
                return checkpoints.read_checkpoint(self.storage, version)
        return Snapshot()

    def _advance(self, start: Snapshot, version: int) -> Snapshot:
        if version == start.version:
            return start
        numbers = range(start.version + 1, version + 1)
        return replay(start, (read_entry(self.storage, number) for number in numbers))


def resolve(latest: Snapshot, at: int | str) -> int:
    """Return the version that a number or tag names, if its files have been kept."""
    if not str(at).isdecimal():
        if tag := latest.get(Slot("tag", str(at))):
            return tag.info["version"]
        raise NotFoundError("version or tag", at, (tag.slot.name for tag in latest.find("tag")))
    version, kept = int(at), latest.get(RETENTION)
    if version > latest.version:
        raise InputError(f"There is no version {version}. The newest is {latest.version}.")
    if kept and version < kept.info["oldest"] and version not in kept.info["tagged"]:
        raise InputError(
            f"`gc` has taken the files of version {version}. The oldest without a tag is "
            f"{kept.info['oldest']}."
        )
    return version
