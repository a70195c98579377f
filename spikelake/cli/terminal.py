"""What people see: results on standard output; progress, notes and errors on standard error."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from textwrap import fill
from typing import Any

from cyclopts import CycloptsError, UnknownCommandError, UnknownOptionError, UnusedCliTokensError

from spikelake.errors import NotFoundError
from spikelake.report import Advance, IncompleteError, Report, show_progress

GAP = "   "


def perform(work: Callable[[], Report]) -> None:
    """Do a command's work under progress bars, and show its report."""
    with show_progress(_bar):
        report = work()
    _show_report(report)


def show_error(error: Exception) -> None:
    if isinstance(error, IncompleteError):
        _show_report(error.report)
    message = str(error)
    if isinstance(error, OSError) and error.filename:
        message = f"{error.filename}: {error.strerror}."
    print(f"Error: {message}", file=sys.stderr)


def show_misuse(error: CycloptsError) -> None:
    """Explain a slip in the command line, with the choices."""
    command = " ".join(["spikelake", *(error.command_chain or ())])
    found: object = error
    if isinstance(error, UnknownOptionError):
        options = [own.name for own in error.argument_collection if own.name.startswith("--")]
        typed = (error.token.keyword or error.token.value).partition("=")[0]
        found = NotFoundError("option", typed, options)
    elif isinstance(error, UnknownCommandError) and error.app and error.unused_tokens:
        commands = [name for name in error.app if not name.startswith("-")]
        found = NotFoundError("command", error.unused_tokens[0], commands)
    elif isinstance(error, UnusedCliTokensError):
        extra = " ".join(error.unused_tokens or ())
        found = f"{extra!r} is left over. Put quotes around SQL, and around a path with spaces."
    print(f"Error: {found}\nSee `{command} --help`.", file=sys.stderr)


def show_frame(frame: Any) -> None:
    """Print a table. On a terminal, the last column wraps within its own width."""
    columns = []
    for name, values in frame.items():
        whole = values.dtype.kind == "i"
        cells = [name, *(values.map("{:,}".format) if whole else values.astype("str").fillna(""))]
        width = max(map(len, cells))
        columns.append([cell.rjust(width) if whole else cell.ljust(width) for cell in cells])
    heading, *lines = map(GAP.join, zip(*columns, strict=True))
    screen = shutil.get_terminal_size().columns if sys.stdout.isatty() else len(heading)
    print(heading.rstrip(), "─" * min(len(heading), screen), sep="\n")
    margin = " " * min(len(heading) - width, screen * 2 // 3)
    for line in map(str.rstrip, lines):
        print(line if len(line) <= screen else fill(line, screen, subsequent_indent=margin))


@contextmanager
def reader_may_leave() -> Iterator[None]:
    """A reader that has all it wants, such as `head`, is no fault."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _show_report(report: Report) -> None:
    for note in report.notes:
        print(note, file=sys.stderr)
    with reader_may_leave():
        for result in report.results:
            print(result)


@contextmanager
def _bar(description: str, total: int) -> Iterator[Advance]:
    if not total or not sys.stderr.isatty():
        if total:
            print(f"{description} ({total:,})", file=sys.stderr)
        yield lambda: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True)) as bar:
        bar.console.show_cursor()  # A program that ends abruptly could not bring it back.
        task = bar.add_task(escape(description), total=total)
        yield lambda: bar.advance(task)
