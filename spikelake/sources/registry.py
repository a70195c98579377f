"""The formats and archives that there are. Each is found in its own file, and listed nowhere."""

from collections.abc import Iterator
from functools import cache
from importlib import import_module
from inspect import isabstract, isclass
from pkgutil import iter_modules
from typing import TYPE_CHECKING, Any

from spikelake.sources.format import Format

if TYPE_CHECKING:
    from spikelake.sources.pull.archive import Archive


@cache
def formats() -> list[Format]:
    """Return the formats in the order in which to try them."""
    found = {value for value in _contents("spikelake.sources") if isinstance(value, Format)}
    return sorted(found, key=lambda kind: (kind.generic, kind.name))


@cache
def archives() -> dict[str, type["Archive"]]:
    from spikelake.sources.pull.archive import Archive

    classes = (value for value in _contents("spikelake.sources.archives") if isclass(value))
    return {
        kind.name: kind for kind in classes if issubclass(kind, Archive) and not isabstract(kind)
    }


def _contents(package: str) -> Iterator[Any]:
    for module in iter_modules(import_module(package).__path__):
        yield from vars(import_module(f"{package}.{module.name}")).values()
