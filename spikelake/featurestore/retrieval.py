"""Reading stored features back: one session's array, or many sessions' aligned by unit."""

import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from spikelake.catalog.arrays import open_dataset
from spikelake.catalog.snapshot import Slot, Snapshot
from spikelake.catalog.sql import Database
from spikelake.catalog.storage import Storage
from spikelake.catalog.views import literal, quoted
from spikelake.errors import InputError, NotFoundError, counted, some

if TYPE_CHECKING:
    import xarray as xr

# Axes whose positions mean nothing across sessions. Others are matched by their coordinates.
UNMATCHED = ("trial", "snippet")
logger = logging.getLogger("spikelake")


def feature_frame(
    storage: Storage,
    snapshot: Snapshot,
    names: Sequence[str],
    where: str | None,
    scheme: str | None,
) -> pd.DataFrame:
    """Return whole tables or single columns, for the units that meet `where`, by unit id."""
    database = Database(storage, snapshot)
    tables = {
        name: [row[0] for row in database.rows(f'DESCRIBE FROM "{name}"')][1:]
        for name in sorted(
            {o.slot.name for o in snapshot.find("feature") if o.slot.name in o.tables}
        )
    }
    units = database.units(where, "unit_id, session_id").set_index("unit_id")
    frame = units[[]].copy()
    for name in names or tables:
        table, columns = _resolve(name, tables)
        _warn_of_absent(snapshot, table, set(units["session_id"]))
        query = f'SELECT unit_id, {", ".join(map(quoted, columns))} FROM "{table}"'
        values = database.frame(query).set_index("unit_id")
        for column in columns:
            frame[f"{table}.{column}" if column in frame else column] = values[column]
    if scheme is not None:
        known = database.frame(
            f"SELECT unit_id, label FROM labels WHERE scheme = {literal(scheme)}"
        )
        if known.empty:
            schemes = [row[0] for row in database.rows("SELECT DISTINCT scheme FROM labels")]
            raise NotFoundError("label scheme", scheme, schemes)
        frame["label"] = known.set_index("unit_id")["label"]
    return frame


def _resolve(name: str, tables: Mapping[str, list[str]]) -> tuple[str, list[str]]:
    if name in tables:
        return name, tables[name]
    found = [(t, [c]) for t, columns in tables.items() for c in columns if name in (c, f"{t}.{c}")]
    if len(found) > 1:
        raise InputError(f"Say which {name}: {some(f'{table}.{name}' for table, _ in found)}.")
    if not found:
        choices = {*tables, *(column for columns in tables.values() for column in columns)}
        advice = "A table appears after `spikelake compute`; an array is read with `array`."
        raise NotFoundError("feature table or column", name, choices, advice)
    return found[0]


def _warn_of_absent(snapshot: Snapshot, name: str, session_ids: set[str]) -> None:
    if absent := sorted(s for s in session_ids if not snapshot.get(Slot("feature", name, s))):
        sessions = counted(len(absent), "session")
        logger.warning(f"{name} has not been computed for {sessions}: {some(absent)}")


def open_array(
    storage: Storage, snapshot: Snapshot, name: str, session_id: str, stimulus: str | None = None
) -> "xr.DataArray":
    """Open one session's array feature lazily."""
    snapshot.session(session_id)
    output = snapshot.get(Slot("feature", name, session_id))
    if output is None:
        found = snapshot.find("feature")
        names = {o.slot.name for o in found if o.arrays and o.slot.session_id == session_id}
        raise NotFoundError(f"array of {session_id} named", name, names, "See `spikelake compute`.")
    if "skipped" in output.info:
        raise InputError(f"{session_id} has no {name}: {output.info['skipped']}.")
    return open_dataset(storage, output.arrays[_part(name, set(output.arrays), stimulus)])[name]


def _part(name: str, parts: set[str], stimulus: str | None) -> str:
    if not parts:
        raise InputError(f"{name} has no array for these units. If it is a table, use SQL.")
    if stimulus is None and len(parts) > 1:
        raise InputError(f"{name} has several stimuli. Name one: {some(sorted(parts), 20)}.")
    if stimulus is not None and stimulus not in parts:
        raise NotFoundError("stimulus", stimulus, filter(None, parts))
    return stimulus or next(iter(parts))


