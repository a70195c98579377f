"""Writes `tables.md` from the definitions in the code: `make docs`."""

from pathlib import Path

from spikelake.catalog.schema import TABLES, VIEWS, Table
from spikelake.featurestore.context import Context
from spikelake.featurestore.feature import FEATURES
from spikelake.flows.contents import AXES

INTRODUCTION = """\
# Tables

`spikelake tables NAME` and SQL's `DESCRIBE NAME` show the same for your lake. An undefined value is
NULL, never NaN. Read a key of `extra` with `extra->>'key'`. This page is written by `make docs`.
"""


def page() -> str:
    parts = [INTRODUCTION, "## Features\n", "Each also takes a [context](features.md).\n"]
    for name, feature in sorted(FEATURES.items()):
        own = feature.parameters.model_fields.items()
        defaults = [f"`{key}={f.default}`" for key, f in own if key not in Context.model_fields]
        parts += [
            f"### {name}\n",
            feature.description + (f" In {feature.unit}.\n" if feature.unit else "\n"),
        ]
        parts += [f"Parameters: {', '.join(defaults).replace('=None', '')}.\n"] if defaults else []
        parts += [_columns(feature.table)] if feature.table else []
    parts += ["### Arrays in SQL\n", f"A row is {AXES.row}, with those of these that apply.\n"]
    parts += [_columns(AXES), "## Other tables and views\n"]
    for name, table in (VIEWS | TABLES).items():
        parts += [f"### {name}\n", f"A row is {table.row}.\n", _columns(table)]
    return "\n".join(parts)


def _columns(table: Table) -> str:
    rows = [("Column", "Type", "Unit", "Meaning"), ("---",) * 4]
    rows += [(f"`{name}`", *column) for name, column in table.columns.items()]
    return "".join("| " + " | ".join(c.replace("|", "\\|") for c in row) + " |\n" for row in rows)


if __name__ == "__main__":
    Path(__file__).with_name("tables.md").write_text(page(), encoding="utf-8")
