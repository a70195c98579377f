"""The flow behind `spikelake pull`: a task for each session, which is published as it ends."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from spikelake.catalog.log import Catalog
from spikelake.errors import SpikelakeError, counted
from spikelake.report import Report, progress

if TYPE_CHECKING:
    from spikelake.sources.pull.plan import Plan
    from spikelake.sources.pull.pulling import Pull

SESSION_RETRIES = 1
# After this many sessions in a row, it is the server that is down.
MOST_FAILURES_IN_A_ROW = 3


def pull(
    catalog: Catalog,
    source: str,
    origin: str | None,
    where: str | None,
    settings: Mapping[str, Any],
    *,
    dry_run: bool = False,
) -> Report:
    """Fetch the archive's new and changed sessions. One that fails does not stop the others."""
    from spikelake.sources.pull.pulling import start_pull

    with start_pull(catalog, source, origin, settings) as work:
        plan = work.plan(where)
        if dry_run:
            return work.preview(plan).checked()
        if not (plan.due or is_watched()):
            work.begin(plan)
            return work.finish(plan).checked()
        work.read_ahead(plan)  # Prefect takes seconds to start, in which the link would idle.
        return _as_flow(work, plan)


def due_in_archive(
    catalog: Catalog,
    source: str,
    origin: str | None,
    where: str | None,
    settings: Mapping[str, Any],
) -> list[str]:
    """Give a line for each session that a pull would fetch."""
    *sessions, _total = pull(catalog, source, origin, where, settings, dry_run=True).results
    return sessions


def is_watched() -> bool:
    """Say whether a Prefect server is to hear even of a flow that has nothing to do."""
    return bool(os.environ.get("PREFECT_API_URL"))


def _as_flow(work: "Pull", plan: "Plan") -> Report:
    from spikelake.flows.prefect_server import flow, reporting, task
    from spikelake.sources.remote.client import TransientError

    @task(
        retries=SESSION_RETRIES,
        retry_delay_seconds=work.options.retry_delay,
        retry_condition_fn=lambda task, run, state: isinstance(state.data, TransientError),
    )
    def session(name: str) -> None:
        work.fetch(name, plan)

    @flow(name="spikelake-pull", flow_run_name=work.dataset, persist_result=False)
    def pull_sessions() -> None:
        names, in_a_row = list(plan.due), 0
        with progress(f"Pulling {work.dataset}", len(names)) as advance:
            for done, name in enumerate(names):
                if in_a_row == MOST_FAILURES_IN_A_ROW:
                    rest = counted(len(names) - done, "more session")
                    work.report.failures.append(f"{rest}: not tried while the server is failing.")
                    break
                try:
                    session(name)
                    in_a_row = 0
                except SpikelakeError as error:
                    work.report.failures.append(f"{name}: {error}")
                    in_a_row = in_a_row + 1 if isinstance(error, TransientError) else 0
                advance()
        work.finish(plan).checked()

    with reporting():
        work.begin(plan)
        pull_sessions()
    return work.report
