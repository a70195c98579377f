"""Tables of encoding manifolds."""

from spikelake.catalog.schema.definition import Table

TABLES: dict[str, Table] = {}
