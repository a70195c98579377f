"""Real programs on loopback, for as long as a test needs them."""

import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

import httpx
import psutil


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [own.getsockname()[1] for own in sockets]


@contextmanager
def started(command, log, **variables):
    """Run a program beside its log file, and end it and its children afterwards."""
    with (
        log.open("w") as output,
        subprocess.Popen(
            list(map(str, command)),
            stdout=output,
            stderr=output,
            cwd=log.parent,
            env={**os.environ, **variables},
            start_new_session=True,
            # A shell starts background jobs, such as a test run, with Ctrl-C ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process,
    ):
        process.log = log
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_until(condition, process, seconds=240, pause=0.1):
    """Return the first true value of a condition, for which a program must stay alive."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert process.poll() is None and time.monotonic() < deadline, process.log.read_text()
        time.sleep(pause)
    return result


def interrupt(process):
    """Send Ctrl-C to a program alone, check that none of its children is left, and return its status."""
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGINT)
    status = process.wait(60)
    with suppress(psutil.NoSuchProcess):
        assert all(
            child.status() == psutil.STATUS_ZOMBIE for child in children if child.is_running()
        )
    return status


def answers(address):
    with suppress(httpx.TransportError):
        return httpx.get(address, trust_env=False) is not None
