"""Writing a file for someone else's program: whole or not at all, and safe to open."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from spikelake.catalog.storage import unique_name
from spikelake.errors import InputError

FORMULA_START = r"^[-+=@\t\r]"
SIGNED_NUMBER = r"[-+]([0-9.]*([eE][-+]?[0-9]+)?|inf)"


def inert(text: str | None) -> str | None:
    """Put an apostrophe before text that a spreadsheet would run as a formula.

    >>> inert("=1+1"), inert("-0.5"), inert("PV+")
    ("'=1+1", '-0.5', 'PV+')
    """
    runs = text and re.match(FORMULA_START, text) and not re.fullmatch(SIGNED_NUMBER, text)
    return f"'{text}" if runs else text


def inert_sql(text: str) -> str:
    """Like `inert`, for an SQL expression."""
    runs = f"regexp_matches({text}, '{FORMULA_START}') AND {text} NOT SIMILAR TO '{SIGNED_NUMBER}'"
    return f"if({runs}, chr(39) || {text}, {text})"


@contextmanager
def staged(target: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a path to write, which takes the target's place only if all goes well."""
    if target.exists() and not overwrite:
        raise InputError(f"{target} is already there. Add --overwrite to replace it.")
    if not target.absolute().parent.is_dir():
        raise InputError(f"Cannot write {target}: its folder does not exist.")
    path = target.with_name(f".{unique_name()}{target.suffix}")
    try:
        yield path
        path.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror or error}.") from None
    finally:
        path.unlink(missing_ok=True)
