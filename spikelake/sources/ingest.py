"""Reading recordings from disk into the lake, leaving unchanged files unread."""

from collections.abc import Iterable
from os import PathLike

from spikelake.catalog.log import Catalog
from spikelake.errors import InputError, SpikelakeError, counted
from spikelake.report import Report, progress
from spikelake.session import Session
from spikelake.sources.discovery import Found, discover
from spikelake.sources.format import naming
from spikelake.sources.options import IngestOptions
from spikelake.sources.publishing import Incoming, Publisher
from spikelake.steps.execution import batches, run_all

BYTES_A_SPIKE = 8


def ingest(
    catalog: Catalog, paths: Iterable[str | PathLike[str]], options: IngestOptions
) -> Report:
    """Add or update the recordings under `paths`. One that fails does not stop the others."""
    report = Report()
    recordings = discover(paths, options.names, list(options.files.values()), report)
    if len(recordings) > 1 and (
        own := [*options.files, *(n for n in ("session", "replace") if getattr(options, n))]
    ):
        raise InputError(
            f"--{own[0]} describes one recording, but there are "
            f"{counted(len(recordings), 'recording')} here. Ingest them one at a time."
        )
    catalog.create()
    parameters = options.model_dump(mode="json", exclude_none=True)
    publisher = Publisher(catalog, "ingest", parameters, report)
    waiting = []
    for found in recordings:
        try:
            fingerprint = options.fingerprint(found)
        except InputError as error:
            report.failures.append(str(error))
            continue
        if options.replace or not publisher.keep_if_unchanged(fingerprint, options.dataset):
            waiting.append((found, fingerprint, sum(file.stat().st_size for file in found.files)))
    # A file at a new place goes first: it may have moved from where another now lies.
    waiting.sort(key=lambda item: publisher.knows(str(item[0].path)))

    with progress("Reading recordings", len(waiting)) as advance:

        def read(item: tuple[Found, str, int]) -> Incoming | None:
            found, fingerprint, _ = item
            try:
                session = read_recording(found, options)
            except SpikelakeError as error:
                report.failures.append(str(error))
                return None
            finally:
                advance()
            origin = str(found.path)
            return publisher.prepare(session, options.dataset, origin, fingerprint, options.replace)

        for batch in batches(waiting, lambda item: item[2] // BYTES_A_SPIKE):
            publisher.publish([incoming for incoming in run_all(read, batch) if incoming])
    return publisher.finish()


def read_recording(found: Found, options: IngestOptions) -> Session:
    try:
        with naming(found.path):
            recording = found.read(options.declared)
        recording = options.amend(found, recording)
        with naming(found.path):
            return Session(**recording)
    except SpikelakeError:
        raise
    except (ValueError, TypeError, LookupError) as error:
        # Files are too various to foresee, and one odd file must not stop a night's run.
        raise InputError(
            f"{found.path}: this is not laid out as {found.format.name} should be "
            f"({type(error).__name__}: {error}). Check it with the program that wrote it."
        ) from error
