"""Finding the recordings among files, folders and patterns."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from spikelake.errors import InputError, counted, some
from spikelake.report import Report
from spikelake.sources.format import Format, naming
from spikelake.sources.nwb import NWB
from spikelake.sources.sonata import SONATA

FORMATS = (NWB, SONATA)
NOT_A_RECORDING = f"spikelake reads {' and '.join(known.name for known in FORMATS)} files"


@dataclass(frozen=True)
class Found:
    """A recording on disk."""

    path: Path
    format: Format

    @property
    def files(self) -> list[Path]:
        return [self.path, *self.format.companions(self.path)]


def discover(
    paths: Iterable[str | PathLike[str]], used: Iterable[Path], report: Report
) -> list[Found]:
    """Return each recording once. Report what is broken, and what was neither read nor `used`."""
    found: dict[Path, Found] = {}
    others: list[Path] = []
    for given in paths:
        path = Path(given).expanduser()
        matches = [path] if path.exists() else _matching(path)
        before = len(found) + len(report.failures)
        known = False
        for file in (file for match in matches for file in _files_under(match)):
            try:
                with naming(file):
                    kind = next((kind for kind in FORMATS if kind.recognises(file)), None)
            except InputError as error:
                report.failures.append(str(error))
                continue
            if kind is None or (path.is_dir() and _is_simulation_input(file, kind, path)):
                others.append(file.resolve())
            else:
                known = True
                found.setdefault(file.resolve(), Found(file.resolve(), kind))
        if not matches:
            report.failures.append(f"{given}: there is no such file or folder. Check the path.")
        elif not known and len(found) + len(report.failures) == before:
            empty = path.is_file() and not path.stat().st_size
            cause = "the file is empty" if empty else "no recording was found there"
            report.failures.append(f"{given}: {cause}; {NOT_A_RECORDING}.")
            others = [file for file in others if file != path.resolve()]
    read = {*used, *(file for recording in found.values() for file in recording.files)}
    if skipped := [file.name for file in others if file not in read]:
        report.notes.append(f"skipped {counted(len(skipped), 'other file')}: {some(skipped)}")
    return list(found.values())


def _matching(pattern: Path) -> list[Path]:
    pattern = pattern.absolute()
    return sorted(Path(pattern.anchor).glob(str(pattern.relative_to(pattern.anchor))))


def _files_under(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for child in sorted(path.iterdir()):
        # Hidden files include the `._name.nwb` stubs that macOS leaves on shared drives.
        looping = child.is_symlink() and path.resolve().is_relative_to(child.resolve())
        if not child.name.startswith(".") and not looping and not (child / "_log").is_dir():
            yield from _files_under(child)


def _is_simulation_input(file: Path, kind: Format, folder: Path) -> bool:
    """Spikes fed into a network are not its result. Naming them still ingests them."""
    return kind is SONATA and file.parent.name == "inputs" and file.parent != folder