def open_across(
    storage: Storage, snapshot: Snapshot, name: str, where: str | None, stimulus: str | None
) -> "xr.DataArray":
    """Open the array for the units that meet `where`, in order of id, leaving out those without.

    Conditions and times are matched by value, and trials and snippets by position. What one
    session lacks is NaN.
    """
    import xarray as xr

    outputs = {output.slot.session_id: output for output in snapshot.find("feature", name)}
    if not outputs:
        arrays = {output.slot.name for output in snapshot.find("feature") if output.arrays}
        raise NotFoundError("array", name, arrays, "See `spikelake compute`.")
    units = Database(storage, snapshot).units(where, "unit_id, session_id, unit_index")
    _warn_of_absent(snapshot, name, set(units["session_id"]))
    groups = [(outputs[s], own) for s, own in units.groupby("session_id") if s in outputs]
    part = _part(name, {part for output, _ in groups for part in output.arrays}, stimulus)
    pieces = [
        open_dataset(storage, output.arrays[part])[name]
        .pipe(_as_dask)
        .isel(unit=own["unit_index"].to_numpy())
        .assign_coords(session_id=("unit", own["session_id"].to_numpy(dtype=object)))
        for output, own in groups
        if part in output.arrays
    ]
    if len({piece.attrs.get("bin_size") for piece in pieces}) > 1:
        raise InputError(f"These sessions' {name} have different bins. Compute it with a bin_size.")
    axes = {dim: _shared_axis(pieces, dim) for dim in pieces[0].dims[1:] if dim not in UNMATCHED}
    pieces = [_conform(piece, axes) for piece in pieces]
    common = set.intersection(*(set(piece.coords) for piece in pieces))
    pieces = [piece.drop_vars(set(piece.coords) - common) for piece in pieces]
    joined = xr.concat(pieces, "unit", coords="different", compat="equals", join="outer")
    shared = {c: (dim, v.to_numpy()) for dim, table in axes.items() for c, v in table.items()}
    return joined.assign_coords(shared).sortby("unit")


def _as_dask(array: "xr.DataArray") -> "xr.DataArray":
    """Keep the values lazy, in their stored chunks, and read the small coordinates."""
    coords = {name: coordinate.variable.compute() for name, coordinate in array.coords.items()}
    return array.chunk(array.encoding["preferred_chunks"]).assign_coords(coords)


def _shared_axis(pieces: Sequence["xr.DataArray"], dim: Any) -> pd.DataFrame:
    """Return the union of the sessions' coordinates along an axis, in their natural order."""
    tables = [
        pd.DataFrame(
            {c: v.values for c, v in piece.coords.items() if v.dims == (dim,) and c != "n_trials"},
            index=piece[dim].values,
        )
        for piece in pieces
    ]
    table = pd.concat(tables).drop(columns=dim, errors="ignore")
    table = table[~table.index.duplicated()]
    ordered = [column for column in table if table[column].dtype != object]
    return table.sort_values(ordered) if ordered else table.sort_index()


def _conform(piece: "xr.DataArray", axes: Mapping[Any, pd.DataFrame]) -> "xr.DataArray":
    for dim in set(UNMATCHED) & set(piece.dims):
        ids = {f"{dim}_id": (dim, piece[dim].values)} if dim in piece.coords else {}
        piece = piece.assign_coords({**ids, dim: np.arange(piece.sizes[dim])})
    for dim, table in axes.items():
        piece = piece.drop_vars(list(table), errors="ignore").assign_coords(
            {dim: piece[dim].values}
        )
        piece = piece.reindex({dim: table.index.to_numpy()})
    return piece


def open_model_array(
    storage: Storage, snapshot: Snapshot, model: str, name: str, session_id: str | None
) -> "xr.DataArray":
    """Open an array that a fit holds, for itself or for one session."""
    fit = snapshot.fit(model)
    own = [fit, *(output for output in snapshot.outputs.values() if fit.as_need in output.needs)]
    found = {output.slot.session_id: output for output in own if name in output.arrays}
    if not found:
        raise NotFoundError(f"array of {model} named", name, {n for o in own for n in o.arrays})
    if session_id is None and len(found) == 1:
        [session_id] = found
    if session_id not in found:
        raise NotFoundError(f"{name} for the session", session_id, found)
    [array] = open_dataset(storage, found[session_id].arrays[name]).data_vars.values()
    return array
