"""The commit log: one numbered JSON entry a version, created exclusively.

A writer first stores its files under unique names, where no reader looks. Creating the next
entry then publishes them all at once. A writer that loses the race for a number reads the
winner's entry and makes its change again on top of it.
"""

import getpass
import json
import os
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, TypeVar

from spikelake.catalog.snapshot import Draft, Output, Slot, Snapshot
from spikelake.catalog.storage import Storage
from spikelake.errors import InputError, LakeError
from spikelake.version import __version__

FORMAT_VERSION = 1
LOG = "_log"
Result = TypeVar("Result")


def entry_path(version: int) -> str:
    return f"{LOG}/{version:010d}.json"


class Catalog:
    """Reads the versions of one lake and commits new ones."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.storage = Storage(root)
        self._latest = Snapshot(0, {})

    def create(self) -> None:
        self.storage.make_folder(LOG)

    def snapshot(self, version: int | None = None) -> Snapshot:
        """Return the lake as it is now, or as it was at a version."""
        newest = self._newest_version()
        if version is None:
            self._latest = self._replay(self._latest, newest)
            return self._latest
        if not 0 <= version <= newest:
            raise InputError(f"There is no version {version}. The newest is {newest}.")
        return self._replay(Snapshot(0, {}), version)

    def commit(
        self, step: str, parameters: Mapping[str, Any], change: Callable[[Draft], Result]
    ) -> Result:
        """Publish what `change` does to a draft, all or nothing, and return its result.

        `change` runs again if another writer commits first. No change makes no version.
        """
        while True:
            draft = Draft(self.snapshot())
            result = change(draft)
            added, removed = draft.added, draft.removed
            if not added and not removed:
                return result
            entry = {
                "format": FORMAT_VERSION,
                "version": draft.version,
                "created_at": datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S.%f"),
                "author": author(),
                "step": step,
                "parameters": parameters,
                "inputs": _inputs(added),
                "code_version": __version__,
                "add": [vars(output) for output in added],
                "remove": removed,
            }
            text = json.dumps(entry, allow_nan=False, separators=(",", ":"))
            if self.storage.create(entry_path(draft.version), text.encode()):
                return result

    def _newest_version(self) -> int:
        if not self.storage.has_folder(LOG):
            raise LakeError(
                f"There is no lake at {self.storage}. Name another with --lake, or start one "
                "with `spikelake ingest` or `spikelake demo`."
            )
        names = self.storage.names(LOG)
        return max(
            (int(name[:10]) for name in names if re.fullmatch(r"\d{10}\.json", name)), default=0
        )

    def _replay(self, start: Snapshot, version: int) -> Snapshot:
        if version == start.version:
            return start
        if version < start.version:  # The folder was replaced by another lake.
            start = Snapshot(0, {})
        outputs = dict(start.outputs)
        for number in range(start.version + 1, version + 1):
            entry = self._entry(number)
            for slot in entry["remove"]:
                del outputs[Slot(*slot)]
            for output in map(Output.from_json, entry["add"]):
                outputs[output.slot] = output
        return Snapshot(version, outputs)

    def _entry(self, version: int) -> dict[str, Any]:
        path = entry_path(version)
        try:
            entry = json.loads(self.storage.read(path))
        except ValueError:
            location = self.storage.location(path)
            raise LakeError(f"{location} is damaged. Restore it from a backup.") from None
        if entry["format"] > FORMAT_VERSION:
            raise LakeError(
                f"The lake at {self.storage} has format {entry['format']}, but spikelake "
                f"{__version__} reads up to {FORMAT_VERSION}. Upgrade spikelake."
            )
        return entry


def _inputs(added: list[Output]) -> list[str]:
    """Name what a commit read: the origin of each output, or else its session."""
    names = (output.info.get("origin") or output.slot.session_id for output in added)
    return sorted(set(filter(None, names)))


def author() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run under a user id that has no name.
        return "unknown"
