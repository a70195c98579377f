"""What a lake holds, and what is stale. Nothing here computes or writes."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from spikelake.catalog.snapshot import Slot, Snapshot
from spikelake.catalog.sql import Database
from spikelake.catalog.views import literal, units_where
from spikelake.errors import SpikelakeError, counted
from spikelake.featurestore.compute import request, stored_requests
from spikelake.featurestore.feature import FEATURES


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
    for name, wanted in ({name: request(name) for name in FEATURES} | stored).items():
        due = sum(wanted.is_stale(snapshot, session) for session in sessions)
        detail = f"{counted(due, 'session')} to compute" if due else "up to date"
        yield Status("feature", name, due > 0, detail)


def _models(database: Database, snapshot: Snapshot) -> Iterator[Status]:
    for fit in snapshot.find("fit"):
        from spikelake.models.celltype.fit import is_stale

        name, scheme = fit.slot.name, fit.info["scheme"]
        choice = snapshot.get(Slot("serving", scheme))
        serves = choice is not None and choice.info["model"] == name
        parts = [f"{'serves' if serves else 'predicts'} {scheme}"]
        [(score, level)] = database.rows(
            f"SELECT balanced_accuracy, split_by FROM models WHERE model = {literal(name)}"
        )
        parts.append(f"balanced accuracy {score:.3f} by {level}" if level else "unscored")
        try:
            outdated = is_stale(database, snapshot, fit)
            wanted = f"({fit.info['scope']}) AND ({fit.info['where'] or 'true'}\n)"
            sessions = database.rows(units_where(wanted, "DISTINCT session_id"))
        except SpikelakeError:  # Its condition reads a table that has since gone.
            outdated, sessions = True, []
        due = sum(not snapshot.get(Slot("predictions", name, session)) for (session,) in sessions)
        if outdated:
            parts.append("its sessions, labels or code have changed: fit it again")
        elif due:
            parts.append(f"{counted(due, 'session')} to predict")
        yield Status("model", name, outdated or due > 0, "; ".join(parts))
