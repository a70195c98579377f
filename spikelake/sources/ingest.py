"""Reading recordings from disk into the lake, leaving unchanged files unread."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from os import PathLike
from typing import Any

from spikelake.catalog.identity import is_same_recording
from spikelake.catalog.log import Catalog
from spikelake.errors import InputError, LakeError, SpikelakeError
from spikelake.report import Advance, Report, progress
from spikelake.session import Session
from spikelake.sources.discovery import Found, discover
from spikelake.sources.earlier import Earlier, spell
from spikelake.sources.format import naming
from spikelake.sources.options import IngestOptions
from spikelake.sources.publishing import Incoming, Outcome, Publisher
from spikelake.sources.source_files import describe_files, wait_until_quiet
from spikelake.steps.execution import batches, is_on_cluster, run_all, run_tasks

BYTES_A_SPIKE = 8


def ingest(
    catalog: Catalog,
    paths: Iterable[str | PathLike[str]],
    options: IngestOptions,
    *,
    settle: float = 0,
    by_pipeline: bool = False,
) -> Report:
    """Add or update the recordings under `paths`. One that fails does not stop the others.

    With `settle`, a new or changed recording is read only once it has been still for that long.
    """
    report = Report()
    recordings = discover(paths, options.names, list(options.files.values()), report)
    options.check_fit(recordings)
    catalog.create()
    publisher = _publisher(catalog, options, report)
    earlier = Earlier(catalog.snapshot(), by_pipeline=by_pipeline)
    waiting = [found for found in recordings if _is_due(found, options, earlier, publisher)]
    if settle:
        files = {f: {*f.files, *earlier.options(f, options).files.values()} for f in waiting}
        moving = wait_until_quiet(set().union(*files.values()), settle)
        busy = [found for found in waiting if files[found] & moving]
        report.notes += [
            f"{found.path} is still being written, and waits for the next run" for found in busy
        ]
        waiting = [found for found in waiting if found not in busy]

    with progress("Reading recordings", len(waiting)) as advance:
        # A file at a new place goes first: it may have moved from where another now lies.
        for known in (False, True):
            turn = [found for found in waiting if bool(earlier.at(found)) == known]
            if is_on_cluster():
                tasks = [
                    partial(_on_worker, catalog, found, options, publisher.seen, by_pipeline)
                    for found in turn
                ]
                for outcomes, failures in run_tasks(tasks, advance):
                    publisher.record(outcomes)
                    report.failures += failures
            else:
                _publish(publisher, earlier, turn, options, advance)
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


def _publisher(catalog: Catalog, options: IngestOptions, report: Report) -> Publisher:
    return Publisher(catalog, "ingest", options.model_dump(mode="json", exclude_none=True), report)


def _is_due(found: Found, options: IngestOptions, earlier: Earlier, publisher: Publisher) -> bool:
    try:
        fingerprint = earlier.unchanged(found, options)
    except InputError as error:
        publisher.report.failures.append(str(error))
        return False
    return not (fingerprint and publisher.keep_if_unchanged(fingerprint, options.dataset))


def _on_worker(
    catalog: Catalog, found: Found, options: IngestOptions, seen: set[str], by_pipeline: bool
) -> tuple[list[Outcome], list[str]]:
    """Read, store and commit one recording. Doing it twice, after a lost worker, changes nothing."""
    publisher = _publisher(catalog, options, Report())
    publisher.seen |= seen
    earlier = Earlier(catalog.snapshot(), by_pipeline=by_pipeline)
    _publish(publisher, earlier, [found], options, lambda: None)
    return publisher.outcomes, publisher.report.failures


def _read_whole(found: Found, options: IngestOptions) -> tuple[Session, str, dict[str, Any]]:
    """Return a session, with the fingerprint and a description of the files that it came from."""
    fingerprint = options.fingerprint(found)
    jobs: list[Callable[[], Any]] = [
        partial(read_recording, found, options),
        partial(describe_files, [*found.files, *options.files.values()]),
    ]
    session, sources = run_all(operator.call, jobs)
    if options.fingerprint(found) != fingerprint:
        raise InputError(f"{found.path}: it changed while it was read. Try again when it is whole.")
    return session, fingerprint, sources


def _prepare(
    publisher: Publisher, earlier: Earlier, found: Found, given: IngestOptions
) -> Incoming:
    """Read a recording with the options that it had before, unless it is now another one."""
    gone, before = earlier.gone(found, given), earlier.at(found)
    used = given if gone else earlier.options(found, given)
    session, fingerprint, sources = _read_whole(found, used)
    if before and (kept := earlier.left_out(found, given)):
        if not is_same_recording(before, session):
            session, fingerprint, sources = _read_whole(found, used := given)
        elif gone:
            raise InputError(
                f"{found.path} was ingested with {gone[0]}, which is gone. Put it back, or do "
                f"without it by --replace {before.slot.session_id}."
            )
        else:
            publisher.report.notes.append(f"{found.path} keeps its {spell(kept)}")
    read = (fingerprint, given.replace, sources, earlier.record(given, used))
    return publisher.prepare(session, given.dataset, str(found.path), *read)


def _publish(
    publisher: Publisher,
    earlier: Earlier,
    recordings: Sequence[Found],
    options: IngestOptions,
    advance: Advance,
) -> None:
    def prepare(found: Found) -> Incoming | None:
        try:
            return _prepare(publisher, earlier, found, options)
        except LakeError:
            raise
        except SpikelakeError as error:
            publisher.report.failures.append(str(error))
            return None
        finally:
            advance()

    def spikes(found: Found) -> int:
        return sum(file.stat().st_size for file in found.files if file.exists()) // BYTES_A_SPIKE

    for batch in batches(recordings, spikes):
        publisher.publish([incoming for incoming in run_all(prepare, batch) if incoming])
