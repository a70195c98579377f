"""Placing new units on a fitted manifold. Each depends only on the fit and its own responses."""

from dataclasses import replace

import numpy as np
import pandas as pd

from spikelake.catalog.log import Catalog
from spikelake.catalog.sessions import read_session
from spikelake.catalog.snapshot import Draft, Output, Snapshot
from spikelake.catalog.sql import Database
from spikelake.errors import counted
from spikelake.models.inputs import current_features
from spikelake.models.manifold.building import coordinate_rows, restore_encoder
from spikelake.models.manifold.design import Design, trial_lengths
from spikelake.models.manifold.fit import exclusion_note
from spikelake.models.manifold.stored import (
    ALL,
    PLACED,
    UNITS,
    chosen_units,
    listed_units,
    placed_key,
    read_weights,
    session_outputs,
    stale_placements,
)
from spikelake.models.manifold.tensors import Tensors, read_tensors
from spikelake.report import Report


def place_units(catalog: Catalog, snapshot: Snapshot, fit: Output, where: str | None) -> Report:
    """Place the units that meet `where` and have no row, and again those whose `by` has changed."""
    name, by, report = fit.slot.name, fit.info["parameters"]["by"], Report()
    database = Database(catalog.storage, snapshot)
    fitted = listed_units(catalog.storage, snapshot, name, UNITS)
    earlier = set(listed_units(catalog.storage, snapshot, name, PLACED)["unit_id"])
    new = set(chosen_units(database, where or fit.info["where"], by)["unit_id"])
    new -= {*fitted["unit_id"], *earlier}
    everyone = chosen_units(database, "true", by)
    report.notes += _misfitted_note(fit, fitted, everyone)

    # A session's placed units are one output, so those placed earlier are placed again.
    units = everyone[everyone["unit_id"].isin(new | earlier)]
    if not (due := stale_placements(snapshot, fit, units)):
        report.results.append(f"{name}: every unit is placed or excluded already")
        return report
    changed = stale_placements(snapshot, fit, units[units["unit_id"].isin(earlier)])
    design = Design.from_json(fit.info["design"])
    features = current_features(catalog, snapshot, design.steps, due, report)
    lengths = {
        own: trial_lengths(read_session(catalog.storage, snapshot.session(own), with_series=False))
        for own in features
    }
    units = units[units["session_id"].isin(features)]
    rows = _place(catalog, fit, read_tensors(catalog.storage, design, units, features, lengths))

    def keyed(output: Output) -> Output:
        own = units[units["session_id"] == output.slot.session_id]
        key = placed_key(fit, snapshot.session(output.slot.session_id), own)
        return replace(output, key=key)

    outputs = list(map(keyed, session_outputs(catalog.storage, snapshot, fit, PLACED, rows)))

    def publish(draft: Draft) -> list[str]:
        return [output.slot.session_id for output in outputs if draft.put(output)]

    published = catalog.commit("predict", {"model": name}, publish)
    if len(published) < len(outputs):
        report.notes.append(f"{name} or a session was replaced meanwhile. Predict again.")
    placed, excluded = (
        own[
            (own["unit_id"].isin(new) | own["session_id"].isin(changed))
            & own["session_id"].isin(published)
        ]
        for own in rows.values()
    )
    report.results.append(f"{name}: placed {counted(placed['unit_id'].nunique(), 'unit')}")
    report.notes += exclusion_note(name, excluded)
    return report


def _misfitted_note(fit: Output, fitted: pd.DataFrame, everyone: pd.DataFrame) -> list[str]:
    """Fitted units shape their manifold, so only a new fit can move them to another."""
    own = fitted[fitted["manifold"].notna() & (fitted["manifold"] != ALL)].merge(everyone)
    if not (moved := own.loc[own["manifold"] != own["part"], "unit_id"].nunique()):
        return []
    return [
        f"{fit.slot.name}: the {fit.info['parameters']['by']} of {counted(moved, 'fitted unit')} "
        "has changed. Fit it again."
    ]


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
