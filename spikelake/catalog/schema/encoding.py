"""Tables of encoding models."""

from spikelake.catalog.schema.definition import Table

TABLES: dict[str, Table] = {}
