"""Where flows report: the lab's Prefect server if one is configured, else one of our own.

Prefect's temporary server is a child process with a database that all runs share. A `kill -9`
leaves the child running, and can leave that database half migrated. So the same server runs
here on a thread, with a private copy of a database that was migrated once.
"""

import atexit
import contextvars
import logging
import os
import secrets
import shutil
import socket
import sqlite3
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

# Prefect reads these as it is imported.
os.environ.update(
    DO_NOT_TRACK="1",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
    PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS="false",
)

import prefect
from prefect import flow, settings
from prefect.cache_policies import NO_CACHE
from prefect.client.orchestration import get_client
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker, PrefectConsoleHandler

from spikelake.errors import SpikelakeError
from spikelake.interrupt import remove_at_exit

__all__ = ["flow", "reporting", "silence_console", "task"]

STOP_SECONDS = 10

# The lake's keys decide what is stale, so Prefect caches and stores nothing.
task: Any = partial(
    prefect.task, cache_policy=NO_CACHE, persist_result=False, task_run_name="{name}"
)


@contextmanager
def reporting(*, with_scheduler: bool = False) -> Iterator[None]:
    """Run flows inside this. Prefect's own messages go to its server, not to the terminal."""
    configured = settings.get_current_settings().api.url
    with settings.temporary_settings({} if configured else _embedded_server(with_scheduler)):
        silence_console()
        if configured and (error := get_client(sync_client=True).api_healthcheck()):
            raise SpikelakeError(
                f"The Prefect server at {configured} does not answer ({error}). Start it, or "
                "unset PREFECT_API_URL to run without it."
            )
        try:
            yield
        finally:
            APILogWorker.drain_all()
            EventsWorker.drain_all()


def silence_console() -> None:
    """Take back the handler that Prefect gave the root logger, so that others' warnings show as before."""
    root, own = logging.getLogger(), logging.getLogger("prefect")
    root.handlers = [
        handler for handler in root.handlers if not isinstance(handler, PrefectConsoleHandler)
    ]
    own.propagate, own.handlers = False, [logging.NullHandler()]


@cache
def _embedded_server(with_scheduler: bool) -> dict[Any, Any]:
    """Start the server, which lasts as long as this process, and return the settings for it."""
    import uvicorn

    folder = Path(tempfile.mkdtemp(prefix="spikelake-prefect-"))
    remove_at_exit(folder)
    database = folder / "prefect.db"
    migrated = settings.get_current_settings().home / f"spikelake-empty-{prefect.__version__}.db"
    if ready := migrated.exists():
        shutil.copyfile(migrated, database)
    listener = socket.create_server(("127.0.0.1", 0))
    # Other users of this machine can reach the port, and a deployment runs the code that it names.
    password = f"spikelake:{secrets.token_hex()}"
    chosen: dict[Any, Any] = {
        settings.PREFECT_SERVER_API_AUTH_STRING: password,
        settings.PREFECT_API_AUTH_STRING: password,
        settings.PREFECT_API_URL: f"http://127.0.0.1:{listener.getsockname()[1]}/api",
        settings.PREFECT_SERVER_DATABASE_CONNECTION_URL: f"sqlite+aiosqlite:///{database}",
        settings.PREFECT_API_DATABASE_MIGRATE_ON_START: not ready,
        settings.PREFECT_API_BLOCKS_REGISTER_ON_START: False,
        settings.PREFECT_UI_ENABLED: False,
    }
    # A proxy for the outside world must not be asked for our own port.
    os.environ["no_proxy"] = (
        f"127.0.0.1,{os.environ.get('no_proxy', os.environ.get('NO_PROXY', ''))}"
    )
    with settings.temporary_settings(chosen):
        from prefect.server.api.server import create_app

        config = uvicorn.Config(
            create_app(ephemeral=not with_scheduler), log_config=None, log_level="error"
        )
        server = uvicorn.Server(config)
        arguments = (server.run, [listener])
        thread = threading.Thread(
            target=contextvars.copy_context().run, args=arguments, daemon=True
        )
        thread.start()

    @atexit.register
    def stop() -> None:
        # Its queue polls on threads of Rust's, which crash if they call a Python that has ended.
        server.should_exit = True
        thread.join(STOP_SECONDS)

    while not server.started:
        if not thread.is_alive():
            raise SpikelakeError(
                f"Prefect's server did not start. Delete {migrated} and try again."
            )
        time.sleep(0.01)
    if not ready:
        _keep_copy(database, migrated)
    return chosen


def _keep_copy(database: Path, target: Path) -> None:
    # Without a home folder to write in, each run migrates afresh.
    with suppress(OSError, sqlite3.Error), closing(sqlite3.connect(database)) as connection:
        target.parent.mkdir(parents=True, exist_ok=True)
        staged = target.with_name(f"{database.parent.name}.staged")
        connection.execute("VACUUM INTO ?", [str(staged)])
        staged.replace(target)
