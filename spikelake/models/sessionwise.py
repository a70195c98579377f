"""Models that fit each session by itself. The fit holds only the settings, and each session's
results are an output of their own."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from spikelake.catalog.log import Catalog
from spikelake.catalog.snapshot import Draft, Output, Slot, Snapshot
from spikelake.catalog.sql import Database
from spikelake.catalog.storage import Storage
from spikelake.errors import InputError, NotApplicable, SpikelakeError, counted, some
from spikelake.hashing import hash_values
from spikelake.models.inputs import BySession, by_session, refuse_labels
from spikelake.models.jobs import Job
from spikelake.report import Report
from spikelake.steps.step import Step


class UnitJob(Job):
    """A model that gives each unit results of its own. A subclass needs only `fit_session`."""

    family: ClassVar[str] = "unit"

    @abstractmethod
    def fit_session(
        self, storage: Storage, fit: Output, session: Output, unit_ids: list[str]
    ) -> dict[str, Any]:
        """Return the `tables` and any `arrays` of these units, or raise `NotApplicable`."""

    def fit_tables(self, storage: Storage, name: str, info: Mapping[str, Any]) -> dict[str, Any]:
        """Return any tables of the fit itself."""
        return {}

    def bystanders(self, parameters: Mapping[str, Any]) -> str | None:
        """Return a condition, if results also depend on which other units meet it."""
        return None

    def outcome(self, database: Database, name: str) -> str:
        outputs = database.snapshot.find(self.family, name)
        done = sum("skipped" not in output.info for output in outputs)
        return f"fitted {counted(done, 'session')}"

    def warnings(self, database: Database, name: str) -> list[str]:
        return []

    def fit(
        self, catalog: Catalog, step: Step, *, name: str, labels: str | None, where: str | None
    ) -> Report:
        """Fit the units that meet `where`, in each session for which that is not done."""
        refuse_labels(step.name, labels)
        snapshot, slot, key = catalog.snapshot(), Slot("fit", name), step.key(where)
        database = Database(catalog.storage, snapshot)
        _insist_on_units(database, where)
        if snapshot.holds(slot, key):
            output = snapshot.fit(name)
        else:
            info = {**step.lineage, "where": where}
            output = Output(slot, key, self.fit_tables(catalog.storage, name, info), info=info)
        return self._update(catalog, Plan(self, database, output), step.name)

    def predict(self, catalog: Catalog, name: str, *, where: str | None) -> Report:
        """Fit more units with a fit's settings. They stay as long as their session and the fit."""
        snapshot = catalog.snapshot()
        database, output = Database(catalog.storage, snapshot), snapshot.fit(name)
        if output.info["step_version"] != self.version:
            raise InputError(f"{name} was fitted by another release. Fit it again.")
        _insist_on_units(database, where)
        plan = Plan(self, database, output, where or "true")
        return self._update(catalog, plan, "predict")

    def describe(self, database: Database, fit: Output) -> tuple[bool, str]:
        outcome = self.outcome(database, fit.slot.name)
        if fit.info["step_version"] != self.version:
            return True, f"{outcome}; its code has changed: fit it again"
        plan = Plan(self, database, fit)
        try:
            due = len(plan.stale) + len(plan.unwanted)
        except SpikelakeError:  # Its condition reads a table that has since gone.
            return True, f"{outcome}; its units can no longer be chosen"
        return due > 0, outcome + (f"; {counted(due, 'session')} to fit" if due else "")

    def _update(self, catalog: Catalog, plan: "Plan", command: str) -> Report:
        snapshot, name, report = plan.database.snapshot, plan.fit.slot.name, Report()
        if snapshot.holds(*plan.fit.as_need) and not (plan.stale or plan.unwanted):
            return Report(results=[f"{name}: fit up to date"])

        def analyse(session: Output) -> Output:
            session_id = session.slot.session_id
            made: dict[str, Any] = {"info": {"added": plan.added(session_id)}}
            try:
                made |= self.fit_session(catalog.storage, plan.fit, session, plan.units[session_id])
            except NotApplicable as reason:
                made["info"]["skipped"] = str(reason)
            needs = plan.fit.as_need, session.as_need
            return Output(plan.slot(session_id), plan.key(session_id), needs=needs, **made)

        singly = ([snapshot.session(session_id)] for session_id in plan.stale)
        publish_sessions(
            catalog, snapshot, plan.fit, command, singly, analyse, plan.unwanted, report
        )
        database = Database(catalog.storage, catalog.snapshot())
        report.notes += self.warnings(database, name)
        report.results.append(f"{name}: {self.outcome(database, name)}")
        return report


