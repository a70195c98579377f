"""The tables and descriptions that all NWB 2 files lay out alike."""

from collections.abc import Collection
from typing import Any

import h5py
import numpy as np
import pandas as pd

from spikelake.errors import InputError, some
from spikelake.sources.format import Recording
from spikelake.sources.hdf5 import children, text, values
from spikelake.trains import split

ELECTRODES = "general/extracellular_ephys/electrodes"
LIGHT_TABLE = "processing/optotagging/optogenetic_stimulation"
DESCRIPTIONS = ("identifier", "session_description", "general/session_id", "general/keywords")
# A column with more values a row than this is a signal, not a property of the row.
WIDEST_COLUMN = 64


def read_table(group: h5py.Group, notes: list[str], skip: Collection[str] = ()) -> pd.DataFrame:
    return pd.DataFrame(read_columns(group, notes, skip))


def read_columns(group: h5py.Group, notes: list[str], skip: Collection[str] = ()) -> dict[str, Any]:
    """Read a DynamicTable: ragged columns become lists, and references the names they point to."""
    names, n_rows = set(group), len(group["id"])
    columns, left = {}, []
    for name in sorted(names - set(skip)):
        if name.endswith("_index") and name.removesuffix("_index") in names:
            continue
        dataset = group[name]
        if not isinstance(dataset, h5py.Dataset) or dataset.dtype.names or not dataset.ndim:
            continue  # Compound columns only point into time series.
        if dataset.size > WIDEST_COLUMN * n_rows or f"{name}_index_index" in names:
            left.append(name)
            continue
        cells = values(dataset)
        if h5py.check_ref_dtype(dataset.dtype):
            cells = _referenced_names(dataset, cells)
        if f"{name}_index" in names:
            cells = [part.tolist() or None for part in split(cells, column_offsets(group, name))]
        elif cells.ndim > 1:
            cells = cells.ravel() if cells.size == n_rows else cells.tolist()
        if len(cells) != n_rows:
            raise InputError(
                f"{dataset.name} has {len(cells):,} values for {n_rows:,} rows. The file is "
                "damaged or was cut short; get it again."
            )
        columns[name] = cells
    if left:
        notes.append(f"left the large columns of {group.name} in the file: {some(left)}")
    return columns


def _referenced_names(dataset: h5py.Dataset, references: np.ndarray) -> np.ndarray:
    # Finding an object's name searches the file, so do it once for each object.
    file = dataset.file
    targets = [file[reference] if reference else None for reference in references]
    names = {
        target: target.name.rpartition("/")[2] for target in set(targets) if target is not None
    }
    return np.array([names.get(target) for target in targets], dtype=object)


def column_offsets(group: h5py.Group, column: str) -> np.ndarray:
    data, index = group[column], group[f"{column}_index"]
    if h5py.check_ref_dtype(index.dtype):  # Before NWB 2.0 was final, an index held regions.
        ends = np.cumsum([data.regionref.selection(region)[0] for region in index[()]])
    else:
        ends = index[()].astype(np.int64)
    if len(ends) and ends.max() > len(data):
        raise InputError(
            f"{index.name} runs to {ends.max():,}, but {column} has only {len(data):,} values. "
            "The file is damaged or was cut short; get it again."
        )
    return np.r_[0, ends]


def interval_groups(file: h5py.File) -> dict[str, h5py.Group]:
    """Return each table of time intervals that has rows, by name."""
    groups = dict(file.get("intervals", {}))
    if LIGHT_TABLE in file:
        groups[LIGHT_TABLE.rpartition("/")[2]] = file[LIGHT_TABLE]
    return {
        name: group
        for name, group in groups.items()
        if isinstance(group, h5py.Group) and "start_time" in group and len(group["id"])
    }


def describe(file: h5py.File, *more: str) -> Recording:
    """Return the subject, start time and `extra` of a file, with the text at `more` paths."""
    paths = (*DESCRIPTIONS, "session_start_time", *more)
    datasets = {path: file[path] for path in paths if path in file}
    datasets |= {
        f"subject/{name}": item for name, item in children(file.get("general/subject", {})).items()
    }
    found = {
        path.rpartition("/")[2]: words
        for path, item in datasets.items()
        if isinstance(item, h5py.Dataset) and (words := text(item[()]))
    }
    return {
        "subject_id": found.pop("subject_id", None),
        "start_time": found.pop("session_start_time", None),
        "extra": found,
    }
