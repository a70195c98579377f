import subprocess
import sys

# The first to be registered is the last to run.
PROGRAM = """
import atexit, socket
atexit.register(lambda: print("listening:", socket.socket().connect_ex(("127.0.0.1", port)) == 0))

import httpx
from spikelake.flows.prefect_server import reporting, settings

with reporting():
    port = httpx.URL(settings.get_current_settings().api.url).port
"""


def test_the_embedded_server_stops_before_python_does():
    # Left running, it now and then turns the exit of a finished run into a segmentation fault.
    ended = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, encoding="utf-8")
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "listening: False\n", "")
