"""Tables about public archives."""

from spikelake.catalog.schema.definition import Table

TABLES: dict[str, Table] = {}
