"""The explorer, served by the real command."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from benchmarks.timing import SPIKELAKE


@contextmanager
def served(lake: str) -> Iterator[httpx.Client]:
    command = [*SPIKELAKE, "serve", "--port", "0", "--lake", lake]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            [url] = re.findall(r"http://\S+", server.stdout.readline())
            with httpx.Client(base_url=url, timeout=300, trust_env=False) as client:
                yield client
        finally:
            server.terminate()
