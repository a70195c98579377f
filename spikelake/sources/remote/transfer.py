"""The bytes of one version of one file on a server."""

import re
import threading
from collections.abc import Callable
from functools import partial
from typing import IO

import httpx

from spikelake.sources.remote.client import (
    ArchiveError,
    Client,
    Interrupted,
    RefusedError,
    TransientError,
    shown,
)

Write = Callable[[int, bytes], object]


class RangeIgnoredError(ArchiveError):
    """The server sends whole files, whatever part is asked for."""


class Transfer:
    """Reads ranges, from any thread. Every answer must show the size and mark of the first."""

    def __init__(self, client: Client, url: str) -> None:
        self._client, self._url, self._link = client, url, url
        self.size: int | None = None
        self.mark: str | None = None
        self.version_id: str | None = None
        self._lock, self._abandoned = threading.Lock(), threading.Event()

    def look(self) -> None:
        """Learn the size and the mark, which is the ETag or else the time of the last change."""

        def attempt() -> None:
            try:
                with self._client.request("HEAD", self._url) as response:
                    self._pin(response)
                    response.read()
            except RefusedError:  # A link is often signed for GET alone.
                with self._client.request("GET", self._url, {"Range": "bytes=0-0"}) as response:
                    self._pin(response)

        self._client.persist(self._url, attempt)

    def restarted(self) -> "Transfer":
        """Return a transfer of the same version, in place of one that was abandoned."""
        fresh = Transfer(self._client, self._url)
        fresh.size, fresh.mark = self.size, self.mark
        return fresh

    def abandon(self) -> None:
        """Make the reads on other threads give up."""
        self._abandoned.set()

    def read_into(self, start: int, out: memoryview) -> int:
        """Fill `out` from byte `start`, and return the count, which is less only at the end."""

        def write(position: int, chunk: bytes) -> None:
            out[position - start : position - start + len(chunk)] = chunk

        return self._copy(start, start + len(out), write) - start

    def download(self, file: IO[bytes]) -> None:
        def write(position: int, chunk: bytes) -> None:
            file.seek(position)
            file.write(chunk)

        self._copy(0, None, write)

    def _copy(self, start: int, stop: int | None, write: Write) -> int:
        """Copy up to `stop`, or all. A broken answer is resumed; retries count only vain ones."""
        position = start
        while not self._has_reached(position, stop):
            attempt = partial(self._attempt, position, stop, write)
            position = self._client.persist(self._url, attempt, self._abandoned)
        return position

    def _has_reached(self, position: int, stop: int | None) -> bool:
        return any(end is not None and position >= end for end in (stop, self.size))

    def _attempt(self, start: int, stop: int | None, write: Write) -> int:
        link, position = self._link, start
        wanted = {"Range": f"bytes={start}-{'' if stop is None else stop - 1}"}
        try:
            with self._client.request("GET", link, wanted) as response:
                self._link = str(response.url)
                position = self._first_byte(response, start, whole=stop is None)
                for chunk in response.iter_raw():
                    if self._abandoned.is_set():
                        raise ArchiveError(f"{shown(self._url)}: the transfer was abandoned.")
                    chunk = chunk if stop is None else chunk[: stop - position]
                    write(position, chunk)
                    position += len(chunk)
        except RefusedError as refusal:
            if link == self._url == self._link:
                raise
            # Signed links lapse, and the first address gives a new one.
            self._link = self._url if self._link == link else self._link
            if link == self._url:
                raise Interrupted(str(refusal)) from None
            return self._attempt(start, stop, write)
        except Interrupted:
            if position <= start:
                raise
        if position <= start and not self._has_reached(position, stop):
            raise Interrupted("the server sent too few bytes")
        return position

    def _first_byte(self, response: httpx.Response, start: int, *, whole: bool) -> int:
        self._pin(response)
        if response.status_code == httpx.codes.OK:
            if whole:
                return 0
            raise RangeIgnoredError(f"{shown(self._url)}: the server ignores byte ranges")
        if not response.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
            raise Interrupted("the server sent another range than was asked for")
        return start

    def _pin(self, response: httpx.Response) -> None:
        headers = response.headers
        total = re.search(r"/(\d+)$", headers.get("Content-Range", ""))
        length = headers.get("Content-Length") if response.status_code == httpx.codes.OK else None
        if not (size := total[1] if total else length):
            raise RefusedError(
                f"{shown(self._url)}: the server does not tell the file's size, so a short copy "
                "could not be noticed. Use another mirror."
            )
        found = int(size), headers.get("ETag") or headers.get("Last-Modified")
        with self._lock:
            if self.size is None:
                self.size, self.mark = found
                self.version_id = headers.get("x-amz-version-id")
        if found != (self.size, self.mark):
            raise TransientError(
                f"{shown(self._url)}: the file changed while it was being read. Pull again."
            )
