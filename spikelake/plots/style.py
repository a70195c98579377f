"""The look of every figure, and how one is titled, named and saved."""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import wraps
from pathlib import Path
from typing import Any, BinaryIO

import matplotlib
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#F0E442"]
# A manifold names up to ten categories: two more, from Paul Tol's muted scheme.
CYCLE = [*COLOURS, "#882255", "#999933"]


def style() -> AbstractContextManager[Any]:
    """Return a context in which figures are drawn as the site draws them."""
    settings: Any = {
        "axes.prop_cycle": cycler(color=CYCLE),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": "0.35",
        "font.size": 9.5,
    }
    return matplotlib.rc_context(settings)


def on_axes(draw: Callable[..., None]) -> Callable[..., Axes]:
    """Let a plot start its own figure when it is given no `ax`, as in a notebook."""

    @wraps(draw)
    def drawing(*data: Any, ax: Axes | None = None, **options: Any) -> Axes:
        if ax is None:
            from matplotlib import pyplot

            with style():
                ax = pyplot.subplots(layout="constrained")[1]
        draw(*data, ax=ax, **options)
        return ax

    return drawing


def plain(text: object) -> str:
    r"""Keep matplotlib from reading a user's text as mathematics.

    >>> print(plain("$5 or $6"))
    \$5 or \$6
    """
    return str(text).replace("$", r"\$")


def marked(title: str, simulated: bool) -> str:
    return f"{title} (simulated data)" if simulated else title


def titled(title: str, width: float, height: float, *, simulated: bool = False) -> Figure:
    """Start a figure of this size in inches."""
    figure = Figure((width, height), layout="constrained")
    figure.suptitle(marked(title, simulated), parse_math=False)
    return figure


def file_stems(names: Sequence[str]) -> list[str]:
    """Make names safe for files, and distinct even where case is ignored.

    >>> file_stems(["alm/day 1", "alm/Day:1"])
    ['alm_day_1', 'alm_Day_1_2']
    """
    stems: dict[str, str] = {}
    for name in names:
        stem = base = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[-80:] or "unnamed"
        number = 1
        while stem.lower() in stems:
            number += 1
            stem = f"{base}_{number}"
        stems[stem.lower()] = stem
    return list(stems.values())


def save_png(figure: Figure, target: Path | BinaryIO, dpi: float = 150) -> None:
    """Save a figure with its text as `plain` leaves it. Only logarithmic ticks stay mathematics."""
    for text in figure.findobj(Text):
        if re.search(r"(?<!\\)\$", text.get_text()) and "mathdefault" not in text.get_text():
            text.set_parse_math(False)
    figure.savefig(target, format="png", dpi=dpi)
