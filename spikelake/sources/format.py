"""What a reader of recordings provides."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spikelake.errors import InputError

Recording = dict[str, Any]
"""The arguments of `Session`, which a user's options amend before the Session is made.

It has at least `name`, `spike_times`, and `units` as a DataFrame with `source_unit_id`.
"""


@dataclass(frozen=True)
class Declared:
    """What a user says about a file that the file may not say itself."""

    sample_rate: float | None = None
    time_unit: str | None = None


@dataclass(frozen=True)
class Format:
    """A kind of recording.

    Attributes
    ----------
    version
        Raise it when the same files would be read differently, so that they are read again.
    recognises
        Whether a file or folder that a search came upon holds this format.
    companions
        The other files that reading a path depends on.
    suffixes
        A file with one of these that a user names is read, and so told what it lacks.
    is_incidental
        Whether a search should pass over this file, or what this folder holds of the format.
        Naming it still ingests it.
    generic
        It would also take the files of more particular formats, and so is tried after them.
    """

    name: str
    version: int
    recognises: Callable[[Path], bool]
    read: Callable[[Path, Declared], Recording]
    companions: Callable[[Path], list[Path]] = lambda path: []
    suffixes: tuple[str, ...] = ()
    is_incidental: Callable[[Path], bool] = lambda path: False
    generic: bool = False


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put the file's name before whatever goes wrong in reading it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    except OSError as error:
        raise InputError(f"{source}: cannot be read ({error.strerror or error}).") from None
