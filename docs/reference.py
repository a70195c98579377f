"""Writes the reference pages that come from the code: `make docs`."""

import inspect
from collections.abc import Iterable, Sequence
from pathlib import Path

from cyclopts import App, Argument

from spikelake import Lake
from spikelake.catalog.schema import TABLES, VIEWS, Table
from spikelake.cli.commands import app
from spikelake.featurestore.context import Context
from spikelake.featurestore.feature import FEATURES
from spikelake.flows.contents import AXES

COMMANDS = """\
# Commands

`spikelake COMMAND --help` shows the same. Each command has a Python twin, which is a method of the
lake that `spikelake.open(path, at=None)` returns. There, `--set` becomes keywords, `--as` is `name`,
`--from` is `origin`, and `--at` is usually the `at` of `open`. This page is written by `make docs`.

The lake is the one in `--lake`, or else in the variable `SPIKELAKE_LAKE`, or else in
`./spikelake.toml`, or else `./lake`. The first command that writes creates it. Results go to standard
output, and progress to standard error. An error gives the exit status 1, and in Python a
`SpikelakeError`. If only some inputs fail, the others are published first. A slip in the command line
gives 2. Ctrl-C gives 130, and the lake keeps what was finished.
"""
TABLES_AND_FEATURES = """\
# Tables

`spikelake tables NAME` and SQL's `DESCRIBE NAME` show the same for your lake. An undefined value is
NULL, never NaN. Read a key of `extra` with `extra->>'key'`. This page is written by `make docs`.

## Features

Each also takes a [context](settings.md#features).
"""


def commands() -> str:
    found = {name: app[name] for name in app if not name.startswith("-")}
    ordered = dict(sorted(found.items(), key=lambda item: (item[1].sort_key, item[0])))
    twins = {name: name.replace("-", "_") for name in ordered}
    index = [
        (f"[`{name}`](#{name})", _summary(own.default_command)) for name, own in ordered.items()
    ]
    others = [
        (f"`{_call(name)}`", _summary(method))
        for name, method in inspect.getmembers(Lake, inspect.isfunction)
        if not name.startswith("_") and name not in twins.values() and method.__doc__
    ]
    return "\n".join(
        [
            COMMANDS,
            _table(("Command", "Does"), index),
            *(_command(name, own, twins[name]) for name, own in ordered.items()),
            "## Only in Python\n",
            _table(("Method", "Does"), others),
        ]
    )


def _command(name: str, command: App, twin: str) -> str:
    arguments = command.assemble_argument_collection(parse_docstring=True)
    shown = [argument for argument in arguments if argument.show and argument.name != "--lake"]
    usage = ["spikelake", name, *(_usage(a) for a in shown if not a.name.startswith("-"))]
    python = f" In Python, `{_call(twin)}`." if hasattr(Lake, twin) else ""
    rows = [(f"`{argument.name}`", _meaning(argument)) for argument in shown]
    parts = [
        f"## {name}\n",
        f"{_summary(command.default_command)}\n",
        f"`{' '.join(usage)}`.{python}\n",
    ]
    return "\n".join([*parts, _table(("Argument", "Meaning"), rows)] if rows else parts)


def _usage(argument: Argument) -> str:
    return argument.name if argument.required else f"[{argument.name}]"


def _meaning(argument: Argument) -> str:
    meaning, default = (
        " ".join((argument.parameter.help or "").split()),
        argument.field_info.default,
    )
    if choices := argument.get_choices():
        meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
    if default and default is not inspect.Parameter.empty:
        meaning += f" By default `{default}`."
    return meaning.strip()


def _call(method: str) -> str:
    signature = inspect.signature(getattr(Lake, method))
    bare = [own.replace(annotation=own.empty) for own in signature.parameters.values()]
    return f"lake.{method}{inspect.Signature(bare[1:])}"


def _summary(function: object) -> str:
    return (inspect.getdoc(function) or "").partition("\n")[0]


def tables() -> str:
    parts = [TABLES_AND_FEATURES]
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
    rows = [(f"`{name}`", *column) for name, column in table.columns.items()]
    return _table(("Column", "Type", "Unit", "Meaning"), rows)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(c.replace("|", "\\|") for c in row) + " |\n" for row in lines)


PAGES = {"commands.md": commands, "tables.md": tables}

if __name__ == "__main__":
    for name, write in PAGES.items():
        Path(__file__).with_name("reference").joinpath(name).write_text(write(), encoding="utf-8")
