"""A fitted manifold's statistics. They have keys of their own, so new columns need no refit."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from spikelake.catalog.arrays import write_array
from spikelake.catalog.log import Catalog
from spikelake.catalog.snapshot import Draft, Output, Slot
from spikelake.catalog.sql import Database
from spikelake.catalog.storage import Storage
from spikelake.catalog.tables import read_table
from spikelake.errors import LakeError
from spikelake.hashing import hash_bytes, hash_values
from spikelake.models.inputs import current_features
from spikelake.models.manifold import spectra
from spikelake.models.manifold.embedding import adjacency
from spikelake.models.manifold.parameters import ManifoldParameters
from spikelake.models.manifold.properties import Properties, feature_steps, read_properties
from spikelake.models.manifold.scene_preference import layer_tests, u_shape
from spikelake.models.manifold.smoothness import local_density, smoothness
from spikelake.models.manifold.stored import GRAPH, SPECTRA, TESTS, write_rows
from spikelake.report import Report

MEASURES = ("mean", "max")
FILTERED_SCENES = 3


def update_statistics(catalog: Catalog, fit: Output) -> Report:
    """Publish the statistics that are stale, with `fit`, whose lineage has their settings."""
    name, p, report = fit.slot.name, ManifoldParameters(**fit.info["parameters"]), Report()
    snapshot = catalog.snapshot()
    graph = snapshot.get(Slot(GRAPH, name))
    if graph is None or graph.key != fit.key:
        raise LakeError(f"{name} or one of its sessions was replaced meanwhile. Fit it again.")
    sessions = [slot.session_id for slot, _ in graph.needs if slot.kind == "session"]
    current_features(catalog, snapshot, feature_steps(p), sessions, report)
    snapshot = catalog.snapshot()
    properties = read_properties(Database(catalog.storage, snapshot), name, p)

    outputs = []
    if not snapshot.holds(Slot(TESTS, name), key := properties.key(p)):
        edges = read_table(catalog.storage, graph.tables["manifold_edges"]).to_pandas()
        rows = {**_over_graphs(properties, edges, p), **_scene_tests(properties, fit, p)}
        tables = write_rows(catalog.storage, name, rows)
        outputs.append(Output(Slot(TESTS, name), key, tables, needs=graph.needs))
        report.results += _findings(name, rows)
    if p.scenes is not None:
        files = spectra.image_files(Path(p.scenes))
        key = hash_values([hash_bytes(path.read_bytes()) for path in files])
        if not snapshot.holds(Slot(SPECTRA, name), key):
            outputs.append(_spectra(catalog.storage, fit, key, files, report))

    def publish(draft: Draft) -> None:
        if not (draft.holds(*fit.as_need) and all(map(draft.put, [fit, *outputs]))):
            raise LakeError(f"{name} or one of its sessions was replaced meanwhile. Fit it again.")
        if p.scenes is None:
            draft.remove(Slot(SPECTRA, name))

    catalog.commit("manifold statistics", {"as": name, **fit.info["parameters"]}, publish)
    return report


def _over_graphs(
    properties: Properties, edges: pd.DataFrame, p: ManifoldParameters
) -> dict[str, pd.DataFrame]:
    smooth, densities = [], [pd.DataFrame()]
    for manifold, units in properties.units.groupby("manifold"):
        ids, own = pd.Index(units["unit_id"]), edges[edges["manifold"] == manifold]
        pairs = np.column_stack([ids.get_indexer(own[end]) for end in ("unit_id", "neighbour_id")])
        links, sessions = adjacency(pairs, len(ids)), units["session_id"].to_numpy()
        groups = properties.groups.loc[units.index]
        for name, values in {**properties.columns.loc[units.index], **groups}.items():
            found = smoothness(links, values, sessions, p.shuffles, p.random_state)
            smooth.append({"manifold": manifold, "name": name, **found._asdict()})
        for name, members in groups.items():
            density = local_density(links, members.to_numpy())
            densities.append(units[["manifold", "unit_id"]].assign(name=name, density=density))
    return {"manifold_smoothness": pd.DataFrame(smooth), "manifold_density": pd.concat(densities)}


def _scene_tests(
    properties: Properties, fit: Output, p: ManifoldParameters
) -> dict[str, pd.DataFrame]:
    if properties.scenes.empty:
        return {}
    # A unit counts once, though it is on its area's manifold and on the joint one.
    units = properties.scenes[~properties.units["unit_id"].duplicated()]
    units = units.dropna(subset="mean_scene_rate")
    preferred = units["pref_spatial_frequency"].round(6)
    layouts = fit.info["design"]["layouts"]
    shown = [
        f for own in layouts if own["frequency"] == "spatial_frequency" for f in own["frequencies"]
    ]
    units = units.assign(frequency=pd.Categorical(preferred, sorted({*shown, *preferred.dropna()})))
    curves = [
        {
            "area": area if pd.notna(area) else None,
            "measure": measure,
            **u_shape(
                own["frequency"],
                own[f"{measure}_scene_rate"].to_numpy(),
                own[f"{measure}_grating_rate"].to_numpy(),
                p.permutations,
                p.random_state,
            ),
        }
        for area, own in units.dropna(subset="frequency").groupby("area", dropna=False)
        for measure in MEASURES
    ]
    ratios = pd.concat(
        units[["area", "layer"]].assign(measure=measure, ratio=units[f"{measure}_log_ratio"])
        for measure in MEASURES
    )
    return {"manifold_u_shape": pd.DataFrame(curves), "manifold_layer_tests": layer_tests(ratios)}


def _findings(name: str, rows: dict[str, pd.DataFrame]) -> Iterator[str]:
    if len(smooth := rows["manifold_smoothness"]):
        headline = smooth[smooth["name"].isin(["g_osi", "mean_rate"])].dropna(subset="smoothness")
        for manifold, own in headline.groupby("manifold"):
            values = (
                f"{r.name} {r.smoothness:.2f} (p = {r.p_value:.3g})" for r in own.itertuples()
            )
            yield f"{name} ({manifold}): smoothness of {', '.join(values)}"
    if len(curves := rows.get("manifold_u_shape", pd.DataFrame())):
        tested = curves[curves["measure"] == "mean"].dropna(subset="u")
        layers = rows["manifold_layer_tests"].dropna(subset="q_value")
        yield (
            f"{name}: U shape at p < 0.05 in {(tested['p_value'] < 0.05).sum()} of {len(tested)} "
            f"tested areas ({(tested['p_ratios'] < 0.05).sum()} by p_ratios); "
            f"{layers['significant'].sum()} of {len(layers)} layer tests significant"
        )


def _spectra(storage: Storage, fit: Output, key: str, files: list[Path], report: Report) -> Output:
    name, first = fit.slot.name, spectra.read_scene(files[0])
    scenes = spectra.mean_spectrum(map(spectra.read_scene, files))
    gratings = spectra.mean_spectrum(spectra.static_gratings(len(first)))
    row = {
        "n_scenes": len(files),
        "frequencies": spectra.RINGS / spectra.IMAGE_DEGREES,
        "scenes": scenes,
        "gratings": gratings,
        **spectra.similarity(scenes, gratings),
    }
    report.results.append(
        f"{name}: the spectra of scenes and gratings have r = {row['pearson']:.4f}"
    )
    examples = {path.stem: spectra.read_scene(path) for path in files[:FILTERED_SCENES]}
    examples = {stem: image for stem, image in examples.items() if image.shape == first.shape}
    filtered = write_array(
        storage,
        "filtered_scenes",
        ("scene", "band", "row", "column"),
        np.array([spectra.split_bands(image) for image in examples.values()], np.float32),
        {
            "scene": ("scene", np.array(list(examples))),
            "band": ("band", np.array(list(spectra.BANDS))),
        },
    )
    tables = write_rows(storage, name, {"manifold_spectra": pd.DataFrame([row])})
    return Output(Slot(SPECTRA, name), key, tables, {"filtered_scenes": filtered}, (fit.as_need,))