@dataclass(frozen=True)
class Plan:
    """Which units a fit should cover: those of its own condition, and any that were added."""

    job: UnitJob
    database: Database
    fit: Output
    adding: str | None = None

    def slot(self, session_id: str) -> Slot:
        return Slot(self.job.family, self.fit.slot.name, session_id)

    def key(self, session_id: str) -> str:
        session, units = self.database.snapshot.session(session_id), self.units[session_id]
        return hash_values(self.fit.key, session.key, units, self._bystanders.get(session_id, []))

    def added(self, session_id: str) -> list[str]:
        return sorted({*self.units[session_id]} - {*self._own.get(session_id, [])})

    @cached_property
    def units(self) -> BySession:
        earlier = {output.slot.session_id: output.info["added"] for output in self._done}
        groups = [self._own, earlier, by_session(self.database, self.adding) if self.adding else {}]
        sessions = sorted({session for group in groups for session in group if group[session]})
        return {
            s: sorted({unit for group in groups for unit in group.get(s, [])}) for s in sessions
        }

    @cached_property
    def stale(self) -> list[str]:
        return [
            s for s in self.units if not self.database.snapshot.holds(self.slot(s), self.key(s))
        ]

    @cached_property
    def unwanted(self) -> list[Output]:
        return [output for output in self._done if output.slot.session_id not in self.units]

    @property
    def _done(self) -> list[Output]:
        outputs = self.database.snapshot.find(self.job.family, self.fit.slot.name)
        return [output for output in outputs if self.fit.as_need in output.needs]

    @cached_property
    def _own(self) -> BySession:
        return by_session(self.database, self.fit.info["where"])

    @cached_property
    def _bystanders(self) -> BySession:
        condition = self.job.bystanders(self.fit.info["parameters"])
        return by_session(self.database, condition) if condition else {}


def publish_sessions(
    catalog: Catalog,
    snapshot: Snapshot,
    fit: Output,
    command: str,
    batches: Iterable[list[Output]],
    analyse: Callable[[Output], Output],
    unwanted: list[Output],
    report: Report,
) -> list[Output]:
    """Analyse and commit a batch of sessions at a time, so that a run that dies loses only one.

    An output's `info` may say why it was `skipped`, and hold `notes`. Settings that suit no
    session replace no earlier fit. Returns the outputs that were published.
    """
    name, is_new = fit.slot.name, not snapshot.holds(*fit.as_need)
    recorded = {"as": name, "where": fit.info["where"], **fit.info["parameters"]}
    made: list[Output] = []
    waiting: list[Output] = []
    published: list[Output] = []

    def publish(draft: Draft) -> list[Output]:
        if is_new:
            draft.put(fit)
        for old in unwanted:
            if draft.get(old.slot) == old:
                draft.remove(old.slot)
        return [output for output in waiting if draft.put(output)]

    for batch in batches:
        for session in batch:
            try:
                waiting.append(analyse(session))
                made.append(waiting[-1])
            except (SpikelakeError, OverflowError) as error:
                report.failures.append(f"{session.slot.session_id}: {error}")
        if any("skipped" not in output.info for output in waiting):
            published += catalog.commit(command, recorded, publish)
            waiting, is_new = [], False
    if is_new:
        reasons = [*report.failures, *_remarks(made)]
        raise InputError(f"{name} has nothing to fit. {some(reasons, 3)}")
    published += catalog.commit(command, recorded, publish)

    report.notes += [f"{name}: {remark}" for remark in _remarks(published)]
    if len(published) < len(made):
        report.notes.append(f"{name} or a session was replaced meanwhile. Fit it again.")
    return published


def _remarks(outputs: list[Output]) -> Iterator[str]:
    """Say each thing once, with the sessions that it is true of."""
    sessions: dict[str, list[str]] = {}
    for output in outputs:
        skipped = output.info.get("skipped")
        remarks = [f"skipped ({skipped.rstrip('.')})"] if skipped else output.info.get("notes", ())
        for remark in dict.fromkeys(remarks):
            sessions.setdefault(remark, []).append(output.slot.session_id)
    return (f"{some(ids, 2)}: {remark}" for remark, ids in sessions.items())


def _insist_on_units(database: Database, where: str | None) -> None:
    if database.units(where, "unit_id").empty:
        raise database.no_unit_meets(where)
