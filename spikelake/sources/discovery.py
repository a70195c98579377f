"""Finding the recordings among files, folders and patterns, and what each is called."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path

from spikelake.errors import InputError, counted, some
from spikelake.report import Report
from spikelake.sources.format import Declared, Format, Recording, naming
from spikelake.sources.phy import PHY
from spikelake.sources.probes import (
    folders_around,
    join_probes,
    locate_sorting,
    misnames,
    session_name,
)
from spikelake.sources.registry import formats

# Phy is opened by these, so people name them for their folder.
PHY_FILES = ("params.py", "spike_times.npy")
# What Python makes of the bytes in a name that it cannot decode, and no table can hold.
UNDECODED = re.compile(r"[\udc80-\udcff]")
FIELDS = ("subject", "session", "probe")


@dataclass(frozen=True)
class Found:
    """A recording on disk: one path, or a sorting for each of its `probes`."""

    path: Path
    format: Format
    name: str | None = None
    subject: str | None = None
    probes: Mapping[str, Path] = field(default_factory=dict, hash=False)

    @property
    def parts(self) -> list[Path]:
        return list(self.probes.values()) or [self.path]

    @property
    def files(self) -> list[Path]:
        listed = (file for part in self.parts for file in (part, *self.format.companions(part)))
        return [file for file in listed if not file.is_dir()]

    def read(self, declared: Declared) -> Recording:
        parts = {}
        for probe, folder in self.probes.items():
            with naming(probe):
                parts[probe] = self.format.read(folder, declared)
        recording = join_probes(parts) if parts else self.format.read(self.path, declared)
        given = {"name": self.name, "subject_id": self.subject}
        return recording | {key: value for key, value in given.items() if value}


@dataclass(frozen=True)
class Naming:
    """What a user says that subjects and sessions are called, outright or by a path's parts."""

    subject: str | None = None
    session: str | None = None
    pattern: str | None = None

    def of(self, path: Path, *, is_sorting: bool) -> dict[str, str]:
        found = {}
        if self.pattern:
            places = (
                folders_around(path) if is_sorting else [path, path.with_suffix(""), *path.parents]
            )
            matches = (_compile(self.pattern).search(place.as_posix()) for place in places)
            fitting = [match.groupdict() for match in matches if match]
            fitting = [fields for fields in fitting if not (is_sorting and misnames(fields))]
            if not fitting:
                raise InputError(f"the path does not fit the pattern {self.pattern!r}.")
            found = fitting[0]
        given = {"subject": self.subject, "session": self.session}
        return found | {key: value for key, value in given.items() if value}


def _compile(pattern: str) -> re.Pattern[str]:
    """Turn `sub-{subject}/*/{session}` into a search for the end of a path."""
    parts, seen = [], set()
    for token in re.split(r"(\{\w*\}|\*)", pattern.replace("\\", "/").strip("/")):
        name = token[1:-1] if re.fullmatch(r"\{\w*\}", token) else None
        if name is not None and name not in FIELDS:
            raise InputError(f"a pattern may hold {some(f'{{{f}}}' for f in FIELDS)}, not {token}.")
        group = f"(?P={name})" if name in seen else f"(?P<{name}>[^/]+?)"
        parts.append(group if name else "[^/]*" if token == "*" else re.escape(token))
        seen.add(name)
    return re.compile(f"(?:^|/){''.join(parts)}$")


def discover(
    paths: Iterable[str | PathLike[str]], names: Naming, used: Iterable[Path], report: Report
) -> list[Found]:
    """Return each recording once. Report what is broken, and what was neither read nor `used`."""
    kinds: dict[Path, Format] = {}
    others: list[Path] = []
    for given in paths:
        path = Path(given).expanduser()
        matches = [path] if path.exists() else _matching(path)
        failures = len(report.failures)
        found = [pair for match in matches for pair in _search(match, path.is_file(), report)]
        kinds |= {file.resolve(): kind for file, kind in found if kind}
        if any(kind for _, kind in found) or len(report.failures) > failures:
            others += [file.resolve() for file, kind in found if not kind]
        elif not matches:
            report.failures.append(f"{given}: there is no such file or folder. Check the path.")
        else:
            empty = path.is_file() and not path.stat().st_size
            cause = "the file is empty" if empty else "no recording was found there"
            known = ", ".join(kind.name for kind in formats())
            report.failures.append(f"{given}: {cause}. The formats are {known}.")
    recordings = _assemble({p: kind for p, kind in kinds.items() if p not in used}, names, report)
    read = {*used, *(file for recording in recordings for file in recording.files)}
    if skipped := [file.name for file in others if file not in read]:
        report.notes.append(f"skipped {counted(len(skipped), 'other file')}: {some(skipped)}")
    return recordings


