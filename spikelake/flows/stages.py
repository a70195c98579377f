"""The stages of a pipeline: what each has to do and why, and the plain function that does it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from spikelake.catalog.log import LOG, Catalog
from spikelake.catalog.snapshot import Slot, Snapshot
from spikelake.catalog.sql import Database
from spikelake.featurestore.compute import Request, update_features
from spikelake.flows import status
from spikelake.flows.pipeline import ModelSection, Pipeline, PullSection, Source
from spikelake.flows.pull import due_in_archive, pull
from spikelake.models.jobs import find_job, fit_model, save_figures
from spikelake.models.serving import serving_note, use
from spikelake.report import Report
from spikelake.sources.discovery import discover
from spikelake.sources.earlier import Earlier
from spikelake.sources.ingest import ingest
from spikelake.sources.labels import declare_labels


class Stage(NamedTuple):
    """`due` gives a line for each thing that `work` would do now. It changes nothing."""

    kind: str
    subject: str
    work: Callable[[], Report]
    due: Callable[[], list[str]] = list

    @property
    def name(self) -> str:
        return f"{self.kind} {self.subject}".strip()


def stages_of(catalog: Catalog, pipeline: Pipeline, file: Path, settle: float = 0) -> list[Stage]:
    """List the stages in order. Labels follow features, so that a query for labels can read them."""
    return [
        *(_pull(catalog, section) for section in pipeline.pull),
        *(_ingest(catalog, source, settle) for source in pipeline.sources),
        _features(catalog, pipeline.feature_requests()),
        *(
            Stage(
                "label",
                scheme,
                partial(declare_labels, catalog, file, scheme, own.file, own.sql),
            )
            for scheme, own in pipeline.labels.items()
        ),
        *(_model(catalog, name, section) for name, section in pipeline.models.items()),
    ]


def so_far(catalog: Catalog) -> Snapshot:
    """Return the lake as it is, which is empty if it has yet to be made."""
    return catalog.snapshot() if catalog.storage.has_folder(LOG) else Snapshot()


def _pull(catalog: Catalog, own: PullSection) -> Stage:
    arguments = (catalog, own.source, own.origin, own.where, own.settings)
    return Stage("pull", own.source, partial(pull, *arguments), partial(due_in_archive, *arguments))


def _ingest(catalog: Catalog, source: Source, settle: float) -> Stage:
    options = source.options

    def due() -> list[str]:
        earlier = Earlier(so_far(catalog), by_pipeline=True)
        return [
            f"{found.path} {'has changed' if earlier.at(found) else 'is new'}"
            for found in discover([source.path], options.names, [*options.files.values()], Report())
            if not earlier.unchanged(found, options)
        ]

    work = partial(ingest, catalog, [source.path], options, settle=settle, by_pipeline=True)
    return Stage("ingest", source.dataset, work, due)


def _features(catalog: Catalog, requests: list[Request]) -> Stage:
    def work() -> Report:
        return update_features(catalog, requests, catalog.snapshot().session_ids())

    def due() -> list[str]:
        snapshot = so_far(catalog)
        states = (status.feature(snapshot, wanted) for wanted in requests)
        return [f"{state.name}, {state.detail}" for state in states if state.stale]

    return Stage("compute", "", work, due)


def _model(catalog: Catalog, name: str, section: ModelSection) -> Stage:
    model = section.model or name

    def work() -> Report:
        report = fit_model(
            catalog, model, section.settings, name=name, labels=section.labels, where=section.where
        )
        if section.use or section.scope:
            outdated = serving_note(catalog.snapshot(), name)
            report.notes = [note for note in report.notes if note not in outdated]
            report.include(use(catalog, name, scope=section.scope))
        if section.predict:
            report.include(find_job(model).predict(catalog, name, where=section.predict))
        if section.figures:
            report.results.append(save_figures(catalog, name, section.figures))
        return report

    def due() -> list[str]:
        snapshot = so_far(catalog)
        if (fit := snapshot.get(Slot("fit", name))) is None:
            return ["it has not been fitted"]
        step = find_job(model).step(model, section.settings)
        declared = {"step": model, "parameters": step.parameters, "where": section.where}
        declared |= {"scheme": section.labels} if section.labels else {}
        if any(fit.info.get(key) != value for key, value in declared.items()):
            return ["its settings have changed"]
        state = status.model(Database(catalog.storage, snapshot), fit)
        return [state.detail] if state.stale else []

    return Stage("fit", name, work, due)
