"""Reading recordings from disk into the lake, leaving unchanged files unread."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Literal

import pandas as pd
from pydantic import Field, FilePath

from spikelake.catalog.log import Catalog
from spikelake.errors import InputError, SpikelakeError, counted
from spikelake.report import Report, progress
from spikelake.session import Session
from spikelake.sources.discovery import Found, discover
from spikelake.sources.format import Declared, Recording, naming
from spikelake.sources.interval_tables import read_intervals, read_trials
from spikelake.sources.publishing import DEFAULT_DATASET, Incoming, Publisher
from spikelake.steps.execution import batches, run_all
from spikelake.steps.step import Parameters, Step

BYTES_A_SPIKE = 8


class IngestOptions(Parameters):
    """What a user declares about recordings, beyond what their files say."""

    dataset: str = Field(DEFAULT_DATASET, min_length=1)
    trials: FilePath | None = None
    observed: FilePath | None = None
    exclude: FilePath | None = None
    time_unit: Literal["s", "ms", "us"] | None = None
    replace: str | None = None

    @property
    def files(self) -> list[Path]:
        return [path.resolve() for path in (self.trials, self.observed, self.exclude) if path]

    def fingerprint(self, found: Found) -> str:
        """Return a key that changes whenever reading the recording might give another result."""
        stats = {str(file): file.stat() for file in (*found.files, *self.files)}
        marks = {name: (s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats.items()}
        declared = {name: value for name, value in self if not isinstance(value, Path)}
        roles = [name for name, value in self if isinstance(value, Path)]
        del declared["dataset"], declared["replace"]
        return Step(found.format.name, found.format.version, declared).key(marks, roles)

    def amend(self, recording: Recording) -> Recording:
        """Apply the options. Given trials take the place of the file's of the same stimulus."""
        amended = dict(recording)
        if self.trials:
            given, own = read_trials(self.trials, self.time_unit), recording.get("trials")
            if own is not None:
                given = given.assign(stimulus_name=given.get("stimulus_name", "trials"))
                given = pd.concat([given, own[~own["stimulus_name"].isin(given["stimulus_name"])]])
            amended["trials"] = given
        if self.observed:
            amended["observed"] = read_intervals(self.observed, self.time_unit)
        if self.exclude:
            given = read_intervals(self.exclude, self.time_unit)
            amended["excluded"] = pd.concat([given, recording.get("excluded")])
        return amended


def ingest(
    catalog: Catalog, paths: Iterable[str | PathLike[str]], options: IngestOptions
) -> Report:
    """Add or update the recordings under `paths`. One that fails does not stop the others."""
    report = Report()
    recordings = discover(paths, options.files, report)
    if len(recordings) > 1 and (options.files or options.replace):
        raise InputError(
            f"--trials, --observed, --exclude and --replace describe one recording, but there "
            f"are {counted(len(recordings), 'recording')} here. Ingest them one at a time."
        )
    catalog.create()
    parameters = options.model_dump(mode="json", exclude_none=True)
    publisher = Publisher(catalog, "ingest", parameters, report)
    fingerprints = {}
    for found in recordings:
        try:
            with naming(found.path):
                fingerprints[found] = options.fingerprint(found)
        except InputError as error:
            report.failures.append(str(error))
    waiting = [
        found
        for found, fingerprint in fingerprints.items()
        if options.replace or not publisher.keep_if_unchanged(fingerprint, options.dataset)
    ]
    # A file at a new place goes first: it may have moved from where another now lies.
    waiting.sort(key=lambda found: publisher.knows(str(found.path)))

    with progress("Reading recordings", len(waiting)) as advance:

        def read(found: Found) -> Incoming | None:
            try:
                session = _read(found, options)
            except SpikelakeError as error:
                report.failures.append(str(error))
                return None
            finally:
                advance()
            origin, fingerprint = str(found.path), fingerprints[found]
            return publisher.prepare(session, options.dataset, origin, fingerprint, options.replace)

        for batch in batches(waiting, lambda found: found.path.stat().st_size // BYTES_A_SPIKE):
            publisher.publish([incoming for incoming in run_all(read, batch) if incoming])
    return publisher.finish()


def _read(found: Found, options: IngestOptions) -> Session:
    with naming(found.path):
        try:
            recording = found.format.read(found.path, Declared(time_unit=options.time_unit))
        except InputError:
            raise
        except (ValueError, TypeError, LookupError) as error:
            # Files are too various to foresee, and one odd file must not stop a night's run.
            raise InputError(
                f"this is not laid out as {found.format.name} should be "
                f"({type(error).__name__}: {error}). Check it with the format's validator."
            ) from error
    recording = options.amend(recording)
    with naming(found.path):
        return Session(**recording)