def _matching(pattern: Path) -> list[Path]:
    """Expand a glob from its last real folder, whose name may have brackets."""
    pattern = pattern.absolute()
    base = next((folder for folder in pattern.parents if folder.is_dir()), None)
    return sorted(base.glob(str(pattern.relative_to(base)))) if base else []


def _search(path: Path, named: bool, report: Report) -> Iterator[tuple[Path, Format | None]]:
    try:
        with naming(path):
            if named and path.name in PHY_FILES and PHY.recognises(path.parent):
                path = path.parent
            kind = next((kind for kind in formats() if kind.recognises(path)), None)
            children = sorted(path.iterdir()) if not kind and path.is_dir() else None
    except InputError as error:
        report.failures.append(str(error))
        return
    if children is None:
        asked = (kind for kind in formats() if named and path.suffix.lower() in kind.suffixes)
        passed_over = kind and not named and kind.is_incidental(path)
        yield path, None if passed_over else kind or next(asked, None)
        return
    for child in children:
        # Hidden files include the `._name.nwb` stubs that macOS leaves on shared drives.
        looping = child.is_symlink() and path.resolve().is_relative_to(child.resolve())
        if child.name.startswith((".", "~$")) or looping or (child / "_log").is_dir():
            continue
        for file, kind in _search(child, False, report):
            yield file, None if kind and kind.is_incidental(child) else kind


def _assemble(kinds: Mapping[Path, Format], names: Naming, report: Report) -> list[Found]:
    """Name each recording, and gather the sortings that are probes of one session."""
    recordings: list[Found] = []
    sessions: dict[object, list[tuple[Found, str | None]]] = defaultdict(list)
    for path, kind in kinds.items():
        try:
            with naming(path):
                if UNDECODED.search(str(path)):
                    raise InputError(
                        "the path is not in this locale's encoding. Rename it, or set PYTHONUTF8=1."
                    )
                fields = names.of(path, is_sorting=kind is PHY)
        except InputError as error:
            report.failures.append(str(error))
            continue
        name, subject = fields.get("session"), fields.get("subject")
        if name and subject and not names.session and subject not in name:
            name = f"{subject}_{name}"  # Two animals may well have a session on one date.
        found = Found(path, kind, name, subject)
        if kind is PHY:
            home, probe, _ = locate_sorting(path)
            sessions[name or home].append((found, fields.get("probe", probe)))
        else:
            recordings.append(found)
    for sortings in sessions.values():
        recordings += _as_sessions(sortings, report)
    return recordings


def _as_sessions(sortings: list[tuple[Found, str | None]], report: Report) -> list[Found]:
    first, probe = sortings[0]
    if probe is None and len(sortings) == 1:
        return [replace(first, name=first.name or session_name(first.path))]
    probes = {probe or session_name(found.path): found.path for found, probe in sortings}
    if len(probes) < len(sortings):
        report.failures.append(
            f"{some(found.path for found, _ in sortings)}: one probe has several sortings. Name "
            "the folders to use, one for each probe."
        )
        return []
    homes = {locate_sorting(folder).home for folder in probes.values()}
    name = first.name or session_name(min(homes))
    if len(homes) == 1 and locate_sorting(first.path).probe:
        # Ingesting one probe again must not drop its neighbours from their session.
        home, probes = min(homes), _neighbours(first.path, probes) | probes
    else:
        home = _common_folder(homes) / name  # Other sessions may share that folder.
    return [Found(home, PHY, name, first.subject, dict(sorted(probes.items())))]


def _neighbours(example: Path, known: Mapping[str, Path]) -> dict[str, Path]:
    """Find the other probes that are sorted in the same way as the example."""
    home, own, above = locate_sorting(example)
    layout = example.relative_to(above)
    found = {}
    for folder in above.glob("/".join("*" for _ in layout.parts)):
        place = locate_sorting(folder)
        if place.probe and place.home == home and folder not in known.values():
            alike = str(folder.relative_to(above)).replace(place.probe, str(own)) == str(layout)
            if alike and PHY.recognises(folder):
                found[place.probe] = folder
    return found


def _common_folder(folders: set[Path]) -> Path:
    some_folder = min(folders)
    candidates = (some_folder, *some_folder.parents)
    return next((c for c in candidates if all(f.is_relative_to(c) for f in folders)), some_folder)
