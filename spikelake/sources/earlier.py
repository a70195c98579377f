"""What a recording was last ingested with. Leaving an option out must not undo it."""

from pathlib import Path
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
    """The sessions that a snapshot holds, by where they were read from.

    A pipeline file says all that it wants, so for an ingest `by_pipeline`, what a pipeline gave
    before and leaves out now is meant to go.
    """

    def __init__(self, snapshot: Snapshot, *, by_pipeline: bool) -> None:
        sessions, self.by_pipeline = list(snapshot.find("session")), by_pipeline
        self._by_origin = {session.info["origin"]: session for session in sessions}
        self._fingerprints = {session.info["fingerprint"] for session in sessions}

    def at(self, found: Found) -> Output | None:
        return self._by_origin.get(str(found.path))

    def record(self, given: IngestOptions, used: IngestOptions) -> dict[str, Any]:
        """Return what to store of the options that a session was read with."""
        declared = content_options(given) if self.by_pipeline else {}
        return {"values": content_options(used), "by_pipeline": sorted(declared)}

    def left_out(self, found: Found, given: IngestOptions) -> dict[str, Any]:
        """Return the earlier options that are not given now. `replace` starts afresh."""
        if given.replace or not (session := self.at(found)) or not session.info.get("options"):
            return {}
        stored, now = session.info["options"], content_options(given)
        withdrawn = stored["by_pipeline"] if self.by_pipeline else ()
        left = {n: v for n, v in stored["values"].items() if n not in now and n not in withdrawn}
        # One unit of time holds for all the tables, so old options and new ones must not be mixed.
        if left and any(stored["values"].get(name) != value for name, value in now.items()):
            raise InputError(
                f"{found.path} was also ingested with {spell(left)}. Give that again, or do "
                f"without it by --replace {session.slot.session_id}."
            )
        return left

    def options(self, found: Found, given: IngestOptions) -> IngestOptions:
        return IngestOptions(**given.model_dump() | self.left_out(found, given))

    def gone(self, found: Found, given: IngestOptions) -> list[Path]:
        """Return the earlier tables that are no longer where they were."""
        files = self.options(found, given).files
        return [
            path for role, path in files.items() if role not in given.files and not path.exists()
        ]

    def unchanged(self, found: Found, given: IngestOptions) -> str | None:
        """Return the stored fingerprint, if reading the recording would change nothing."""
        if given.replace:
            return None
        if (session := self.at(found)) and self.gone(found, given):
            same_subject = found.subject in (None, session.info["recording"][0])
            still = same_subject and not has_changed(session.info["sources"])
            return session.info["fingerprint"] if still else None
        fingerprint = self.options(found, given).fingerprint(found)
        return fingerprint if fingerprint in self._fingerprints else None


def spell(options: dict[str, Any]) -> str:
    return " ".join(f"--{name.replace('_', '-')} {value}" for name, value in options.items())
