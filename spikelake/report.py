"""How work tells its caller what it did, and how far it has come."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field

from spikelake.errors import SpikelakeError, counted


@dataclass
class Report:
    """What a command did, in sentences.

    Attributes
    ----------
    results
        What was done or found to be up to date.
    notes
        What was repaired, assumed, replaced or skipped.
    failures
        Inputs that could not be used. The others were published.
    """

    results: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def include(self, other: "Report") -> None:
        self.results += other.results
        self.notes += other.notes
        self.failures += other.failures

    def checked(self) -> "Report":
        """Return the report, or raise it if an input failed."""
        if self.failures:
            raise IncompleteError(self)
        return self

    def __repr__(self) -> str:
        return "\n".join([*self.notes, *self.results, *self.failures])


class IncompleteError(SpikelakeError):
    """Some inputs failed. The rest were published, as `report` says."""

    def __init__(self, report: Report) -> None:
        heading = f"{counted(len(report.failures), 'input')} failed:"
        super().__init__("\n  ".join([heading, *report.failures]))
        self.report = report


Advance = Callable[[], None]
Display = Callable[[str, int], AbstractContextManager[Advance]]


@contextmanager
def _silent(description: str, total: int) -> Iterator[Advance]:
    yield lambda: None


_display: Display = _silent


@contextmanager
def show_progress(display: Display) -> Iterator[None]:
    """Have `display` draw all progress within this, on any thread. Otherwise nothing is drawn."""
    global _display
    before, _display = _display, display
    try:
        yield
    finally:
        _display = before


def progress(description: str, total: int) -> AbstractContextManager[Advance]:
    """Open a task of `total` steps. Call what it yields after each, from any thread."""
    return _display(description, total)
