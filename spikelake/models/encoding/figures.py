"""Drawing a fit from its stored tables and arrays."""

from collections.abc import Callable, Iterator
from functools import partial

import xarray as xr
from matplotlib.figure import Figure

from spikelake.catalog.snapshot import Slot
from spikelake.catalog.sql import Database
from spikelake.catalog.views import literal
from spikelake.featurestore.retrieval import open_model_array
from spikelake.models.encoding.job import EncodingJob
from spikelake.plots import encoding as plots

BEST_UNITS = 3
Arrays = dict[str, xr.DataArray]


def draw(database: Database, name: str) -> Iterator[tuple[str, Figure]]:
    """Show the best-predicted units, and compare the fit with others of the same stimulus."""
    snapshot = database.snapshot
    own = f"SELECT * FROM encoding_scores WHERE model = {literal(name)} AND reason IS NULL"
    best = database.rows(f"""
        SELECT unit_id, session_id, bits_per_spike FROM ({own}) JOIN units USING (unit_id)
        ORDER BY bits_per_spike DESC, unit_id LIMIT {BEST_UNITS}""")
    if not best:
        return
    units: dict[str, Arrays] = {}
    for unit_id, session_id, bits in best:
        stored = snapshot.outputs[Slot(EncodingJob.family, name, session_id)].arrays
        units[f"{name}, {unit_id}: {bits:.2f} bits per spike"] = {
            array: open_model_array(database.storage, snapshot, name, array, session_id).sel(
                unit=unit_id
            )
            for array in stored
        }
    yield "filters", _by_unit(units, _filters, height=3)
    yield (
        "nonlinearity",
        _by_unit(units, partial(_one, plots.nonlinearity, "nonlinearity"), width=6),
    )
    yield "intervals", _by_unit(units, partial(_one, plots.intervals, "intervals"), width=6)
    if repeated := {title: arrays for title, arrays in units.items() if "psth" in arrays}:
        yield "repeats", _by_unit(repeated, _repeats, height=5)

    figure = Figure(layout="constrained")
    scores = database.frame(f"""
        SELECT model, unit_id, bits_per_spike FROM encoding_scores
        SEMI JOIN ({own}) USING (unit_id, stimulus, bin_size)""")
    plots.model_comparison(scores, ax=figure.subplots())
    yield "comparison", figure


def _by_unit(units: dict[str, Arrays], show: Callable, width: int = 11, height: int = 4) -> Figure:
    figure = Figure(figsize=(width, height * len(units)), layout="constrained")
    rows = figure.subfigures(len(units), squeeze=False)[:, 0]
    for row, (title, arrays) in zip(rows, units.items(), strict=True):
        row.suptitle(title, fontsize="medium", parse_math=False)
        show(arrays, row)
    return figure


def _one(plot: Callable, name: str, arrays: Arrays, figure: Figure) -> None:
    plot(arrays[name], ax=figure.subplots())


def _filters(arrays: Arrays, figure: Figure) -> None:
    stimulus = {"Average": arrays["sta"]} if "sta" in arrays else {"Stimulus": arrays["filter"]}
    for index, subunit in enumerate(arrays.get("suppression", [])):
        stimulus[f"Suppression {index + 1}"] = subunit
    panels = (
        [stimulus] if arrays["filter"].ndim == 1 else [dict([pair]) for pair in stimulus.items()]
    )
    titles = {"history": "Spike history", "coupling": "Coupling"}
    titles |= {name: name.removeprefix("filter_") for name in arrays if name.startswith("filter_")}
    if "sta" in arrays:
        titles["filter"] = "Whitened"
    # A spike has no effect in its own bin, so those filters begin a lag later.
    arrays = arrays | {n: arrays[n][..., 1:] for n in ("history", "coupling") if n in arrays}
    panels += [{title: arrays[name]} for name, title in titles.items() if name in arrays]
    has_map = arrays["filter"].ndim == 3
    axes = list(figure.subplots(1, len(panels) + has_map, squeeze=False)[0])
    if has_map:
        plots.receptive_field(next(iter(stimulus.values())), ax=axes.pop(0))
    for ax, panel in zip(axes, panels, strict=True):
        plots.filters(panel, ax=ax)


def _repeats(arrays: Arrays, figure: Figure) -> None:
    above, below = figure.subplots(2, sharex=True)
    shown = plots.busiest_stretch(arrays["psth"])
    plots.raster(arrays["raster"].isel(time=shown), ax=above)
    plots.psths(arrays["psth"].isel(time=shown), ax=below)
