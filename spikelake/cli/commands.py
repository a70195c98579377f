"""The commands, and their help. Each is a thin call to a method of `Lake`."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter

from spikelake.cli.terminal import perform, show_frame
from spikelake.errors import InputError
from spikelake.lake import PIPELINE_FILE, Lake, default_location, open
from spikelake.sources.exports.query import Format, write_result
from spikelake.version import __version__

app = App(
    name="spikelake",
    help="A lab's neurons as tables: spikes in, features and cell types out, all in SQL.",
    help_epilogue="Start with `spikelake demo`. Add `--help` to a command for its options.",
    version=__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_none",
    suppress_keyboard_interrupt=False,
)

LakePath = Annotated[
    str | None,
    Parameter(help="The lake. Else SPIKELAKE_LAKE, the one in ./spikelake.toml, or ./lake."),
]
Where = Annotated[
    str | None,
    Parameter(help="A SQL condition over units and their sessions, such as \"area = 'VISp'\"."),
]
Name = Annotated[str | None, Parameter(name="--as", help="The name to keep the result under.")]
Scheduler = Annotated[str | None, Parameter(help="The address of a Dask cluster to do the work.")]
Settings = Annotated[
    list[str] | None, Parameter(name="--set", help="A parameter, as KEY=VALUE. May be repeated.")
]


@app.command(sort_key=0)
def demo(*, folder: Path = Path("spikelake-demo"), lake: LakePath = None) -> None:
    """Simulate a few recordings and take them to cell types. Needs no network.

    Parameters
    ----------
    folder
        Where the simulated recordings and their pipeline file go.
    """
    from spikelake.flows.demo import QUERY, prepare_demo

    opened = open(lake)
    perform(lambda: opened.run(prepare_demo(folder)))
    print(f"\nSimulated units by class, tagged and predicted:\n\n{QUERY}\n")
    sql(QUERY, lake=lake)
    perform(lambda: opened.report(output=folder / "report.html"))
    suffix = f" --lake {shlex.quote(lake)}" if lake else ""
    print("Try next:")
    for command in (
        "serve",
        "tables",
        "status",
        'sql "SELECT model, balanced_accuracy, chance, split_by FROM models"',
        "use lolcat",
        "ingest YOUR_NWB_FOLDER --dataset mine",
    ):
        print(f"  spikelake {command}{suffix}")


@app.command(sort_key=1)
def ingest(
    paths: list[str],
    /,
    *,
    dataset: str | None = None,
    subject: str | None = None,
    session: str | None = None,
    pattern: str | None = None,
    trials: Path | None = None,
    observed: Path | None = None,
    exclude: Path | None = None,
    units: Path | None = None,
    series: list[str] | None = None,
    sample_rate: float | None = None,
    time_unit: Literal["s", "ms", "us"] | None = None,
    trial_offset: float | None = None,
    replace: str | None = None,
    scheduler: Scheduler = None,
    lake: LakePath = None,
) -> None:
    """Add NWB, Phy, Kilosort, SONATA and spike-table recordings, or update those that changed.

    Example: `spikelake ingest sorted/ --dataset mine --pattern "{subject}/{session}"`

    Parameters
    ----------
    paths
        Files, folders or globs.
    dataset
        The data set that new sessions join; "local" if left out.
    subject
        The animal.
    session
        The session's name. Several Phy folders under one name are its probes.
    pattern
        Where in each path the {subject}, {session} and {probe} are.
    trials
        A table of trials: start_time, and optionally stop_time and conditions.
    observed
        A table of when spikes were recorded: start_time, stop_time and optionally unit_id.
    exclude
        A table of intervals to keep out of features, such as light stimulation.
    units
        A table with unit_id and facts about each unit, such as area.
    series
        A stimulus or behaviour time series of an NWB file to keep. May be repeated.
    sample_rate
        Hertz, for spike times that are sample numbers.
    time_unit
        The unit of times in tables whose headers give none; seconds if left out.
    trial_offset
        Seconds to add to the trial table's times, to put them on the spikes' clock.
    replace
        The id of the session that this recording replaces.
    """
    options = {name: value for name, value in locals().items() if name not in ("paths", "lake")}
    perform(lambda: open(lake).ingest(*paths, **options))


@app.command(sort_key=1.5)
def pull(
    source: str,
    /,
    *,
    origin: Annotated[str | None, Parameter(name="--from")] = None,
    where: str | None = None,
    dry_run: bool = False,
    settings: Settings = None,
    lake: LakePath = None,
) -> None:
    """Fetch what is new or changed in a public archive, moving only the bytes needed.

    Example: `spikelake pull allen-neuropixels --where "genotype LIKE 'Sst%'" --dry-run`

    Parameters
    ----------
    source
        allen-neuropixels, allen-2p, allen-visual-behavior, or dandi:ID[@VERSION].
    origin
        A mirror's URL or an AllenSDK cache folder, in place of the archive's own address.
    where
        A SQL condition over the archive's table of sessions.
    dry_run
        List what would be fetched and its size, and change nothing.
    """
    options: dict = {"origin": origin, "where": where, "dry_run": dry_run, **_parse(settings)}
    perform(lambda: open(lake).pull(source, **options))


@app.command(sort_key=2)
def label(
    scheme: str,
    file: Path | None = None,
    /,
    *,
    sql: str | None = None,
    replace: bool = False,
    lake: LakePath = None,
) -> None:
    """Give known cell types, from a file or a query.

    Parameters
    ----------
    scheme
        The vocabulary, such as cell_class (E, PV, SST, VIP).
    file
        A table with unit_id, label and optionally evidence.
    sql
        A query with those columns.
    replace
        Withdraw the labels that were given before in this scheme.
    """
    perform(lambda: open(lake).label(scheme, file, sql=sql, replace=replace))


@app.command(sort_key=3)
def compute(
    *features: str,
    name: Name = None,
    where: Where = None,
    settings: Settings = None,
    module: list[Path] | None = None,
    scheduler: Scheduler = None,
    lake: LakePath = None,
) -> None:
    """Compute the features that are missing or stale.

    Example: `spikelake compute psth --as psth_50ms --set bin_size=0.05`

    Parameters
    ----------
    features
        By default all. `spikelake status` lists them.
    module
        A Python file with features of your own, besides those named in ./spikelake.toml.
    """
    _load_features(module or [])
    options: dict = {"name": name, "where": where, "scheduler": scheduler, **_parse(settings)}
    perform(lambda: open(lake).compute(*features, **options))


@app.command(sort_key=4)
def fit(
    model: str,
    /,
    *,
    name: Name = None,
    labels: str | None = None,
    where: Where = None,
    settings: Settings = None,
    figures: Path | None = None,
    scheduler: Scheduler = None,
    lake: LakePath = None,
) -> None:
    """Fit a model, and keep it with its scores and results as tables.

    Example: `spikelake fit lolcat --labels cell_class --set splits=20`

    Parameters
    ----------
    model
        A classifier (logreg, mlp, lolcat, celltype), manifold, pca, or an encoding model (sta, ln,
        glm, nim).
    labels
        The scheme that a classifier learns; by default the only one, or cell_class.
    figures
        A folder to draw the results in.
    """
    perform(
        lambda: open(lake).fit(
            model,
            name=name,
            labels=labels,
            where=where,
            figures=figures,
            scheduler=scheduler,
            **_parse(settings),
        )
    )


@app.command(sort_key=5)
def predict(name: str, /, *, where: Where = None, lake: LakePath = None) -> None:
    """Apply a fitted model to the units that it has not yet seen.

    Parameters
    ----------
    name
        The fitted model.
    """
    perform(lambda: open(lake).predict(name, where=where))


@app.command(sort_key=6)
def use(name: str, /, *, scope: str | None = None, lake: LakePath = None) -> None:
    """Choose the fitted model that fills cell_types for its scheme.

    Parameters
    ----------
    name
        The fitted model.
    scope
        A SQL condition for the units that it may label; by default its training data sets.
    """
    perform(lambda: open(lake).use(name, scope=scope))


@app.command(sort_key=7)
def run(
    file: Path = Path(PIPELINE_FILE), /, *, scheduler: Scheduler = None, lake: LakePath = None
) -> None:
    """Bring what a pipeline file declares up to date, doing only what is stale.

    Parameters
    ----------
    file
        The pipeline file.
    """
    perform(lambda: Lake(lake or default_location(file)).run(file, scheduler=scheduler))


@app.command(sort_key=8)
def sql(
    query: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    format: Format | None = None,
    output: Path | None = None,
    at: str | None = None,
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
    at
        A version or tag, to see the lake as it was then.
    """
    with open(lake, at=at).database().query(query) as result:
        if result is not None:
            write_result(result, format, output)


