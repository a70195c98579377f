"""The `spikelake` command."""

import os
import sys

from spikelake.cli import celltype, keeping, web  # noqa: F401 (each adds its commands)
from spikelake.cli.commands import app
from spikelake.cli.terminal import show_error
from spikelake.errors import SpikelakeError

__all__ = ["main"]


def main(arguments: list[str] | None = None) -> None:
    """Run a command. An error is a short message and a status of 1, without a traceback."""
    # Arrow's own allocator reserves a gigabyte of address space, which `ulimit -v` counts.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    tokens = sys.argv[1:] if arguments is None else arguments
    if tokens and tokens[0].startswith("--lake"):  # It reads well before the command, too.
        width = 1 if "=" in tokens[0] else 2
        tokens = [*tokens[width:], *tokens[:width]]
    try:
        app(tokens)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (SpikelakeError, OSError) as error:
        show_error(error)
        sys.exit(1)
    except KeyboardInterrupt:
        print("Interrupted. The last commit is whole; run again to go on.", file=sys.stderr)
        sys.exit(130)
