"""Tables of population dynamics."""

from spikelake.catalog.schema.definition import Table

TABLES: dict[str, Table] = {}
