"""What a lake holds, and what is stale. Nothing here computes or writes."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from spikelake.catalog.snapshot import Output, Snapshot
from spikelake.catalog.sql import Database
from spikelake.errors import counted, some
from spikelake.featurestore.compute import Request, default_features, request, stored_requests
from spikelake.models.jobs import find_job
from spikelake.sources.source_files import has_changed


class Status(NamedTuple):
    kind: str
    name: str
    stale: bool
    detail: str


def status(database: Database, snapshot: Snapshot) -> list[Status]:
    return [
        *_datasets(database, snapshot),
        *_labels(database),
        *_features(snapshot),
        *_models(database, snapshot),
    ]


def _datasets(database: Database, snapshot: Snapshot) -> Iterator[Status]:
    changed = defaultdict(list)
    for session in snapshot.find("session"):
        if has_changed(session.info.get("sources", {})):
            changed[session.info["dataset"]].append(session.slot.session_id)
    for dataset, modality, sessions, units in database.rows(
        "SELECT dataset, modality, count(*), sum(n_units) FROM sessions GROUP BY ALL ORDER BY ALL"
    ):
        detail = f"{counted(sessions, 'session')}, {counted(units, 'unit')}, {modality}"
        if dataset in changed:
            detail += f"; files have changed since ingest: {some(changed[dataset], 3)}"
        yield Status("data set", dataset, dataset in changed, detail)


def _labels(database: Database) -> Iterator[Status]:
    held, aside = (
        Counter(dict(database.rows(f"SELECT scheme, count(*) FROM {view} GROUP BY ALL")))
        for view in ("labels", "labels_set_aside")
    )
    for scheme in sorted({*held, *aside}):
        rest = (
            f", {aside[scheme]:,} set aside because their spikes changed or left"
            if aside[scheme]
            else ""
        )
        yield Status("labels", scheme, False, counted(held[scheme], "unit") + rest)


def _features(snapshot: Snapshot) -> Iterator[Status]:
    sessions, stored = list(snapshot.find("session")), stored_requests(snapshot)
    for name, wanted in ({name: request(name) for name in default_features()} | stored).items():
        due = [session for session in sessions if wanted.is_stale(snapshot, session)]
        reasons = Counter(_reason(snapshot.get(wanted.slot(session)), wanted) for session in due)
        detail = "; ".join(
            f"{counted(n, 'session')} to compute: {why}" for why, n in reasons.items()
        )
        yield Status("feature", name, bool(due), detail or "up to date")


def _reason(stored: Output | None, wanted: Request) -> str:
    if stored is None:
        return "new or replaced"
    if stored.info["step_version"] != wanted.step.version:
        return "its code has changed"
    return (
        "its defaults have changed" if wanted.differs_from(stored) else "other units are noise now"
    )


def _models(database: Database, snapshot: Snapshot) -> Iterator[Status]:
    for fit in snapshot.find("fit"):
        yield Status(
            "model", fit.slot.name, *find_job(fit.info["step"]).describe(database, snapshot, fit)
        )
