"""What a public archive provides, so that one procedure can pull from any of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import pandas as pd
from pydantic import Field, NonNegativeFloat, PositiveFloat

from spikelake.sources.format import Recording
from spikelake.sources.remote.client import Client, MissingError
from spikelake.sources.remote.files import File
from spikelake.steps.step import Parameters


class PullOptions(Parameters):
    """The settings of every pull. Times are seconds; `timeout` is the longest silence."""

    dataset: str | None = Field(None, min_length=1)
    timeout: PositiveFloat = 20.0
    retries: int = Field(3, ge=0, le=20)
    retry_delay: NonNegativeFloat = 0.5
    whole_files: bool = False


class UnavailableError(MissingError):
    """A session is listed but, as is to be expected of some, its files are not there."""


@dataclass(frozen=True)
class Credit:
    version: str | None
    terms: str | None
    citation: str | None


@dataclass(frozen=True)
class Offer:
    """A session as the archive has it now.

    Attributes
    ----------
    version
        JSON values that change whenever its files do.
    size
        The bytes of its files, if the archive's table tells. Else the files are asked.
    side_tables
        The hash of each table that adds to the session, or None if it was sought in vain.
    """

    version: object
    files: Sequence[File]
    read: Callable[[], Recording]
    size: int | None = None
    side_tables: Mapping[str, str | None] = field(default_factory=dict)


class Archive(ABC):
    """One release of an archive. Making it reads its table of sessions, and no recording.

    Attributes
    ----------
    name
        What `spikelake pull` calls it.
    dataset
        The data set that its sessions go to by default, and that identifies it in a lake.
    sessions
        What `--where` chooses from, indexed by the name that a new session gets in the lake.
    """

    Options: ClassVar[type[PullOptions]] = PullOptions
    name: ClassVar[str]
    dataset: str
    uri: str
    sessions: pd.DataFrame
    credit: Credit
    notes: Sequence[str] = ()

    @abstractmethod
    def __init__(
        self, client: Client, origin: str | None, version: str | None, options: PullOptions
    ) -> None: ...

    def asset(self, name: str) -> str:
        """Return what identifies a session in every release, which its name may not."""
        return name

    @abstractmethod
    def offer(self, name: str) -> Offer: ...
