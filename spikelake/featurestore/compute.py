"""Bringing features up to date: only stale sessions are read, and each only once."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from spikelake.catalog.log import Catalog
from spikelake.catalog.schema import check_name
from spikelake.catalog.snapshot import Draft, Output, Slot, Snapshot
from spikelake.catalog.sql import Database
from spikelake.errors import InputError, SpikelakeError, counted, some
from spikelake.featurestore.feature import FEATURES, Order, find_feature
from spikelake.hashing import hash_values
from spikelake.report import Report, progress
from spikelake.steps.execution import batches, run_tasks
from spikelake.steps.step import Step


@dataclass(frozen=True)
class Request:
    """A feature's step, and the name under which its values are kept.

    `settings` are the parameters that were chosen; the others follow the code's defaults.
    """

    name: str
    step: Step
    settings: Mapping[str, Any] | None = None

    def slot(self, session: Output) -> Slot:
        return Slot("feature", self.name, session.slot.session_id)

    def key(self, session: Output) -> str:
        if find_feature(self.step.name).reads_population:
            return self.step.key(session.key, session.info["population"])
        return self.step.key(session.key)

    def is_stale(self, snapshot: Snapshot, session: Output) -> bool:
        return not snapshot.holds(self.slot(session), self.key(session))

    def differs_from(self, output: Output) -> bool:
        stored = output.info["step"], output.info["parameters"]
        return stored != (self.step.name, self.step.parameters)

    def order(self, session: Output) -> Order:
        chosen = self.step.parameters if self.settings is None else self.settings
        info = {**self.step.lineage, "settings": chosen}
        return Order(find_feature(self.step.name), self.slot(session), self.key(session), info)


def request(
    feature: str, name: str | None = None, settings: Mapping[str, Any] | None = None
) -> Request:
    """Check what a user asks for. A built-in table's own name always means its defaults."""
    found = find_feature(feature)
    step, name = found.step(settings), check_name(name or feature)
    if name != feature and name in FEATURES:
        raise InputError(f"{name!r} is another feature's name. Choose a new one with --as.")
    if name == feature and found.fixed_name and step != found.step():
        raise InputError(
            f"The table {name} holds the default parameters. Name a table for these with --as."
        )
    chosen = {key: step.parameters[key] for key in settings or {} if key in step.parameters}
    return Request(name, step, chosen)


def default_features() -> list[str]:
    return sorted(name for name, feature in FEATURES.items() if feature.default)


def request_for_model(snapshot: Snapshot, step: Step) -> Request:
    """Use the feature's own name if it has these parameters, or else one made from the key."""
    own = Request(step.name, step)
    stored = next(snapshot.find("feature", step.name), None)
    fits = not own.differs_from(stored) if stored else step == find_feature(step.name).step()
    return own if fits else Request(f"{step.name}_{hash_values(step.parameters)[:8]}", step)


def stored_requests(snapshot: Snapshot) -> dict[str, Request]:
    """Return each feature that the lake holds, as today's code would compute it."""
    recipes = {output.slot.name: output.info for output in snapshot.find("feature")}
    requests = {}
    for name, info in recipes.items():
        # A user's feature may not be loaded now, or may have lost a parameter.
        with suppress(SpikelakeError):
            step = find_feature(info["step"]).step(info["settings"])
            requests[name] = Request(name, step, info["settings"])
    return requests


