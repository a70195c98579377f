"""Placing new units on a fitted manifold. Each depends only on the fit and its own responses."""

import numpy as np
import pandas as pd

from spikelake.catalog.log import Catalog
from spikelake.catalog.snapshot import Draft, Output, Snapshot
from spikelake.catalog.sql import Database
from spikelake.catalog.tables import read_table
from spikelake.errors import counted
from spikelake.models.manifold.building import coordinate_rows, restore_encoder
from spikelake.models.manifold.design import Design
from spikelake.models.manifold.fit import exclusion_note
from spikelake.models.manifold.stored import (
    ALL,
    PLACED,
    UNITS,
    chosen_units,
    read_weights,
    session_outputs,
)
from spikelake.models.manifold.tensors import Tensors, read_tensors
from spikelake.models.population.inputs import current_features
from spikelake.report import Report


def place_units(catalog: Catalog, snapshot: Snapshot, fit: Output, where: str | None) -> Report:
    """Place the units that meet `where` and that the model has no row for."""
    name, by, report = fit.slot.name, fit.info["parameters"]["by"], Report()
    database = Database(catalog.storage, snapshot)
    units = chosen_units(database, where or fit.info["where"], by)
    new = units[~units["unit_id"].isin(_listed(catalog, snapshot, name, UNITS, PLACED))]
    if new.empty:
        report.results.append(f"{name}: every unit is placed or excluded already")
        return report

    # A session's placed units are one output, so those placed earlier are placed again.
    everyone = chosen_units(database, "true", by)
    wanted = everyone["unit_id"].isin({*new["unit_id"], *_listed(catalog, snapshot, name, PLACED)})
    design = Design.from_json(fit.info["design"])
    features = current_features(catalog, snapshot, design.steps, new["session_id"], report)
    units = everyone[wanted & everyone["session_id"].isin(features)]
    rows = _place(catalog, fit, read_tensors(catalog.storage, design, units, features))
    outputs = session_outputs(catalog.storage, snapshot, fit, PLACED, rows)

    def publish(draft: Draft) -> list[str]:
        return [output.slot.session_id for output in outputs if draft.put(output)]

    published = catalog.commit("predict", {"model": name}, publish)
    if len(published) < len(outputs):
        report.notes.append(f"{name} or a session was replaced meanwhile. Predict again.")
    placed, excluded = (
        own[own["unit_id"].isin(new["unit_id"]) & own["session_id"].isin(published)]
        for own in rows.values()
    )
    report.results.append(f"{name}: placed {counted(placed['unit_id'].nunique(), 'unit')}")
    report.notes += exclusion_note(name, excluded)
    return report


def _listed(catalog: Catalog, snapshot: Snapshot, name: str, *kinds: str) -> set[str]:
    records = (
        r for kind in kinds for own in snapshot.find(kind, name) for r in own.tables.values()
    )
    return {unit for r in records for unit in read_table(catalog.storage, r)["unit_id"].to_pylist()}


def _place(catalog: Catalog, fit: Output, tensors: Tensors) -> dict[str, pd.DataFrame]:
    units, weights = tensors.units, read_weights(catalog.storage, fit)
    ids = units[["session_id", "unit_id"]]
    placed, excluded = [ids[:0]], [tensors.excluded.drop(columns="part").assign(manifold=None)]
    for manifold, own in weights.items():
        positions = np.flatnonzero((units["part"] == manifold) | (manifold == ALL))
        if not len(positions):
            continue
        coordinates = restore_encoder(own, len(tensors.responses)).place(tensors.of(positions))
        near = np.isfinite(coordinates).all(axis=1)
        rows = coordinate_rows(units.iloc[positions[near]], coordinates[near], placed=True)
        placed.append(rows.assign(manifold=manifold))
        reason = "it is unlike every unit on the manifold"
        excluded.append(ids.iloc[positions[~near]].assign(manifold=manifold, reason=reason))
    if ALL not in weights:
        reason = f"its {fit.info['parameters']['by']} has no manifold"
        excluded.append(ids[~units["part"].isin(weights)].assign(reason=reason))
    return {
        "manifold_coordinates": pd.concat(placed, ignore_index=True),
        "manifold_excluded": pd.concat(excluded, ignore_index=True),
    }
