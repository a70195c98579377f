"""Population modes as a model job. Only units of one session are simultaneous, so each session
has its own modes; the fit itself holds the settings."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from statistics import median
from typing import TYPE_CHECKING, Any

from spikelake.catalog.log import Catalog
from spikelake.catalog.snapshot import Draft, Output, Slot, Snapshot
from spikelake.catalog.sql import Database
from spikelake.errors import InputError, SpikelakeError, counted, some
from spikelake.featurestore.feature import find_feature
from spikelake.hashing import hash_values
from spikelake.models.population.inputs import NOT_NOISE, current_features, refuse_labels
from spikelake.models.population.parameters import PcaParameters
from spikelake.report import Report, progress
from spikelake.steps.execution import batches
from spikelake.steps.step import Step, parse

if TYPE_CHECKING:
    from matplotlib.figure import Figure

VERSION = 2
TENSOR_BIN_SIZE = 0.05
Populations = dict[str, list[str]]
"""The chosen units of each session."""


def step(model: str, settings: Mapping[str, Any]) -> Step:
    parameters = parse(PcaParameters, settings, model)
    _feature_steps(parameters)  # A trial window that cannot be used is refused before any work.
    return Step(model, VERSION, parameters.model_dump(mode="json"))


def fit(
    catalog: Catalog, step: Step, *, name: str, labels: str | None, where: str | None
) -> Report:
    """Analyse each session that has units meeting `where`, unless that is done."""
    refuse_labels(step.name, labels)
    snapshot = catalog.snapshot()
    populations = _populations(Database(catalog.storage, snapshot), where)
    return _update(catalog, snapshot, _fit_output(step, name, where), populations)


def predict(catalog: Catalog, name: str, *, where: str | None) -> Report:
    """Give more sessions their own modes, with a fit's settings.

    A session keeps its modes for as long as the condition that chose its units gives the same ones.
    """
    snapshot = catalog.snapshot()
    fitted = snapshot.fit(name)
    if _current(fitted).key != fitted.key:
        raise InputError(f"{name} was fitted by another release. Fit it again.")
    database = Database(catalog.storage, snapshot)
    where = where or fitted.info["where"]
    asked, outdated = _populations(database, where), _outdated(database, snapshot, fitted)
    populations = {session_id: ids for session_id, ids in outdated.items() if ids}
    conditions = {s: snapshot.outputs[_slot(fitted, s)].info["where"] for s in populations}
    kept = []
    for session_id, ids in asked.items():
        done = snapshot.get(_slot(fitted, session_id))
        if done is None or session_id in outdated:
            populations[session_id], conditions[session_id] = ids, where
        elif done.key != _key(fitted, snapshot.session(session_id), ids):
            kept.append(session_id)
    gone = [session_id for session_id in outdated if session_id not in populations]

    report = Report()
    if populations or gone or not kept:
        report = _update(catalog, snapshot, fitted, populations, conditions, gone)
    if kept:
        report.results.append(f"{name}: left {counted(len(kept), 'session')} unchanged")
        report.notes.append(
            f"{name} already has modes from other units in {some(kept, 3)}. To analyse these "
            "units, fit it again with this --where, or fit another model with --as."
        )
    return report


def describe(database: Database, snapshot: Snapshot, fit: Output) -> tuple[bool, str]:
    done = list(snapshot.find("population", fit.slot.name))
    detail = _outcome(done)
    try:
        populations = _populations(database, fit.info["where"])
    except SpikelakeError:  # No unit meets its condition, or that reads a table that has gone.
        return True, f"{detail}; its units have gone"
    due = len(_stale(snapshot, _current(fit), populations)) + len(_unwanted(done, populations))
    outdated = len(_outdated(database, snapshot, fit))
    for count, verb in ((due, "fit"), (outdated, "predict again")):
        detail += f"; {counted(count, 'session')} to {verb}" if count else ""
    return due + outdated > 0, detail


def figures(catalog: Catalog, name: str) -> Iterator[tuple[str, "Figure"]]:
    from spikelake.models.population.figures import draw

    return draw(catalog, name)


def _feature_steps(parameters: PcaParameters) -> list[Step]:
    p, steps = parameters, []
    window = {
        "stimulus": p.stimulus,
        "align": p.align,
        "start": p.trial_start,
        "stop": p.trial_stop,
    }
    if p.averages_trials:
        steps.append(
            find_feature("psth").step({**window, "by": p.by, "bin_size": p.trial_bin_size})
        )
    if p.tensor_rank:
        bin_size = p.trial_bin_size or TENSOR_BIN_SIZE
        steps.append(find_feature("trial_counts").step({**window, "bin_size": bin_size}))
    return steps


def _fit_output(step: Step, name: str, where: str | None) -> Output:
    features = [own.key() for own in _feature_steps(PcaParameters(**step.parameters))]
    return Output(
        Slot("fit", name), step.key(where, features), info={**step.lineage, "where": where}
    )


def _current(fitted: Output) -> Output:
    """Return a fit as today's code would make it."""
    info = fitted.info
    return _fit_output(step(info["step"], info["parameters"]), fitted.slot.name, info["where"])


def _populations(database: Database, where: str | None) -> Populations:
    if not (populations := _by_session(database, where)):
        raise InputError(f"No unit meets `{where or NOT_NOISE}`.")
    return populations


def _by_session(database: Database, where: str | None) -> Populations:
    units = database.units(where or NOT_NOISE, "session_id, unit_id")
    return {str(session): own["unit_id"].tolist() for session, own in units.groupby("session_id")}


