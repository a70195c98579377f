"""Figures of a classifier's results. Each draws one table on the axes that it is given."""

from collections.abc import Iterator
from itertools import cycle, product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from spikelake.plots.style import CYCLE

MOST_NUMBERED_CLASSES = 8


def confusion(table: pd.DataFrame, *, ax: Axes) -> None:
    """Show the `share` of each `known` class by `predicted` label, as in `model_confusion`."""
    shares = table.pivot(index="known", columns="predicted", values="share")
    heat_map(shares, ax=ax)
    ax.set(xlabel="Predicted when held out", ylabel="Known")


def heat_map(shares: pd.DataFrame, *, ax: Axes) -> None:
    """Show a labelled matrix of values from 0 to 1."""
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    few = max(shares.shape) <= MOST_NUMBERED_CLASSES
    ax.set_xticks(range(shares.shape[1]), shares.columns, rotation=0 if few else 90)
    ax.set_yticks(range(shares.shape[0]), shares.index)
    ax.set(xlabel=shares.columns.name, ylabel=shares.index.name)
    ax.figure.colorbar(image, ax=ax, label="Share")
    for (row, column), share in np.ndenumerate(shares.to_numpy(dtype=float) if few else []):
        colour = "white" if share > 0.6 else "black"
        ax.text(column, row, f"{share:.2f}", ha="center", va="center", color=colour)


def calibration(table: pd.DataFrame, *, ax: Axes) -> None:
    """Show `accuracy` against `probability`, as in `model_calibration`. Area is `n_units`."""
    table = table.sort_values("probability")
    ax.plot([0, 1], [0, 1], color="grey", linestyle=":")
    ax.plot(table["probability"], table["accuracy"], linewidth=1)
    sizes = 10 + 200 * table["n_units"] / table["n_units"].max()
    ax.scatter(table["probability"], table["accuracy"], s=sizes, clip_on=False)
    ax.set(xlim=(0, 1), ylim=(0, 1), xlabel="Stated probability", ylabel="Right when held out")


def ranking(table: pd.DataFrame, name: str, *, chance: float, ax: Axes) -> None:
    """Show a bar of `mean` ± `sem` balanced accuracy for each row, labelled by `name`."""
    ax.barh(table[name], table["mean"], xerr=table["sem"].fillna(0))
    ax.axvline(chance, color="grey", linestyle=":")
    ax.invert_yaxis()
    ax.set(xlim=(0, 1), xlabel="Balanced accuracy (mean ± SEM over splits)")


def lines(table: pd.DataFrame, x: str, y: str, by: str, *, ax: Axes, log: bool = False) -> None:
    """Draw a line for each value of `by`, with a band if the table has `sem`."""
    for own, look in _looks(table, by):
        ax.plot(own[x], own[y], **look)
        if "sem" in own:
            band = own[y] - own["sem"], own[y] + own["sem"]
            ax.fill_between(own[x], *band, alpha=0.2, fc=look["color"])
    ax.set(xlabel=x.replace("_", " "), ylabel=y.replace("_", " "))
    if log:
        ax.set_xscale("log")
    _legend(by, ax)


def attention_masks(table: pd.DataFrame, *, ax: Axes) -> None:
    """Show one unit's `attention` for each `head` and `start_time`, relative to an even share."""
    weights = table.pivot(index="head", columns="start_time", values="attention")
    image = ax.imshow(
        weights * weights.shape[1], cmap="Reds", vmin=0, aspect="auto", interpolation="nearest"
    )
    ax.set_yticks(range(len(weights)), weights.index)
    ax.set(xlabel="Snippet", ylabel="Head")
    ax.figure.colorbar(image, ax=ax, label="Attention (1 is even)")


def attributions(table: pd.DataFrame, *, ax: Axes) -> None:
    """Show the `attribution` of each of one unit's snippets, in order of `start_time`."""
    ax.bar(range(len(table)), table.sort_values("start_time")["attribution"])
    ax.set(xlabel="Snippet", ylabel="Share of the known class's logit")


def fingerprints(table: pd.DataFrame, *, ax: Axes) -> None:
    """Show each `cluster`'s barycentre, as the `interval` at each `quantile`, by `label`."""
    for own, look in _looks(table, "label"):
        curves = own.pivot(index="quantile", columns="cluster", values="interval")
        label = look.pop("label")
        ax.plot(curves, curves.index, markevery=8, **look)[0].set_label(label)
    ax.set(xscale="log", xlabel="Interval (s)", ylabel="Share of intervals that are shorter")
    _legend("label", ax)


def embedding(table: pd.DataFrame, *, ax: Axes) -> None:
    """Show units at `x` and `y`, coloured by `label`."""
    for own, look in _looks(table, "label"):
        ax.scatter(own["x"], own["y"], s=16, **look)
    ax.set(xticks=[], yticks=[])
    _legend("label", ax)


def _looks(table: pd.DataFrame, by: str) -> Iterator[tuple[pd.DataFrame, dict[str, Any]]]:
    """Yield each group with its label and colour. Markers differ once the colours run out."""
    looks = cycle(product(".x^s", CYCLE))
    for (name, own), (marker, colour) in zip(table.groupby(by), looks, strict=False):
        yield own, {"label": name, "color": colour, "marker": marker}


def _legend(title: str, ax: Axes) -> None:
    ax.legend(title=title, fontsize="small", frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
