"""Ctrl-C ends the program at once and quietly, whatever it is doing.

Libraries turn an interrupt into errors of their own or swallow it, and Python would wait for each
thread to finish its work. Commits are atomic, so there is no need to.
"""

import atexit
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

STATUS = 130
GRACE_SECONDS = 5
"""How long the program may take to remove unfinished files and to tell Prefect."""


@contextmanager
def interruptible() -> Iterator[None]:
    pressed = threading.Event()

    def interrupt(*_: object) -> NoReturn:
        if pressed.is_set():
            os._exit(STATUS)
        pressed.set()
        os.write(2, b"\nInterrupted. The lake keeps what was finished.\n")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # What follows is only libraries' alarm.
        threading.Timer(GRACE_SECONDS, os._exit, [STATUS]).start()
        raise KeyboardInterrupt

    # A job that was started to ignore Ctrl-C, as in the background of a script, goes on doing so.
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        if pressed.is_set():
            atexit._run_exitfuncs()
            os._exit(STATUS)
