"""The tables that every lake has, even while they are empty: one module a family."""

import re

from spikelake.catalog.schema import archives, celltype, core, encoding, manifold, population
from spikelake.catalog.schema.core import VIEWS
from spikelake.catalog.schema.definition import Column, Table
from spikelake.errors import InputError

__all__ = ["TABLES", "VIEWS", "Column", "Table", "check_name"]

TABLES: dict[str, Table] = {
    name: table
    for family in (core, archives, celltype, manifold, population, encoding)
    for name, table in family.TABLES.items()
}


def check_name(name: str) -> str:
    """Return a name for a new table or array, if it is safe in SQL and in paths.

    >>> check_name("aux")
    Traceback (most recent call last):
    spikelake.errors.InputError: Windows allows no folder named 'aux'. Choose another name.
    """
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,62}", name):
        raise InputError(
            f"{name!r} cannot name a table. Start with a letter, and use up to 63 lower-case "
            "letters, digits and underscores."
        )
    if name in TABLES or name in VIEWS or name in ("unit", "unit_id", "session_id", "spikes"):
        raise InputError(f"{name!r} is one of the lake's own tables. Choose another name.")
    if re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", name):
        raise InputError(f"Windows allows no folder named {name!r}. Choose another name.")
    return name
