"""A fitted model's figures, drawn from what it stored."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from spikelake.catalog.sql import Database
from spikelake.catalog.views import literal
from spikelake.errors import some
from spikelake.featurestore.retrieval import open_model_array
from spikelake.models.manifold.parameters import ManifoldParameters
from spikelake.models.manifold.properties import read_properties
from spikelake.models.manifold.stored import read_weights
from spikelake.plots import manifold as plots
from spikelake.plots.style import file_stems, titled

Figures = Iterator[tuple[str, Figure]]
Reader = Callable[[str], pd.DataFrame]
Maker = Callable[[float, float], Figure]


def draw(database: Database, name: str) -> Figures:
    snapshot, fit = database.snapshot, database.snapshot.fit(name)
    p = ManifoldParameters(**fit.info["parameters"])
    properties, weights = (
        read_properties(database, name, p),
        read_weights(database.storage, fit),
    )
    simulated = bool((properties.units["modality"] == "simulation").any())
    heading = f"{name} of {some(sorted(set(properties.units['dataset'])), 3)}"

    def read(table: str, manifold: str | None = None) -> pd.DataFrame:
        own = "" if manifold is None else f"AND manifold = {literal(manifold)}"
        return database.frame(f"FROM {table} WHERE model = {literal(name)} {own}")

    manifolds = dict(iter(properties.units.groupby("manifold")))
    for (manifold, units), stem in zip(manifolds.items(), file_stems(list(manifolds)), strict=True):
        new = partial(titled, f"{heading}: {manifold}" if p.by else heading, simulated=simulated)
        own, columns = partial(read, manifold=manifold), properties.columns.loc[units.index]
        view = plots.telling_view(units, columns)
        for title, figure in (
            *_maps(units, columns, view, own, new),
            *_tensors(units, weights[manifold], view, own, new),
        ):
            yield (f"{stem}-{title}" if p.by else title), figure

    new = partial(titled, heading, simulated=simulated)
    if len(curves := read("manifold_u_shape")):
        figure = new(11, 4.5)
        for ax, measure in zip(figure.subplots(1, 2), ("mean", "max"), strict=True):
            plots.u_curves(curves[curves["measure"] == measure], ax=ax)
        yield "u-curves", figure
    if len(tests := read("manifold_layer_tests")):
        figure = new(4 + 1.4 * tests["area"].nunique(), 4.5)
        for ax, (_, own_tests) in zip(
            figure.subplots(1, 2), tests.groupby("measure"), strict=False
        ):
            plots.layer_table(own_tests, ax=ax)
        yield "layers", figure
    if len(spectra := read("manifold_spectra")):
        figure = titled("Stimulus spectra", 6, 4)
        plots.spectra(spectra.iloc[0], ax=figure.subplots())
        yield "spectra", figure
        filtered = open_model_array(database.storage, snapshot, name, "filtered_scenes", None)
        figure = titled("Scenes by band", 10, 0.6 + 2.6 * len(filtered))
        plots.filtered_scenes(filtered, figure=figure)
        yield "filtered-scenes", figure


def _maps(
    units: pd.DataFrame, columns: pd.DataFrame, view: plots.View, read: Reader, new: Maker
) -> Figures:
    smooth = read("manifold_smoothness").dropna(subset="smoothness").set_index("name")
    densities = read("manifold_density").pivot(index="unit_id", columns="name", values="density")
    for title, values in (
        ("manifold", columns),
        ("densities", densities.reindex(units["unit_id"])),
    ):
        values = values.loc[:, values.nunique() > 1]
        if values.empty:
            continue
        figure, panels = plots.grid(new, len(values.columns), 4, (4.0, 3.2))
        for ax, (name, own) in zip(panels, values.items(), strict=True):
            plots.coloured(units, own, ax=ax, view=view)
            if name in smooth.index:
                row = smooth.loc[name]
                caption = f"{name}\nsmoothness {row['smoothness']:.2f}, p = {row['p_value']:.3g}"
                ax.set_title(caption, fontsize="medium", parse_math=False)
        yield title, figure


def _tensors(
    units: pd.DataFrame, weights: dict[str, np.ndarray], view: plots.View, read: Reader, new: Maker
) -> Figures:
    tensors, factors, ranks = (read(f"manifold_{part}") for part in ("tensors", "factors", "ranks"))
    figure, panels = plots.grid(new, len(tensors), 2, (5.5, 4.0))
    for ax, stimulus in zip(panels, tensors["stimulus"], strict=True):
        plots.rank_curve(ranks[ranks["stimulus"] == stimulus], ax=ax)
    yield "ranks", figure

    for index, stem in enumerate(file_stems(tensors["stimulus"].tolist())):
        tensor = tensors.iloc[index]
        own = factors[factors["stimulus"] == tensor["stimulus"]]
        figure, panels = plots.grid(new, len(own), 5, (3.0, 2.2))
        for ax, (_, component) in zip(panels, own.iterrows(), strict=True):
            plots.factor(component, tensor, ax=ax)
        yield f"factors-{stem}", figure

        psths = weights[f"psths{index}"]
        figure = new(5.5 + 1.8 * psths.shape[1], max(4.5, 1 + 0.8 * len(psths)))
        plots.neighbourhoods(units, psths, tensor, view, figure=figure)
        yield f"neighbourhoods-{stem}", figure
