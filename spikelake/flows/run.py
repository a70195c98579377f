"""The flow behind `spikelake run`, and its preview. A stage that fails does not stop the rest."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from spikelake.catalog.log import Catalog
from spikelake.errors import SpikelakeError, some
from spikelake.flows.pipeline import read_pipeline
from spikelake.flows.pull import is_watched
from spikelake.flows.stages import Stage, stages_of
from spikelake.report import IncompleteError, Report


def run(catalog: Catalog, file: Path) -> Report:
    """Bring what a pipeline file declares up to date.

    Prefect takes seconds to start, so unless a server is watching, the flow begins at the first
    stage that has work to do.
    """
    stages, report = stages_of(catalog, read_pipeline(file), file), Report()
    catalog.create()
    while stages and not is_watched() and not _needs_flow(stages[0]):
        stage = stages.pop(0)
        with _noting_failure(stage, report):
            report.include(stage.work())
    if stages:
        from spikelake.flows.prefect_server import flow, reporting

        @flow(name="spikelake", persist_result=False)
        def bring_up_to_date() -> None:
            report.include(run_as_tasks(stages))
            report.checked()

        with reporting():
            bring_up_to_date()
    return report.checked()


def run_as_tasks(stages: list[Stage]) -> Report:
    """Run each stage as a task of the present flow."""
    from spikelake.flows.prefect_server import task

    @task
    def perform(name: str, work: Callable[[], Report]) -> None:
        report.include(work().checked())

    report = Report()
    for stage in stages:
        with _noting_failure(stage, report):
            perform(stage.name, stage.work)
    return report


def preview(catalog: Catalog, file: Path) -> Report:
    """Say what a run would do and why, as far as that shows before anything is read."""
    pipeline, report, new_sessions = read_pipeline(file), Report(), False
    for stage in stages_of(catalog, pipeline, file):
        with _noting_failure(stage, report):
            due = stage.due()
            if stage.kind in ("pull", "ingest"):
                new_sessions |= bool(due)
            elif stage.kind == "label":
                due = ["read again; if they differ, the models that learn them are fitted again"]
            elif new_sessions and stage.kind == "compute":
                names = [wanted.name for wanted in pipeline.feature_requests()]
                due += [f"{some(names)}, for the sessions above"] if names else []
            elif new_sessions and not due:
                due = ["again, if the sessions above are among its own"]
            report.results += [f"{stage.name}: {line}" for line in due or ["up to date"]]
    report.results.append("This dry run changed nothing.")
    return report.checked()


def _needs_flow(stage: Stage) -> bool:
    with suppress(SpikelakeError):  # The work meets the same fault, and reports it.
        return stage.kind != "pull" and bool(stage.due())  # A pull is a flow by itself.
    return True


@contextmanager
def _noting_failure(stage: Stage, report: Report) -> Iterator[None]:
    try:
        yield
    except IncompleteError as error:
        report.include(error.report)
    except SpikelakeError as error:
        report.failures.append(f"{stage.name}: {error}")
