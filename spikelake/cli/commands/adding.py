"""Commands that fill a lake with recordings, labels and features."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import spikelake
from spikelake.cli.commands.reading import sql
from spikelake.cli.options import LakePath, Name, Scheduler, Settings, Where, with_settings
from spikelake.cli.terminal import perform
from spikelake.flows.document import PIPELINE_FILE, default_lake, load_pipeline_modules


def demo(*, folder: Path = Path("spikelake-demo"), lake: LakePath = None) -> None:
    """Simulate a few recordings and take them to cell types. Needs no network.

    Parameters
    ----------
    folder
        Where the simulated recordings and their pipeline file go.
    """
    from spikelake.flows.demo import QUERY

    perform(lambda: spikelake.open(lake).demo(folder))
    print(f"\nSimulated units by class, tagged and predicted:\n\n{QUERY}\n")
    sql(QUERY, lake=lake)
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
    perform(lambda: spikelake.open(lake).ingest(*paths, **options))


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
    options = {"origin": origin, "where": where, "dry_run": dry_run}
    perform(lambda: spikelake.open(lake).pull(source, **with_settings("pull", options, settings)))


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
    perform(lambda: spikelake.open(lake).label(scheme, file, sql=sql, replace=replace))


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
    options = {"name": name, "where": where, "module": module or (), "scheduler": scheduler}
    load_pipeline_modules()
    perform(
        lambda: spikelake.open(lake).compute(
            *features, **with_settings("compute", options, settings)
        )
    )


def run(
    file: Path = Path(PIPELINE_FILE),
    /,
    *,
    dry_run: bool = False,
    scheduler: Scheduler = None,
    lake: LakePath = None,
) -> None:
    """Bring what a pipeline file declares up to date, doing only what is stale.

    Parameters
    ----------
    file
        The pipeline file.
    dry_run
        Say what would be done and why, and change nothing.
    """
    perform(
        lambda: spikelake.open(lake or default_lake(file)).run(
            file, dry_run=dry_run, scheduler=scheduler
        )
    )


def schedule(
    file: Path = Path(PIPELINE_FILE), /, *, scheduler: Scheduler = None, lake: LakePath = None
) -> None:
    """Run a pipeline file on its `schedule`, as a Prefect deployment, until interrupted.

    Parameters
    ----------
    file
        The pipeline file.
    """
    spikelake.open(lake or default_lake(file)).schedule(file, scheduler=scheduler)


COMMANDS = (demo, ingest, pull, label, compute, run, schedule)
