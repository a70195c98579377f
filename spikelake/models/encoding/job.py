"""Encoding models as jobs. Each unit has its own weights, so a fit holds only the settings, and
each session's results are an output of their own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from spikelake.catalog.log import Catalog
from spikelake.catalog.snapshot import Draft, Output, Slot, Snapshot
from spikelake.catalog.sql import Database
from spikelake.catalog.tables import to_json, write_table
from spikelake.catalog.views import literal
from spikelake.errors import InputError, SpikelakeError, counted, some
from spikelake.hashing import hash_values
from spikelake.models.encoding.parameters import JOB_SETTINGS
from spikelake.report import Report
from spikelake.steps.step import Step, parse

if TYPE_CHECKING:
    from matplotlib.figure import Figure

VERSION = 1
KIND = "encoding"
# The share of simulated bins at the cap from which a fit is said to run away.
RUNAWAY = 0.001


def step(model: str, settings: Mapping[str, Any]) -> Step:
    return Step(model, VERSION, parse(JOB_SETTINGS[model], settings, model).model_dump(mode="json"))


def fit(
    catalog: Catalog, step: Step, *, name: str, labels: str | None, where: str | None
) -> Report:
    """Fit the units that meet `where`, in each session for which that is not done."""
    if labels is not None:
        raise InputError(f"{step.name} learns from a stimulus, not from labels. Drop --labels.")
    snapshot, slot, key = catalog.snapshot(), Slot("fit", name), step.key(where)
    database = Database(catalog.storage, snapshot)
    _insist_on_units(database, where)
    if snapshot.holds(slot, key):
        return _update(catalog, Plan(database, snapshot, snapshot.fit(name)), step.name)
    row = {"model": name, "kind": step.name, "units": where, "parameters": to_json(step.parameters)}
    tables = {"encoding_models": write_table(catalog.storage, "encoding_models", row)}
    output = Output(slot, key, tables, info={**step.lineage, "where": where})
    return _update(catalog, Plan(database, snapshot, output), step.name)


def predict(catalog: Catalog, name: str, *, where: str | None) -> Report:
    """Fit more units with a fit's settings. They stay for as long as their session and the fit."""
    snapshot = catalog.snapshot()
    database, output = Database(catalog.storage, snapshot), snapshot.fit(name)
    if output.info["step_version"] != VERSION:
        raise InputError(f"{name} was fitted by another release. Fit it again.")
    _insist_on_units(database, where)
    return _update(catalog, Plan(database, snapshot, output, where or "true"), "predict")


def describe(database: Database, snapshot: Snapshot, fit: Output) -> tuple[bool, str]:
    outcome = _outcome(database, fit.slot.name)
    if fit.info["step_version"] != VERSION:
        return True, f"{outcome}; its code has changed: fit it again"
    plan = Plan(database, snapshot, fit)
    try:
        due = len(plan.stale) + len(plan.unwanted)
    except SpikelakeError:  # Its condition reads a table that has since gone.
        return True, f"{outcome}; its units can no longer be chosen"
    return due > 0, outcome + (f"; {counted(due, 'session')} to fit" if due else "")


def figures(catalog: Catalog, name: str) -> Iterator[tuple[str, "Figure"]]:
    from spikelake.models.encoding.figures import draw

    return draw(catalog, name)


@dataclass(frozen=True)
class Plan:
    """Which units a fit should cover: those of its own condition, and any that were added."""

    database: Database
    snapshot: Snapshot
    fit: Output
    adding: str | None = None

    def slot(self, session_id: str) -> Slot:
        return Slot(KIND, self.fit.slot.name, session_id)

    def key(self, session_id: str) -> str:
        session, units = self.snapshot.session(session_id), self.units[session_id]
        return hash_values(self.fit.key, session.key, units, self._noise.get(session_id, []))

    def added(self, session_id: str) -> list[str]:
        return sorted({*self.units[session_id]} - {*self._own.get(session_id, [])})

    @cached_property
    def units(self) -> dict[str, list[str]]:
        earlier = {output.slot.session_id: output.info["added"] for output in self._done}
        groups = [self._own, earlier, self._meeting(self.adding) if self.adding else {}]
        sessions = sorted({session for group in groups for session in group if group[session]})
        return {
            s: sorted({unit for group in groups for unit in group.get(s, [])}) for s in sessions
        }

    @cached_property
    def stale(self) -> list[str]:
        return [s for s in self.units if not self.snapshot.holds(self.slot(s), self.key(s))]

    @cached_property
    def unwanted(self) -> list[Slot]:
        return [output.slot for output in self._done if output.slot.session_id not in self.units]

    @property
    def _done(self) -> list[Output]:
        outputs = self.snapshot.find(KIND, self.fit.slot.name)
        return [output for output in outputs if self.fit.as_need in output.needs]

    @cached_property
    def _own(self) -> dict[str, list[str]]:
        return self._meeting(self.fit.info["where"])

    @cached_property
    def _noise(self) -> dict[str, list[str]]:
        """Quality is no part of a session's content, but it decides who is coupled to whom."""
        coupled = self.fit.info["parameters"].get("coupling")
        return self._meeting("lower(quality) = 'noise'") if coupled else {}

    def _meeting(self, where: str | None) -> dict[str, list[str]]:
        units = self.database.units(where, "session_id, unit_id")
        return {
            str(session): own["unit_id"].tolist() for session, own in units.groupby("session_id")
        }


