"""What a lake holds, and what is stale. Nothing here computes or writes."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from spikelake.catalog.snapshot import Snapshot
from spikelake.catalog.sql import Database
from spikelake.errors import counted
from spikelake.featurestore.compute import default_features, request, stored_requests
from spikelake.models.jobs import find_job


class Status(NamedTuple):
    kind: str
    name: str
    stale: bool
    detail: str


def status(database: Database, snapshot: Snapshot) -> list[Status]:
    return [
        *_datasets(database),
        *_labels(database),
        *_features(snapshot),
        *_models(database, snapshot),
    ]


def _datasets(database: Database) -> Iterator[Status]:
    for dataset, modality, sessions, units in database.rows(
        "SELECT dataset, modality, count(*), sum(n_units) FROM sessions GROUP BY ALL ORDER BY ALL"
    ):
        detail = f"{counted(sessions, 'session')}, {counted(units, 'unit')}, {modality}"
        yield Status("data set", dataset, False, detail)


def _labels(database: Database) -> Iterator[Status]:
    held, aside = (
        Counter(dict(database.rows(f"SELECT scheme, count(*) FROM {view} GROUP BY ALL")))
        for view in ("labels", "labels_set_aside")
    )
    for scheme in sorted({*held, *aside}):
        rest = (
            f", {aside[scheme]:,} set aside because their spikes changed" if aside[scheme] else ""
        )
        yield Status("labels", scheme, False, counted(held[scheme], "unit") + rest)


def _features(snapshot: Snapshot) -> Iterator[Status]:
    sessions, stored = list(snapshot.find("session")), stored_requests(snapshot)
    for name, wanted in ({name: request(name) for name in default_features()} | stored).items():
        due = sum(wanted.is_stale(snapshot, session) for session in sessions)
        detail = f"{counted(due, 'session')} to compute" if due else "up to date"
        yield Status("feature", name, due > 0, detail)


def _models(database: Database, snapshot: Snapshot) -> Iterator[Status]:
    for fit in snapshot.find("fit"):
        yield Status(
            "model", fit.slot.name, *find_job(fit.info["step"]).describe(database, snapshot, fit)
        )
