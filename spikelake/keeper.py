"""The half of the Lake object that knows its versions, and looks after its history and health."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from spikelake.catalog.log import Catalog
from spikelake.catalog.sql import Database
from spikelake.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Mapping

    import pandas as pd

    from spikelake.catalog.schema import Column
    from spikelake.catalog.snapshot import Snapshot
    from spikelake.report import Report

PathLike = str | os.PathLike[str]
PIPELINE_FILE = "spikelake.toml"


class Keeper:
    def __init__(self, path: PathLike, *, at: int | str | None = None) -> None:
        self._catalog = Catalog(path)
        self._frozen = None if at is None else self._catalog.snapshot(at)

    def __repr__(self) -> str:
        frozen = f" at version {self._frozen.version}" if self._frozen else ""
        return f"<Lake {self.path!r}{frozen}>"

    @property
    def path(self) -> str:
        return str(self._catalog.storage)

    @property
    def version(self) -> int:
        """The number of the last commit that this view sees."""
        return self._snapshot().version

    def database(self) -> Database:
        return self._database(self._snapshot())

    def _database(self, snapshot: Snapshot) -> Database:
        def document(name: str) -> Mapping[str, Column]:
            from spikelake.flows.contents import column_meanings

            return column_meanings(snapshot, name)

        return Database(self._catalog.storage, snapshot, document)

    def log(self, limit: int = 20) -> pd.DataFrame:
        """List the newest commits. The table `runs` has them all, with their parameters."""
        return self.database().frame(f"""
            SELECT version, strftime(created_at, '%Y-%m-%d %H:%M') AS utc, author, step,
                   if(len(inputs) = 1, inputs[1], nullif(len(inputs), 0) || ' inputs') AS inputs,
                   (SELECT string_agg(tag, ', ' ORDER BY tag) FROM tags WHERE version = runs.version) AS tags
            FROM runs ORDER BY version DESC LIMIT {max(0, int(limit))}""")

    def diff(self, before: int | str | None = None, after: int | str | None = None) -> pd.DataFrame:
        """List what differs between two versions or tags; by default, what the last commit did."""
        from spikelake.flows.changes import diff

        new = self._snapshot() if after is None else self._catalog.snapshot(after)
        old = self._catalog.snapshot(max(0, new.version - 1) if before is None else before)
        return diff(self._catalog.storage, old, new)

    def why(self, name: str, table: str | None = None) -> pd.DataFrame:
        """Trace a unit, session or model, or its rows in one table, back to the source files."""
        from spikelake.flows.lineage import why

        snapshot = self._snapshot()
        return why(self._database(snapshot), snapshot, name, table)

    def tag(self, name: str, *, at: int | str | None = None, delete: bool = False) -> Report:
        """Name a version, by default the one that this view sees. `gc` keeps a tagged version."""
        from spikelake.catalog.history import tag

        version = self._frozen.version if self._frozen and at is None else at
        return tag(self._catalog, name, at=version, delete=delete)

    def restore(self, version: int | str) -> Report:
        """Make the lake hold what it did at a version or tag, as a new commit."""
        from spikelake.catalog.history import restore

        return restore(self._writable(), version)

    def remove(self, *names: str, where: str | None = None) -> Report:
        """Remove sessions, data sets, features, models or label schemes, and what needs them."""
        from spikelake.flows.care import remove

        return remove(self._writable(), names, where)

    def verify(self, *, at: int | str | None = None, repair: bool = False) -> Report:
        """Check every file against its hash. `repair` withdraws the damaged, to be made again."""
        from spikelake.flows.care import verify

        catalog = self._writable() if repair else self._catalog
        if repair and at is not None:
            raise InputError(
                "Only the newest version can be repaired. Copy older files from a backup."
            )
        version = self._frozen.version if self._frozen and at is None else at
        return verify(catalog, version, repair=repair).checked()

    def compact(self) -> None:
        """Write a checkpoint now, as commits do by themselves from time to time."""
        self._writable().checkpoint(self._snapshot())

    def gc(self, *, keep_days: float = 30, apply: bool = False) -> Report:
        """Show which files no tag or recent version needs, and with `apply` delete them."""
        from spikelake.catalog.collection import collect

        return collect(self._writable(), keep_days=keep_days, apply=apply)

    def schedule(self, file: PathLike = PIPELINE_FILE, *, scheduler: str | None = None) -> None:
        """Run a pipeline file on its schedule, as a Prefect deployment, until interrupted."""
        from spikelake.flows.schedule import schedule

        schedule(self._writable(), Path(file), scheduler)

    def _snapshot(self) -> Snapshot:
        return self._frozen or self._catalog.snapshot()

    def _writable(self) -> Catalog:
        if self._frozen:
            raise InputError(f"{self!r} is frozen. Open the lake without `at` to change it.")
        return self._catalog
