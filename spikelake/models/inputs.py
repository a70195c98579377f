"""The units and features that models read."""

from collections.abc import Iterable, Sequence

from spikelake.catalog.log import Catalog
from spikelake.catalog.snapshot import Output, Snapshot
from spikelake.catalog.sql import Database
from spikelake.catalog.views import literal
from spikelake.errors import InputError, LakeError
from spikelake.featurestore.compute import request_for_model, update_features
from spikelake.report import Report
from spikelake.steps.step import Step

NOT_NOISE = "lower(quality) IS DISTINCT FROM 'noise'"
"""The units of a model that is given no condition."""
BySession = dict[str, list[str]]
"""The ids of some units, under that of their session."""


def within(session_ids: Iterable[str]) -> str:
    """Return the condition for the units of some sessions."""
    return f"session_id IN ({', '.join(map(literal, sorted(set(session_ids)))) or 'NULL'})"


def by_session(database: Database, where: str | None) -> BySession:
    units = database.units(where, "session_id, unit_id")
    return {str(session): own["unit_id"].tolist() for session, own in units.groupby("session_id")}


def refuse_labels(model: str, labels: str | None) -> None:
    if labels is not None:
        raise InputError(f"{model} learns from no labels. Drop --labels.")


def current_features(
    catalog: Catalog,
    snapshot: Snapshot,
    steps: Sequence[Step],
    session_ids: Iterable[str],
    report: Report,
) -> dict[str, list[Output]]:
    """Return each session's output of each step, computing those that are missing.

    The sessions are those of `snapshot`. One whose features fail is left out, and reported.
    """
    sessions = {session_id: snapshot.session(session_id) for session_id in sorted(set(session_ids))}
    latest = catalog.snapshot()
    requests = [request_for_model(latest, step) for step in steps]

    def lacks(session: Output) -> bool:
        return any(wanted.is_stale(latest, session) for wanted in requests)

    if due := [session_id for session_id, session in sessions.items() if lacks(session)]:
        report.include(update_features(catalog, requests, due))
        latest = catalog.snapshot()
    found = {
        session_id: [latest.outputs[wanted.slot(session)] for wanted in requests]
        for session_id, session in sessions.items()
        if not lacks(session)
    }
    if len(found) < len(sessions) and not report.failures:
        raise LakeError("A session was replaced while its features were computed. Try again.")
    return found