def compute(
    catalog: Catalog,
    features: Sequence[str] = (),
    *,
    name: str | None = None,
    where: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Report:
    """Compute features for the sessions that have a unit matching `where`.

    Without features: every built-in one and every one in the lake. Without settings, a name
    that is in the lake keeps its parameters.
    """
    if (name or settings) and len(features) != 1:
        raise InputError("--as and --set apply to one feature. Name exactly one.")
    snapshot = catalog.snapshot()
    stored = stored_requests(snapshot)
    if name or settings:
        requests = [request(features[0], name, settings)]
    else:
        names = dict.fromkeys(features or [*default_features(), *stored])
        requests = [stored.get(feature) or request(feature) for feature in names]
    return update_features(catalog, requests, choose_sessions(catalog, snapshot, where))


def choose_sessions(catalog: Catalog, snapshot: Snapshot, where: str | None) -> list[str]:
    if where is None:
        return snapshot.session_ids()
    database = Database(catalog.storage, snapshot)
    if (units := database.units(where, "session_id")).empty:
        raise database.no_unit_meets(where)
    return sorted(set(units["session_id"]))


def update_features(
    catalog: Catalog, requests: Sequence[Request], session_ids: Iterable[str]
) -> Report:
    """Compute and publish what is stale, a batch of sessions at a time."""
    snapshot, report = catalog.snapshot(), Report()
    sessions = [snapshot.session(session_id) for session_id in session_ids]
    for wanted in requests:
        _refuse_mixed_parameters(snapshot, wanted, sessions)
    work = [(s, [r for r in requests if r.is_stale(snapshot, s)]) for s in sessions]
    work = [(session, stale) for session, stale in work if stale]
    due = Counter(wanted.name for _, stale in work for wanted in stale)
    published: list[Output] = []
    # New parameters that apply to no session are most likely a slip, and must change nothing.
    on_trial: dict[str, list[Output]] = {r.name: [] for r in requests if _is_untried(snapshot, r)}

    with progress("Computing features", len(work)) as advance:
        for batch in batches(work, lambda item: item[0].info["n_spikes"]):
            from spikelake.featurestore.storing import store_features

            tasks = [
                partial(store_features, catalog.storage, stored, [r.order(stored) for r in stale])
                for stored, stale in batch
            ]
            outputs = []
            for (stored, _), (made, failures) in zip(batch, run_tasks(tasks, advance), strict=True):
                outputs += made
                if failures and not catalog.snapshot().holds(*stored.as_need):
                    # `gc` may have taken the old files from under the reader.
                    report.notes.append(f"{stored.slot.session_id} was replaced meanwhile.")
                else:
                    report.failures += failures
            for wanted in requests:
                find_feature(wanted.step.name).ran_as(wanted.step.version)
                own = [output for output in outputs if output.slot.name == wanted.name]
                if wanted.name in on_trial:
                    on_trial[wanted.name] += own
                    own = (
                        on_trial.pop(wanted.name)
                        if any("skipped" not in o.info for o in own)
                        else []
                    )
                if own:
                    change = partial(_publish, wanted, own, report)
                    published += catalog.commit(wanted.name, wanted.step.parameters, change)

    for name, skipped in on_trial.items():
        if reasons := {output.info["skipped"] for output in skipped}:
            report.failures.append(
                f"{name} is as it was: its parameters suit no session ({some(reasons, 2)})"
            )
    for wanted in requests:
        own = [output for output in published if output.slot.name == wanted.name]
        report.results.append(_summary(wanted.name, own, len(sessions) - due[wanted.name]))
    return report


def _is_untried(snapshot: Snapshot, wanted: Request) -> bool:
    """Say whether these are settings that a user chose, and that no session has under this name."""
    stored = snapshot.find("feature", wanted.name)
    return bool(wanted.settings) and all(map(wanted.differs_from, stored))


def _refuse_mixed_parameters(snapshot: Snapshot, wanted: Request, sessions: list[Output]) -> None:
    chosen = {session.slot.session_id for session in sessions}
    for output in snapshot.find("feature", wanted.name):
        if wanted.differs_from(output) and output.slot.session_id not in chosen:
            raise InputError(
                f"{wanted.name} has other parameters for {output.slot.session_id}. Give these "
                "their own name with --as, or drop --where to recompute every session."
            )


def _publish(wanted: Request, outputs: list[Output], report: Report, draft: Draft) -> list[Output]:
    # One name has one set of parameters in every snapshot.
    for old in list(draft.find("feature", wanted.name)):
        if wanted.differs_from(old):
            draft.remove(old.slot)
    accepted = []
    for output in outputs:
        if draft.holds(*output.as_need) or draft.put(output):
            accepted.append(output)
        else:
            report.notes.append(
                f"{output.slot.session_id} was replaced meanwhile, so its {wanted.name} was "
                "not published. Compute it again."
            )
    return accepted


def _summary(name: str, outputs: list[Output], fresh: int) -> str:
    reasons = [output.info["skipped"] for output in outputs if "skipped" in output.info]
    parts = []
    if len(outputs) > len(reasons):
        parts.append(f"computed for {counted(len(outputs) - len(reasons), 'session')}")
    if reasons:
        parts.append(f"skipped {counted(len(reasons), 'session')} ({some(set(reasons), 2)})")
    if fresh:
        parts.append(f"{counted(fresh, 'session')} up to date")
    return f"{name}: {', '.join(parts) or 'nothing computed'}"
