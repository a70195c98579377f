"""Array features as lazy SQL views: a row for each unit and leading coordinate.

The rows come from `units` and a small table of each array's axes. Their values come from a
function that DuckDB calls only for the rows that its filters and joins leave.
"""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from spikelake.catalog.arrays import open_group
from spikelake.catalog.snapshot import Slot, Snapshot
from spikelake.catalog.storage import Storage
from spikelake.catalog.tables import write_table
from spikelake.catalog.views import axes_table

__all__ = ["axes_table", "define_reader", "write_axes"]

CHUNKS_KEPT = 64
Axes = tuple[Mapping[str, int], Mapping[str, Any]]


def write_axes(storage: Storage, slot: Slot, arrays: Mapping[str, Axes]) -> Mapping[str, Any]:
    """Store the coordinates of a session's arrays, with a row for each leading position."""
    table = pd.concat([_axes(stimulus, *axes) for stimulus, axes in arrays.items()])
    columns: dict[str, Any] = {"session_id": slot.session_id}
    for name, values in table.items():
        # One stimulus may give as text what another gives as a number.
        mixed = values.dtype == object and not isinstance(values.iloc[0], np.ndarray)
        columns[name] = values.map(str, na_action="ignore") if mixed else values
    return write_table(storage, axes_table(slot.name), columns)


def _axes(stimulus: str, sizes: Mapping[str, int], coords: Mapping[str, Any]) -> pd.DataFrame:
    # Conditions are things to filter and group by, so they are rows even as the last axis.
    leading = [name for name in sizes if name != list(sizes)[-1] or name == "condition"]
    positions = np.indices([sizes[name] for name in leading]).reshape(
        len(leading), -1 if leading else 1
    )
    rows = positions.shape[1]
    columns: dict[str, Any] = {"_part": stimulus, "_position": np.arange(rows)}
    columns |= {"stimulus_name": stimulus} if stimulus else {}
    columns |= dict(zip(leading, positions, strict=True))
    for name, (dimension, values, *_) in coords.items():
        if dimension in leading:
            columns[name] = values[positions[leading.index(dimension)]]
        elif name == dimension or dimension not in coords:
            columns[name] = [values] * rows
    return pd.DataFrame(columns)


def define_reader(
    connection: duckdb.DuckDBPyConnection, storage: Storage, snapshot: Snapshot, name: str
) -> None:
    """Define `_read_NAME(session_id, stimulus, unit_index, position)` on a connection."""

    @cache
    def array(session_id: str, stimulus: str) -> Any:
        output = snapshot.outputs[Slot("feature", name, session_id)]
        return open_group(storage, output.arrays[stimulus])[name]

    @lru_cache(CHUNKS_KEPT)
    def chunk(session_id: str, stimulus: str, index: int) -> np.ndarray:
        stored = array(session_id, stimulus)
        values = stored[index * stored.chunks[0] : (index + 1) * stored.chunks[0]]
        return values.reshape(len(values), -1, 1 if scalar else values.shape[-1])

    def read(sessions: Any, stimuli: Any, units: Any, positions: Any) -> pa.Array:
        keys = zip(*(c.to_pylist() for c in (sessions, stimuli, units, positions)), strict=True)
        rows = []
        for session_id, stimulus, unit, position in keys:
            index, within = divmod(unit, array(session_id, stimulus).chunks[0])
            rows.append(chunk(session_id, stimulus, index)[within, position])
        flat = np.concatenate(rows)
        missing = flat == -1 if flat.dtype.kind == "i" else np.isnan(flat)
        values = pa.array(flat.astype(np.float64), mask=missing)
        ends = np.cumsum([0, *map(len, rows)], dtype=np.int32)
        return values if scalar else pa.ListArray.from_arrays(ends, values)

    sample = next(output for output in snapshot.find("feature", name) if output.arrays)
    dimensions = array(sample.slot.session_id, next(iter(sample.arrays))).metadata.dimension_names
    scalar = dimensions[-1] == "condition"
    options: dict[str, Any] = {"type": "arrow", "null_handling": "special"}
    types: Any = ["VARCHAR", "VARCHAR", "BIGINT", "BIGINT"]
    returns: Any = "DOUBLE" if scalar else "DOUBLE[]"
    connection.create_function(f"_read_{name}", read, types, returns, **options)
