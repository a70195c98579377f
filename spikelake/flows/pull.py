"""The flow behind `spikelake pull`: a task for each session, which is published as it ends."""

from collections.abc import Mapping
from typing import Any

from spikelake.catalog.log import Catalog
from spikelake.errors import SpikelakeError, counted
from spikelake.report import Report, progress
from spikelake.sources.pulling import Plan, Pull, start_pull
from spikelake.sources.remote.client import TransientError

SESSION_RETRIES = 1
# After this many sessions in a row, it is the server that is down.
MOST_FAILURES_IN_A_ROW = 3


def pull(
    catalog: Catalog,
    source: str,
    *,
    origin: str | None = None,
    where: str | None = None,
    dry_run: bool = False,
    settings: Mapping[str, Any] | None = None,
) -> Report:
    """Fetch the archive's new and changed sessions. One that fails does not stop the others."""
    with start_pull(catalog, source, origin, settings or {}) as work:
        plan = work.plan(where)
        if dry_run:
            return work.preview(plan).checked()
        work.read_ahead(plan)  # Prefect takes seconds to start, in which the link would idle.
        return _as_flow(work, plan)


def _as_flow(work: Pull, plan: Plan) -> Report:
    from spikelake.flows.prefect_server import NO_CACHE, flow, reporting, task

    @task(
        cache_policy=NO_CACHE,
        persist_result=False,
        task_run_name="{name}",
        retries=SESSION_RETRIES,
        retry_delay_seconds=work.options.retry_delay,
        retry_condition_fn=_may_pass,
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


def _may_pass(task: object, run: object, state: Any) -> bool:
    return isinstance(state.data, TransientError)
