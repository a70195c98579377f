"""Ctrl-C ends a program at once and quietly, whatever it is doing.

Libraries turn an interrupt into errors of their own or swallow it, and Python would wait for each
thread to finish its work. Commits are atomic, so there is no need to.
"""

import atexit
import os
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

STATUS = 130
GRACE_SECONDS = 5
"""How long the program may take to remove unfinished files and to tell Prefect."""
_scratch: list[os.PathLike[str]] = []


@contextmanager
def interruptible() -> Iterator[None]:
    """Run the whole of a program inside this. A second Ctrl-C cuts the grace short."""
    pressed = threading.Event()

    def interrupt(*_: object) -> NoReturn:
        if pressed.is_set():
            _leave()
        pressed.set()
        os.write(2, b"\nInterrupted. The lake keeps what was finished.\n")
        leave_within(GRACE_SECONDS)
        raise KeyboardInterrupt

    # A job that was started to ignore Ctrl-C, as in the background of a script, goes on doing so.
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        if pressed.is_set():
            _leave()


def leave_within(seconds: float) -> None:
    """End this process and its children by then. All that it would print meanwhile is libraries' alarm."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    timer = threading.Timer(seconds, _leave)
    timer.daemon = True
    timer.start()


def remove_at_exit(folder: os.PathLike[str]) -> None:
    _scratch.append(folder)


@atexit.register
def _remove_scratch() -> None:
    for folder in _scratch:
        shutil.rmtree(folder, ignore_errors=True)


def _leave() -> NoReturn:
    import psutil

    children = psutil.Process().children(recursive=True)
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for child in children:
            with suppress(psutil.Error):
                end(child)
        _, children = psutil.wait_procs(children, timeout=1)
    _remove_scratch()
    os._exit(STATUS)
