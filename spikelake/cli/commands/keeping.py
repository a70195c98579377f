"""Commands that look after a lake's history and health."""

from typing import Annotated

from cyclopts import Parameter

import spikelake
from spikelake.cli.options import At, LakePath
from spikelake.cli.terminal import perform, show_frame


def log(*, limit: int = 20, at: At = None, lake: LakePath = None) -> None:
    """List the commits, newest first. The table `runs` has them all, with their parameters.

    Parameters
    ----------
    limit
        How many to show.
    """
    show_frame(spikelake.open(lake, at=at).log(limit))


def diff(
    before: str | None = None,
    after: str | None = None,
    /,
    *,
    every: Annotated[bool, Parameter(name="--all")] = False,
    lake: LakePath = None,
) -> None:
    """Show the units, labels, predictions and features that differ between two versions.

    Parameters
    ----------
    before
        A version or tag; by default the one before the other.
    after
        A version or tag; by default the newest version.
    every
        List each change, instead of counting them.
    """
    from spikelake.flows.changes import summarise

    changes = spikelake.open(lake).diff(before, after)
    if changes.empty:
        print("No differences.")
    else:
        show_frame(changes if every else summarise(changes))


def why(name: str, table: str | None = None, /, *, at: At = None, lake: LakePath = None) -> None:
    """Trace a row to its source files, checksums, parameters, code version and author.

    Example: `spikelake why simulated/mouse1/0 cell_types`

    Parameters
    ----------
    name
        A unit_id, a session_id or a fitted model.
    table
        Show only the steps behind its rows in this table.
    """
    for _, rows in (
        spikelake.open(lake, at=at).why(name, table).groupby(["version", "what"], sort=False)
    ):
        row = rows.iloc[0]
        print(
            f"{row['what']}: {row['step']} by {row['author']}, {row['created_at']:%Y-%m-%d %H:%M} UTC"
        )
        print(
            f"  lake version {row['version']}, spikelake {row['code_version']}, {row['parameters']}"
        )
        for source, checksum in rows[["source", "checksum"]].fillna("").to_numpy():
            print(f"  {checksum}  {source}".rstrip())


def tag(name: str, /, *, at: At = None, delete: bool = False, lake: LakePath = None) -> None:
    """Name a version, so that `--at NAME` gives the same rows for good.

    Parameters
    ----------
    name
        The tag, such as figure-2.
    delete
        Remove the tag, so that `gc` may take its version.
    """
    perform(lambda: spikelake.open(lake).tag(name, at=at, delete=delete))


def restore(version: str, /, *, lake: LakePath = None) -> None:
    """Make the lake hold what it did at a version, as a new commit.

    Parameters
    ----------
    version
        A version or tag.
    """
    perform(lambda: spikelake.open(lake).restore(version))


def remove(*names: str, where: str | None = None, lake: LakePath = None) -> None:
    """Take things out of the lake, with the results that need them. `restore` undoes it.

    Parameters
    ----------
    names
        Sessions, data sets, features, fitted models or label schemes.
    where
        Remove the sessions that meet this SQL condition.
    """
    perform(lambda: spikelake.open(lake).remove(*names, where=where))


def verify(*, repair: bool = False, at: At = None, lake: LakePath = None) -> None:
    """Check the files of the newest and the tagged versions, and say how to rebuild a damaged one.

    Parameters
    ----------
    repair
        Withdraw what is damaged, so that `run` or `compute` makes it again.
    """
    perform(lambda: spikelake.open(lake).verify(at=at, repair=repair))


def gc(*, keep_days: float = 30, apply: bool = False, lake: LakePath = None) -> None:
    """Show which files no tag or recent version needs, and with --apply delete them.

    Parameters
    ----------
    keep_days
        Keep every version that was the newest at some time in this many days.
    apply
        Carry out the plan. This cannot be undone.
    """
    perform(lambda: spikelake.open(lake).gc(keep_days=keep_days, apply=apply))


COMMANDS = (log, diff, why, tag, restore, remove, verify, gc)
