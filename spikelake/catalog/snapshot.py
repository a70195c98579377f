"""What a lake holds at one version: a set of outputs, each in its own slot."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from spikelake.errors import NotFoundError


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
    """

    slot: Slot
    key: str
    tables: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    arrays: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    needs: tuple[tuple[Slot, str], ...] = ()
    info: Mapping[str, Any] = field(default_factory=dict)

    @property
    def as_need(self) -> tuple[Slot, str]:
        return self.slot, self.key

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Output":
        needs = tuple((Slot(*slot), key) for slot, key in record["needs"])
        return cls(**{**record, "slot": Slot(*record["slot"]), "needs": needs})


class Snapshot:
    """The outputs that are live at one version."""

    def __init__(self, version: int, outputs: dict[Slot, Output]) -> None:
        self.version, self.outputs = version, outputs

    def get(self, slot: Slot) -> Output | None:
        return self.outputs.get(slot)

    def holds(self, slot: Slot, key: str) -> bool:
        """Say whether the slot has an output with this key. If not, that output is stale."""
        return slot in self.outputs and self.outputs[slot].key == key

    def find(self, kind: str, name: str | None = None) -> Iterator[Output]:
        for slot, output in self.outputs.items():
            if slot.kind == kind and name in (None, slot.name):
                yield output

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
    """The next version, while a writer makes its changes."""

    def __init__(self, base: Snapshot) -> None:
        super().__init__(base.version + 1, dict(base.outputs))
        self.base = base

    def put(self, output: Output) -> bool:
        """Add an output, unless what it was made from has changed meanwhile."""
        if not all(self.holds(*need) for need in output.needs):
            return False
        old = self.get(output.slot)
        if old and old.key != output.key:
            self._retire_dependants(old)
        self.outputs[output.slot] = output
        return True

    def remove(self, slot: Slot) -> None:
        if old := self.outputs.pop(slot, None):
            self._retire_dependants(old)

    def _retire_dependants(self, old: Output) -> None:
        need = old.as_need
        for slot in [slot for slot, output in self.outputs.items() if need in output.needs]:
            self.remove(slot)

    @property
    def added(self) -> list[Output]:
        return [output for slot, output in self.outputs.items() if output != self.base.get(slot)]

    @property
    def removed(self) -> list[Slot]:
        return [slot for slot in self.base.outputs if slot not in self.outputs]
