"""Figures of encoding manifolds. Frames and rows are those of the `manifold_*` tables."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, LogNorm, Normalize
from matplotlib.figure import Figure

from spikelake.plots.style import plain

MISSING = "0.85"
MOST_CATEGORIES = 10
PREFERENCE = "PiYG"  # The paper's colours: magenta for gratings, green for scenes.
View = tuple[str, str]


def grid(
    new: Callable[[float, float], Figure], count: int, across: int, size: tuple[float, float]
) -> tuple[Figure, list[Axes]]:
    """Make a figure of `count` panels, each of `size` inches, with `new(width, height)`."""
    across = min(across, count)
    down = -(-count // across)
    figure = new(size[0] * across, size[1] * down + 0.4)
    return figure, [figure.add_subplot(down, across, index + 1) for index in range(count)]


def telling_view(coordinates: pd.DataFrame, columns: pd.DataFrame) -> View:
    """Return the two coordinates along which numeric columns vary most, by Spearman's r²."""
    ranks, numbers = coordinates.filter(regex=r"^dc\d$").rank(), columns.select_dtypes("number")
    explained = pd.Series(0.0, ranks.columns)
    for _, values in numbers.loc[:, numbers.nunique() > 2].items():
        explained += ranks.corrwith(values.rank()).fillna(0) ** 2
    first, second = sorted(explained.nlargest(2).index)
    return first, second


def coloured(
    coordinates: pd.DataFrame, values: pd.Series, *, ax: Axes, view: View = ("dc0", "dc1")
) -> None:
    """Show units at two of their coordinates, coloured by a value each. Grey is missing."""
    points, known = coordinates[list(view)].to_numpy(), values.notna().to_numpy()
    style: dict = {"s": np.clip(8000 / len(points), 5, 40)}
    style |= {"edgecolors": "0.4", "linewidths": 0.15}  # Or a near-white unit would vanish.
    ax.scatter(*points[~known].T, color=MISSING, **style)
    points, values = points[known], values[known]
    if pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values):
        colours, norm = _scale(values.astype(float))
        style |= {"c": values.to_numpy(float), "cmap": colours, "norm": norm}
        ax.figure.colorbar(ax.scatter(*points.T, **style), ax=ax, shrink=0.8)
    else:
        labels = values.astype(str)
        common = sorted(labels.value_counts().index[:MOST_CATEGORIES])
        ax.scatter(*points[~labels.isin(common)].T, color="0.3", **style)
        for label in common:
            ax.scatter(*points[labels == label].T, label=plain(label), **style)
        ax.legend(fontsize="small", framealpha=0.5, handletextpad=0)
    ax.set(xlabel=view[0], ylabel=view[1], xticks=[], yticks=[])
    ax.set_title(str(values.name), parse_math=False)


def rank_curve(ranks: pd.DataFrame, *, ax: Axes) -> None:
    """Show one tensor's score at each rank, and the choice."""
    ax.plot(ranks["rank"], ranks["score"], ".", label="Mean of the starts")
    ax.plot(ranks["rank"], ranks["smoothed"], label="Smoothed")
    [chosen] = ranks["rank"][ranks["chosen"]]
    ax.axvline(chosen, color="0.4", linestyle=":", label=f"Chosen: {chosen}")
    ax.set(xlabel="Rank", ylabel="Total variance / first axis's")
    ax.set_title(ranks["stimulus"].iloc[0], parse_math=False)
    ax.legend(frameon=False)


def factor(component: pd.Series, tensor: pd.Series, *, ax: Axes) -> None:
    """Show a component's response, with its strength at each frequency as bars beside it."""
    _response(np.reshape(component["response_factor"], (tensor["n_directions"], -1)), tensor, ax)
    ax.set(xlabel="Time (s)", ylabel="Direction")
    ax.set_title(f"{component['component']}: weight {component['weight']:.3g}", fontsize="medium")
    if len(tensor["frequencies"]):
        bars = ax.inset_axes((1.22, 0, 0.25, 1), xticks=[], frame_on=False)
        labels = [f"{value:g}" for value in tensor["frequencies"]]
        bars.barh(range(len(labels)), component["frequency_factor"], tick_label=labels)
        bars.tick_params(labelsize="x-small", length=0)


def neighbourhoods(
    coordinates: pd.DataFrame, psths: np.ndarray, tensor: pd.Series, view: View, *, figure: Figure
) -> None:
    """Show the neighbourhoods beside their mean PSTHs (neighbourhood, frequency, direction, time)."""
    halves = figure.add_gridspec(1, 2, width_ratios=(4.5, 1 + 1.8 * psths.shape[1]))
    left, right = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
    coloured(coordinates, coordinates["neighbourhood"].astype(str), ax=left.subplots(), view=view)
    panels = right.subplots(*psths.shape[:2], sharex=True, squeeze=False)
    for group, (row, own) in enumerate(zip(panels, psths, strict=True)):
        for ax, rates in zip(row, own, strict=True):
            _response(rates, tensor, ax, own.max())
        row[0].set_ylabel(str(group), rotation=0, labelpad=8)
    for ax, value in zip(panels[0], tensor["frequencies"], strict=False):
        ax.set_title(f"Frequency {value:g}", fontsize="medium")
    right.supxlabel("Time (s); rows are aligned directions", fontsize="medium")


