"""Which of an archive's sessions a pull has to fetch."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import duckdb
import pandas as pd

from spikelake.catalog.snapshot import Output
from spikelake.catalog.sql import connect_without_files
from spikelake.errors import InputError, counted, some, spelled_size
from spikelake.hashing import hash_values
from spikelake.report import Report
from spikelake.sources.pull.archive import Offer
from spikelake.sources.pull.holdings import Holdings
from spikelake.sources.remote.client import CONNECTIONS, ArchiveError, MissingError


@dataclass
class Plan:
    """The chosen sessions, by name.

    Attributes
    ----------
    unchanged
        The stored session that has just what the archive offers.
    held_back
        The stored session that has more than the archive offers now.
    """

    due: dict[str, Offer] = field(default_factory=dict)
    unchanged: dict[str, Output] = field(default_factory=dict)
    held_back: dict[str, Output] = field(default_factory=dict)
    without_units: list[str] = field(default_factory=list)
    unreachable: dict[str, ArchiveError] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def make_plan(holdings: Holdings, where: str | None) -> Plan:
    """Ask for the present version of each chosen session, and compare it with the lake's."""

    def ask(name: str) -> Offer | ArchiveError:
        try:
            return holdings.archive.offer(name)
        except ArchiveError as error:
            return error

    names = _choose(holdings.archive.sessions, where)
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        answers = dict(zip(names, pool.map(ask, names), strict=True))
    offers = {name: answer for name, answer in answers.items() if isinstance(answer, Offer)}
    unreachable = {name: e for name, e in answers.items() if isinstance(e, ArchiveError)}
    plan = Plan(unreachable=unreachable, notes=list(holdings.archive.notes))
    stored = list(holdings.before.find("session"))
    by_fingerprint = {output.info["fingerprint"]: output for output in stored}
    by_content = {output.key: output for output in stored}
    # Replacements go first, since one may take away the content that another file copies.
    for name in sorted(offers, key=lambda name: not holdings.session_of(name)):
        fingerprint = holdings.fingerprint(name, offers[name])
        copied = by_content.get(holdings.copies.get(fingerprint, ""))
        if held := by_fingerprint.get(fingerprint, copied):
            plan.unchanged[name] = held
        elif fingerprint in holdings.without_units:
            plan.without_units.append(name)
        elif (earlier := holdings.pulled_before(name)) and _lost_tables(earlier, offers[name]):
            plan.held_back[name] = earlier
        else:
            plan.due[name] = offers[name]
            if replaced := holdings.session_of(name):
                by_content.pop(replaced.key, None)
    if plan.held_back:
        plan.notes.append(_held_back_note(plan.held_back, offers))
    return plan


def preview(plan: Plan, holdings: Holdings) -> Report:
    """List what a pull would fetch."""
    report, names = Report(notes=list(plan.notes)), sorted([*plan.due, *plan.unreachable])
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        sizes = dict(zip(plan.due, pool.map(_size, plan.due.values()), strict=True))
    for name in names:
        size = "size unknown" if (count := sizes.get(name)) is None else spelled_size(count)
        state, session_id = "new", f"{holdings.dataset}/{name}"
        if stored := holdings.session_of(name):
            state, session_id = "changed" if name in plan.due else "unknown", stored.slot.session_id
        report.results.append(f"{state:<8} {session_id}  {size}")
    found = {output.slot.session_id for output in plan.unchanged.values()}
    report.notes += holdings.withdrawn_note(holdings.before, found)
    errors = plan.unreachable.values()
    report.failures += [str(error) for error in errors if not isinstance(error, MissingError)]
    if missing := [error for error in errors if isinstance(error, MissingError)]:
        report.notes.append(
            f"found no file for {counted(len(missing), 'session')}, such as {missing[0]}"
        )
    total = sum(size or 0 for size in sizes.values())
    report.results.append(
        f"{counted(len(names), 'session')} to fetch from files of {spelled_size(total)}, "
        f"{len(plan.unchanged) + len(plan.held_back):,} unchanged. This dry run changed nothing."
    )
    return report


def _choose(sessions: pd.DataFrame, where: str | None) -> list[str]:
    if sessions.empty:
        raise InputError("The archive lists no recordings. Check its name and --from.")
    if not where:
        return list(sessions.index)
    with connect_without_files() as connection:
        table = connection.from_df(sessions.reset_index(names="_name"))
        try:
            rows = table.filter(duckdb.SQLExpression(where)).select("_name").fetchall()
        except duckdb.Error as error:
            raise InputError(
                f"Cannot choose sessions by `{where}`. {str(error).splitlines()[0]} "
                f"The archive's columns are {some(sessions.columns, 40)}."
            ) from None
    if not rows:
        raise InputError(f"None of the archive's {len(sessions):,} sessions meets `{where}`.")
    return [name for (name,) in rows]


def _lost_tables(session: Output, offer: Offer) -> set[str]:
    """Name the side tables that the session was read with, and that are absent now."""
    absent = {table for table, found in offer.side_tables.items() if found is None}
    return absent.intersection(session.info["archive"]["side_tables"])


def _held_back_note(kept: dict[str, Output], offers: dict[str, Offer]) -> str:
    tables = {table for name in kept for table in _lost_tables(kept[name], offers[name])}
    note = (
        f"kept {counted(len(kept), 'session')} unchanged, so as not to lose what "
        f"{some(sorted(tables))} gave."
    )
    files = {name: output.info["archive"]["files"] for name, output in kept.items()}
    if stale := [name for name in kept if files[name] != hash_values(offers[name].version)]:
        note += (
            f" The archive has another file for {some(stale, 20)}: pull again with the "
            "table, or first `spikelake remove` the session."
        )
    return note


def _size(offer: Offer) -> int | None:
    try:
        return offer.size or sum(file.version()[0] for file in offer.files)
    except MissingError:
        return None
