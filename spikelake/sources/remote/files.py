"""A file of an archive, on a server or in a folder."""

import hashlib
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlencode

import h5py

from spikelake.sources.hdf5 import Arrays, open_hdf5
from spikelake.sources.remote.client import ArchiveError, Client, MissingError, shown
from spikelake.sources.remote.ranged import open_ranged
from spikelake.sources.remote.transfer import RangeIgnoredError, Transfer

Result = TypeVar("Result")
Reader = Callable[[h5py.File, Arrays], Result]
# Up to here a file costs less whole than in parts, and then its hash can be checked.
SMALL_FILE = 16_000_000
LARGEST_FALLBACK = 256_000_000


@dataclass(frozen=True)
class Digest:
    """The hash that an archive publishes for a file, under `hashlib`'s name for its kind."""

    algorithm: str
    expected: str

    def check(self, path: Path, source: str) -> None:
        with path.open("rb") as content:
            found = hashlib.file_digest(content, self.algorithm).hexdigest()
        if found != self.expected.lower():
            raise ArchiveError(
                f"{source} does not have the hash that the archive gives for it. This copy is "
                "damaged or from another release; fetch it from elsewhere."
            )


class File(ABC):
    uri: str
    digest: Digest | None

    @abstractmethod
    def version(self) -> tuple[int, str | None]:
        """Return the size, and a mark that changes when the content does."""

    @abstractmethod
    def _copy(self) -> AbstractContextManager[Path]: ...

    @contextmanager
    def whole(self) -> Iterator[Path]:
        """Yield a path to all of the file, checked against its hash if there is one."""
        with self._copy() as path:
            if self.digest:
                self.digest.check(path, self.uri)
            yield path

    def read_hdf5(self, reader: Reader[Result]) -> Result:
        with self.whole() as path, open_hdf5(path) as file:
            return reader(file, Arrays())


class LocalFile(File):
    def __init__(self, path: Path, digest: Digest | None = None) -> None:
        self.path, self.uri, self.digest = path, str(path), digest

    def version(self) -> tuple[int, str]:
        if not self.path.is_file():
            raise MissingError(f"{self.path}: there is no such file.")
        status = self.path.stat()
        return status.st_size, f"{status.st_mtime_ns} {status.st_ctime_ns}"

    def _copy(self) -> AbstractContextManager[Path]:
        self.version()
        return nullcontext(self.path)


class RemoteFile(File):
    """With `whole_files`, HDF5 is downloaded like any other file rather than read in ranges.

    Ranges cannot be checked against a hash. So where releases share an address, ranges are read
    only from a server that confirms the `version_id`, as S3 does and a plain mirror does not.
    """

    def __init__(
        self,
        client: Client,
        url: str,
        digest: Digest | None = None,
        version_id: str | None = None,
        *,
        whole_files: bool = False,
    ) -> None:
        self.uri, self.digest, self._whole_files = shown(url), digest, whole_files
        query = f"?{urlencode({'versionId': version_id})}" if version_id else ""
        self._transfer, self._version_id = Transfer(client, url + query), version_id

    def version(self) -> tuple[int, str | None]:
        if self._transfer.size is None:
            self._transfer.look()
        return self._transfer.size or 0, self._transfer.mark

    @contextmanager
    def _copy(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="spikelake-") as folder:
            path = Path(folder) / "download"
            with path.open("wb") as file:
                self._transfer.restarted().download(file)
            yield path

    def read_hdf5(self, reader: Reader[Result]) -> Result:
        size, _ = self.version()
        in_doubt = self._version_id not in (None, self._transfer.version_id)
        if not self._whole_files and not (self.digest and (size <= SMALL_FILE or in_doubt)):
            try:
                with open_ranged(self._transfer.restarted()) as (file, arrays):
                    return reader(file, arrays)
            except RangeIgnoredError as error:
                if size > LARGEST_FALLBACK:
                    raise ArchiveError(
                        f"{error}, and the whole file is {size / 1e9:.2f} GB. Use another mirror, "
                        "or allow such downloads with --set whole_files=true."
                    ) from None
        return super().read_hdf5(reader)
