"""NWB files, read with h5py: only the few tables needed, whatever extensions they use."""

import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from spikelake.errors import InputError
from spikelake.sources.allen import anatomy, ecephys, ophys
from spikelake.sources.format import Declared, Format, Recording
from spikelake.sources.hdf5 import Arrays, holds, open_hdf5, text
from spikelake.sources.nwb_tables import (
    ELECTRODES,
    column_offsets,
    describe,
    interval_groups,
    read_columns,
)
from spikelake.trains import split

LIGHT_NAMES = re.compile("opto|photostim", re.IGNORECASE)
EXCLUDED = "excluded_from_features"
ALLEN_LFP = re.compile(r"probe_\w+_lfp\.nwb|lfp_probe_\w+\.nwb")
Columns = dict[str, Any]


class NoUnitsError(InputError):
    """A sound NWB file without sorted spikes."""


def read_nwb(path: Path, declared: Declared) -> Recording:
    with open_hdf5(path) as file:
        if ophys.recognises(file):
            return ophys.read_ophys(file, _events_file(path))
        recording = {"name": path.stem, **read_nwb_file(file, Arrays())}
        return anatomy.beside(path).amend(recording) if ecephys.recognises(file) else recording


def _events_file(path: Path) -> Path:
    if not (found := ophys.events_beside(path)):
        raise InputError(
            f"this NWB 1 file holds traces, and its events are in {path.stem}_events.npz. "
            "Put that file beside it, or use `spikelake pull allen-2p`."
        )
    return found[0]


def read_nwb_file(file: h5py.File, arrays: Arrays) -> Recording:
    """Read an open file, whose large datasets come through `arrays`."""
    version = text(file.attrs.get("nwb_version", ""))
    if not version.removeprefix("NWB-").startswith("2"):
        if version or "nwb_version" in file or "processing" in file:
            raise InputError(
                "this is NWB 1, not NWB 2. Convert it, or load it with spikelake.Session."
            )
        raise InputError("this HDF5 file is not NWB: it has no nwb_version. Check its origin.")
    if "units/spike_times" not in file:
        raise NoUnitsError("there is no units table with spike_times. Sort the spikes first.")
    if ecephys.recognises(file):
        return ecephys.read_ecephys(file, arrays)
    units = file["units"]
    offsets, spike_times = column_offsets(units, "spike_times"), arrays.whole(units["spike_times"])
    notes: list[str] = []
    waveforms = _waveforms(units, notes)
    taken = ("spike_times", "obs_intervals", *(["waveform_mean"] if waveforms else []))
    table = read_columns(units, notes, skip=taken)
    described = describe(file)
    return {
        "offsets": offsets,
        "units": _unit_table(table, file),
        "observed": _observed(units),
        **waveforms,
        **_intervals(file, notes),
        **described,
        **_from_keywords(described["extra"].get("keywords", "").lower().split()),
        "notes": notes,
        "spike_times": spike_times(),
    }


def _from_keywords(words: list[str]) -> Recording:
    """NWB has no field for what its units' events are, so an export says it in keywords."""
    marks = (re.fullmatch(r"(frame_rate|bin_size)=([\d.e-]+)", word) for word in words)
    found: Recording = {mark[1]: float(mark[2]) for mark in marks if mark}
    imaged = "calcium" in words and "frame_rate" in found
    return found | {
        "modality": "simulation" if "simulated" in words else "calcium" if imaged else "ecephys"
    }


def _waveforms(units: h5py.Group, notes: list[str]) -> Recording:
    """Read each unit's mean waveform on the electrode where it is largest."""
    means = units.get("waveform_mean")
    if means is None or not means.size or means.ndim not in (2, 3):
        return {}
    if "waveform_mean_index" in units or len(means) != len(units["id"]):
        return {}  # The standard does not say which axis of a ragged waveform is time.
    rate = float(np.ravel(means.attrs.get("sampling_rate", np.nan))[0])
    if not 0 < rate < np.inf:
        notes.append("read no waveforms, because waveform_mean has no sampling_rate")
        return {}
    if means.ndim == 2:
        return {"waveforms": means[()], "waveform_rate": rate}
    peaks = [
        mean[:, np.nan_to_num(np.fmax.reduce(mean) - np.fmin.reduce(mean)).argmax()].copy()
        for mean in (row.astype(np.float64) for row in means)
    ]
    return {"waveforms": peaks, "waveform_rate": rate}


