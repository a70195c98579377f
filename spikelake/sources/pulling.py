"""Bringing a data set up to date with its archive: what to fetch, and one session at a time."""

import re
from collections.abc import Container, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import duckdb
import pandas as pd

from spikelake.catalog.log import LOG, Catalog
from spikelake.catalog.snapshot import Draft, Output, Slot, Snapshot
from spikelake.catalog.sql import connect_without_files
from spikelake.catalog.tables import write_table
from spikelake.errors import InputError, NotFoundError, SpikelakeError, counted, some, spelled_size
from spikelake.hashing import hash_values
from spikelake.report import Report
from spikelake.session import Session
from spikelake.sources.allen.visual_behavior import VisualBehavior
from spikelake.sources.allen.visual_coding import Neuropixels, TwoPhoton
from spikelake.sources.archive import Archive, Offer, PullOptions, UnavailableError
from spikelake.sources.dandi import Dandiset
from spikelake.sources.format import naming
from spikelake.sources.nwb import NWB, NoUnitsError
from spikelake.sources.publishing import Outcome, Publisher
from spikelake.sources.remote.client import CONNECTIONS, ArchiveError, Client, MissingError
from spikelake.steps.step import parse

ARCHIVES: dict[str, type[Archive]] = {
    "allen-neuropixels": Neuropixels,
    "allen-2p": TwoPhoton,
    "allen-visual-behavior": VisualBehavior,
    "dandi": Dandiset,
}


@contextmanager
def start_pull(
    catalog: Catalog, source: str, origin: str | None, settings: Mapping[str, Any]
) -> Iterator["Pull"]:
    """Read the archive's tables. `source` is a name, then any `:ID` and `@VERSION`."""
    name, version = [*re.split("[:@]", source, maxsplit=1), None][:2]
    if name not in ARCHIVES:
        raise NotFoundError("archive", name, ARCHIVES)
    options = parse(ARCHIVES[name].Options, settings, name)
    with closing(Client(options.timeout, options.retries, options.retry_delay)) as client:
        with _expecting_layout(source):
            archive = ARCHIVES[name](client, origin or None, version, options)
        yield Pull(catalog, source, archive, options)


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
    unreachable: dict[str, SpikelakeError] = field(default_factory=dict)


