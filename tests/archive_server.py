"""A bucket on loopback, which behaves as S3 does or as badly as it is told to."""

import json
import re
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

CHUNK = 1 << 18


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    range: tuple[int, int | None] | None
    sent: int = 0


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)

    @classmethod
    def json(cls, value):
        return cls(body=json.dumps(value).encode())


class ArchiveServer(ThreadingHTTPServer):
    """Serves `root`, with `replaced` keys taken from other files.

    `intercept` sees each request first. It returns None, a `Reply`, or a fault: "drop" (no
    answer), "cut" (half the body, then a closed connection), "stall", "short" (a whole answer
    with half the range) or "ignore range". `bandwidth`, in bytes a second, is shared by all.
    Without `versioned`, it is a plain mirror, which has only the newest version of each file.
    """

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, root, *, latency=0.0, bandwidth=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.latency, self.bandwidth = Path(root), latency, bandwidth
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.versioned = True
        self.replaced: dict[str, Path] = {}
        self.intercept: Callable[[Request], object] = lambda request: None
        self.requests: list[Request] = []
        self.closing, self._lock, self._free_at = threading.Event(), threading.Lock(), 0.0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *details):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, address)

    def sent(self, part=""):
        """Return the bytes of the bodies served for paths that contain `part`."""
        return sum(request.sent for request in self.requests if part in request.path)

    def wait_for_link(self, size):
        if self.bandwidth:
            with self._lock:
                # A sleep that overran is made up for, or one stream would get less than its due.
                begun = max(self._free_at, time.monotonic() - 0.02)
                self._free_at = due = begun + size / self.bandwidth
            time.sleep(max(0, due - time.monotonic()))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *details):
        pass

    def do_GET(self):
        address = urlsplit(self.path)
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        span = wanted and (int(wanted[1]), int(wanted[2]) + 1 if wanted[2] else None)
        request = Request(self.command, unquote(address.path), dict(parse_qsl(address.query)), span)
        self.server.requests.append(request)
        time.sleep(self.server.latency)
        action = self.server.intercept(request)
        if action == "drop":
            self.close_connection = True
        elif isinstance(action, Reply):
            self._reply(action)
        elif "list-type" in request.query:
            self._reply(self._listing(request.query))
        elif (path := self._path(request)).is_file():
            self._send_file(path, request, action)
        else:
            self._reply(Reply(404))

    do_HEAD = do_GET

    def _path(self, request):
        key, root = request.path.lstrip("/"), self.server.root
        old = root / "_old-versions" / request.query.get("versionId", "none") / key
        kept = self.server.versioned and old.exists()
        return self.server.replaced.get(key) or (old if kept else root / key)

    def _listing(self, query):
        """List one key a page, so that a client must follow the tokens."""
        names = sorted(path.name for path in (self.server.root / query["prefix"]).glob("*"))
        page = int(query.get("continuation-token", 0))
        parts = [f"<Contents><Key>{query['prefix']}{n}</Key></Contents>" for n in names[page:][:1]]
        if page + 1 < len(names):
            parts.append(f"<NextContinuationToken>{page + 1}</NextContinuationToken>")
        namespace = "http://s3.amazonaws.com/doc/2006-03-01/"
        text = f'<ListBucketResult xmlns="{namespace}">{"".join(parts)}</ListBucketResult>'
        return Reply(body=text.encode())

    def _start(self, status, length, headers):
        self.send_response(status)
        for name, value in {"Content-Length": length, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _reply(self, reply):
        self._start(reply.status, len(reply.body), reply.headers)
        if self.command == "GET":
            self.wfile.write(reply.body)

    def _send_file(self, path, request, fault):
        size, headers = path.stat().st_size, {"ETag": f'"{path.stat().st_mtime_ns}"'}
        ranged = request.range and fault != "ignore range"
        start, stop = request.range if ranged else (0, size)
        stop = min(stop or size, size)
        if ranged and start >= size:
            return self._reply(Reply(416, headers={**headers, "Content-Range": f"bytes */{size}"}))
        half = (start + stop + 1) // 2
        if ranged:
            stop = half if fault == "short" else stop
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
        if fault in ("cut", "stall"):
            # Half of one byte is a whole answer, after which a client would reuse the connection.
            headers["Connection"] = "close"
        if self.server.versioned and "versionId" in request.query:
            headers["x-amz-version-id"] = request.query["versionId"]
        self._start(206 if ranged else 200, stop - start, headers)
        if self.command == "HEAD":
            return
        if fault in ("cut", "stall"):
            stop = half if fault == "cut" else start
        with path.open("rb") as file:
            file.seek(start)
            while chunk := file.read(min(CHUNK, stop - file.tell())):
                self.server.wait_for_link(len(chunk))
                request.sent += len(chunk)
                self.wfile.write(chunk)
        if fault == "stall":
            self.server.closing.wait(10)
