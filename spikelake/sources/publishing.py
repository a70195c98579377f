"""Committing sessions, from any source, and saying what became of each."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from spikelake.catalog.identity import identify, session_id_for
from spikelake.catalog.log import Catalog
from spikelake.catalog.sessions import SessionWriter
from spikelake.catalog.snapshot import Draft, Output
from spikelake.catalog.sql import Database
from spikelake.errors import InputError, LakeError, counted, some
from spikelake.report import Report
from spikelake.session import Session
from spikelake.sources.source_files import has_changed
from spikelake.steps.execution import batches, run_all

DEFAULT_DATASET = "local"
NOTES_SHOWN = 2


@dataclass(frozen=True)
class Incoming:
    writer: SessionWriter
    dataset: str
    fingerprint: str | None
    replace: str | None
    sources: Mapping[str, Any] | None
    options: Mapping[str, Any] | None
    archive: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Outcome:
    session_id: str
    verdict: str
    remark: str | None = None
    notes: Sequence[str] = ()
    units: int = 0
    spikes: int = 0


class Publisher:
    """Publishes batches of sessions and gathers one report on them all."""

    def __init__(
        self, catalog: Catalog, step: str, parameters: Mapping[str, Any], report: Report
    ) -> None:
        self.catalog, self.step, self.parameters, self.report = catalog, step, parameters, report
        stored = list(catalog.snapshot().find("session"))
        self._by_fingerprint = {output.info["fingerprint"]: output for output in stored}
        self._contents = {output.key for output in stored}
        self.seen: set[str] = set()
        self.outcomes: list[Outcome] = []

    @property
    def session_ids(self) -> list[str]:
        return [outcome.session_id for outcome in self.outcomes]

    def keep_if_unchanged(self, fingerprint: str, dataset: str) -> bool:
        """Say whether the lake already has what a source with this fingerprint would give."""
        output = self._by_fingerprint.get(fingerprint)
        if output:
            self.record([Outcome(output.slot.session_id, "unchanged", _elsewhere(output, dataset))])
        return output is not None

    def prepare(
        self,
        session: Session,
        dataset: str,
        origin: str | None = None,
        fingerprint: str | None = None,
        replace: str | None = None,
        sources: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Incoming:
        """Do the slow part, hashing and writing spikes, on whichever thread read them."""
        writer = SessionWriter(self.catalog.storage, session, origin)
        if writer.content_hash not in self._contents:
            _ = writer.arrays
        return Incoming(writer, dataset, fingerprint, replace, sources, options)

    def publish(self, batch: Sequence[Incoming]) -> None:
        def change(draft: Draft) -> list[Outcome]:
            seen = set(self.seen)
            return [_place(draft, incoming, seen) for incoming in batch]

        self.record(self.catalog.commit(self.step, self.parameters, change))

    def record(self, outcomes: Sequence[Outcome]) -> None:
        self.outcomes += outcomes
        self.seen |= {outcome.session_id for outcome in outcomes}

    def finish(self) -> Report:
        outcomes, report = self.outcomes, self.report
        verdicts = Counter(outcome.verdict for outcome in outcomes)
        report.notes += [outcome.remark for outcome in outcomes if outcome.remark]
        report.notes += _condense([(o.session_id, note) for o in outcomes for note in o.notes])
        if verdicts["replaced"]:
            report.notes += set_aside_note(self.catalog)
        if outcomes:
            parts = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.items())
            units, spikes = sum(o.units for o in outcomes), sum(o.spikes for o in outcomes)
            sizes = f" ({counted(units, 'unit')}, {counted(spikes, 'spike')} read)"
            report.results.append(f"sessions: {parts}{sizes if units else ''}")
        return report


def add_sessions(
    catalog: Catalog, sessions: Sequence[Session], dataset: str, replace: str | None = None
) -> list[str]:
    """Publish sessions that are in memory, and return their ids."""
    if replace and len(sessions) > 1:
        raise InputError(
            "`replace` names the session that one other replaces. Add them one at a time."
        )
    catalog.create()
    publisher = Publisher(catalog, "add", {"dataset": dataset}, Report())
    for batch in batches(sessions, lambda session: len(session.spike_times)):
        publisher.publish(
            run_all(partial(publisher.prepare, dataset=dataset, replace=replace), batch)
        )
    for note in publisher.finish().notes:
        logging.getLogger("spikelake").warning(note)
    return publisher.session_ids


def set_aside_note(catalog: Catalog) -> list[str]:
    database = Database(catalog.storage, catalog.snapshot())
    try:
        rows = database.rows("SELECT unit_id, scheme FROM labels_set_aside ORDER BY ALL")
    except LakeError:
        if catalog.snapshot().version == database.snapshot.version:
            raise
        # The sessions are in, and `gc` may since have taken that version. The newest will do.
        return set_aside_note(catalog)
    if not rows:
        return []
    listed = some(f"{unit_id} ({scheme})" for unit_id, scheme in rows)
    return [
        f"{counted(len(rows), 'label')} set aside, because the unit's spikes or id changed: {listed}. "
        "See the table labels_set_aside, and give again those that still hold."
    ]


def _place(draft: Draft, incoming: Incoming, seen: set[str]) -> Outcome:
    writer, session = incoming.writer, incoming.writer.session
    source = writer.source_uri or session.name
    identity = identify(
        draft,
        session,
        content_hash=writer.content_hash,
        dataset=incoming.dataset,
        origin=writer.source_uri,
        replace=incoming.replace,
        settled=seen,
    )
    session_id, current = identity.session_id, identity.current
    if identity.relation == "same" and session_id in seen:
        return Outcome(session_id, "duplicate", f"{source} is a copy of {session_id}")
    dataset = current.info["dataset"] if current else incoming.dataset
    info = {
        "origin": writer.source_uri,
        "fingerprint": incoming.fingerprint,
        "sources": incoming.sources or {},
        "options": incoming.options or {},
    }
    is_copy = (
        current is not None
        and identity.relation == "same"
        and _still_lies_elsewhere(current, writer.source_uri)
    )
    if current and is_copy:  # The original stays the file whose changes replace the session.
        info = {key: current.info.get(key, {}) for key in info}
    else:
        seen.add(session_id)
    # Reading the same content from elsewhere does not change which archive it came from.
    held = current.info.get("archive") if current and identity.relation == "same" else None
    if archive := (held if is_copy else incoming.archive or held):
        info["archive"] = archive
    read = session.notes, len(session), len(session.spike_times)
    output = writer.output(session_id, dataset, current, info)
    lost = (
        some(sorted(set(current.info.get("has", ())) - set(output.info["has"]))) if current else ""
    )
    if is_copy and (lost or (current and output.tables == current.tables)):
        return Outcome(session_id, "unchanged", f"{source} is a copy of {session_id}")
    draft.put(output)
    loss = (
        lost
        and f"{session_id} no longer has {lost}; `spikelake restore {draft.base.version}` undoes this"
    )
    if current is None:
        wanted = session_id_for(dataset, session)
        remark = f"{wanted} is another recording, so {source} is {session_id}"
        return Outcome(session_id, "added", remark if wanted != session_id else None, *read)
    if identity.relation == "same":
        verdict = "unchanged" if output.tables == current.tables else "with new metadata"
        return Outcome(session_id, verdict, loss or _elsewhere(current, incoming.dataset))
    remark = f"{source} has new content and replaces {session_id}, whose results are retired"
    remark += f"\n{loss}" if loss else ""
    return Outcome(session_id, "replaced", remark, *read)


def _still_lies_elsewhere(stored: Output, origin: str | None) -> bool:
    if origin == stored.info["origin"] or not stored.info["origin"]:
        return False
    files = stored.info["sources"]
    return origin is None or (
        bool(files) and all(map(os.path.exists, files)) and not has_changed(files)
    )


def _elsewhere(output: Output, dataset: str) -> str | None:
    if dataset in (DEFAULT_DATASET, output.info["dataset"]):
        return None
    return f"this content is already {output.slot.session_id}, and stays in that data set"


def _condense(repairs: list[tuple[str, str]]) -> list[str]:
    """Show the first few notes of each kind, and count the rest."""
    kinds = defaultdict(list)
    for session_id, note in repairs:
        kinds[re.sub(r"\(.*|[-\d.,]+|s\b", "", note)].append(f"{session_id}: {note}")
    lines = []
    for notes in kinds.values():
        lines += notes[:NOTES_SHOWN]
        if rest := notes[NOTES_SHOWN:]:
            lines.append(
                f"  and likewise in {counted(len(rest), 'more session')}; see sessions.notes"
            )
    return lines