class Pull:
    """A pulled session's `info["archive"]` says which asset it is, and only that replaces it."""

    def __init__(
        self, catalog: Catalog, source: str, archive: Archive, options: PullOptions
    ) -> None:
        self.catalog, self.source, self.archive, self.options = catalog, source, archive, options
        self.dataset = (options.dataset or archive.dataset).replace("/", "_")
        self.report = Report(notes=list(archive.notes))
        self._before = catalog.snapshot() if catalog.storage.has_folder(LOG) else Snapshot()
        self._slot = Slot("dataset", self.dataset)
        self._refuse_second_source(self._before)
        self._listed = set(map(archive.asset, archive.sessions.index))
        self._stored = {_asset(output): output for output in self._own(self._before)}
        record = self._before.get(self._slot)
        self._without_units = set(record.info["without_units"] if record else ())
        # The content of each file that was read and found to be another file's session.
        self._copies: dict[str, str] = dict(record.info.get("copies", {}) if record else {})

    def plan(self, where: str | None) -> Plan:
        """Ask for the present version of each chosen session, and compare it with the lake's."""
        plan, names = Plan(), _choose(self.archive.sessions, where)

        def ask(name: str) -> Offer | SpikelakeError:
            try:
                return self.archive.offer(name)
            except ArchiveError as error:
                return error

        with ThreadPoolExecutor(CONNECTIONS) as pool:
            offers = dict(zip(names, pool.map(ask, names), strict=True))
        stored = list(self._before.find("session"))
        by_fingerprint = {output.info["fingerprint"]: output for output in stored}
        by_content = {output.key: output for output in stored}
        by_asset = {_asset(o): o for o in stored if self._is_from_here(o)} | self._stored
        # Replacements go first, since one may take away the content that another file copies.
        for name in sorted(names, key=lambda name: not self._session_of(name)):
            if isinstance(offer := offers[name], SpikelakeError):
                plan.unreachable[name] = offer
                continue
            fingerprint = self._fingerprint(name, offer)
            earlier = by_asset.get(self.archive.asset(name))
            copied = by_content.get(self._copies.get(fingerprint, ""))
            if held := by_fingerprint.get(fingerprint, copied):
                plan.unchanged[name] = held
            elif fingerprint in self._without_units:
                plan.without_units.append(name)
            elif earlier and _lost_tables(earlier, offer):
                plan.held_back[name] = earlier
            else:
                plan.due[name] = offer
                if replaced := self._session_of(name):
                    by_content.pop(replaced.key, None)
        self._note_held_back(plan, offers)
        return plan

    def preview(self, plan: Plan) -> Report:
        """List what a pull would fetch."""
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            sizes = dict(zip(plan.due, pool.map(_size, plan.due.values()), strict=True))
        states = dict.fromkeys(sorted([*plan.due, *plan.unreachable]), "new")
        states |= {name: "changed" for name in plan.due if self._session_of(name)}
        states |= {name: "unknown" for name in plan.unreachable if self._session_of(name)}
        for name, state in states.items():
            size = "size unknown" if sizes.get(name) is None else spelled_size(sizes[name] or 0)
            stored = self._session_of(name)
            session_id = stored.slot.session_id if stored else f"{self.dataset}/{name}"
            self.report.results.append(f"{state:<8} {session_id}  {size}")
        self._note_withdrawn(self._before, {o.slot.session_id for o in plan.unchanged.values()})
        errors = plan.unreachable.values()
        self.report.failures += [str(e) for e in errors if not isinstance(e, MissingError)]
        if missing := [error for error in errors if isinstance(error, MissingError)]:
            self.report.notes.append(
                f"found no file for {counted(len(missing), 'session')}, such as {missing[0]}"
            )
        total = sum(size or 0 for size in sizes.values())
        self.report.results.append(
            f"{counted(len(states), 'session')} to fetch from files of {spelled_size(total)}, "
            f"{len(plan.unchanged) + len(plan.held_back):,} unchanged. "
            "This dry run changed nothing."
        )
        return self.report

    def read_ahead(self, plan: Plan) -> None:
        """Start on the first session's files in the background."""
        for name, offer in list(plan.due.items())[:1]:
            pool = ThreadPoolExecutor(1)
            plan.due[name] = replace(offer, read=pool.submit(offer.read).result)
            pool.shutdown(wait=False)

    def begin(self, plan: Plan) -> None:
        self.catalog.create()
        parameters = {"source": self.source, "from": self.archive.uri, "dataset": self.dataset}
        self._publisher = Publisher(self.catalog, "pull", parameters, self.report)
        for output in [*plan.unchanged.values(), *plan.held_back.values()]:
            fingerprint, session_id = output.info["fingerprint"], output.slot.session_id
            if session_id in self._publisher.seen:
                self._publisher.record([Outcome(session_id, "duplicate")])
            elif not (fingerprint and self._publisher.keep_if_unchanged(fingerprint, self.dataset)):
                self._publisher.record([Outcome(session_id, "unchanged")])

    def fetch(self, name: str, plan: Plan) -> None:
        """Read one session and publish it whole. A second call looks at the archive afresh."""
        offer = plan.due.pop(name, None) or self.archive.offer(name)
        fingerprint, uri = self._fingerprint(name, offer), offer.files[0].uri
        with naming(uri), _expecting_layout(uri):
            try:
                session = Session(**{**offer.read(), "name": name})
            except NoUnitsError:
                self._without_units.add(fingerprint)
                plan.without_units.append(name)
                return
        record = self.catalog.snapshot().get(self._slot)
        if not record or record.info.get("archive") != self.archive.dataset:
            self._record_dataset()  # No session is ever in the lake without its terms.
        stored = self._session_of(name)
        replaced = stored.slot.session_id if stored else None
        incoming = self._publisher.prepare(session, self.dataset, uri, fingerprint, replaced)
        content, asset = incoming.writer.content_hash, self.archive.asset(name)
        twin = self._holder(content)
        if twin and not stored and self._belongs_to_another(twin, asset):
            remark = f"{asset} is a copy of {twin.slot.session_id}"
            self._publisher.record([Outcome(twin.slot.session_id, "duplicate", remark)])
        else:
            provenance = {
                "name": self.archive.dataset,
                "asset": asset,
                "credit": asdict(self.archive.credit),
                "files": hash_values(offer.version),
                "side_tables": sorted(table for table, own in offer.side_tables.items() if own),
            }
            self._publisher.publish([replace(incoming, archive=provenance)])
        if (holder := self._holder(content)) and holder.info["fingerprint"] != fingerprint:
            self._copies[fingerprint] = content

    def finish(self, plan: Plan) -> Report:
        absent = [n for n, error in plan.unreachable.items() if isinstance(error, UnavailableError)]
        others = [f"{n}: {error}" for n, error in plan.unreachable.items() if n not in absent]
        self.report.failures += others
        if absent:
            cause = plan.unreachable[absent[0]]
            message = f"skipped {counted(len(absent), 'session')} ({some(absent)}): {cause}"
            found = self._publisher.session_ids
            (self.report.notes if found else self.report.failures).append(message)
        if skipped := plan.without_units:
            self.report.results.append(
                f"skipped {counted(len(skipped), 'file')} without sorted units: {some(skipped, 3)}"
            )
        self._note_withdrawn(self.catalog.snapshot(), self._publisher.seen)
        if self._publisher.outcomes or plan.without_units or not self.report.failures:
            self._record_dataset({output.key for output in plan.unchanged.values()})
        return self._publisher.finish()

    def _fingerprint(self, name: str, offer: Offer) -> str:
        asset, tables = self.archive.asset(name), dict(offer.side_tables)
        return hash_values(self.archive.dataset, NWB.version, asset, offer.version, tables)

    def _session_of(self, name: str) -> Output | None:
        return self._stored.get(self.archive.asset(name))

    def _holder(self, content: str) -> Output | None:
        return next((o for o in self.catalog.snapshot().find("session") if o.key == content), None)

    def _is_from_here(self, session: Output) -> bool:
        return session.info.get("archive", {}).get("name") == self.archive.dataset

    def _own(self, snapshot: Snapshot) -> list[Output]:
        """Return the data set's sessions that came from this archive."""
        members = (o for o in snapshot.find("session") if o.info["dataset"] == self.dataset)
        return sorted(filter(self._is_from_here, members), key=lambda output: output.slot)

    def _belongs_to_another(self, session: Output, asset: str) -> bool:
        """Say whether another asset has the session. One that is no longer listed has moved."""
        if not self._is_from_here(session):
            return "archive" in session.info
        return _asset(session) != asset and _asset(session) in self._listed

    def _refuse_second_source(self, snapshot: Snapshot) -> None:
        record = snapshot.get(self._slot)
        first = record.info.get("archive") if record else None
        in_use = any(output.info["dataset"] == self.dataset for output in snapshot.find("session"))
        if in_use and first not in (None, self.archive.dataset):
            raise InputError(
                f"The data set {self.dataset} comes from {first}, whose terms and citation it "
                f"carries. Give {self.archive.dataset} another with --set dataset=NAME."
            )

    def _note_held_back(self, plan: Plan, offers: Mapping[str, Any]) -> None:
        if not (kept := plan.held_back):
            return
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
        self.report.notes.append(note)

    def _note_withdrawn(self, snapshot: Snapshot, found: Container[str]) -> None:
        unlisted = (o.slot.session_id for o in self._own(snapshot) if _asset(o) not in self._listed)
        if gone := [session_id for session_id in unlisted if session_id not in found]:
            self.report.notes.append(
                f"{counted(len(gone), 'session')} withdrawn from the archive, and kept in the "
                f"lake: {some(gone, 20)}. `spikelake remove` takes one out."
            )

    def _record_dataset(self, confirmed: Container[str] = ()) -> None:
        """Store the credit. Sessions with `confirmed` content are in this release as well."""
        credit, storage = asdict(self.archive.credit), self.catalog.storage
        info = {
            "origin": self.archive.uri,
            "archive": self.archive.dataset,
            "without_units": sorted(self._without_units),
            "copies": dict(sorted(self._copies.items())),
        }

        def change(draft: Draft) -> None:
            self._refuse_second_source(draft)
            members = []
            for output in self._own(draft):
                own = output.info["archive"]
                if output.key in confirmed and own["credit"] != credit:
                    own = {**own, "credit": credit}
                    draft.set(output.slot, replace(output, info={**output.info, "archive": own}))
                members.append(
                    {"session_id": output.slot.session_id, "asset": own["asset"], **own["credit"]}
                )
            row = {"dataset": self.dataset, "source": self.source, "origin": self.archive.uri}
            row |= credit
            if releases := {member["version"] for member in members} - {None}:
                row["version"] = ", ".join(sorted(releases, key=_release_order))
            if not draft.holds(self._slot, key := hash_values(row, info, members)):
                tables = {"datasets": write_table(storage, "datasets", row)}
                if members:
                    columns = {name: [member[name] for member in members] for name in members[0]}
                    tables["archive_sessions"] = write_table(storage, "archive_sessions", columns)
                draft.put(Output(self._slot, key, tables, info=info))

        self.catalog.commit("pull", {"source": self.source}, change)


def _asset(session: Output) -> str:
    return session.info["archive"]["asset"]


def _lost_tables(session: Output, offer: Offer) -> set[str]:
    """Name the side tables that the session was read with, and that are absent now."""
    absent = {table for table, found in offer.side_tables.items() if found is None}
    return absent.intersection(session.info["archive"]["side_tables"])


def _release_order(release: str) -> tuple[bool, list[int], str]:
    return release == "draft", [int(part) for part in re.findall(r"\d+", release)], release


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


@contextmanager
def _expecting_layout(source: str) -> Iterator[None]:
    """An archive may change its layout, and one odd file must not stop the others."""
    try:
        yield
    except SpikelakeError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise ArchiveError(
            f"{source} is not laid out as expected ({type(error).__name__}: {error}). "
            "Check --from, or look for a newer release of spikelake."
        ) from error


def _size(offer: Offer) -> int | None:
    try:
        return offer.size or sum(file.version()[0] for file in offer.files)
    except MissingError:
        return None
