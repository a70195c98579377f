"""Who may reach the site, and what a browser may do with its pages."""

import ipaddress
import secrets
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.responses import JSONResponse, RedirectResponse

from spikelake.errors import InputError

SHORTEST_TOKEN = 16
LARGEST_REQUEST = 1 << 20
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "private, no-cache",
}


class Access:
    """Without a token, only this machine, and only under its loopback names.

    Checking the name stops a page elsewhere from pointing a name of its own at this machine.
    """

    def __init__(
        self, host: str = "127.0.0.1", token: str | None = None, names: Sequence[str] = ()
    ) -> None:
        if not token and (outside := [n for n in (host, *names) if not _is_loopback(n)]):
            raise InputError(
                f"Serving as {outside[0]} needs a token. Set SPIKELAKE_TOKEN to a secret of "
                f"{SHORTEST_TOKEN} or more characters, or leave that address out."
            )
        if token and not (len(token) >= SHORTEST_TOKEN and token.isascii()):
            raise InputError(f"The token must have {SHORTEST_TOKEN} or more ASCII characters.")
        self.token = token
        own = () if _is_loopback(host) else (host, socket.gethostname())
        self._names = {name.lower() for name in (*own, *names)}

    async def __call__(
        self, request: Request, onward: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        response = self._stop(request) or await onward(request)
        response.headers.update(HEADERS)
        return response

    def _stop(self, request: Request) -> Response | None:
        headers = request.headers
        if not self._knows(headers.get("host", "")):
            return _refusal(400, "This server has no such name. Add it with --allow-host.")
        elsewhere = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if elsewhere and headers.get("sec-fetch-dest") != "document":
            return _refusal(403, "Another site's page may only link to this one.")
        if (
            "transfer-encoding" in headers
            or int(headers.get("content-length", 0)) > LARGEST_REQUEST
        ):
            return _refusal(413, "A request must give its length, which is at most 1 MB.")
        if not self.token or request.url.path == "/health":
            return None
        cookie = f"spikelake_{request.url.port or 0}"  # Browsers share cookies between ports.
        if request.method == "GET" and self._opens(request.query_params.get("token")):
            # Out of the address bar, where it would travel with every shared link.
            response = RedirectResponse(request.url.remove_query_params("token"), 303)
            response.set_cookie(cookie, self.token, httponly=True, samesite="lax")
            return response
        bearer = headers.get("authorization", "").removeprefix("Bearer ")
        if self._opens(bearer) or self._opens(request.cookies.get(cookie)):
            return None
        return _refusal(401, "Add ?token=TOKEN to the address, or send it as a Bearer token.")

    def _opens(self, given: str | None) -> bool:
        return secrets.compare_digest((given or "").encode(), str(self.token).encode())

    def _knows(self, header: str) -> bool:
        try:
            parts = urlsplit(f"//{header}")
            name, _ = parts.hostname or "", parts.port
        except ValueError:
            return False
        if parts.netloc != header or "@" in header:
            return False
        return _is_loopback(name) or name in self._names or bool(self.token and _address(name))


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(name)
    return None


def _is_loopback(name: str) -> bool:
    address = _address(name)
    return address.is_loopback if address else name == "localhost"


def _refusal(status: int, reason: str) -> Response:
    return JSONResponse({"error": reason}, status)
