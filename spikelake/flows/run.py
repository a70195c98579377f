"""The flow behind `spikelake run`. Each stage is a task, around a plain function."""

from collections.abc import Callable, Iterator
from functools import partial

from spikelake.catalog.log import Catalog
from spikelake.errors import SpikelakeError
from spikelake.featurestore.compute import update_features
from spikelake.flows.pipeline import ModelSection, Pipeline, PullSection
from spikelake.flows.prefect_server import NO_CACHE, flow, reporting, task
from spikelake.flows.pull import pull
from spikelake.models.jobs import find_job, fit_model, save_figures
from spikelake.models.serving import serving_note, use
from spikelake.report import IncompleteError, Report
from spikelake.sources.ingest import ingest
from spikelake.sources.labels import declare_labels

Stage = tuple[str, Callable[[], Report]]


def run(catalog: Catalog, pipeline: Pipeline, file_name: str) -> Report:
    """Bring what a pipeline file declares up to date."""

    @flow(name="spikelake", persist_result=False)
    def bring_up_to_date() -> Report:
        return run_stages(catalog, pipeline, file_name).checked()

    catalog.create()
    with reporting():
        return bring_up_to_date()


def run_stages(
    catalog: Catalog, pipeline: Pipeline, file_name: str, *, settle: float = 0
) -> Report:
    """Run each stage as a task of the present flow. One that fails does not stop the rest."""
    report = Report()

    # The lake's keys decide what is stale, so Prefect caches and stores nothing.
    @task(cache_policy=NO_CACHE, persist_result=False, task_run_name="{name}")
    def stage(name: str, work: Callable[[], Report]) -> None:
        report.include(work().checked())

    for name, work in _stages(catalog, pipeline, file_name, settle):
        try:
            stage(name, work)
        except IncompleteError as error:
            report.include(error.report)
        except SpikelakeError as error:
            report.failures.append(f"{name}: {error}")
    return report


def _stages(catalog: Catalog, pipeline: Pipeline, file_name: str, settle: float) -> Iterator[Stage]:
    for archive in pipeline.pull:
        yield f"pull {archive.source}", partial(_pull, catalog, archive)
    for source in pipeline.sources:
        yield (
            f"ingest {source.dataset}",
            partial(ingest, catalog, [source.path], source.options, settle=settle),
        )
    requests = pipeline.feature_requests()
    yield "features", lambda: update_features(catalog, requests, catalog.snapshot().session_ids())
    # After the features, so that a query for labels can read them.
    for scheme, own in pipeline.labels.items():
        yield (
            f"label {scheme}",
            partial(declare_labels, catalog, file_name, scheme, own.file, own.sql),
        )
    for name, section in pipeline.models.items():
        yield f"fit {name}", partial(_model, catalog, name, section)


def _pull(catalog: Catalog, own: PullSection) -> Report:
    return pull(catalog, own.source, origin=own.origin, where=own.where, settings=own.settings)


def _model(catalog: Catalog, name: str, section: ModelSection) -> Report:
    model = section.model or name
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
