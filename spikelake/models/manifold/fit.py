"""Fitting a model's manifolds, and publishing them in one commit."""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np
import pandas as pd

from spikelake.catalog.log import Catalog
from spikelake.catalog.sessions import read_session
from spikelake.catalog.snapshot import Draft, Output, Slot, Snapshot
from spikelake.errors import InputError, LakeError, counted, some
from spikelake.models.inputs import current_features
from spikelake.models.manifold.building import build
from spikelake.models.manifold.design import Design, choose_design, trial_lengths
from spikelake.models.manifold.parameters import FEWEST_UNITS, ManifoldParameters
from spikelake.models.manifold.stored import (
    ALL,
    GRAPH,
    UNITS,
    feature_versions,
    session_outputs,
    write_rows,
)
from spikelake.models.manifold.tensors import Tensors, read_tensors
from spikelake.report import Report
from spikelake.session import Session

DEFAULT_SAMPLE = 500
MOST_UNITS = 10_000
UNIT_TABLES = ("manifold_coordinates", "manifold_excluded")


def fit_manifolds(
    catalog: Catalog, snapshot: Snapshot, draft_fit: Output, units: pd.DataFrame
) -> Report:
    """Fit and publish. `draft_fit` has the fit's slot, key and lineage, but no files yet."""
    name, report = draft_fit.slot.name, Report()
    p = ManifoldParameters(**draft_fit.info["parameters"])
    sizes = units["session_id"].value_counts().sort_index()
    lengths: dict[str, dict[str, float]] = {}

    def read(session_id: str) -> Session:
        session = read_session(catalog.storage, snapshot.session(session_id), with_series=False)
        lengths[session_id] = trial_lengths(session)
        return session

    design = choose_design(((read(str(own)), size) for own, size in sizes.items()), p)
    if design.responsiveness is None and p.test != "none":
        report.notes.append(f"{name}: only gratings have a test of responsiveness, so none is made")
    features = current_features(catalog, snapshot, design.steps, sizes.index, report)
    report.checked()
    tensors = read_tensors(catalog.storage, design, units, features, lengths)
    rows = _build_all(name, tensors, design, p, report)
    rows["manifolds"] = rows["manifolds"].assign(lake_version=snapshot.version)

    by_unit = {table: rows.pop(table) for table in UNIT_TABLES}
    edges = write_rows(catalog.storage, name, {"manifold_edges": rows.pop("manifold_edges")})
    info = {**draft_fit.info, "design": asdict(design), "feature_versions": feature_versions()}
    fit = Output(draft_fit.slot, draft_fit.key, write_rows(catalog.storage, name, rows), info=info)
    sessions = [snapshot.session(s).as_need for s in sorted(set(tensors.units["session_id"]))]
    outputs = [
        fit,
        Output(Slot(GRAPH, name), fit.key, edges, needs=(fit.as_need, *sessions)),
        *session_outputs(catalog.storage, snapshot, fit, UNITS, by_unit),
    ]

    def publish(draft: Draft) -> None:
        draft.remove(fit.slot)
        if not all(map(draft.put, outputs)):
            raise LakeError(f"A session was replaced while {name} was fitted. Fit it again.")

    catalog.commit(
        info["step"], {"as": name, "where": info["where"], **info["parameters"]}, publish
    )
    report.notes += exclusion_note(name, by_unit["manifold_excluded"])
    return report


def exclusion_note(name: str, excluded: pd.DataFrame) -> list[str]:
    if excluded.empty:
        return []
    units = counted(excluded["unit_id"].nunique(), "unit")
    return [f"{name} leaves out {units} (see manifold_excluded): {_tally(excluded)}"]


def _tally(excluded: pd.DataFrame) -> str:
    counts = excluded.groupby("reason")["unit_id"].nunique().sort_values(ascending=False)
    return some((f"{reason} ({count:,})" for reason, count in counts.items()), 3)


def _build_all(
    name: str, tensors: Tensors, design: Design, p: ManifoldParameters, report: Report
) -> dict[str, pd.DataFrame]:
    ids = tensors.units[["session_id", "unit_id"]]
    if len(ids) < FEWEST_UNITS:
        others = f" Left out: {_tally(tensors.excluded)}." if len(tensors.excluded) else ""
        raise InputError(
            f"A manifold needs {FEWEST_UNITS} usable units, but {name} has {len(ids)}.{others} "
            "Widen --where, or change start, stop, baseline or test."
        )
    parts: dict[str, list[pd.DataFrame]] = {
        "manifold_excluded": [tensors.excluded.drop(columns="part").assign(manifold=None)]
    }
    for manifold, positions, reason in list(_memberships(tensors.units["part"], p)):
        if reason is None:
            try:
                title = f"{name} ({manifold})" if p.by else name
                built = build(title, tensors, positions, design, p)
            except InputError as error:
                reason = str(error)
            else:
                report.include(Report([built.summary], built.notes))
                for table, rows in built.rows.items():
                    parts.setdefault(table, []).append(rows.assign(manifold=manifold))
                continue
        parts["manifold_excluded"].append(
            ids.iloc[positions].assign(manifold=manifold, reason=reason)
        )
    rows = {table: pd.concat(frames, ignore_index=True) for table, frames in parts.items()}
    if "manifolds" not in rows:
        raise InputError(f"{name} has no manifold. Left out: {_tally(rows['manifold_excluded'])}")
    return rows


def _memberships(
    parts: pd.Series, p: ManifoldParameters
) -> Iterator[tuple[str | None, np.ndarray, str | None]]:
    """Yield a manifold and units' positions: its members, or else with a reason to leave them off."""
    pools, everyone = [], np.arange(len(parts))
    if p.by is None:
        pools.append(everyone)
    else:
        if (parts == ALL).any():
            raise InputError(f"`{p.by}` gives the value {ALL!r}, which names the joint manifold.")
        yield None, everyone[parts.isna()], f"its {p.by} is NULL"
        for part, positions in sorted(parts.groupby(parts).indices.items()):
            if len(positions) < FEWEST_UNITS:
                yield None, positions, f"its {p.by} has under {FEWEST_UNITS} usable units"
            else:
                pools.append(positions)
                yield str(part), _within_limit(positions), None
        if len(pools) < 2:
            return
    size = min(p.sample or (DEFAULT_SAMPLE if p.by else len(parts)), *map(len, pools))
    rng = np.random.default_rng(p.random_state)
    drawn = np.sort(np.concatenate([rng.choice(pool, size, replace=False) for pool in pools]))
    yield ALL, _within_limit(drawn), None
    yield ALL, np.setdiff1d(np.concatenate(pools), drawn), "it was not drawn for the joint sample"


def _within_limit(positions: np.ndarray) -> np.ndarray:
    if len(positions) > MOST_UNITS:
        raise InputError(
            f"A manifold holds at most {MOST_UNITS:,} units, not {len(positions):,}. Narrow "
            "--where, or use --set by=area or --set sample=N."
        )
    return positions
