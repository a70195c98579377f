"""Fetching and publishing the sessions of a plan, one at a time."""

import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from typing import Any

from spikelake.catalog.log import Catalog
from spikelake.catalog.snapshot import Output
from spikelake.errors import NotFoundError, SpikelakeError, counted, some
from spikelake.hashing import hash_values
from spikelake.report import Report
from spikelake.session import Session
from spikelake.sources.format import naming
from spikelake.sources.nwb import NoUnitsError
from spikelake.sources.publishing import Outcome, Publisher
from spikelake.sources.pull.archive import Archive, PullOptions, UnavailableError
from spikelake.sources.pull.holdings import Holdings
from spikelake.sources.pull.plan import Plan, make_plan, preview
from spikelake.sources.registry import archives
from spikelake.sources.remote.client import ArchiveError, Client
from spikelake.steps.step import parse


@contextmanager
def start_pull(
    catalog: Catalog, source: str, origin: str | None, settings: Mapping[str, Any]
) -> Iterator["Pull"]:
    """Read the archive's tables. `source` is a name, then any `:ID` and `@VERSION`."""
    name, version = [*re.split("[:@]", source, maxsplit=1), None][:2]
    if name not in archives():
        raise NotFoundError("archive", name, archives())
    options = parse(archives()[name].Options, settings, name)
    with closing(Client(options.timeout, options.retries, options.retry_delay)) as client:
        with _expecting_layout(source):
            archive = archives()[name](client, origin or None, version, options)
        yield Pull(catalog, source, archive, options)


class Pull:
    """The steps of a pull, for a flow to call: `plan`, then `preview` or `begin`, `fetch`, `finish`."""

    def __init__(
        self, catalog: Catalog, source: str, archive: Archive, options: PullOptions
    ) -> None:
        self.catalog, self.source, self.archive, self.options = catalog, source, archive, options
        self.dataset = (options.dataset or archive.dataset).replace("/", "_")
        self.report = Report()
        self._holdings = Holdings(catalog, source, archive, self.dataset)

    def plan(self, where: str | None) -> Plan:
        return make_plan(self._holdings, where)

    def preview(self, plan: Plan) -> Report:
        return preview(plan, self._holdings)

    def read_ahead(self, plan: Plan) -> None:
        """Start on the first session's files in the background."""
        for name, offer in list(plan.due.items())[:1]:
            pool = ThreadPoolExecutor(1)
            plan.due[name] = replace(offer, read=pool.submit(offer.read).result)
            pool.shutdown(wait=False)

    def begin(self, plan: Plan) -> None:
        self.catalog.create()
        self.report.notes += plan.notes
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
        fingerprint, uri = self._holdings.fingerprint(name, offer), offer.files[0].uri
        with naming(uri), _expecting_layout(uri):
            try:
                session = Session(**{**offer.read(), "name": name})
            except NoUnitsError:
                self._holdings.without_units.add(fingerprint)
                plan.without_units.append(name)
                return
        if not self._holdings.has_record():
            self._holdings.record()  # No session is ever in the lake without its terms.
        stored = self._holdings.session_of(name)
        replaced = stored.slot.session_id if stored else None
        incoming = self._publisher.prepare(session, self.dataset, uri, fingerprint, replaced)
        content, asset = incoming.writer.content_hash, self.archive.asset(name)
        twin = self._holder(content)
        if twin and not stored and self._holdings.belongs_to_another(twin, asset):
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
            self._holdings.copies[fingerprint] = content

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
        self.report.notes += self._holdings.withdrawn_note(
            self.catalog.snapshot(), self._publisher.seen
        )
        if self._publisher.outcomes or plan.without_units or not self.report.failures:
            self._holdings.record({output.key for output in plan.unchanged.values()})
        return self._publisher.finish()

    def _holder(self, content: str) -> Output | None:
        return next((o for o in self.catalog.snapshot().find("session") if o.key == content), None)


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
