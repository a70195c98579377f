"""Figures of a population's modes and trajectories."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from spikelake.plots.style import CYCLE, plain

MOST_NAMED_CONDITIONS = 10
MOST_TIME_COURSES = 3


def projections(figure: Figure, n_components: int, *, first: int, of: int) -> Iterator[Axes]:
    """Add 2-D and 3-D axes to a row of panels, as far as there are modes for them."""
    for extra, projection in enumerate([None, "3d"][: n_components - 1]):
        yield figure.add_subplot(1, of, first + extra, projection=projection)


def scree(explained: np.ndarray, *, ax: Axes) -> None:
    """Show each principal component's share of the variance, and the running total."""
    counts = np.arange(1, len(explained) + 1)
    ax.plot(counts, 100 * explained, ".-", label="Each")
    ax.plot(counts, 100 * np.cumsum(explained), label="Cumulative")
    ax.set(xlabel="Principal components", ylabel="Variance explained (%)", ylim=(0, 102))
    ax.legend(frameon=False)


def time_courses(scores: xr.DataArray, *, ax: Axes) -> None:
    """Show the leading modes of a trajectory (time, component), one above another."""
    values = scores.to_numpy()[:, :MOST_TIME_COURSES]
    offsets = -np.ptp(values) * np.arange(values.shape[1])
    ax.plot(*_broken_at_gaps(scores["time"].to_numpy(), values + offsets), linewidth=0.7)
    ax.set_yticks(offsets, [f"Mode {index}" for index in range(len(offsets))])
    ax.set_xlabel("Time (s)")


def trajectory(scores: xr.DataArray, *, ax: Axes) -> None:
    """Show a trajectory (time, component), coloured by time, on 2-D or 3-D axes."""
    values, times = scores.to_numpy()[:, : _label_modes(ax)], scores["time"].to_numpy()
    ax.plot(*_broken_at_gaps(times, values)[1].T, color="0.6", linewidth=0.3)
    style: dict[str, Any] = {"c": times, "s": 3, "linewidths": 0, "zorder": 3}
    ax.figure.colorbar(ax.scatter(*values.T, **style), ax=ax, label="Time (s)", shrink=0.7, pad=0.1)


def condition_trajectories(means: xr.DataArray, *, ax: Axes) -> None:
    """Show each condition's mean path (condition, time, component), from a dot at its start."""
    width = _label_modes(ax)
    few = len(means) <= MOST_NAMED_CONDITIONS
    colors = CYCLE[: len(means)] if few else colormaps["viridis"](np.linspace(0, 1, len(means)))
    for path, color in zip(means.load(), colors, strict=True):
        label = plain(path["condition"].item())
        ax.plot(*path.to_numpy()[:, :width].T, "o-", markevery=[0], color=color, label=label)
    if few and width == 2:
        ax.legend(frameon=False, fontsize="small")


def reconstruction(activity: xr.DataArray, rebuilt: xr.DataArray, *, figure: Figure) -> None:
    """Show smoothed activity (time, unit) beside what the kept modes make of it."""
    top = float(np.quantile(activity, 0.999)) or 1.0
    panels = figure.subplots(1, 2, sharey=True)
    for ax, values, title in zip(
        panels, (activity, rebuilt), ("Smoothed", "From the modes"), strict=True
    ):
        image = ax.imshow(
            values.to_numpy().T, aspect="auto", vmin=0, vmax=top, interpolation="none"
        )
        ax.set(title=title, xlabel="Bin")
    panels[0].set_ylabel("Unit")
    figure.colorbar(image, ax=panels, label="Spikes a bin")


def tensor_factors(
    units: xr.DataArray, trials: xr.DataArray, times: xr.DataArray, *, figure: Figure
) -> None:
    """Show each tensor component as a row: its units, its trials and its time course."""
    grid = figure.subplots(units.sizes["component"], 3, sharex="col", squeeze=False)
    for component, (left, middle, right) in enumerate(grid):
        left.vlines(np.arange(len(units)), 0, units[:, component])
        middle.plot(trials["trial"], trials[:, component], ".", markersize=3)
        right.plot(times["time"], times[:, component])
        left.set_ylabel(str(component))
    for ax, label in zip(grid[-1], ("Unit", "Trial", "Time in trial (s)"), strict=True):
        ax.set_xlabel(label)


def _label_modes(ax: Axes) -> int:
    names = "xyz" if ax.name == "3d" else "xy"
    ax.set(**{f"{name}label": f"Mode {index}" for index, name in enumerate(names)})
    ax.locator_params(nbins=4)
    return len(names)


def _broken_at_gaps(times: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Put NaN where time jumps, so that no line crosses what was not observed."""
    steps = np.diff(times)
    gaps = np.flatnonzero(steps > 1.5 * steps.min(initial=np.inf)) + 1
    return np.insert(times, gaps, np.nan), np.insert(values, gaps, np.nan, axis=0)
