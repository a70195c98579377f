"""The bytes of a lake, in a folder or a bucket. Every path is relative to its root."""

import os
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import LocalStore

from spikelake.errors import LakeError, MissingFileError


class Storage:
    """A folder of files that are written once and never changed."""

    advice = "Check the permissions and the free space there."

    def __init__(self, root: str) -> None:
        self.root = root

    def __str__(self) -> str:
        return self.root

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker opens the lake for itself, with its own credentials.
        return open_storage, (self.root,)

    @cached_property
    def objects(self) -> Any:
        return LocalStore(self.root)

    def location(self, path: str) -> str:
        """Return where another program finds this file."""
        return str(Path(self.root, path))

    def local_files(self, paths: Sequence[str]) -> list[str]:
        """Return where DuckDB can read these files."""
        return [f"{self.root}/{path}" for path in paths]

    def has_folder(self, path: str) -> bool:
        return Path(self.root, path).is_dir()

    def make_folder(self, path: str) -> None:
        with self._explained("create", path):
            Path(self.root, path).mkdir(parents=True, exist_ok=True)

    def names(self, folder: str, after: str = "") -> list[str]:
        """List the files of a folder whose names sort after `after`."""
        with self._explained("list", folder), suppress(FileNotFoundError):
            # Not obstore's listing, which asks the disk about each of thousands of files.
            return [name for name in os.listdir(Path(self.root, folder)) if name > after]  # noqa: PTH208
        return []

    def walk(self, folder: str) -> dict[str, tuple[int, float]]:
        """Return the size and time of every file under a folder, unfinished uploads too."""
        found = {}
        with self._explained("list", folder):
            for place, _, names in os.walk(Path(self.root, folder)):
                inside = Path(place).relative_to(self.root).as_posix()
                for name in names:
                    with suppress(FileNotFoundError):  # Another writer's staged file has gone.
                        stat = os.stat(f"{place}/{name}")  # noqa: PTH116
                        found[f"{inside}/{name}".removeprefix("./")] = stat.st_size, stat.st_mtime
        return found

    def read(self, path: str) -> bytes:
        with self._explained("read", path):
            return bytes(self.objects.get(path).bytes())

    def write(self, path: str, data: bytes | memoryview) -> None:
        """Write a whole file, durably, so that no log entry can outlive what it names."""
        with self._explained("write", path):
            self.objects.put(path, data, use_multipart=False)
            with Path(self.root, path).open("r+b") as file:
                os.fsync(file.fileno())

    def create(self, path: str, data: bytes) -> bool:
        """Write a file unless it exists, and say whether this call made it."""
        staged = f"{path}.{unique_name()}.staged"
        self.write(staged, data)
        with self._explained("write", path):
            try:
                self.objects.copy(staged, path, overwrite=False)
            except AlreadyExistsError:
                # Over NFS, a link whose reply was lost is tried again, and finds itself.
                return self.read(path) == data
            finally:
                self.objects.delete(staged)
        return True

    def delete(self, paths: Sequence[str]) -> None:
        for path in paths:
            with self._explained("delete", path):
                Path(self.root, path).unlink(missing_ok=True)
            # A group's folders go with it. A table's stay, since a writer may be about to use one.
            for folder in Path(path).parents:
                if ".zarr" in str(folder):
                    with suppress(OSError):
                        Path(self.root, folder).rmdir()

    @contextmanager
    def _explained(self, verb: str, path: str) -> Iterator[None]:
        try:
            yield
        except (OSError, BaseError) as error:
            raise self.failure(verb, path, error) from None

    def failure(self, verb: str, path: str, error: Exception) -> LakeError:
        if verb == "read" and isinstance(error, FileNotFoundError):
            return MissingFileError(self.location(path))
        cause = str(error).strip().split("\n\n")[0].replace("\n", " ")[:400]
        return LakeError(f"Cannot {verb} {self.location(path)}: {cause}. {self.advice}")


def open_storage(root: str | os.PathLike[str]) -> Storage:
    if "://" in str(root):
        from spikelake.catalog.bucket import Bucket

        return Bucket(str(root))
    folder = str(Path(root).expanduser().absolute())
    if re.search("[\udc80-\udcff]", folder):  # Bytes that Python could not decode stop DuckDB.
        raise LakeError(
            f"{folder!a} is not in this locale's encoding. Rename it, or set PYTHONUTF8=1."
        )
    return Storage(folder)


def unique_name() -> str:
    return uuid.uuid4().hex
