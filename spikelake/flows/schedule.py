"""`spikelake schedule`: the pipeline as a Prefect deployment, with a summary of each run."""

import sys
from pathlib import Path

import pandas as pd

from spikelake.catalog.log import Catalog
from spikelake.catalog.snapshot import Draft, Output, Slot
from spikelake.catalog.tables import write_table
from spikelake.errors import InputError, counted
from spikelake.flows.changes import diff, summarise
from spikelake.flows.pipeline import read_pipeline
from spikelake.flows.prefect_server import flow, reporting
from spikelake.flows.run import run_as_tasks
from spikelake.flows.stages import stages_of
from spikelake.hashing import hash_values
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
    from prefect.artifacts import create_markdown_artifact

    catalog, pipeline = Catalog(lake), read_pipeline(Path(file))
    before = catalog.snapshot()
    with on_cluster(scheduler):
        report = run_as_tasks(stages_of(catalog, pipeline, Path(file), pipeline.settle))
    after = catalog.snapshot()
    changes = (
        summarise(diff(catalog.storage, before, after)) if after.version > before.version else None
    )
    summary = _markdown(before.version, after.version, changes, report)
    create_markdown_artifact(summary, key="spikelake-summary", description=Path(file).name)
    row = {"pipeline": Path(file).name, "from_version": before.version, "to_version": after.version}

    def change(draft: Draft) -> None:
        earlier = [output for output in draft.find("summary") if output.info["origin"] == file]
        failures = hash_values(sorted(report.failures))
        # A quiet night leaves no version, and neither does the same broken file again.
        if changes is not None or failures != (
            earlier[-1].info["failures"] if earlier else hash_values([])
        ):
            columns = {**row, "summary": summary, "failures": [report.failures]}
            tables = {"run_summaries": write_table(catalog.storage, "run_summaries", columns)}
            info = {"origin": file, "failures": failures}
            draft.put(
                Output(
                    Slot("summary", "", f"@{draft.version}"), hash_values(row), tables, info=info
                )
            )

    catalog.commit("schedule", {"pipeline": row["pipeline"]}, change)
    report.checked()


def _markdown(before: int, after: int, changes: pd.DataFrame | None, report: Report) -> str:
    lines = [
        f"Version {before} to {after}."
        if changes is not None
        else f"Nothing changed since version {before}."
    ]
    sections = {"Failed": report.failures, "Notes": report.notes}
    if changes is not None:
        counts = [
            f"{counted(row.count, row.what)} {row.change}: {row.name}"
            for row in changes.itertuples()
        ]
        sections = {"Changed": counts, **sections, "Done": report.results}
    for title, items in sections.items():
        # Indented as code, so that no file name or label is taken for markup.
        lines += (
            [
                "",
                f"### {title}",
                "",
                *(f"    {line}" for item in items for line in item.splitlines()),
            ]
            if items
            else []
        )
    return "\n".join(lines)
