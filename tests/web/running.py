"""A real server on loopback, and text that would do harm anywhere that it is not kept as text."""

import threading
from contextlib import contextmanager

import httpx

from spikelake.web.server import Server

NASTY = "=1+1 <img src=x onerror=alert(1)>\"'&$\\nope$"


@contextmanager
def serving(lake, **options):
    server = Server(lake, port=0, **options)
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        with httpx.Client(base_url=server.url, timeout=120, trust_env=False) as client:
            yield client
    finally:
        server.stop()
        thread.join()


def ask(client, sql, **more):
    return client.post("/api/sql", json={"sql": sql, **more})
