"""HTTP that outlasts a server's bad moments, and says clearly when it cannot."""

import json
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import httpx

from spikelake.errors import InputError, SpikelakeError, counted
from spikelake.version import __version__

Result = TypeVar("Result")
CONNECTIONS = 24
LONGEST_WAIT = 60.0
# A user and password, also after a mistyped scheme or none, and with a slash left unescaped.
LOGIN = re.compile(r"^((?:[\w+.-]+:/+)?+)(?:[^/?#]*@|[^/:\[]*:(?!\d*/)[^@]*@)")


class ArchiveError(SpikelakeError):
    """An archive did not give what was asked for."""


class MissingError(ArchiveError):
    """There is no such file."""


class RefusedError(ArchiveError):
    """The server will not give the file. A signed link may have lapsed."""


class ForbiddenError(RefusedError):
    """A 403, which is also how a bucket that may not be listed says that a key is absent."""


class TransientError(ArchiveError):
    """A fault that may be gone at the next try."""


class Interrupted(Exception):
    """One request failed in a way that is worth repeating, perhaps after the server's `wait`."""

    def __init__(self, cause: str, wait: float = 0.0) -> None:
        super().__init__(cause)
        self.wait = wait


def shown(url: str) -> str:
    """Return an address without its password or signature, fit to print and to store.

    >>> shown("https://ann:secret@example.org/a.nwb?signature=1")
    'https://example.org/a.nwb'
    >>> shown("ann:sec/ret@example.org?signature=1"), shown("http://example.org:80/a@1")
    ('example.org', 'http://example.org:80/a@1')
    """
    return re.split("[?#]", LOGIN.sub(r"\1", url.strip()))[0]


def shown_place(origin: str) -> str:
    """Like `shown`, for what may as well be a path."""
    return shown(origin) if re.search(r":/|:.*@|\?.*=", origin) else origin


def root_address(origin: str) -> str:
    """Return an address to which a path can be added."""
    if set(origin) & set("?#"):
        raise InputError(
            f"--from takes an address without `?` or `#`, such as {shown(origin)}. "
            "Give any login as user:password@host, percent-encoded."
        )
    return origin.rstrip("/")


class Client:
    """A pool of connections. A request is repeated `retries` times, each after twice the delay."""

    def __init__(self, timeout: float, retries: int, retry_delay: float) -> None:
        self.retries, self.retry_delay = retries, retry_delay
        self._http = httpx.Client(
            timeout=httpx.Timeout(timeout, pool=None),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=CONNECTIONS),
            # Byte ranges count the file's own bytes, not a compressed copy's.
            headers={"User-Agent": f"spikelake/{__version__}", "Accept-Encoding": "identity"},
            follow_redirects=True,
        )

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def request(
        self, method: str, url: str, headers: dict[str, str] | None = None
    ) -> Iterator[httpx.Response]:
        """Make one request, and yield the response before its body is read."""
        try:
            with self._http.stream(method, url, headers=headers) as response:
                _check(response, url)
                yield response
        except (httpx.UnsupportedProtocol, httpx.InvalidURL):
            # The library's own message may quote a part of the password.
            raise InputError(f"{shown(url)} is not a well-formed http(s) address.") from None
        except httpx.TimeoutException:
            raise Interrupted("the server stalled") from None
        except httpx.ConnectError as error:
            raise Interrupted(f"no connection could be made ({error})") from None
        except httpx.RequestError as error:
            raise Interrupted(f"the transfer broke off ({error})") from None

    def persist(
        self, url: str, attempt: Callable[[], Result], stop: threading.Event | None = None
    ) -> Result:
        """Call `attempt` until it is not interrupted, the retries are spent or `stop` is set."""
        stop, failures = stop or threading.Event(), 0
        while True:
            try:
                return attempt()
            except Interrupted as cause:
                wait = min(max(cause.wait, self.retry_delay * 2**failures), LONGEST_WAIT)
                failures += 1
                if failures > self.retries or stop.wait(wait):
                    raise TransientError(
                        f"{shown(url)}: {cause}, after {counted(failures, 'attempt')}. "
                        "Pull again later to go on from here."
                    ) from None

    def get(self, url: str) -> bytes:
        def attempt() -> bytes:
            with self.request("GET", url) as response:
                return response.read()

        return self.persist(url, attempt)

    def get_json(self, url: str) -> Any:
        return parse_json(self.get(url), shown(url))


def parse_json(data: bytes, source: str) -> Any:
    try:
        return json.loads(data)
    except ValueError:
        raise ArchiveError(f"{source} is not JSON. Check the address given to --from.") from None


def _check(response: httpx.Response, url: str) -> None:
    status = response.status_code
    if response.is_success or status == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
        return
    answer = f"the server answered {status} {response.reason_phrase}".strip()
    if status in (408, 429, 500, 502, 503, 504):
        wait = response.headers.get("Retry-After", "")
        raise Interrupted(answer, float(wait) if wait.isdecimal() else 0.0)
    if status in (404, 410):
        raise MissingError(f"{shown(url)}: {answer}.")
    refusal = ForbiddenError if status == 403 else RefusedError
    raise refusal(f"{shown(url)}: {answer}. Check that the data are public.")
