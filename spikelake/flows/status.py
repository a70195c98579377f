"""What a lake holds, and what is stale. Nothing here computes or writes."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from spikelake.catalog.snapshot import Output, Snapshot
from spikelake.catalog.sql import Database
from spikelake.catalog.views import latest_labels
from spikelake.errors import counted, some
from spikelake.featurestore.compute import Request, default_features, stored_requests
from spikelake.models.jobs import find_job
from spikelake.sources.source_files import has_changed


class Status(NamedTuple):
    kind: str
    name: str
    stale: bool
    detail: str


def status(database: Database) -> list[Status]:
    snapshot = database.snapshot
    return [
        *datasets(database),
        *_labels(database),
        *features(snapshot),
        *(model(database, fit) for fit in snapshot.find("fit")),
    ]


def datasets(database: Database) -> Iterator[Status]:
    changed = defaultdict(list)
    for session in database.snapshot.find("session"):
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
    for scheme, held, aside in database.rows(f"""
        SELECT scheme, count(*) FILTER (holds), count(*) FILTER (NOT holds)
        FROM ({latest_labels()}) GROUP BY scheme ORDER BY scheme"""):
        rest = f", {aside:,} set aside because their spikes changed or left" if aside else ""
        yield Status("labels", scheme, False, counted(held, "unit") + rest)


def features(snapshot: Snapshot) -> Iterator[Status]:
    stored = stored_requests(snapshot)
    for name in dict.fromkeys([*default_features(), *stored]):
        if name in stored:
            yield feature(snapshot, stored[name])
        else:  # Not stale, since a pipeline may never ask for it.
            yield Status("feature", name, False, "not computed; `spikelake compute` adds it")


def feature(snapshot: Snapshot, wanted: Request) -> Status:
    made = {output.slot.session_id: output for output in snapshot.find("feature", wanted.name)}
    reasons = Counter(
        _reason(own, wanted)
        for session in snapshot.find("session")
        if not (own := made.get(session.slot.session_id)) or own.key != wanted.key(session)
    )
    detail = "; ".join(f"{counted(n, 'session')} to compute: {why}" for why, n in reasons.items())
    return Status("feature", wanted.name, bool(reasons), detail or "up to date")


def _reason(stored: Output | None, wanted: Request) -> str:
    if stored is None:
        return "new or replaced"
    if stored.info["step_version"] != wanted.step.version:
        return "its code has changed"
    return (
        "its defaults have changed" if wanted.differs_from(stored) else "other units are noise now"
    )


def model(database: Database, fit: Output) -> Status:
    job = find_job(fit.info["step"])
    return Status("model", fit.slot.name, *job.describe(database, fit))
