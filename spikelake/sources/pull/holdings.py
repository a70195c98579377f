"""What a lake holds of an archive, and the record of a data set's origin and credit."""

import re
from collections.abc import Container
from dataclasses import asdict, replace

from spikelake.catalog.log import LOG, Catalog
from spikelake.catalog.snapshot import Draft, Output, Slot, Snapshot
from spikelake.catalog.tables import write_table
from spikelake.errors import InputError, counted, some
from spikelake.hashing import hash_values
from spikelake.sources.nwb import NWB
from spikelake.sources.pull.archive import Archive, Offer


class Holdings:
    """A pulled session's `info["archive"]` says which asset it is, and only that replaces it.

    Attributes
    ----------
    before
        The lake as the pull found it.
    without_units
        The fingerprints of the files that were read and had no units.
    copies
        By fingerprint, the content of each file that was read and was another file's session.
    """

    def __init__(self, catalog: Catalog, source: str, archive: Archive, dataset: str) -> None:
        self.catalog, self.source, self.archive, self.dataset = catalog, source, archive, dataset
        self.before = catalog.snapshot() if catalog.storage.has_folder(LOG) else Snapshot()
        self._slot = Slot("dataset", dataset)
        self._refuse_second_source(self.before)
        self._listed = set(map(archive.asset, archive.sessions.index))
        self._own = {_asset(output): output for output in self._members(self.before)}
        self._anywhere = {
            _asset(output): output
            for output in self.before.find("session")
            if self._is_ours(output)
        } | self._own
        record = self.before.get(self._slot)
        self.without_units = set(record.info["without_units"] if record else ())
        self.copies: dict[str, str] = dict(record.info.get("copies", {}) if record else {})

    def fingerprint(self, name: str, offer: Offer) -> str:
        asset, tables = self.archive.asset(name), dict(offer.side_tables)
        return hash_values(self.archive.dataset, NWB.version, asset, offer.version, tables)

    def session_of(self, name: str) -> Output | None:
        """Return the session of this data set that the archive's `name` would replace."""
        return self._own.get(self.archive.asset(name))

    def pulled_before(self, name: str) -> Output | None:
        """Like `session_of`, in any data set."""
        return self._anywhere.get(self.archive.asset(name))

    def belongs_to_another(self, session: Output, asset: str) -> bool:
        """Say whether another asset has the session. One that is no longer listed has moved."""
        if not self._is_ours(session):
            return "archive" in session.info
        return _asset(session) != asset and _asset(session) in self._listed

    def withdrawn_note(self, snapshot: Snapshot, found: Container[str]) -> list[str]:
        unlisted = (o for o in self._members(snapshot) if _asset(o) not in self._listed)
        if not (gone := [o.slot.session_id for o in unlisted if o.slot.session_id not in found]):
            return []
        return [
            f"{counted(len(gone), 'session')} withdrawn from the archive, and kept in the "
            f"lake: {some(gone, 20)}. `spikelake remove` takes one out."
        ]

    def has_record(self) -> bool:
        record = self.catalog.snapshot().get(self._slot)
        return record is not None and record.info.get("archive") == self.archive.dataset

    def record(self, confirmed: Container[str] = ()) -> None:
        """Store the credit. Sessions with `confirmed` content are in this release as well."""
        credit, storage = asdict(self.archive.credit), self.catalog.storage
        info = {
            "origin": self.archive.uri,
            "archive": self.archive.dataset,
            "without_units": sorted(self.without_units),
            "copies": dict(sorted(self.copies.items())),
        }

        def change(draft: Draft) -> None:
            self._refuse_second_source(draft)
            members = []
            for output in self._members(draft):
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

    def _is_ours(self, session: Output) -> bool:
        return session.info.get("archive", {}).get("name") == self.archive.dataset

    def _members(self, snapshot: Snapshot) -> list[Output]:
        """Return the data set's sessions that came from this archive."""
        members = (o for o in snapshot.find("session") if o.info["dataset"] == self.dataset)
        return sorted(filter(self._is_ours, members), key=lambda output: output.slot)

    def _refuse_second_source(self, snapshot: Snapshot) -> None:
        record = snapshot.get(self._slot)
        first = record.info.get("archive") if record else None
        in_use = any(output.info["dataset"] == self.dataset for output in snapshot.find("session"))
        if in_use and first not in (None, self.archive.dataset):
            raise InputError(
                f"The data set {self.dataset} comes from {first}, whose terms and citation it "
                f"carries. Give {self.archive.dataset} another with --set dataset=NAME."
            )


def _asset(session: Output) -> str:
    return session.info["archive"]["asset"]


def _release_order(release: str) -> tuple[bool, list[int], str]:
    return release == "draft", [int(part) for part in re.findall(r"\d+", release)], release
