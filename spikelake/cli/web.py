"""The commands that show a lake: as a site, and as a file."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from spikelake.cli.commands import LakePath, _load_features, app
from spikelake.cli.terminal import perform
from spikelake.lake import open


@app.command(sort_key=11)
def serve(
    *,
    port: int = 8000,
    host: str = "127.0.0.1",
    token: Annotated[str | None, Parameter(env_var="SPIKELAKE_TOKEN")] = None,
    allow_host: list[str] | None = None,
    max_seconds: float | None = None,
    max_rows: int | None = None,
    max_memory: int | None = None,
    lake: LakePath = None,
) -> None:
    """Explore the lake in a browser, and answer read-only SQL at POST /api/sql.

    Parameters
    ----------
    port
        The port; 0 takes any free one.
    host
        The address to listen on. Any but this machine's own needs a token.
    token
        A secret that visitors must give. Other users can see a command line: prefer the variable.
    allow_host
        Another name by which visitors reach the site. May be repeated, and needs a token.
    max_seconds
        How long a query may run; 30 if left out.
    max_rows
        How many rows a query may return; 100,000 if left out.
    max_memory
        How many megabytes a query's process may use; 2,048 if left out.
    """
    from spikelake.web.queries import Limits
    from spikelake.web.server import Server

    _load_features([])
    given: dict = {"seconds": max_seconds, "rows": max_rows, "memory_mb": max_memory}
    limits = Limits(**{name: limit for name, limit in given.items() if limit is not None})
    opened = open(lake)
    server = Server(
        opened, host=host, port=port, token=token, allow_hosts=allow_host or (), limits=limits
    )
    print(f"Serving {opened.path} at {server.url}{'/?token=YOUR_TOKEN' if token else ''}")
    print("Press Ctrl-C to stop.", flush=True)
    with suppress(KeyboardInterrupt):
        server.run()


@app.command(sort_key=12)
def report(
    model: str | None = None,
    /,
    *,
    output: Path = Path("report.html"),
    at: str | None = None,
    lake: LakePath = None,
) -> None:
    """Write one HTML file with the figures, the methods and the lake's version.

    Parameters
    ----------
    model
        A fitted model; by default the whole lake, with all of its models.
    output
        The file to write.
    at
        A version or tag, to describe the lake as it was then.
    """
    _load_features([])
    perform(lambda: open(lake, at=at).report(model, output=output))
