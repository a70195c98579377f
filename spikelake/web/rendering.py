"""Templates to HTML, and figures to PNG. Every value is escaped unless a template says not."""

import base64
import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from spikelake.errors import counted
from spikelake.version import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DOTS_PER_INCH = 150
# Matplotlib's settings and font cache belong to the process, so figures take turns.
_EASEL = threading.RLock()


def shown(value: Any) -> str:
    """Write a cell for a reader: whole numbers in full, and others to three figures.

    >>> [shown(value) for value in (None, True, 12000, 0.012345, 1234.5, ["a", "b"])]
    ['', 'yes', '12,000', '0.0123', '1,234', 'a, b']
    """
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float() | Decimal():
            return (
                f"{value:,.0f}" if abs(float(value)) >= 100 else f"{float(value):#.3g}".rstrip(".")
            )
        case datetime():
            return f"{value:%Y-%m-%d %H:%M}"
        case list() | tuple():
            return ", ".join(map(shown, value))
    return str(value)


def link(path: str, **given: Any) -> str:
    """Return an address on the site. Users' text goes in the query, never in the path.

    >>> link("/unit", id="a/../b&c", by="")
    '/unit?id=a%2F..%2Fb%26c'
    """
    query = urlencode({name: value for name, value in given.items() if value not in (None, "")})
    return f"{path}?{query}" if query else path


def embedded(picture: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(picture).decode()}"


@contextmanager
def easel() -> Iterator[None]:
    """Draw in the site's style, one thread at a time."""
    from spikelake.plots.style import style

    with _EASEL, style():
        yield


def png(figure: "Figure") -> bytes:
    from spikelake.plots.style import save_png

    with easel(), io.BytesIO() as stream:
        save_png(figure, stream, DOTS_PER_INCH)
        return stream.getvalue()


_TEMPLATES = Environment(
    loader=PackageLoader("spikelake.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {"shown": shown, "counted": counted, "embedded": embedded}
_TEMPLATES.globals |= {"link": link, "release": __version__, "standalone": False}


def render(template: str, /, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.html").render(values)
