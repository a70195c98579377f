"""The paper's explanations of a fitted LOLCAT, as tables and figures."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

from spikelake.catalog.log import Catalog
from spikelake.catalog.sql import Database
from spikelake.catalog.views import literal
from spikelake.errors import InputError, counted
from spikelake.models.celltype import Lolcat
from spikelake.models.celltype.fitted import load_fitted
from spikelake.models.celltype.inputs import Inputs, stack
from spikelake.models.celltype.job import step_of
from spikelake.models.celltype.paper.folder import Folder, insist_on_new
from spikelake.models.celltype.paper.probes import Probes
from spikelake.models.celltype.readers import snippet_times
from spikelake.plots import celltype as plots
from spikelake.report import Report

CONDITIONS = {
    "direction": "coalesce(extra->>'direction', extra->>'orientation')",
    "temporal_frequency": "extra->>'temporal_frequency'",
}
FEWEST_FOR_UMAP = 10


def explain(catalog: Catalog, name: str, output: Path, *, umap: bool = False) -> Report:
    """Probe the first split's network with that split's test units."""
    snapshot, report = catalog.snapshot(), Report()
    fit, database = snapshot.fit(name), Database(catalog.storage, snapshot)
    if fit.info["step"] != "lolcat":
        raise InputError(f"{name} is a {fit.info['step']} model. Only lolcat has explanations.")
    if umap and not find_spec("umap"):
        raise InputError("--umap needs umap-learn: install spikelake[paper].")
    insist_on_new(output)
    units = database.frame(f"""
        SELECT unit_id, session_id, modality, label, fold IS NOT DISTINCT FROM 0 AS tested
        FROM model_units JOIN units USING (unit_id, spike_hash) JOIN sessions USING (session_id)
        WHERE model = {literal(name)} ORDER BY session_id, unit_id""")
    if units["tested"].nunique() < 2:
        raise InputError(f"{name} has no held-out units in this lake. Fit it with more labels.")
    inputs = Inputs(catalog, snapshot, step_of(fit.info), units["session_id"], report)
    report.checked()
    sessions = [inputs.read(own) for _, own in units.groupby("session_id")]
    histograms = stack([rows[:, 0] for _, rows in sessions])
    starts = np.full(histograms.shape[:2], np.nan)
    for own, _ in sessions:
        stored = inputs.stored(own)[0]
        times, duration = snippet_times(stored)
        starts[own.index, : len(times)] = times

    model = load_fitted(catalog.storage, fit).members[0]
    assert isinstance(model, Lolcat)
    unit_ids, labels = units["unit_id"].to_numpy(), units["label"].to_numpy(dtype=str)
    tested = units["tested"].to_numpy()
    probes = Probes(
        model, unit_ids[tested], labels[tested], histograms[tested], starts[tested], duration
    )
    if not probes.right.any():
        raise InputError(f"{name} types no test unit right, so there is nothing to explain.")
    if umap and probes.right.sum() < FEWEST_FOR_UMAP:
        raise InputError(f"UMAP needs {FEWEST_FOR_UMAP} test units typed right. Leave --umap out.")
    folder = Folder(output, fit.info["modality"])
    _attention(probes, folder, histograms[~tested], labels[~tested])
    edges = stored.group("snippets")
    _attributions(probes, folder, (edges["bin_left"][:] + edges["bin_right"][:]) / 2)
    _conditions(probes, folder, database, units["session_id"][tested].to_numpy())
    if umap:
        _umap(probes, folder)
    held = counted(tested.sum(), "held-out unit")
    return Report(results=[f"{name}: explained on {held}; tables and figures are in {output}"])


def _attention(probes: Probes, folder: Folder, histograms: np.ndarray, labels: np.ndarray) -> None:
    folder.table("heads", probes.heads())
    folder.table("attention", probes.attention)
    example = probes.unit_ids[probes.right][0]
    own = probes.attention[probes.attention["unit_id"] == example]
    folder.figure("attention", f"Attention in {example}", plots.attention_masks, own)
    folder.table("head_decoding", decoding := probes.head_decoding(histograms, labels))
    recalls = decoding.pivot(index="label", columns="head", values="recall")
    folder.figure("head_decoding", "Recall from each head alone", plots.heat_map, recalls)
    folder.table("attention_by_rate", by_rate := probes.attention_by_rate())
    axes = ("lowest_rate_hz", "relative_attention", "head")
    folder.figure("attention_by_rate", "Attention by snippet rate", plots.lines, by_rate, *axes)
    folder.table("confidence", confidence := probes.confidence())
    axes, title = ("snippets", "probability", "label"), "Probability of the known class"
    folder.figure("confidence", title, plots.lines, confidence, *axes, log=True)


def _attributions(probes: Probes, folder: Folder, centres: np.ndarray) -> None:
    folder.table("integrated_gradients", table := probes.attributions())
    example, own = next(iter(table.groupby("unit_id")))
    folder.figure("integrated_gradients", f"Attribution in {example}", plots.attributions, own)
    folder.table("fingerprints", found := probes.fingerprints(table, centres))
    folder.figure("fingerprints", "Barycentres of the top snippets", plots.fingerprints, found)


def _conditions(probes: Probes, folder: Folder, database: Database, sessions: np.ndarray) -> None:
    """Give each snippet the condition of the trial that its middle is in, if that is no flash."""
    for name, expression in CONDITIONS.items():
        trials = database.frame(f"""
            SELECT session_id, start_time, stop_time, try_cast({expression} AS DOUBLE) AS value
            FROM trials WHERE stop_time - start_time >= {probes.duration / 3} AND value IS NOT NULL
            ORDER BY start_time""")
        values = np.full(probes.starts.shape, np.nan)
        for session_id, own in trials.groupby("session_id"):
            middles = probes.starts[sessions == session_id] + probes.duration / 2
            trial = np.searchsorted(own["start_time"], middles, "right") - 1
            inside = (trial >= 0) & (middles < own["stop_time"].to_numpy()[trial])
            values[sessions == session_id] = np.where(
                inside, own["value"].to_numpy()[trial], np.nan
            )
        if not np.isnan(values[probes.present]).all():
            table = probes.accuracy_by(values).rename(columns={"value": name})
            folder.table(f"recall_by_{name}", table)
            title = f"Recall from one {name.replace('_', ' ')}"
            folder.figure(f"recall_by_{name}", title, plots.lines, table, name, "recall", "label")


def _umap(probes: Probes, folder: Folder) -> None:
    from umap import UMAP

    labels, vectors = probes.labels[probes.right], probes.model.transform(probes.histograms)
    reducer = UMAP(n_neighbors=min(15, len(labels) - 1), random_state=0, n_jobs=1)
    x, y = reducer.fit_transform(vectors[probes.right], pd.factorize(labels)[0]).T
    table = pd.DataFrame(
        {"unit_id": probes.unit_ids[probes.right], "label": labels, "x": x, "y": y}
    )
    folder.table("umap", table)
    folder.figure("umap", "Supervised UMAP of units typed right", plots.embedding, table)
