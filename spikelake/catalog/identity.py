"""Deciding which session of the lake some incoming content is."""

from collections.abc import Container
from dataclasses import dataclass
from itertools import count
from typing import Literal

from spikelake.catalog.snapshot import Output, Snapshot, session_slot
from spikelake.errors import InputError
from spikelake.session import Session


@dataclass(frozen=True)
class Identity:
    session_id: str
    relation: Literal["same", "replaces", "new"]
    current: Output | None = None


def identify(
    snapshot: Snapshot,
    session: Session,
    *,
    content_hash: str,
    dataset: str,
    origin: str | None,
    replace: str | None = None,
    settled: Container[str] = (),
) -> Identity:
    """Match by content, wherever it lies; then by location; else find a free name.

    The `settled` sessions were matched earlier in the same command, so nothing replaces them.
    """
    stored = list(snapshot.find("session"))
    for output in stored:
        if output.key == content_hash:
            if replace not in (None, output.slot.session_id):
                raise InputError(
                    f"This content is already in the lake as {output.slot.session_id}, so it "
                    f"cannot replace {replace}."
                )
            return Identity(output.slot.session_id, "same", output)
    if replace is not None:
        return Identity(replace, "replaces", snapshot.session(replace))
    for output in reversed(stored):
        here = origin and output.info["origin"] == origin and output.slot.session_id not in settled
        if here and is_same_recording(output, session):
            return Identity(output.slot.session_id, "replaces", output)
    wanted = session_id_for(dataset, session)
    names = (wanted if number == 1 else f"{wanted}-{number}" for number in count(1))
    return Identity(next(name for name in names if not snapshot.get(session_slot(name))), "new")


def session_id_for(dataset: str, session: Session) -> str:
    """Return `dataset/name`. Slashes divide the parts of an id, so none may be inside one."""
    return "/".join(str(part).replace("/", "_") for part in (dataset, session.name))


def is_same_recording(output: Output, session: Session) -> bool:
    pairs = zip(output.info["recording"], (session.subject_id, session.start_time), strict=True)
    return all(old == new for old, new in pairs if old and new)
