"""What a lake holds at one version: a set of outputs, each in its own slot."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from spikelake.errors import NotFoundError

# The kinds of output that others may need. Finding those others means reading every section.
NEEDED = ("session", "fit")


class Slot(NamedTuple):
    """The place of an output. Publishing to a slot replaces what it held."""

    kind: str
    name: str = ""
    session_id: str = ""


def session_slot(session_id: str) -> Slot:
    return Slot("session", "", session_id)


@dataclass(frozen=True)
class Output:
    """The files that one step made from one set of inputs.

    Attributes
    ----------
    key
        The hash of the step and its inputs; for a session, of its content.
    tables
        For each table, the `path`, `hash` and `rows` of a Parquet file.
    arrays
        For each array, the `path` of a Zarr group and the hashes of its `files`.
    needs
        Other slots, with the key that each must hold for this output to be true. When one
        changes, this output leaves the lake in the same commit.
    version
        The commit that first published it.
    """

    slot: Slot
    key: str
    tables: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    arrays: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    needs: tuple[tuple[Slot, str], ...] = ()
    info: Mapping[str, Any] = field(default_factory=dict)
    version: int = field(default=0, compare=False)

    @property
    def as_need(self) -> tuple[Slot, str]:
        return self.slot, self.key

    @property
    def files(self) -> dict[str, str]:
        """The path and hash of each of its files."""
        files = {record["path"]: record["hash"] for record in self.tables.values()}
        for record in self.arrays.values():
            files |= {f"{record['path']}/{name}": own for name, own in record["files"].items()}
        return files

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Output":
        needs = tuple((Slot(*slot), key) for slot, key in record["needs"])
        return cls(**{**record, "slot": Slot(*record["slot"]), "needs": needs})


class Pack(NamedTuple):
    """Many of a table's files in one. Rows that came from a `dropped` file no longer count."""

    path: str
    hash: str
    rows: int
    dropped: tuple[str, ...] = ()


class TableFiles(NamedTuple):
    """Where the rows of a table's `n_files` are now: in packs, or loose if published since."""

    packs: tuple[Pack, ...] = ()
    loose: tuple[str, ...] = ()
    n_files: int = 0

    def changed(self, added: list[str], dropped: list[str]) -> "TableFiles":
        packs, loose = self.packs, self.loose
        if gone := set(dropped):
            packed = tuple(sorted(gone.difference(loose)))
            packs = tuple(pack._replace(dropped=pack.dropped + packed) for pack in packs)
            loose = tuple(path for path in loose if path not in gone)
        return TableFiles(packs, loose + tuple(added), self.n_files + len(added) - len(dropped))


Section = tuple[str, str]
"""A kind and a name. Its outputs are read from a checkpoint together, when one is first needed."""
Loader = Callable[[], Mapping[Slot, Output]]


class Outputs(Mapping[Slot, Output]):
    """A checkpoint's outputs, with the changes since. None in `changes` is a removal."""

    def __init__(
        self, stored: Mapping[Section, Loader], changes: dict[Section, dict[Slot, Output | None]]
    ) -> None:
        self.stored, self.changes = stored, changes

    def copy(self) -> "Outputs":
        return Outputs(self.stored, {section: dict(own) for section, own in self.changes.items()})

    def set(self, slot: Slot, output: Output | None) -> None:
        self.changes.setdefault(slot[:2], {})[slot] = output

    def sections(self) -> list[Section]:
        return list(dict.fromkeys([*self.stored, *self.changes]))

    def within(self, section: Section) -> list[Output]:
        stored = self.stored[section]() if section in self.stored else {}
        return list(filter(None, {**stored, **self.changes.get(section, {})}.values()))

    def __getitem__(self, slot: Slot) -> Output:
        section = slot[:2]
        if slot in self.changes.get(section, ()):
            if output := self.changes[section][slot]:
                return output
            raise KeyError(slot)
        return self.stored[section]()[slot]

    def __iter__(self) -> Iterator[Slot]:
        return (output.slot for section in self.sections() for output in self.within(section))

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Snapshot:
    """The outputs that are live at one version.

    Attributes
    ----------
    tables
        The files of each table, so that a query need not read the outputs at all.
    checkpoint, runs
        The version that this was built up from, and the rows of `runs` since then.
    """

    def __init__(
        self,
        version: int = 0,
        outputs: Outputs | None = None,
        tables: Mapping[str, TableFiles] | None = None,
        checkpoint: int = 0,
        runs: tuple[Mapping[str, Any], ...] = (),
    ) -> None:
        self.version, self.checkpoint, self.runs = version, checkpoint, runs
        self.outputs = Outputs({}, {}) if outputs is None else outputs
        self.tables = tables or {}

    def get(self, slot: Slot) -> Output | None:
        return self.outputs.get(slot)

    def holds(self, slot: Slot, key: str) -> bool:
        """Say whether the slot has an output with this key. If not, that output is stale."""
        return (output := self.get(slot)) is not None and output.key == key

    def find(self, kind: str, name: str | None = None) -> Iterator[Output]:
        for section in self.outputs.sections():
            if section[0] == kind and name in (None, section[1]):
                yield from self.outputs.within(section)

    def session_ids(self) -> list[str]:
        return sorted(output.slot.session_id for output in self.find("session"))

    def session(self, session_id: str) -> Output:
        if found := self.get(session_slot(session_id)):
            return found
        raise NotFoundError("session", session_id, self.session_ids())

    def fit(self, name: str) -> Output:
        if found := self.get(Slot("fit", name)):
            return found
        names = [output.slot.name for output in self.find("fit")]
        raise NotFoundError("fitted model", name, names, "Make one with `spikelake fit`.")


class Draft(Snapshot):
    """The next version, while a writer makes its changes. Its tables are still those of `base`."""

    def __init__(self, base: Snapshot) -> None:
        super().__init__(
            base.version + 1, base.outputs.copy(), base.tables, base.checkpoint, base.runs
        )
        self.base = base
        self._touched: dict[Slot, None] = {}
        self._dependants: dict[tuple[Slot, str], set[Slot]] | None = None

    def put(self, output: Output) -> bool:
        """Add an output, unless what it was made from has changed meanwhile."""
        assert all(slot.kind in NEEDED for slot, _ in output.needs)
        if not all(self.holds(*need) for need in output.needs):
            return False
        old = self.get(output.slot)
        if old and old.key != output.key:
            self._retire_dependants(old)
        self.set(output.slot, replace(output, version=self.version))
        return True

    def remove(self, slot: Slot) -> None:
        if old := self.get(slot):
            self.set(slot, None)
            self._retire_dependants(old)

    def set(self, slot: Slot, output: Output | None) -> None:
        """Change one slot and nothing else. The caller answers for what it needs."""
        self.outputs.set(slot, output)
        self._touched[slot] = None
        if output and self._dependants is not None:
            for need in output.needs:
                self._dependants.setdefault(need, set()).add(slot)

    def changes(self) -> list[tuple[Output | None, Output | None]]:
        """Return what each changed slot held, and what it holds now."""
        pairs = ((self.base.get(slot), self.get(slot)) for slot in self._touched)
        return [(old, new) for old, new in pairs if old != new]

    def _retire_dependants(self, old: Output) -> None:
        if old.slot.kind not in NEEDED:
            return
        if self._dependants is None:
            self._dependants = {}
            for output in self.outputs.values():
                for need in output.needs:
                    self._dependants.setdefault(need, set()).add(output.slot)
        for slot in sorted(self._dependants.get(old.as_need, ())):
            if (dependant := self.get(slot)) and old.as_need in dependant.needs:
                self.remove(slot)
