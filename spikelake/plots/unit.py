"""Figures of one unit. Arrays are as the features of the same names give them for a unit.

Each draws on `ax`, or else on a new figure of pyplot, and returns the axes.
"""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from spikelake.plots.style import COLOURS, on_axes, plain

MOST_LINES, MOST_TICKS, MOST_TRIALS, MOST_SPIKES = 4, 12, 400, 40_000
ONSET = "Time from trial start (s)"


@on_axes
def raster(
    spike_times: np.ndarray,
    onsets: np.ndarray,
    duration: float,
    conditions: pd.Categorical | None = None,
    title: str = "",
    *,
    ax: Axes,
) -> None:
    """Show the spikes after each onset, with trials grouped by their `conditions`.

    Of more than 400 trials, an even sample is shown.
    """
    if conditions is None:
        conditions = pd.Categorical.from_codes(np.zeros(len(onsets), int), [""])
    order = np.argsort(conditions.codes, kind="stable")
    lows, highs = (np.searchsorted(spike_times, onsets[order] + edge) for edge in (0, duration))
    step = int(
        max(1, np.ceil(len(order) / MOST_TRIALS), np.ceil((highs - lows).sum() / MOST_SPIKES))
    )
    order, lows, highs = order[::step], lows[::step], highs[::step]
    rows = np.repeat(np.arange(len(order)), highs - lows)
    within = (spike_times[low:high] for low, high in zip(lows, highs, strict=True))
    times = np.concatenate([spike_times[:0], *within]) - onsets[order][rows]
    codes, names = conditions.codes[order], conditions.categories
    shades = COLOURS if len(names) <= MOST_LINES else [COLOURS[0], "0.25"]
    centres = {}
    for code in np.unique(codes):
        own = codes[rows] == code
        _ticks(times[own], rows[own], len(order), shades[code % len(shades)], ax)
        centres[plain(names[code])] = np.flatnonzero(codes == code).mean()
    ax.set(xlabel=ONSET, xlim=(0, duration), ylim=(max(1, len(order)) - 0.5, -0.5))
    sample = f"{len(order):,} of {len(onsets):,}" if step > 1 else f"{len(order):,}"
    ax.set_ylabel(f"{sample} trials" + (f", by\n{plain(title)}" if title else ""))
    if len(names) > 1:
        every = max(1, -(-len(centres) // MOST_TICKS))
        ax.set_yticks(list(centres.values())[::every], list(map(_short, centres))[::every])


@on_axes
def folded_raster(spike_times: np.ndarray, *, ax: Axes, row: float = 5, rows: int = 40) -> None:
    """Show the start of a recording without trials, like lines of text: `row` seconds each."""
    start = row * (spike_times[0] // row) if len(spike_times) else 0.0
    lines, times = np.divmod(spike_times[spike_times < start + row * rows] - start, row)
    rows = int(lines.max(initial=0)) + 1
    _ticks(times, start + row * lines, rows, COLOURS[0], ax)
    ax.set(xlabel="Time in the row (s)", ylabel="Start of the row (s)", xlim=(0, row))
    ax.set_ylim(start + row * (rows - 0.5), start - row / 2)


@on_axes
def attended_snippets(spike_times: np.ndarray, snippets: pd.DataFrame, *, ax: Axes) -> None:
    """Show a unit's rows of `attended_snippets` for one model, by head and then by weight."""
    snippets = snippets.sort_values(["head", "attention"], ascending=[True, False])[:MOST_TICKS]
    for row, (head, start, stop) in enumerate(
        snippets[["head", "start_time", "stop_time"]].to_numpy()
    ):
        times = spike_times[slice(*np.searchsorted(spike_times, [start, stop]))] - start
        colour = COLOURS[int(head) % len(COLOURS)]
        _ticks(times, np.full(len(times), row), len(snippets), colour, ax)
    labels = [f"{s.head}: {s.start_time:.0f} s, {s.attention:.1%}" for s in snippets.itertuples()]
    ax.set_yticks(range(len(labels)), labels, fontsize="small")
    ax.set(xlabel="Time in the snippet (s)", ylabel="Head: start, weight")
    length = (snippets["stop_time"] - snippets["start_time"]).max()
    ax.set(xlim=(0, length), ylim=(len(snippets) - 0.5, -0.5))


@on_axes
def psth(rates: xr.DataArray, title: str = "", *, ax: Axes) -> None:
    """Show the mean rate (condition, time) in each condition."""
    lines = [
        ax.plot(rates["time"], values, color=COLOURS[index % len(COLOURS)], linewidth=1.3)[0]
        for index, values in enumerate(rates.to_numpy())
    ]
    ax.set(xlabel=ONSET, ylabel="Rate (Hz)", ylim=(0, None))
    if len(lines) > 1:
        names = [_short(plain(name)) for name in rates["condition"].to_numpy()]
        ax.set_ylim(0, (1.4 if len(lines) == 2 else 1.6) * ax.get_ylim()[1])  # Room for the legend.
        small: dict = {"fontsize": "small", "title_fontsize": "small", "handlelength": 1}
        ax.legend(lines, names, title=plain(title), loc="upper center", ncols=2, **small)


@on_axes
def tuning(rates: xr.DataArray, sem: np.ndarray | None = None, *, ax: Axes) -> None:
    """Show `condition_rates`, or any other rates along one dimension, with their `sem` if given."""
    [dimension] = rates.dims
    places, values, labels = np.arange(len(rates)), rates.to_numpy(), rates[dimension].to_index()
    ax.errorbar(places, values, sem, fmt="o", color=COLOURS[0], ms=4, capsize=2)
    ordered = pd.to_numeric(labels, errors="coerce").notna()  # Blanks stay off the line.
    ax.plot(places[ordered], values[ordered], color=COLOURS[0], linewidth=1.3)
    names, every = [_short(plain(name)) for name in labels], -(-len(rates) // MOST_TICKS)
    slant = 45 if sum(map(len, names[::every])) > 22 else 0
    ax.set_xticks(places[::every], names[::every], rotation=slant)
    ax.set(
        xlabel=plain(dimension),
        ylabel="Rate (Hz)" if sem is None else "Rate (Hz), mean ± SEM",
        ylim=(0, None),
    )
    ax.set_xlim(-0.5, len(rates) - 0.5)


@on_axes
def interval_histogram(counts: xr.DataArray, *, ax: Axes) -> None:
    """Show `isi_histogram`, on a logarithmic axis if its bins are."""
    edges = 1000 * _edges(counts)
    ax.stairs(counts, edges, fill=True, color=COLOURS[0])
    ax.set(xlabel="Interval between spikes (ms)", ylabel="Intervals", ylim=(0, None))
    if edges[0] > 0:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:g}")


@on_axes
def autocorrelogram(rates: xr.DataArray, *, ax: Axes) -> None:
    """Show `autocorrelogram`, mirrored about a lag of 0."""
    edges, values = 1000 * _edges(rates), rates.fillna(0).to_numpy()
    mirrored = np.r_[values[::-1], values], np.r_[-edges[:0:-1], edges]
    ax.stairs(*mirrored, fill=True, color=COLOURS[0])
    measure = "Pairs" if rates.attrs.get("units") == "pairs" else "Rate (Hz)"
    ax.set(xlabel="Lag (ms)", ylabel=measure, ylim=(0, None))


@on_axes
def spectrum(power: xr.DataArray, *, ax: Axes) -> None:
    """Show `psd`, less the frequency 0."""
    ax.plot(power["frequency"][1:], power[1:], color=COLOURS[0], linewidth=1.3)
    ax.set(xlabel="Frequency (Hz)", ylabel="Power (Hz²/Hz)", ylim=(0, None))


@on_axes
def waveform(values: np.ndarray, sample_rate: float, *, ax: Axes) -> None:
    """Show a mean waveform. Sources do not agree on its unit, so it is scaled to its peak."""
    peak = np.nanmax(np.abs(values)) or 1.0
    ax.axhline(0, color="0.8", linewidth=0.8)
    ax.plot(1000 * np.arange(len(values)) / sample_rate, values / peak, color=COLOURS[0])
    ax.set(xlabel="Time (ms)", ylabel="Amplitude / its peak")


@on_axes
def rate_over_time(rates: xr.DataArray, *, ax: Axes) -> None:
    """Show a rate (time) through a session. Time that was not observed is a gap."""
    ax.plot(rates["time"], rates, ".-", color=COLOURS[0], linewidth=1.1, markersize=2)
    ax.set(xlabel="Time in the session (s)", ylabel="Rate (Hz)", ylim=(0, None))


def _ticks(times: np.ndarray, rows: np.ndarray, n_rows: int, colour: str, ax: Axes) -> None:
    height = float(np.clip(120 / max(1, n_rows), 1.6, 8))
    ax.plot(times, rows, "|", color=colour, markersize=height, markeredgewidth=0.8)


def _edges(values: xr.DataArray) -> np.ndarray:
    return np.r_[values["bin_left"].to_numpy(), values["bin_right"].to_numpy()[-1]]


def _short(name: str) -> str:
    return name if len(name) <= 16 else f"{name[:15]}…"
