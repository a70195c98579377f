"""A two-photon experiment of the Visual Coding survey: an NWB 1 file and its L0 events."""

import zipfile
import zlib
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from spikelake.errors import InputError, counted
from spikelake.sources.allen.cre_lines import cre_line, labels_of
from spikelake.sources.allen.running import running_speed
from spikelake.sources.format import Recording
from spikelake.sources.hdf5 import children, text
from spikelake.sources.nwb_tables import describe

PIPELINE = "processing/brain_observatory_pipeline"
TRACES = f"{PIPELINE}/DfOverF/imaging_plane_1"
PLANE = "general/optophysiology/imaging_plane_1"
DESCRIPTIONS = (
    "general/session_type",
    "general/experiment_container_id",
    *(f"{PLANE}/{name}" for name in ("location", "imaging depth", "indicator")),
)


def recognises(file: h5py.File) -> bool:
    return "nwb_version" in file and PIPELINE in file


def events_key(experiment: str) -> str:
    return f"ophys_experiment_events/{experiment}_events.npz"


def events_beside(path: Path) -> list[Path]:
    """Find an experiment's events next to its file, or where the AllenSDK keeps them."""
    cached = path.parent.parent / events_key(path.stem)
    return [file for file in (path.with_name(cached.name), cached) if file.is_file()][:1]


def read_ophys(file: h5py.File, events_file: Path) -> Recording:
    """Read events, with their sizes, at the times of their frames. No trace is read."""
    times, notes = file[f"{TRACES}/timestamps"][()].astype(np.float64), list[str]()
    cells = file[f"{PIPELINE}/ImageSegmentation/cell_specimen_ids"][()]
    events = _events(events_file, (len(cells), len(times)))
    owners, frames = np.nonzero(events > 0)
    period = float(np.median(np.diff(times)))
    described = describe(file, *DESCRIPTIONS)
    extra = described["extra"]
    extra["cre_line"] = cre_line(extra.get("genotype"))
    depth = extra.pop("imaging depth", "").removesuffix(" microns")
    units = pd.DataFrame({"source_unit_id": cells, "cell_id": cells}).assign(
        area=extra.pop("location", None), imaging_depth_um=pd.to_numeric(depth, errors="coerce")
    )
    labels = [
        (unit, scheme, label, "Cre line")
        for scheme, label in labels_of(extra["cre_line"]).items()
        for unit in range(len(cells))
    ]
    return {
        "name": extra["session_id"],
        "spike_times": times[frames],
        "amplitudes": events[owners, frames],
        "offsets": np.searchsorted(owners, np.arange(len(cells) + 1)),
        "units": units,
        "labels": pd.DataFrame(labels, columns=["unit", "scheme", "label", "evidence"]),
        "observed": [(times[0], times[-1] + period)],
        "trials": _trials(file, times, notes),
        "series": running_speed(file, [f"{PIPELINE}/BehavioralTimeSeries/running_speed"], notes),
        "modality": "calcium",
        "frame_rate": 1 / period,
        **described,
        "notes": notes,
    }


def _events(path: Path, shape: tuple[int, int]) -> np.ndarray:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            events = arrays["ev"]
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError("its events file is damaged or has no array `ev`. Get it again.") from None
    # The events carry neither ids nor times, so their shape is the only sign that they belong.
    if events.shape != shape:
        raise InputError(
            f"its events have the shape {events.shape}, but there are {shape[0]:,} cells and "
            f"{shape[1]:,} frames. Get both files again, from one release."
        )
    return events


def _trials(file: h5py.File, times: np.ndarray, notes: list[str]) -> pd.DataFrame | None:
    tables = [
        _presentations(group).assign(stimulus_name=name.removesuffix("_stimulus"))
        for name, group in children(file.get("stimulus/presentation", {})).items()
        if "frame_duration" in group
    ]
    if not tables:
        return None
    trials, clock = pd.concat(tables, ignore_index=True), pd.Series(times)
    for edge in ("start", "stop"):
        trials[f"{edge}_time"] = clock.reindex(trials.pop(f"{edge}_frame")).to_numpy()
    if late := int(trials["start_time"].isna().sum()):
        notes.append(f"{counted(late, 'presentation')} began outside the imaged frames")
    return trials


def _presentations(group: h5py.Group) -> pd.DataFrame:
    # Despite its name, `frame_duration` holds the first and last imaging frame.
    data, frames = group["data"][()], group["frame_duration"][()].astype(np.int64)
    if group.name.endswith("spontaneous_stimulus"):
        edges = {"start_frame": frames[data == 1, 0], "stop_frame": frames[data == -1, 0]}
        return pd.DataFrame(edges).assign(is_blank=False)
    if "features" in group:
        # Through text, so that a float32 0.02 is the 0.02 that a query asks for.
        names = [text(name) for name in group["features"][()]]
        table = pd.DataFrame(data.astype(str).astype(np.float64), columns=names)
        blank = table.isna().any(axis=1)
        if "blank_sweep" in table:
            blank |= table.pop("blank_sweep") == 1
    else:
        table = pd.DataFrame({"frame": data.ravel().astype(np.float64)})
        blank = table["frame"] == -1
    table = table.assign(start_frame=frames[:, 0], stop_frame=frames[:, 1], is_blank=blank)
    table = table.sort_values(["start_frame", "stop_frame"])
    if "movie" in group.name:
        table["repeat"] = table.groupby("frame").cumcount()
    return table
