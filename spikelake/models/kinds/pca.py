"""Population modes. Only units of one session are simultaneous, so each has its own modes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from statistics import median
from typing import TYPE_CHECKING, Any, ClassVar

from spikelake.catalog.log import Catalog
from spikelake.catalog.snapshot import Output, Slot
from spikelake.catalog.sql import Database
from spikelake.errors import InputError, SpikelakeError, counted, some
from spikelake.models.inputs import BySession, current_features, refuse_labels
from spikelake.models.jobs import Job
from spikelake.models.population.parameters import PcaParameters
from spikelake.models.population.plan import FAMILY, Plan, feature_steps
from spikelake.models.sessionwise import publish_sessions
from spikelake.report import Report, progress
from spikelake.steps.execution import batches
from spikelake.steps.step import Step

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class PcaJob(Job):
    family: ClassVar[str] = FAMILY

    def step(self, model: str, settings: Mapping[str, Any]) -> Step:
        step = super().step(model, settings)
        feature_steps(PcaParameters(**step.parameters))  # Refuses a trial window before any work.
        return step

    def fit(
        self, catalog: Catalog, step: Step, *, name: str, labels: str | None, where: str | None
    ) -> Report:
        """Analyse each session that has units meeting `where`, unless that is done."""
        refuse_labels(step.name, labels)
        snapshot = catalog.snapshot()
        plan = Plan(Database(catalog.storage, snapshot), _fit_output(step, name, where))
        if not (plan.stale or plan.unwanted):
            return Report(results=[f"{name}: fit up to date"])
        return _update(catalog, plan, plan.stale, plan.unwanted)

    def predict(self, catalog: Catalog, name: str, *, where: str | None) -> Report:
        """Give more sessions their own modes, with a fit's settings.

        A session keeps its modes while the condition that chose its units gives the same ones.
        """
        snapshot = catalog.snapshot()
        plan = Plan(Database(catalog.storage, snapshot), snapshot.fit(name))
        if self._current(plan.fit).key != plan.fit.key:
            raise InputError(f"{name} was fitted by another release. Fit it again.")
        where = where or plan.fit.info["where"]
        populations = {s: unit_ids for s, unit_ids in plan.outdated.items() if unit_ids}
        conditions, kept = {s: plan.done[s].info["where"] for s in populations}, []
        for session_id, unit_ids in plan.populations(where).items():
            if session_id not in plan.done or session_id in plan.outdated:
                populations[session_id], conditions[session_id] = unit_ids, where
            elif not plan.holds(session_id, unit_ids):
                kept.append(session_id)
        gone = [plan.done[s] for s in plan.outdated if s not in populations]

        if not (populations or gone or kept):
            return Report(results=[f"{name}: fit up to date"])
        report = _update(catalog, plan, populations, gone, conditions)
        if kept:
            report.results.append(f"{name}: left {counted(len(kept), 'session')} unchanged")
            report.notes.append(
                f"{name} already has modes from other units in {some(kept, 3)}. To analyse these "
                "units, fit it again with this --where, or fit another model with --as."
            )
        return report

    def describe(self, database: Database, fit: Output) -> tuple[bool, str]:
        plan = Plan(database, fit)
        today, detail = replace(plan, fit=self._current(fit)), _outcome(plan.done.values())
        try:
            due = len(today.stale) + len(today.unwanted)
        except SpikelakeError:  # No unit meets its condition, or that reads a table that has gone.
            return True, f"{detail}; its units have gone"
        for count, verb in ((due, "fit"), (len(plan.outdated), "predict again")):
            detail += f"; {counted(count, 'session')} to {verb}" if count else ""
        return bool(due or plan.outdated), detail

    def figures(self, database: Database, name: str) -> Iterator[tuple[str, "Figure"]]:
        from spikelake.models.population.figures import draw

        return draw(database, name)

    def _current(self, fit: Output) -> Output:
        """Return a fit as today's code would make it."""
        step = self.step(fit.info["step"], fit.info["parameters"])
        return _fit_output(step, fit.slot.name, fit.info["where"])


def _fit_output(step: Step, name: str, where: str | None) -> Output:
    features = [own.key() for own in feature_steps(PcaParameters(**step.parameters))]
    return Output(
        Slot("fit", name), step.key(where, features), info={**step.lineage, "where": where}
    )


def _update(
    catalog: Catalog,
    plan: Plan,
    populations: BySession,
    unwanted: list[Output],
    conditions: Mapping[str, str | None] | None = None,
) -> Report:
    """Analyse these populations. Those of `predict` have `conditions` of their own."""
    from spikelake.models.population.results import SessionAnalysis

    snapshot, fit, name, report = plan.database.snapshot, plan.fit, plan.fit.slot.name, Report()
    parameters, added = PcaParameters(**fit.info["parameters"]), conditions is not None
    steps = feature_steps(parameters)
    features = current_features(catalog, snapshot, steps, populations, report)

    def analyse(session: Output) -> Output:
        session_id = session.slot.session_id
        analysis = SessionAnalysis(catalog.storage, name, parameters, session)
        analysis.run(populations[session_id], {o.info["step"]: o for o in features[session_id]})
        where = conditions[session_id] if conditions else fit.info["where"]
        info = {
            "added": added,
            "where": where,
            "summary": analysis.summary,
            "notes": analysis.notes,
        }
        if reason := analysis.summary.get("skipped_reason"):
            info["skipped"] = reason
        slot, key = plan.slot(session_id), plan.key(session_id, populations[session_id])
        needs = fit.as_need, session.as_need
        advance()
        return Output(slot, key, analysis.write_tables(), analysis.arrays, needs, info)

    groups = batches(map(snapshot.session, features), lambda own: own.info["n_spikes"])
    command = "predict" if added else fit.info["step"]
    with progress(f"Fitting {name}", len(features)) as advance:
        published = publish_sessions(
            catalog, snapshot, fit, command, groups, analyse, unwanted, report
        )
    if gone := [old.slot.session_id for old in unwanted if fit.as_need in old.needs]:
        report.results.append(f"{name}: removed the modes of {some(gone, 3)}, with no units left")
    if populations:
        report.results.append(f"{name}: {_outcome(published)}")
    return report


def _outcome(outputs: Iterable[Output]) -> str:
    summaries = [
        own for output in outputs if "skipped_reason" not in (own := output.info["summary"])
    ]
    if not summaries:
        return "no session has modes"
    explained, dimensions = (
        median(summary[column] for summary in summaries)
        for column in ("explained", "participation_ratio")
    )
    units = counted(sum(summary["n_units"] for summary in summaries), "unit")
    return (
        f"{units} in {counted(len(summaries), 'session')}; the kept modes explain "
        f"{explained:.1%} of the variance, participation ratio {dimensions:.1f}"
        + (" (medians)" if len(summaries) > 1 else "")
    )


JOB = PcaJob(version=2, parameters=PcaParameters)
