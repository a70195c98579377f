"""The bytes of a lake. Every path is relative to its root."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import LocalStore

from spikelake.errors import LakeError


class Storage:
    """A folder of files that are written once and never changed."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(root).expanduser().absolute()

    def __str__(self) -> str:
        return str(self.root)

    @cached_property
    def objects(self) -> LocalStore:
        return LocalStore(self.root)

    def location(self, path: str) -> str:
        """Return where another program finds this file."""
        return str(self.root / path)

    def has_folder(self, path: str) -> bool:
        return (self.root / path).is_dir()

    def make_folder(self, path: str) -> None:
        with self._explained("create", path):
            (self.root / path).mkdir(parents=True, exist_ok=True)

    def names(self, folder: str) -> list[str]:
        with self._explained("list", folder):
            found = self.objects.list(folder).collect()
        return [entry["path"].rpartition("/")[2] for entry in found]

    def read(self, path: str) -> bytes:
        with self._explained("read", path):
            return bytes(self.objects.get(path).bytes())

    def write(self, path: str, data: bytes | memoryview) -> None:
        """Write a whole file, durably, so that no log entry can outlive what it names."""
        with self._explained("write", path):
            self.objects.put(path, data, use_multipart=False)
            with (self.root / path).open("r+b") as file:
                os.fsync(file.fileno())

    def create(self, path: str, data: bytes) -> bool:
        """Write a file unless it exists, and say whether this call made it."""
        staged = f"{path}.{unique_name()}.staged"
        self.write(staged, data)
        with self._explained("write", path):
            try:
                self.objects.copy(staged, path, overwrite=False)
            except AlreadyExistsError:
                return False
            finally:
                self.objects.delete(staged)
        return True

    @contextmanager
    def _explained(self, verb: str, path: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise missing_file(self.location(path)) from None
        except (OSError, BaseError) as error:
            cause = str(error).splitlines()[0]
            raise LakeError(
                f"Cannot {verb} {self.location(path)}: {cause}. "
                "Check the permissions and the free space there."
            ) from None


def unique_name() -> str:
    return uuid.uuid4().hex


def missing_file(location: str) -> LakeError:
    return LakeError(f"{location} is missing from the lake. Restore it from a backup.")
