"""Running the site."""

import socket
from collections.abc import Sequence

import uvicorn

from spikelake.errors import InputError
from spikelake.lake import Lake
from spikelake.web.access import Access
from spikelake.web.queries import Limits
from spikelake.web.site import create_site

DEFAULT_LIMITS = Limits()


class Server:
    """A site that holds its port from the start. Port 0 takes any free one."""

    def __init__(
        self,
        lake: Lake,
        *,
        host: str = "127.0.0.1",
        port: int = 8000,
        token: str | None = None,
        allow_hosts: Sequence[str] = (),
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        site = create_site(lake, Access(host, token, allow_hosts), limits)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family)
        except (OSError, OverflowError) as error:
            cause = str(error).split(" (while")[0]
            raise InputError(f"Cannot serve on {host}:{port}: {cause}. Try --port 0.") from None
        # Connections inherit this. Without it, a page's body waits 40 ms behind its headers.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        name = socket.gethostname() if host in ("0.0.0.0", "::") else host
        self.url = f"http://{f'[{name}]' if ':' in name else name}:{self._socket.getsockname()[1]}"
        config = uvicorn.Config(site, log_level="warning", ws="none", timeout_graceful_shutdown=2)
        self._uvicorn = uvicorn.Server(config)

    def run(self) -> None:
        """Serve until Ctrl-C, or until another thread calls `stop`."""
        with self._socket:
            self._uvicorn.run([self._socket])

    def stop(self) -> None:
        self._uvicorn.should_exit = True
