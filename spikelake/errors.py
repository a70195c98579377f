"""Errors that are written for the user: what was found, where, and what to do."""

from collections.abc import Iterable

MOST_CHOICES = 30


class SpikelakeError(Exception):
    """The base of every error that spikelake raises on purpose."""


class InputError(SpikelakeError, ValueError):
    """A file, option or query cannot be used as given."""


class NotFoundError(SpikelakeError, LookupError):
    """A name that the lake or the package does not know."""

    def __init__(self, kind: str, name: object, choices: Iterable[str], advice: str = "") -> None:
        from difflib import get_close_matches

        known = sorted(choices)
        folded = {choice.casefold(): choice for choice in known}
        close = get_close_matches(str(name).casefold(), folded, n=1)
        parts = [f"There is no {kind} {name!r}."]
        if close:
            parts.append(f"Did you mean {folded[close[0]]!r}?")
        if not known:
            parts.append("There are none yet.")
        elif not close or len(known) <= MOST_CHOICES:
            parts.append(f"Choices: {some(known, MOST_CHOICES)}.")
        super().__init__(" ".join([*parts, advice]).strip())


class LakeError(SpikelakeError):
    """The lake cannot be read or written."""


class DamagedFileError(LakeError):
    """One of the lake's files is not what was written."""

    fault = "is damaged"

    def __str__(self) -> str:
        return f"{self.args[0]} {self.fault}. `spikelake verify` says how to rebuild it."


class MissingFileError(DamagedFileError):
    fault = "is missing from the lake"


class NotApplicable(Exception):
    """A session lacks what a feature needs. The reason is stored, and it is not retried."""


def some(items: Iterable[object], limit: int = 5) -> str:
    """List the first few items and count the rest.

    >>> some(range(7), 3)
    '0, 1, 2 and 4 more'
    """
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def counted(number: int, noun: str) -> str:
    """Put a number before its noun.

    >>> counted(1, "unit"), counted(1200, "unit")
    ('1 unit', '1,200 units')
    """
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def spelled_size(count: int) -> str:
    """Write a size in decimal units.

    >>> spelled_size(2_600_000_000), spelled_size(154_496)
    ('2.6 GB', '154.5 kB')
    """
    power = min((len(str(count)) - 1) // 3, 4)
    return f"{count / 1000**power:.1f} {'kMGT'[power - 1]}B" if power else f"{count} B"
