"""Tables as immutable Parquet files."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from spikelake.catalog.schema import TABLES, Table
from spikelake.catalog.storage import Storage, unique_name
from spikelake.errors import DamagedFileError
from spikelake.hashing import hash_bytes

ARROW_TYPES = {
    "VARCHAR": pa.string(),
    "BIGINT": pa.int64(),
    "DOUBLE": pa.float64(),
    "BOOLEAN": pa.bool_(),
    "JSON": pa.json_(),
    "VARCHAR[]": pa.list_(pa.string()),
    "BIGINT[]": pa.list_(pa.int64()),
    "DOUBLE[]": pa.list_(pa.float64()),
    "MAP(VARCHAR, DOUBLE)": pa.map_(pa.string(), pa.float64()),
}


def write_table(
    storage: Storage,
    name: str,
    columns: Mapping[str, Any],
    current: Mapping[str, Any] | None = None,
    *,
    schema: Table | None = None,
) -> Mapping[str, Any]:
    """Store columns, with NaN as NULL, and return the record that a commit publishes.

    A single value stands for a whole column. If the `current` file already holds the same
    rows, its record is returned instead.
    """
    rows = max((len(values) for values in columns.values() if not _single(values)), default=1)
    schema = schema or TABLES.get(name)
    kinds = dict.fromkeys(columns, "")
    if schema:
        assert set(columns) <= set(schema.columns), f"{name} declares only {list(schema.columns)}"
        kinds = {column: declared.type for column, declared in schema.columns.items()}
    table = pa.table(
        {column: _column(columns.get(column), kind, rows) for column, kind in kinds.items()}
    )
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", store_schema=False)
    data = memoryview(sink.getvalue())
    own = hash_bytes(data)
    # The name ends as the hash begins, so that compaction can check a file by its path alone.
    record = {"path": f"tables/{name}/{unique_name()[:16]}{own[:16]}.parquet", "hash": own}
    if current and current["hash"] == record["hash"]:
        return current
    storage.write(record["path"], data.tobytes())
    return {**record, "rows": rows}


def read_table(storage: Storage, record: Mapping[str, Any]) -> pa.Table:
    data = storage.read(record["path"])
    if hash_bytes(data) != record["hash"]:
        raise DamagedFileError(storage.location(record["path"]))
    return pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)


def pack_extra(table: pd.DataFrame) -> list[str]:
    """Return each row as a JSON object, without its missing values."""
    rows: list[dict[str, Any]] = [{} for _ in range(len(table))]
    for name, values in table.items():
        present = np.flatnonzero(values.notna())
        for row, value in zip(present.tolist(), values.iloc[present].tolist(), strict=True):
            rows[row][str(name)] = value
    return [to_json(row) for row in rows]


def unpack_extra(texts: Iterable[str]) -> pd.DataFrame:
    return pd.DataFrame(json.loads(f"[{','.join(texts)}]"))


def to_json(value: Any) -> str:
    """Write strict JSON, in which a number that is not finite is null."""
    try:
        return _ENCODER.encode(value)
    except ValueError:
        return _ENCODER.encode(_finite(value))


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


_ENCODER = json.JSONEncoder(
    allow_nan=False, ensure_ascii=False, separators=(",", ":"), sort_keys=True, default=_plain
)


def _finite(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return _finite(value.tolist())
    if isinstance(value, Mapping):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _single(values: Any) -> bool:
    return values is None or isinstance(values, str | int | float)


def _column(values: Any, kind: str, rows: int) -> pa.Array:
    if _single(values):
        values = [values] * rows
    if kind == "JSON":
        return pa.array(values, pa.string()).cast(pa.json_())
    return pa.array(values, ARROW_TYPES.get(kind), from_pandas=True)
