"""`spikelake schedule`: the pipeline as a Prefect deployment, with a summary of each run."""

import logging
import os
import sys
from datetime import UTC, datetime
from pathlib import Path
from textwrap import indent

import pandas as pd

from spikelake.catalog.log import Catalog
from spikelake.catalog.snapshot import Draft, Output, Slot
from spikelake.catalog.tables import write_table
from spikelake.errors import InputError, SpikelakeError, counted
from spikelake.flows.changes import diff, summarise
from spikelake.flows.pipeline import read_pipeline
from spikelake.flows.prefect_server import flow, reporting, silence_console
from spikelake.flows.run import run_as_tasks
from spikelake.flows.stages import stages_of
from spikelake.hashing import hash_values
from spikelake.interrupt import GRACE_SECONDS, leave_within
from spikelake.report import Report
from spikelake.steps.execution import on_cluster


def schedule(catalog: Catalog, file: Path, scheduler: str | None) -> None:
    """Serve the deployment until interrupted. Each run is a new process, and reads the file anew."""
    from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
    from prefect.schedules import Cron
    from prefect.types.entrypoint import EntrypointType

    pipeline, file = read_pipeline(file), file.absolute()
    if pipeline.schedule is None:
        raise InputError(
            f'{file} has no schedule. Add one at its top, such as schedule = "0 3 * * *".'
        )
    try:
        cron = Cron(pipeline.schedule, timezone=pipeline.timezone)
    except ValueError as error:
        raise InputError(f"{file}: {error}") from None
    catalog.create()
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "WARNING")  # For each run.
    with reporting(with_scheduler=True):
        when = f"`{pipeline.schedule}` ({pipeline.timezone})"
        print(f"Running {file} at {when}. Ctrl-C stops.", file=sys.stderr)
        scheduled_run.serve(
            # Two lakes or files must not take over each other's deployment on a shared server.
            name=f"{file.stem}-{hash_values(str(file), catalog.storage.root)[:8]}",
            schedule=cron,
            parameters={"file": str(file), "lake": catalog.storage.root, "scheduler": scheduler},
            # A run that comes due while one is at work is dropped: the next will do all it would.
            global_limit=ConcurrencyLimitConfig(
                limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
            ),
            entrypoint_type=EntrypointType.MODULE_PATH,
            print_starting_message=False,
        )


@flow(name="spikelake-schedule", persist_result=False)
def scheduled_run(file: str, lake: str, scheduler: str | None = None) -> None:
    """Run in a process of its own, whose standard error is the schedule's log."""
    silence_console()
    try:
        _run_and_summarise(Catalog(lake), Path(file), scheduler)
    except Exception as error:
        unforeseen = not isinstance(error, SpikelakeError | OSError)
        logging.getLogger("spikelake").error(f"Error: {error}", exc_info=unforeseen)
        raise
    except BaseException:  # The schedule is ending, and this process must not outlive it.
        leave_within(GRACE_SECONDS / 2)
        raise


def _run_and_summarise(catalog: Catalog, file: Path, scheduler: str | None) -> None:
    from prefect.artifacts import create_markdown_artifact

    pipeline, before = read_pipeline(file), catalog.snapshot()
    with on_cluster(scheduler):
        report = run_as_tasks(stages_of(catalog, pipeline, file, pipeline.settle))
    after, changes = catalog.snapshot(), None
    if after.version > before.version:
        changes = summarise(diff(catalog.storage, before, after))
    summary = _markdown(before.version, after.version, changes, report)
    create_markdown_artifact(summary, key="spikelake-summary", description=file.name)
    print(f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC: {summary.splitlines()[0]}", file=sys.stderr)
    row = {"pipeline": file.name, "from_version": before.version, "to_version": after.version}
    info = {"origin": str(file), "failures": hash_values(sorted(report.failures))}

    def change(draft: Draft) -> None:
        earlier = [own.info for own in draft.find("summary") if own.info["origin"] == str(file)]
        known = earlier[-1]["failures"] if earlier else hash_values([])
        # A quiet night leaves no version, and neither does the same broken file again.
        if changes is not None or info["failures"] != known:
            columns = {**row, "summary": summary, "failures": [report.failures]}
            tables = {"run_summaries": write_table(catalog.storage, "run_summaries", columns)}
            slot = Slot("summary", "", f"@{draft.version}")
            draft.put(Output(slot, hash_values(row), tables, info=info))

    catalog.commit("schedule", {"pipeline": file.name}, change)
    report.checked()


def _markdown(before: int, after: int, changes: pd.DataFrame | None, report: Report) -> str:
    lines = [f"Nothing changed since version {before}."]
    sections = {"Failed": report.failures, "Notes": report.notes}
    if changes is not None:
        lines = [f"Version {before} to {after}."]
        counts = [
            f"{counted(row.count, row.what)} {row.change}: {row.name}"
            for row in changes.itertuples()
        ]
        sections = {"Changed": counts, **sections, "Done": report.results}
    for title, items in sections.items():
        if items:  # Indented as code, so that no file name or label is taken for markup.
            lines += ["", f"### {title}", "", *(indent(item, "    ") for item in items)]
    return "\n".join(lines)