def _slot(fitted: Output, session_id: str) -> Slot:
    return Slot("population", fitted.slot.name, session_id)


def _key(fitted: Output, session: Output, unit_ids: list[str]) -> str:
    return hash_values(fitted.key, session.key, unit_ids)


def _stale(snapshot: Snapshot, fitted: Output, populations: Populations) -> list[Output]:
    return [
        snapshot.session(session_id)
        for session_id, ids in populations.items()
        if not snapshot.holds(
            _slot(fitted, session_id), _key(fitted, snapshot.session(session_id), ids)
        )
    ]


def _unwanted(done: list[Output], populations: Populations) -> list[Output]:
    """Return the results of sessions that have ceased to meet the fit's condition."""
    return [own for own in done if own.slot.session_id not in populations and not own.info["added"]]


def _outdated(database: Database, snapshot: Snapshot, fitted: Output) -> Populations:
    """Return the predicted sessions whose condition now gives other units, or none."""

    @cache
    def chosen(where: str | None) -> Populations | None:
        try:
            return _by_session(database, where)
        except SpikelakeError:  # It reads a table that has gone, so the modes cannot be judged.
            return None

    found = {}
    for output in snapshot.find("population", fitted.slot.name):
        if output.info["added"] and (populations := chosen(output.info.get("where"))) is not None:
            session_id = output.slot.session_id
            ids = populations.get(session_id, [])
            if output.key != _key(fitted, snapshot.session(session_id), ids):
                found[session_id] = ids
    return found


def _update(
    catalog: Catalog,
    snapshot: Snapshot,
    fitted: Output,
    populations: Populations,
    conditions: Mapping[str, str | None] | None = None,
    gone: Sequence[str] = (),
) -> Report:
    """Analyse what is stale, or for `predict` every session given, which has a condition each."""
    from spikelake.models.population.results import SessionAnalysis

    name, report, added = fitted.slot.name, Report(), conditions is not None
    parameters = PcaParameters(**fitted.info["parameters"])
    stale = (
        list(map(snapshot.session, populations)) if added else _stale(snapshot, fitted, populations)
    )
    steps = _feature_steps(parameters)
    features = current_features(
        catalog, snapshot, steps, (s.slot.session_id for s in stale), report
    )

    def analyse(session: Output) -> Output:
        session_id = session.slot.session_id
        analysis = SessionAnalysis(catalog.storage, name, parameters, session)
        own = {output.info["step"]: output for output in features[session_id]}
        analysis.run(populations[session_id], own)
        return Output(
            _slot(fitted, session_id),
            _key(fitted, session, populations[session_id]),
            analysis.write_tables(),
            analysis.arrays,
            (fitted.as_need, session.as_need),
            {
                "added": added,
                "where": conditions[session_id] if conditions else fitted.info["where"],
                "summary": analysis.summary,
                "notes": analysis.notes,
            },
        )

    def publish(outputs: list[Output], draft: Draft) -> list[Output]:
        if not added:
            draft.put(fitted)
            for output in _unwanted(list(draft.find("population", name)), populations):
                draft.remove(output.slot)
        for slot in (_slot(fitted, session_id) for session_id in gone):
            if draft.get(slot) == snapshot.get(slot):
                draft.remove(slot)
        return [output for output in outputs if draft.put(output)]

    commit = partial(catalog.commit, "predict" if added else fitted.info["step"])
    recorded = {"as": name, "where": fitted.info["where"], **fitted.info["parameters"]}
    made: list[Output] = []
    waiting: list[Output] = []
    published: list[Output] = []
    with progress(f"Fitting {name}", len(features)) as advance:
        ready = (session for session in stale if session.slot.session_id in features)
        for batch in batches(ready, lambda session: session.info["n_spikes"]):
            for session in batch:
                try:
                    made.append(analyse(session))
                    waiting.append(made[-1])
                except SpikelakeError as error:
                    report.failures.append(f"{session.slot.session_id}: {error}")
                advance()
            # Settings that suit no session must not replace an earlier fit.
            if _analysed(made):
                published += commit(recorded, partial(publish, waiting))
                waiting = []
    if stale and not _analysed(made) and not snapshot.holds(*fitted.as_need):
        reasons = [*_remarks(made), *report.failures]
        raise InputError(f"{name} found no population to analyse. {some(reasons, 3)}")
    published += commit(recorded, partial(publish, waiting))

    report.notes += [f"{name}: {remark}" for remark in _remarks(published)]
    if len(published) < len(made):
        report.notes.append(f"{name} or a session was replaced meanwhile. Fit it again.")
    if gone:
        report.results.append(f"{name}: removed the modes of {some(gone, 3)}, with no units left")
    if stale or not gone:
        report.results.append(f"{name}: {_outcome(published) if stale else 'fit up to date'}")
    return report


def _analysed(outputs: list[Output]) -> list[Mapping[str, Any]]:
    summaries = (output.info["summary"] for output in outputs)
    return [summary for summary in summaries if "skipped_reason" not in summary]


def _remarks(outputs: list[Output]) -> list[str]:
    """Say each thing once, with the sessions that it is true of."""
    sessions: dict[str, list[str]] = {}
    for output in outputs:
        skipped = output.info["summary"].get("skipped_reason")
        for remark in (
            [f"skipped, because {skipped}"] if skipped else dict.fromkeys(output.info["notes"])
        ):
            sessions.setdefault(remark, []).append(output.slot.session_id)
    return [f"{some(ids, 2)}: {remark}" for remark, ids in sessions.items()]


def _outcome(outputs: list[Output]) -> str:
    if not (summaries := _analysed(outputs)):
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
