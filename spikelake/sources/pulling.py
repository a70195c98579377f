"""Bringing a data set up to date with its archive: what to fetch, and one session at a time."""

import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import duckdb
import pandas as pd

from spikelake.catalog.log import LOG, Catalog
from spikelake.catalog.snapshot import Draft, Output, Slot, Snapshot, session_slot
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
from spikelake.sources.publishing import Publisher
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
    """The chosen sessions, by name."""

    due: dict[str, Offer] = field(default_factory=dict)
    unchanged: dict[str, str] = field(default_factory=dict)
    without_units: list[str] = field(default_factory=list)
    unreachable: dict[str, SpikelakeError] = field(default_factory=dict)


class Pull:
    def __init__(
        self, catalog: Catalog, source: str, archive: Archive, options: PullOptions
    ) -> None:
        self.catalog, self.source, self.archive, self.options = catalog, source, archive, options
        self.dataset = (options.dataset or archive.dataset).replace("/", "_")
        self.report = Report(notes=list(archive.notes))
        self._before = catalog.snapshot() if catalog.storage.has_folder(LOG) else Snapshot()
        self._held = {output.info["fingerprint"]: output for output in self._before.find("session")}
        self._slot = Slot("dataset", self.dataset)
        record = self._before.get(self._slot)
        self._without_units = set(record.info["without_units"] if record else ())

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
        for name, offer in offers.items():
            if isinstance(offer, SpikelakeError):
                plan.unreachable[name] = offer
            elif (fingerprint := self._fingerprint(name, offer)) in self._held:
                plan.unchanged[name] = fingerprint
            elif fingerprint in self._without_units:
                plan.without_units.append(name)
            else:
                plan.due[name] = offer
        self._note_withdrawn(plan)
        return plan

    def preview(self, plan: Plan) -> Report:
        """List what a pull would fetch."""
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            sizes = dict(zip(plan.due, pool.map(_size, plan.due.values()), strict=True))
        states = dict.fromkeys(sorted([*plan.due, *plan.unreachable]), "new")
        states |= {name: "changed" for name in plan.due if self._stored(name)}
        states |= {name: "unknown" for name in plan.unreachable if self._stored(name)}
        for name, state in states.items():
            size = "size unknown" if sizes.get(name) is None else spelled_size(sizes[name] or 0)
            self.report.results.append(f"{state:<8} {self.dataset}/{name}  {size}")
        errors = plan.unreachable.values()
        self.report.failures += [str(e) for e in errors if not isinstance(e, MissingError)]
        if missing := [error for error in errors if isinstance(error, MissingError)]:
            self.report.notes.append(
                f"found no file for {counted(len(missing), 'session')}, such as {missing[0]}"
            )
        total = sum(size or 0 for size in sizes.values())
        self.report.results.append(
            f"{counted(len(states), 'session')} to fetch from files of {spelled_size(total)}, "
            f"{len(plan.unchanged):,} unchanged. This dry run changed nothing."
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
        for fingerprint in plan.unchanged.values():
            self._publisher.keep_if_unchanged(fingerprint, self.dataset)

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
        if not self.catalog.snapshot().get(self._slot):
            self._record_dataset()  # No session is ever in the lake without its terms.
        stored = self._stored(name)
        replaced = stored.slot.session_id if stored else None
        publisher = self._publisher
        publisher.publish([publisher.prepare(session, self.dataset, uri, fingerprint, replaced)])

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
        if not self.report.failures:
            self._record_dataset()
        return self._publisher.finish()

    def _fingerprint(self, name: str, offer: Offer) -> str:
        return hash_values(self.archive.dataset, NWB.version, name, offer.version)

    def _stored(self, name: str) -> Output | None:
        return self._before.get(session_slot(f"{self.dataset}/{name}"))

    def _note_withdrawn(self, plan: Plan) -> None:
        listed = {f"{self.dataset}/{name}" for name in self.archive.sessions.index}
        listed |= {self._held[known].slot.session_id for known in plan.unchanged.values()}
        own = [s for s in self._before.session_ids() if s.startswith(f"{self.dataset}/")]
        if gone := [session_id for session_id in own if session_id not in listed]:
            self.report.notes.append(
                f"{counted(len(gone), 'session')} withdrawn from the archive, and kept in the "
                f"lake: {some(gone, 20)}. `spikelake remove` takes one out."
            )

    def _record_dataset(self) -> None:
        row = {"dataset": self.dataset, "source": self.source, "origin": self.archive.uri}
        row |= asdict(self.archive.credit)
        info = {"origin": self.archive.uri, "without_units": sorted(self._without_units)}

        def change(draft: Draft) -> None:
            if not draft.holds(self._slot, key := hash_values(row, info)):
                table = write_table(self.catalog.storage, "datasets", row)
                draft.put(Output(self._slot, key, {"datasets": table}, info=info))

        self.catalog.commit("pull", {"source": self.source}, change)


def _choose(sessions: pd.DataFrame, where: str | None) -> list[str]:
    if sessions.empty:
        raise InputError("The archive lists no recordings. Check its name and --from.")
    if not where:
        return list(sessions.index)
    with duckdb.connect(config={"enable_external_access": False}) as connection:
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
