"""The options that several commands share."""

import inspect
from typing import Annotated, Any

from cyclopts import Parameter

import spikelake
from spikelake.errors import InputError

LakePath = Annotated[
    str | None,
    Parameter(help="The lake. Else SPIKELAKE_LAKE, the one in ./spikelake.toml, or ./lake."),
]
At = Annotated[str | None, Parameter(help="A version or tag; by default the newest version.")]
Where = Annotated[
    str | None,
    Parameter(help="A SQL condition over units and their sessions, such as \"area = 'VISp'\"."),
]
Name = Annotated[str | None, Parameter(name="--as", help="The name to keep the result under.")]
Scheduler = Annotated[str | None, Parameter(help="The address of a Dask cluster to do the work.")]
Settings = Annotated[
    list[str] | None, Parameter(name="--set", help="A parameter, as KEY=VALUE. May be repeated.")
]


def with_settings(
    command: str, options: dict[str, Any], settings: list[str] | None
) -> dict[str, Any]:
    """Add each `--set KEY=VALUE` to a command's options, as keywords for its method."""
    reserved = inspect.signature(getattr(spikelake.Lake, command)).parameters
    keywords = dict(options)
    for setting in settings or []:
        key, equals, value = (part.strip() for part in setting.partition("="))
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, not {setting!r}.")
        if key in reserved:
            raise InputError(f"{key} is not for --set. See `spikelake {command} --help`.")
        if key in keywords:
            raise InputError(f"{key} is set twice. Give a list as {key}={keywords[key]},{value}.")
        keywords[key] = value
    return keywords
