"""NWB 2 files, read with h5py: only the few tables needed, whatever extensions they use."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from spikelake.errors import InputError, some
from spikelake.sources.format import Declared, Format, Recording
from spikelake.sources.hdf5 import open_hdf5, text, values
from spikelake.trains import split

ELECTRODES = "general/extracellular_ephys/electrodes"
LIGHT_TABLES = ("processing/optotagging/optogenetic_stimulation",)
LIGHT_NAMES = re.compile("opto|photostim", re.IGNORECASE)
DESCRIPTIONS = ("identifier", "session_description", "general/session_id", "general/keywords")
# A column with more values a row than this is a signal, not a property of the row.
WIDEST_COLUMN = 64


def read_nwb(path: Path, declared: Declared) -> Recording:
    with open_hdf5(path) as file:
        return {"name": path.stem, **read_nwb_file(file)}


def read_nwb_file(file: h5py.File) -> Recording:
    version = text(file.attrs.get("nwb_version", ""))
    if not version.removeprefix("NWB-").startswith("2"):
        if version or "nwb_version" in file or "processing" in file:
            raise InputError(
                "this is NWB 1, not NWB 2. Convert it, or load it with spikelake.Session."
            )
        raise InputError("this HDF5 file is not NWB: it has no nwb_version. Check its origin.")
    if "units/spike_times" not in file:
        raise InputError("there is no units table with spike_times. Sort the spikes first.")
    units = file["units"]
    notes: list[str] = []
    table = read_table(units, notes, skip=("spike_times", "obs_intervals"))
    described = _descriptions(file)
    simulated = "simulated" in described.get("keywords", "").lower().split()
    return {
        "spike_times": units["spike_times"][()],
        "offsets": _offsets(units, "spike_times"),
        "units": _name_unit_columns(table, file),
        "observed": _observed(units),
        **_intervals(file, notes),
        "subject_id": described.pop("subject_id", None),
        "start_time": described.pop("session_start_time", None),
        "modality": "simulation" if simulated else "ecephys",
        "extra": described,
        "notes": notes,
    }


def read_table(group: h5py.Group, notes: list[str], skip: Collection[str] = ()) -> pd.DataFrame:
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
            cells = [part.tolist() or None for part in split(cells, _offsets(group, name))]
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
    return pd.DataFrame(columns)


def _referenced_names(dataset: h5py.Dataset, references: np.ndarray) -> np.ndarray:
    # Finding an object's name searches the file, so do it once for each object.
    targets = [dataset.file[reference] if reference else None for reference in references]
    names = {
        target: target.name.rpartition("/")[2] for target in set(targets) if target is not None
    }
    return np.array([names.get(target) for target in targets], dtype=object)


def _offsets(group: h5py.Group, column: str) -> np.ndarray:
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


def _observed(units: h5py.Group) -> list[np.ndarray] | None:
    if "obs_intervals" not in units or not units["obs_intervals"].size:
        return None
    return split(units["obs_intervals"][()], _offsets(units, "obs_intervals"))


def _name_unit_columns(units: pd.DataFrame, file: h5py.File) -> pd.DataFrame:
    """Fill the lake's own columns from NWB's, which all stay as they were too."""
    units = units.rename(columns={"source_unit_id": "source_unit_id_in_file"})
    units = units.rename(columns={"id": "source_unit_id"})
    electrode = _first_electrodes(units, file)
    location = units.get("location", electrode.get("location"))
    if location is not None:
        # Some labs write "brain_region: ALM; cortical_layer: 5; ..." for a location.
        location = location.astype("str")
        named = location.str.extract(r"brain_region: *([^;]*)", expand=False)
        found = {
            "location": location,
            "area": named.fillna(location).mask(lambda area: area.isin(["", "unknown", "N/A"])),
            "layer": location.str.extract(r"cortical_layer: *(\d[^;]*)", expand=False),
        }
        units = units.assign(**{name: v for name, v in found.items() if name not in units})
    if "probe" not in units:
        units["probe"] = units.get("electrode_group", electrode.get("group_name"))
    if "quality" in units:  # "[]" is how MATLAB prints nothing.
        units["quality"] = units["quality"].mask(units["quality"].isin(["[]"]))
    return units


def _first_electrodes(units: pd.DataFrame, file: h5py.File) -> pd.DataFrame:
    """Return the location and group of each unit's main electrode, where the file says."""
    if ELECTRODES not in file:
        return pd.DataFrame(index=units.index)
    group = file[ELECTRODES]
    unwanted = set(group) - {"id", "location", "group_name"}
    table = read_table(group, [], skip=unwanted)
    if "peak_channel_id" in units and table["id"].is_unique:
        return table.set_index("id").reindex(units["peak_channel_id"]).set_axis(units.index)
    if "electrodes" in units:
        rows = [cell[0] if isinstance(cell, list) else cell for cell in units["electrodes"]]
        return table.reindex(rows).set_axis(units.index)
    return pd.DataFrame(index=units.index)


def _intervals(file: h5py.File, notes: list[str]) -> dict[str, Any]:
    """Read every interval table as trials, except invalid times, which are gaps."""
    groups = dict(file.get("intervals", {}))
    groups |= {path.rpartition("/")[2]: file[path] for path in LIGHT_TABLES if path in file}
    trials, gaps, light = [], None, []
    for name, group in groups.items():
        if not isinstance(group, h5py.Group) or "start_time" not in group or not len(group["id"]):
            continue
        table = read_table(group, notes).rename(columns={"id": "source_trial_id"})
        if name == "invalid_times":
            gaps = table
            continue
        if LIGHT_NAMES.search(name):
            light.append(table.dropna(subset=["start_time", "stop_time"]))
        given = table["stimulus_name"].replace("", name) if "stimulus_name" in table else name
        trials.append(table.assign(stimulus_name=given, source_table=name))
    if light:
        notes.append(f"{sum(map(len, light)):,} periods of light stimulation stay out of features")
    return {
        "trials": pd.concat(trials) if trials else None,
        "gaps": gaps,
        "excluded": pd.concat(light) if light else None,
    }


def _descriptions(file: h5py.File) -> dict[str, str]:
    datasets = {path: file[path] for path in (*DESCRIPTIONS, "session_start_time") if path in file}
    datasets |= {f"subject/{name}": item for name, item in file.get("general/subject", {}).items()}
    found = {
        path.rpartition("/")[2]: text(item[()])
        for path, item in datasets.items()
        if isinstance(item, h5py.Dataset)
    }
    return {name: value for name, value in found.items() if value}


def _recognises(path: Path) -> bool:
    if path.suffix.lower() == ".nwb":
        return True
    if not path.is_file() or not h5py.is_hdf5(path):
        return False
    with open_hdf5(path) as file:
        return "nwb_version" in file.attrs


NWB = Format("NWB", 1, _recognises, read_nwb)