@app.command(sort_key=8.5)
def export(
    output: Path,
    /,
    *,
    sql: str | None = None,
    session: str | None = None,
    model: str | None = None,
    overwrite: bool = False,
    at: str | None = None,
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
        Replace a .duckdb, .nwb or Phy table that is already there.
    at
        A version or tag, to export the lake as it was then.
    """
    opened = open(lake, at=at)
    perform(
        lambda: opened.export(output, sql=sql, session=session, model=model, overwrite=overwrite)
    )


@app.command(sort_key=9)
def tables(name: str | None = None, /, *, lake: LakePath = None) -> None:
    """List the tables, views and arrays; or one's columns, with their units and meanings.

    Parameters
    ----------
    name
        A table, view or array.
    """
    listed = open(lake).tables(name)
    if name is None:
        listed = listed[listed["size"] > 0]
    show_frame(listed)
    if name is None:
        print("\nEmpty tables are not shown. `spikelake tables NAME` explains each column.")


@app.command(sort_key=10)
def status(*, lake: LakePath = None) -> None:
    """Show what the lake holds, and what is stale."""
    _load_features([])
    opened = open(lake)
    found = opened.status()
    print(f"{opened.path}, version {opened.version}\n")
    show_frame(
        found.assign(stale=found["stale"].map({True: "stale", False: ""})).rename(
            columns={"stale": ""}
        )
    )


def _load_features(modules: list[Path]) -> None:
    from spikelake.featurestore.user_features import load_modules
    from spikelake.flows.document import modules_of

    pipeline = Path(PIPELINE_FILE)
    load_modules([*(modules_of(pipeline) if pipeline.is_file() else []), *modules])


def _parse(settings: list[str] | None) -> dict[str, str]:
    parsed = {}
    for setting in settings or []:
        key, equals, value = (part.strip() for part in setting.partition("="))
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, not {setting!r}.")
        if key in ("name", "where", "labels", "model", "figures", "scheduler", "self"):
            raise InputError(f"{key} is not a parameter for --set. See the command's --help.")
        parsed[key] = value
    return parsed