def _insist_on_units(database: Database, where: str | None) -> None:
    if database.units(where, "unit_id").empty:
        raise InputError(f"No unit meets `{where}`." if where else "The lake has no units.")


def _update(catalog: Catalog, plan: Plan, command: str) -> Report:
    """Publish each stale session as it is done, so that a run that dies loses only one."""
    name, report = plan.fit.slot.name, Report()
    is_new = not plan.snapshot.holds(*plan.fit.as_need)
    if not (is_new or plan.stale or plan.unwanted):
        return Report(results=[f"{name}: fit up to date"])
    recorded = {"as": name, "where": plan.fit.info["where"], **plan.fit.info["parameters"]}

    def publish(outputs: list[Output], with_fit: bool, draft: Draft) -> list[str]:
        if with_fit:
            draft.put(plan.fit)
        if draft.holds(*plan.fit.as_need):
            for slot in plan.unwanted:
                draft.remove(slot)
        return [output.slot.session_id for output in outputs if not draft.put(output)]

    waiting: list[Output] = []
    overtaken: list[str] = []
    skipped: dict[str, list[str]] = {}
    for output in _fit_sessions(catalog, plan, report):
        waiting.append(output)
        if "skipped" in output.info:
            skipped.setdefault(output.info["skipped"], []).append(output.slot.session_id)
        else:
            overtaken += catalog.commit(command, recorded, partial(publish, waiting, is_new))
            waiting, is_new = [], False
    reasons = [f"{some(sessions, 2)}: {reason}" for reason, sessions in skipped.items()]
    if is_new:  # Settings that suit no session must not replace an earlier fit.
        raise InputError(f"{name} has nothing to fit. {' '.join([*report.failures, *reasons][:3])}")
    overtaken += catalog.commit(command, recorded, partial(publish, waiting, False))

    database = Database(catalog.storage, catalog.snapshot())
    report.notes += [f"{name} skipped {reason}" for reason in reasons] + _warnings(database, name)
    if overtaken:
        report.notes.append(f"{name} or {some(overtaken)} was replaced meanwhile. Fit it again.")
    report.results.append(f"{name}: {_outcome(database, name)}")
    return report


def _fit_sessions(catalog: Catalog, plan: Plan, report: Report) -> Iterator[Output]:
    from spikelake.models.encoding.session_fit import fit_session

    for session_id in plan.stale:
        session = plan.snapshot.session(session_id)
        try:
            made = fit_session(catalog.storage, plan.fit, session, plan.units[session_id])
        except (SpikelakeError, OverflowError) as error:
            report.failures.append(f"{session_id}: {error}")
            continue
        made["info"]["added"] = plan.added(session_id)
        needs = plan.fit.as_need, session.as_need
        yield Output(plan.slot(session_id), plan.key(session_id), needs=needs, **made)


def _outcome(database: Database, name: str) -> str:
    [(n_units, bits, repeat_bits)] = database.rows(f"""
        SELECT count(bits_per_spike), median(bits_per_spike), median(repeat_bits_per_spike)
        FROM encoding_scores WHERE model = {literal(name)}""")
    if not n_units:
        return "no unit has a score"
    return (
        f"fitted {counted(n_units, 'unit')}; {'median ' * (n_units > 1)}{bits:.3f} bits per spike "
        "on held-out time" + ("" if repeat_bits is None else f", {repeat_bits:.3f} on repeats")
    )


def _warnings(database: Database, name: str) -> list[str]:
    conditions = {
        "reason IS NOT NULL": "gives no score to {} ({}); see `reason` in encoding_scores",
        f"capped_fraction >= {RUNAWAY}": (
            "reaches max_rate when simulated for {} ({}); see `capped_fraction` in encoding_scores"
        ),
    }
    notes = []
    for condition, text in conditions.items():
        query = f"SELECT unit_id FROM encoding_scores WHERE model = {literal(name)} AND {condition}"
        if units := sorted(unit for (unit,) in database.rows(query)):
            notes.append(f"{name} {text.format(counted(len(units), 'unit'), some(units, 2))}")
    return notes
