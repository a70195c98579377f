"""The `spikelake` command."""

import gc
import io
import os
import sys

from spikelake.errors import SpikelakeError
from spikelake.interrupt import interruptible

__all__ = ["main"]


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Without `arguments`, this is the program, and the process is its own."""
    if arguments is not None:
        _run(arguments)
        return
    with interruptible():
        # Arrow's own allocator reserves a gigabyte of address space, which `ulimit -v` counts.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        # By default, a fifth of the time that imports take goes to searching them for cycles.
        gc.set_threshold(50_000)
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors=stream.errors)
        _run(sys.argv[1:])
        gc.freeze()  # Nor need they be searched on the way out.


def _run(tokens: list[str]) -> None:
    """An error is a short message, with a status of 2 for the command line's own and else 1."""
    from cyclopts import CycloptsError

    from spikelake.cli.commands import app
    from spikelake.cli.terminal import reader_may_leave, show_error, show_misuse

    if tokens and tokens[0].startswith("--lake"):  # It reads well before the command, too.
        width = 1 if "=" in tokens[0] else 2
        tokens = [*tokens[width:], *tokens[:width]]
    try:
        with reader_may_leave():
            app(tokens, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        show_misuse(error)
        sys.exit(2)
    except (SpikelakeError, OSError) as error:
        show_error(error)
        sys.exit(1)
