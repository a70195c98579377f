"""Commands that read a lake."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import spikelake
from spikelake.cli.options import At, LakePath
from spikelake.cli.terminal import perform, show_frame
from spikelake.flows.document import load_pipeline_modules


def sql(
    query: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    format: Literal["table", "csv", "json"] | None = None,
    output: Path | None = None,
    at: At = None,
    lake: LakePath = None,
) -> None:
    """Query the lake with DuckDB's SQL.

    Example: `spikelake sql "SELECT label, count(*) FROM cell_types GROUP BY ALL"`

    Parameters
    ----------
    query
        The query. `spikelake tables` lists what it can read.
    format
        How to write the result; by default a table, or what the output's name suggests.
    output
        A file to write in place of standard output.
    """
    from spikelake.sources.exports.query import write_result

    with spikelake.open(lake, at=at).database().query(query) as result:
        if result is not None:
            write_result(result, format, output)


def tables(name: str | None = None, /, *, at: At = None, lake: LakePath = None) -> None:
    """List the tables, views and arrays; or one's columns, with their units and meanings.

    Parameters
    ----------
    name
        A table, view or array.
    """
    listed = spikelake.open(lake, at=at).tables(name)
    if name is None:
        show_frame(listed[listed["size"] > 0])
        print("\nEmpty tables are not shown. `spikelake tables NAME` explains each column.")
    else:
        show_frame(listed)


def status(*, lake: LakePath = None) -> None:
    """Show what the lake holds, and what is stale."""
    load_pipeline_modules()
    opened = spikelake.open(lake)
    found = opened.status()
    print(f"{opened.path}, version {opened.version}\n")
    found["stale"] = found["stale"].map({True: "stale", False: ""})
    show_frame(found.rename(columns={"stale": ""}))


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
    options = {
        name: value for name, value in locals().items() if name != "lake" and value is not None
    }
    load_pipeline_modules()
    spikelake.open(lake).serve(**options)


def report(
    model: str | None = None,
    /,
    *,
    output: Path = Path("report.html"),
    at: At = None,
    lake: LakePath = None,
) -> None:
    """Write one HTML file with the figures, the methods and the lake's version.

    Parameters
    ----------
    model
        A fitted model; by default the whole lake, with all of its models.
    output
        The file to write.
    """
    load_pipeline_modules()
    perform(lambda: spikelake.open(lake, at=at).report(model, output=output))


def export(
    output: Path,
    /,
    *,
    sql: str | None = None,
    session: str | None = None,
    model: str | None = None,
    overwrite: bool = False,
    at: At = None,
    lake: LakePath = None,
) -> None:
    """Write results for other tools: a query, a database, an NWB file, or labels for Phy.

    Parameters
    ----------
    output
        A .csv, .tsv, .json or .parquet for a query; a .duckdb for all the tables; an .nwb for a
        session with its features and cell types; or a Phy folder, for `cluster_NAME.tsv`.
    sql
        The query.
    session
        The session for an NWB file.
    model
        For Phy, the fitted model whose predictions to write; by default the cell types.
    overwrite
        Replace the file if it is there.
    """
    opened = spikelake.open(lake, at=at)
    perform(
        lambda: opened.export(output, sql=sql, session=session, model=model, overwrite=overwrite)
    )


COMMANDS = (sql, tables, status, serve, report, export)
