"""Figures of encoding models. Each takes one unit's labelled array, or a table of scores."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from spikelake.plots.style import CYCLE

COLOURS = {"data": "black", "model": CYCLE[5]}
MOST_NAMED_CHANNELS = 20
STRETCH_BINS = 400


def filters(named: Mapping[str, xr.DataArray], *, ax: Axes) -> None:
    """Draw filters over lag: as lines, the strongest pixel's if spatial, or a map of conditions."""
    ax.set_xlabel("Lag (ms)")
    ax.set_title(", ".join(named), fontsize="medium", parse_math=False)
    for name, values in named.items():
        by_channel = values.transpose("lag", ...).to_numpy().reshape(values.sizes["lag"], -1)
        lags = values["lag"].to_numpy() * 1000
        if values.ndim == 2 and by_channel.shape[1] > 1:
            [channel] = set(values.dims) - {"lag"}
            rows = np.arange(by_channel.shape[1])
            _signed_map(ax, lags, rows, by_channel.T)
            ax.set_ylabel(str(channel).capitalize())
            if len(rows) <= MOST_NAMED_CHANNELS:
                labels = [str(label) for label in values[channel].to_numpy()]
                ax.set_yticks(rows, labels, fontsize="x-small", parse_math=False)
        else:
            ax.axhline(0, color="0.8", linewidth=0.8, zorder=0)
            ax.plot(lags, by_channel[:, np.abs(by_channel).max(axis=0).argmax()], label=name)
    if len(named) > 1:
        ax.legend(frameon=False, fontsize="small")


def receptive_field(values: xr.DataArray, *, ax: Axes) -> None:
    """Show a filter (lag, row, column) at the lag where it is strongest."""
    frame = values[int(np.abs(values.to_numpy()).max(axis=(1, 2)).argmax())]
    _signed_map(ax, np.arange(frame.shape[1]), np.arange(frame.shape[0]), frame.to_numpy())
    ax.set_title(f"At {float(frame['lag']) * 1000:.0f} ms", fontsize="medium")
    ax.set(xlabel="Column", ylabel="Row", aspect="equal")


def nonlinearity(curves: xr.DataArray, *, ax: Axes) -> None:
    """Compare the observed and predicted rates in groups of bins with a similar drive."""
    curves = curves.dropna("quantile")
    drive = curves.sel(quantity="drive")
    ax.plot(drive, curves.sel(quantity="data"), "o", color=COLOURS["data"], ms=4, label="Data")
    ax.plot(drive, curves.sel(quantity="model"), color=COLOURS["model"], label="Model")
    ax.set(xlabel="Drive", ylabel="Rate (Hz)")
    ax.legend(frameon=False)


def intervals(shares: xr.DataArray, *, ax: Axes) -> None:
    """Compare the intervals of the recorded and of simulated spikes."""
    _data_and_model(shares["interval"].to_numpy() * 1000, shares, ax)
    ax.set(xlabel="Interval (ms)", ylabel="Share of intervals")


def psths(rates: xr.DataArray, *, ax: Axes) -> None:
    _data_and_model(rates["time"].to_numpy(), rates, ax)
    ax.set(xlabel="Time in the repeat (s)", ylabel="Rate (Hz)")


def raster(counts: xr.DataArray, *, ax: Axes) -> None:
    """Show recorded repeats above simulated ones."""
    n_repeats = counts.sizes["repeat"]
    for block, (source, colour) in enumerate(COLOURS.items()):
        repeats, bins = np.nonzero(counts.sel(source=source).to_numpy() > 0)
        rows = repeats + block * (n_repeats + 1)
        ax.vlines(counts["time"].to_numpy()[bins], rows, rows + 1, color=colour, linewidth=1)
    ax.set_yticks([n_repeats / 2, 1.5 * n_repeats + 1], ["Data", "Simulated"])
    ax.set_ylim(2 * n_repeats + 1, 0)


def busiest_stretch(rates: xr.DataArray) -> slice:
    """Return the few hundred bins with the most recorded spikes, in which single events show."""
    sums = np.convolve(rates.sel(source="data").fillna(0), np.ones(STRETCH_BINS), "valid")
    start = int(sums.argmax()) if rates.sizes["time"] > STRETCH_BINS else 0
    return slice(start, start + STRETCH_BINS)


def model_comparison(scores: pd.DataFrame, *, ax: Axes) -> None:
    """Join each unit's `bits_per_spike` across models, with the median over units in bars."""
    table = scores.pivot(index="unit_id", columns="model", values="bits_per_spike")
    medians = table.median().dropna().sort_values()
    places = np.arange(len(medians))
    ax.bar(places, medians, color="0.85", label="Median")
    opacity = max(0.15, len(table) ** -0.5)
    ax.plot(places, table[medians.index].T, "o-", color=CYCLE[0], ms=3, lw=0.8, alpha=opacity)
    ax.set_xticks(places, medians.index, parse_math=False)
    ax.set_ylabel("Bits per spike on held-out time")
    ax.legend(frameon=False)


def _data_and_model(places: np.ndarray, values: xr.DataArray, ax: Axes) -> None:
    for source, colour in COLOURS.items():
        own = values.sel(source=source)
        ax.step(places, own, where="mid", color=colour, linewidth=1, label=source.capitalize())
    ax.legend(frameon=False, ncols=2, loc="lower right", bbox_to_anchor=(1, 1), borderpad=0)


def _signed_map(ax: Axes, columns: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    limit = np.nanmax(np.abs(values)) or 1.0
    mesh = ax.pcolormesh(columns, rows, values, cmap="RdBu_r", vmin=-limit, vmax=limit)
    ax.invert_yaxis()
    ax.figure.colorbar(mesh, ax=ax)
