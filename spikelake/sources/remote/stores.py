"""Where an archive's files lie: a bucket or mirror over HTTP, or a folder."""

import gzip
from abc import ABC, abstractmethod
from pathlib import Path, PurePosixPath
from urllib.parse import quote, urlencode
from urllib.request import url2pathname
from xml.etree import ElementTree

from spikelake.errors import InputError
from spikelake.sources.format import naming
from spikelake.sources.remote.client import (
    ArchiveError,
    Client,
    MissingError,
    root_address,
    shown,
    shown_place,
)
from spikelake.sources.remote.files import Digest, File, LocalFile, RemoteFile


class Store(ABC):
    """Files by key, which is a relative path with forward slashes."""

    uri: str

    @abstractmethod
    def file(self, key: str, digest: Digest | None = None, version_id: str | None = None) -> File:
        """Name a file, without asking whether it is there."""

    @abstractmethod
    def read(self, key: str) -> bytes:
        """Return the whole of a small file."""

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """Return the names of the files under a key that is empty or ends in a slash."""


def open_store(origin: str, client: Client, *, whole_files: bool = False) -> Store:
    if origin.lower().startswith(("http://", "https://")):
        return Bucket(origin, client, whole_files)
    path = url2pathname(origin.removeprefix("file:")) if origin.startswith("file:///") else origin
    folder = Path(path).expanduser()
    if not folder.is_dir():
        raise InputError(
            f"{shown_place(origin)} is neither a folder nor an http(s) address. Check --from."
        )
    return Folder(folder.resolve())


class Bucket(Store):
    def __init__(self, url: str, client: Client, whole_files: bool) -> None:
        self._url, self._client, self._whole_files = root_address(url), client, whole_files
        self.uri = shown(self._url)

    def file(self, key: str, digest: Digest | None = None, version_id: str | None = None) -> File:
        url = self._address(key)
        return RemoteFile(self._client, url, digest, version_id, whole_files=self._whole_files)

    def read(self, key: str) -> bytes:
        return self._client.get(self._address(key))

    def names(self, folder: str) -> list[str]:
        query, names = {"list-type": "2", "prefix": folder}, list[str]()
        while True:
            try:
                page = ElementTree.fromstring(self._client.get(f"{self._url}/?{urlencode(query)}"))
            except ElementTree.ParseError:
                raise MissingError(f"{self.uri} does not list its files as S3 does.") from None
            keys = page.iterfind("{*}Contents/{*}Key")
            names += [str(key.text).removeprefix(folder) for key in keys]
            token = page.findtext("{*}NextContinuationToken")
            if not token or token == query.get("continuation-token"):
                return names
            query["continuation-token"] = token

    def _address(self, key: str) -> str:
        return f"{self._url}/{quote(_checked(key))}"


class Folder(Store):
    def __init__(self, root: Path) -> None:
        self.root, self.uri = root, str(root)

    def file(self, key: str, digest: Digest | None = None, version_id: str | None = None) -> File:
        return LocalFile(self.root / _checked(key), digest)

    def read(self, key: str) -> bytes:
        path = self.root / _checked(key)
        packed = path.with_name(f"{path.name}.gz")
        with naming(path):
            if path.is_file():
                return path.read_bytes()
            if packed.is_file():
                return gzip.decompress(packed.read_bytes())
        raise MissingError(f"{path}: there is no such file.")

    def names(self, folder: str) -> list[str]:
        return [path.name for path in (self.root / folder).glob("*")]


def _checked(key: str) -> str:
    """Keys come from the archive's own tables, and may not lead out of it."""
    if key.startswith("/") or ".." in PurePosixPath(key).parts or set(key) & set("\\:"):
        raise ArchiveError(f"The archive names a file outside itself, {key!r}. Use another mirror.")
    return key
