"""What a recording was last ingested with. Leaving an option out must not undo it."""

from typing import Any

from spikelake.catalog.snapshot import Output, Snapshot
from spikelake.errors import InputError
from spikelake.sources.discovery import Found
from spikelake.sources.options import IngestOptions
from spikelake.sources.source_files import has_changed

CONTENT = {"series", "sample_rate", "time_unit", "trial_offset"}


def content_options(options: IngestOptions) -> dict[str, Any]:
    """Return the options that shape a session's content, as they are stored with it."""
    files = {role: str(path) for role, path in options.files.items()}
    return files | options.model_dump(mode="json", include=CONTENT, exclude_none=True)


class Earlier:
    """The sessions that a snapshot holds, by where they were read from."""

    def __init__(self, snapshot: Snapshot) -> None:
        sessions = list(snapshot.find("session"))
        self._by_origin = {session.info["origin"]: session for session in sessions}
        self._fingerprints = {session.info["fingerprint"] for session in sessions}

    def at(self, found: Found) -> Output | None:
        return self._by_origin.get(str(found.path))

    def left_out(self, found: Found, given: IngestOptions) -> dict[str, Any]:
        """Return the earlier options that are not given now. `replace` starts afresh."""
        if given.replace or not (session := self.at(found)):
            return {}
        before, now = session.info.get("options", {}), content_options(given)
        left = {name: value for name, value in before.items() if name not in now}
        # A new table may have another unit or clock than the one that it takes the place of.
        if left and any(before.get(name, value) != value for name, value in now.items()):
            raise InputError(
                f"{found.path} was also ingested with {spell(left)}. Give that again, or do "
                f"without it by --replace {session.slot.session_id}."
            )
        return left

    def options(self, found: Found, given: IngestOptions) -> IngestOptions:
        return IngestOptions(**given.model_dump() | self.left_out(found, given))

    def unchanged(self, found: Found, given: IngestOptions) -> str | None:
        """Return the stored fingerprint, if reading the recording would change nothing."""
        if given.replace:
            return None
        options, session = self.options(found, given), self.at(found)
        gone = [path for role, path in options.files.items() if role not in given.files]
        if session and (gone := [path for path in gone if not path.exists()]):
            same = content_options(options) == session.info["options"]
            if same and not has_changed(session.info["sources"]):
                return session.info["fingerprint"]
            raise InputError(
                f"{found.path} was ingested with {gone[0]}, which is gone. Put it back, or do "
                f"without it by --replace {session.slot.session_id}."
            )
        fingerprint = options.fingerprint(found)
        return fingerprint if fingerprint in self._fingerprints else None


def spell(options: dict[str, Any]) -> str:
    return " ".join(f"--{name.replace('_', '-')} {value}" for name, value in options.items())
