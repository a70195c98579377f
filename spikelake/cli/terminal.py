"""What people see: results on standard output; progress, notes and errors on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from cyclopts import CycloptsError, UnknownCommandError, UnknownOptionError

from spikelake.errors import NotFoundError
from spikelake.report import Advance, IncompleteError, Report, show_progress


def perform(work: Callable[[], Report]) -> None:
    """Do a command's work under progress bars, and show its report."""
    show_progress(_bar)
    _show_report(work())


def show_error(error: Exception) -> None:
    if isinstance(error, IncompleteError):
        _show_report(error.report)
    print(f"Error: {error}", file=sys.stderr)


def show_misuse(error: CycloptsError) -> None:
    """Explain a slip in the command line, with the choices."""
    command = " ".join(["spikelake", *(error.command_chain or ())])
    found: Exception = error
    if isinstance(error, UnknownOptionError):
        options = [own.name for own in error.argument_collection if own.name.startswith("--")]
        typed = (error.token.keyword or error.token.value).partition("=")[0]
        found = NotFoundError("option", typed, options)
    elif isinstance(error, UnknownCommandError) and error.app and error.unused_tokens:
        commands = [name for name in error.app if not name.startswith("-")]
        found = NotFoundError("command", error.unused_tokens[0], commands)
    print(f"Error: {found}\nSee `{command} --help`.", file=sys.stderr)


def show_frame(frame: Any) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name, values in frame.items():
        table.add_column(
            Text(name), justify="right" if values.dtype.kind == "i" else "left", overflow="fold"
        )
    for row in frame.astype(object).where(frame.notna(), "").itertuples(index=False):
        table.add_row(*(Text(f"{cell:,}" if isinstance(cell, int) else str(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)


def _show_report(report: Report) -> None:
    for note in report.notes:
        print(note, file=sys.stderr)
    for result in report.results:
        print(result, flush=True)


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