def u_curves(curves: pd.DataFrame, *, ax: Axes) -> None:
    """Show each area's scene preference against preferred spatial frequency, for one measure."""
    for _, row in curves.iterrows():
        means, sems = (np.ma.filled(row[name], np.nan) for name in ("means", "sems"))
        tested = (
            f"U = {row['u']:.2f}, p = {row['p_value']:.3g}" if pd.notna(row["u"]) else "no test"
        )
        label = plain(f"{row['area']} ({row['n_units']}): {tested}")
        ax.errorbar(row["frequencies"], means, sems, marker="o", capsize=2, label=label)
    ax.axhline(0, color="0.6", linewidth=0.5)
    ticks = curves["frequencies"].iloc[0]
    ax.set(xscale="log", xlabel="Preferred spatial frequency (cycles/degree)")
    ax.set_xticks(ticks, [f"{value:g}" for value in ticks])
    ax.set_ylabel(f"ln(scene / grating), {curves['measure'].iloc[0]} rates")
    ax.minorticks_off()
    ax.legend(frameon=False, fontsize="small")


def layer_table(tests: pd.DataFrame, *, ax: Axes) -> None:
    """Show t by layer and area for one measure. A star marks a test that survives correction."""
    t, marked = (tests.pivot(index="layer", columns="area", values=v) for v in ("t", "significant"))
    limit = max(3.0, np.nan_to_num(t.abs().to_numpy(float)).max())
    image = ax.imshow(t.to_numpy(float), cmap=PREFERENCE, vmin=-limit, vmax=limit, aspect="auto")
    for row, column in np.argwhere(t.notna().to_numpy()):
        value = t.iat[row, column]
        text = f"{value:.1f}" + "*" * bool(marked.iat[row, column])
        colour = "white" if abs(value) > 0.7 * limit else "black"
        ax.text(column, row, text, ha="center", va="center", color=colour)
    ax.set_xticks(range(len(t.columns)), t.columns)
    ax.set_yticks(range(len(t)), t.index)
    ax.set(ylabel="Layer", title=f"{tests['measure'].iloc[0].capitalize()} rates")
    ax.figure.colorbar(image, ax=ax, label="t; positive favours scenes")


def spectra(row: pd.Series, *, ax: Axes) -> None:
    """Show the mean radial spectra of the scenes and the gratings, each over its own peak."""
    for kind in ("scenes", "gratings"):
        ax.semilogx(row["frequencies"], row[kind] / row[kind].max(), label=kind.capitalize())
    ax.set(xlabel="Spatial frequency (cycles/degree)", ylabel="Fourier magnitude / its peak")
    ax.legend(frameon=False, title=f"r = {row['pearson']:.3f}, cosine {row['cosine']:.3f}")


def filtered_scenes(filtered: xr.DataArray, *, figure: Figure) -> None:
    """Show each scene (scene, band, row, column), whole and through each filter."""
    titles = ["Scene", *(f"{band.capitalize()}-pass" for band in filtered["band"].to_numpy())]
    panels = figure.subplots(len(filtered), len(titles), squeeze=False)
    for row, bands in zip(panels, filtered.to_numpy(), strict=True):
        for ax, image in zip(row, (bands.sum(axis=0), *bands), strict=True):
            ax.imshow(image, cmap="gray")
            ax.set_axis_off()
    for ax, title in zip(panels[0], titles, strict=True):
        ax.set_title(title)


def _scale(values: pd.Series) -> tuple[str, Normalize]:
    """Choose colours that a few extreme units cannot wash out."""
    low, high = values.quantile([0.01, 0.99])
    name = str(values.name)
    if name.endswith("log_ratio"):
        return PREFERENCE, CenteredNorm(halfrange=max(-low, high, 1e-9))
    if name.endswith(("rate", "frequency")) and 0 < 8 * low < high and values.min() > 0:
        return "viridis", LogNorm(low, high)
    return "viridis", Normalize(low, high) if low < high else Normalize()


def _response(rates: np.ndarray, tensor: pd.Series, ax: Axes, top: float | None = None) -> None:
    extent = (tensor["times"][0], tensor["times"][-1], len(rates) - 0.5, -0.5)
    ax.imshow(
        rates,
        colormaps["magma"],
        aspect="auto",
        vmin=0,
        vmax=top,
        extent=extent,
        interpolation="nearest",
    )
    ax.set_yticks([])