def _observed(units: h5py.Group) -> list[np.ndarray] | None:
    if "obs_intervals" not in units or not units["obs_intervals"].size:
        return None
    return split(units["obs_intervals"][()], column_offsets(units, "obs_intervals"))


def _unit_table(units: Columns, file: h5py.File) -> pd.DataFrame:
    """Fill the lake's own columns from NWB's, which all stay as they were too."""
    units = _renamed(units, {"source_unit_id": "source_unit_id_in_file", "id": "source_unit_id"})
    electrode = _first_electrodes(units, file)
    if (given := units.get("location", electrode.get("location"))) is not None:
        places = [None if place is None else str(place) for place in given]
        areas, layers = zip(*map(_area_and_layer, places), strict=True) if places else ((), ())
        for name, cells in {"location": places, "area": areas, "layer": layers}.items():
            units.setdefault(name, pd.array(cells, dtype="str"))
    units.setdefault("probe", units.get("electrode_group", electrode.get("group_name")))
    if "quality" in units:  # "[]" is how MATLAB prints nothing.
        units["quality"] = [None if cell == "[]" else cell for cell in units["quality"]]
    return pd.DataFrame(units)


def _renamed(columns: Columns, names: dict[str, str]) -> Columns:
    return {names.get(name, name): cells for name, cells in columns.items()}


def _area_and_layer(location: str | None) -> tuple[str | None, str | None]:
    # Some labs write "brain_region: ALM; cortical_layer: 5; ..." for a location.
    named = re.search(r"brain_region: *([^;]*)", location or "")
    layer = re.search(r"cortical_layer: *(\d[^;]*)", location or "")
    area = named[1] if named else location
    return None if area in ("", "unknown", "N/A") else area, layer[1] if layer else None


def _first_electrodes(units: Columns, file: h5py.File) -> Columns:
    """Return the location and group of each unit's main electrode, where the file says."""
    if (group := file.get(ELECTRODES)) is None:
        return {}
    table = read_columns(group, [], skip=set(group) - {"id", "location", "group_name"})
    ids = table.pop("id").tolist()
    if "peak_channel_id" in units and len(set(ids)) == len(ids):
        wanted = units["peak_channel_id"]
    elif "electrodes" in units:
        wanted = [cell[0] if isinstance(cell, list) else cell for cell in units["electrodes"]]
        ids = range(len(ids))
    else:
        return {}
    return {
        name: list(map(dict(zip(ids, cells, strict=True)).get, wanted))
        for name, cells in table.items()
    }


def _intervals(file: h5py.File, notes: list[str]) -> dict[str, Any]:
    """Read every interval table as trials, except invalid times, which are gaps."""
    trials, gaps, light = [], None, []
    for name, group in interval_groups(file).items():
        columns = read_columns(group, notes)
        if "source_trial_id" not in columns:
            columns = _renamed(columns, {"id": "source_trial_id"})
        if name == EXCLUDED:
            light.append(pd.DataFrame(columns))
        elif name == "invalid_times":
            gaps = pd.DataFrame(columns)
        else:
            given = columns.get("stimulus_name")
            stimuli = name if given is None else [name if own == "" else own for own in given]
            trials.append(pd.DataFrame(columns | {"stimulus_name": stimuli, "source_table": name}))
            if LIGHT_NAMES.search(name):
                light.append(trials[-1].dropna(subset=["start_time", "stop_time"]))
    if light:
        notes.append(f"{sum(map(len, light)):,} periods of light stimulation stay out of features")
    return {
        "trials": pd.concat(trials) if trials else None,
        "gaps": gaps,
        "excluded": pd.concat(light) if light else None,
    }


def _recognises(path: Path) -> bool:
    if path.suffix.lower() == ".nwb":
        return not ALLEN_LFP.fullmatch(path.name)
    return holds(path, lambda file: "nwb_version" in file.attrs)


def _companions(path: Path) -> list[Path]:
    return [*anatomy.files_beside(path), *ophys.events_beside(path)]


NWB = Format("NWB", 1, _recognises, read_nwb, _companions)
