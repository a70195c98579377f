"""A session of the Allen Institute's Neuropixels surveys, Visual Coding or Visual Behavior."""

from collections.abc import Callable

import h5py
import numpy as np
import pandas as pd

from spikelake.errors import counted
from spikelake.light_response import BASELINE, light_responses, pulse_onsets
from spikelake.session import Session
from spikelake.sources.allen.anatomy import CCF, UNREGISTERED, in_cortex
from spikelake.sources.allen.cre_lines import INHIBITORY, cre_line
from spikelake.sources.allen.presentations import read_presentations
from spikelake.sources.allen.running import running_speed
from spikelake.sources.format import Recording
from spikelake.sources.hdf5 import Arrays, children, text
from spikelake.sources.nwb_tables import (
    ELECTRODES,
    LIGHT_TABLE,
    column_offsets,
    describe,
    interval_groups,
    read_table,
)
from spikelake.trains import split

LARGE_COLUMNS = ("spike_times", "spike_amplitudes", "waveform_mean")
RUNNING_SPEED = ("processing/running/running_speed", "processing/running/speed")
WAVEFORM_RATE = 30_000.0
PROBE_COLUMNS = ["probe_id", "probe_horizontal_position", "probe_vertical_position", "valid_data"]


def recognises(file: h5py.File) -> bool:
    marks = ("units/peak_channel_id", "units/presence_ratio", f"{ELECTRODES}/valid_data")
    return all(mark in file for mark in marks) and any(
        text(device.attrs.get("neurodata_type")) == "EcephysProbe"
        for device in children(file.get("general/devices", {})).values()
    )


def read_ecephys(file: h5py.File, arrays: Arrays) -> Recording:
    """Read all but the spike amplitudes, the waveforms off the peak channel and eye tracking."""
    group, notes = file["units"], list[str]()
    offsets, spike_times = column_offsets(group, "spike_times"), arrays.whole(group["spike_times"])
    units = _units(file, notes)
    waveforms = _peak_waveforms(group, units["probe_channel_number"].to_numpy(), arrays, notes)
    described = describe(file, "general/stimulus")
    extra = described["extra"]
    extra |= {
        "session_type": extra.pop("stimulus", None),
        "cre_line": cre_line(extra.get("genotype")),
    }
    recording = {
        "name": extra["identifier"],
        "offsets": offsets,
        "units": units,
        **_intervals(file, units["probe"], notes),
        "series": running_speed(file, RUNNING_SPEED, notes),
        **described,
        "notes": notes,
        "waveforms": waveforms(),
        "waveform_rate": WAVEFORM_RATE if "waveform_mean" in group else None,
        "spike_times": spike_times(),
    }
    return {**recording, "labels": _opto_tags(recording)}


def _units(file: h5py.File, notes: list[str]) -> pd.DataFrame:
    units = read_table(file["units"], notes, skip=LARGE_COLUMNS)
    electrodes = read_table(file[ELECTRODES], notes, skip=("group", "filtering", "imp"))
    electrodes = electrodes.rename(columns={"local_index": "probe_channel_number"})
    peak = electrodes.set_index("id").reindex(units["peak_channel_id"]).set_axis(units.index)
    area = peak["location"].mask(peak["location"] == "")
    position = peak.reindex(columns=["x", "y", "z"]).set_axis(CCF, axis=1)
    position = position.mask(position == UNREGISTERED).mask((position == 0).all(axis=1), axis=0)
    if "z" in electrodes and electrodes["z"].equals(electrodes["y"]):
        position[CCF[2]] = np.nan  # The Visual Coding files repeat y where z should be.
    passes = (
        (units["presence_ratio"] >= 0.95)
        & (units["isi_violations"] <= 0.5)
        & (units["amplitude_cutoff"] <= 0.1)
        & (units["quality"] == "good")
        & peak["valid_data"].eq(True)
        & area.notna()
    )
    return units.rename(columns={"id": "source_unit_id"}).assign(
        probe=peak["group_name"],
        area=area,
        passes_default_filter=passes,
        **peak.filter([*PROBE_COLUMNS, "probe_channel_number"]),
        **position,
    )


def _peak_waveforms(
    units: h5py.Group, channels: np.ndarray, arrays: Arrays, notes: list[str]
) -> Callable[[], np.ndarray | None]:
    """Pick each unit's peak channel from its rows, of which there is one for every channel."""
    if "waveform_mean" not in units:
        return lambda: None
    means, bounds = units["waveform_mean"], column_offsets(units, "waveform_mean")
    found = (channels >= 0) & (channels < np.diff(bounds))
    if not found.all():
        notes.append(f"found no waveform on the peak channel of {counted((~found).sum(), 'unit')}")
    rows = arrays.rows(means, (bounds[:-1] + channels)[found].astype(np.int64))

    def assemble() -> np.ndarray:
        waveforms = np.full((len(channels), means.shape[1]), np.nan)
        waveforms[found] = rows()
        return waveforms

    return assemble


def _intervals(file: h5py.File, probes: pd.Series, notes: list[str]) -> Recording:
    groups = interval_groups(file)
    invalid = _invalid_times(groups.pop("invalid_times", None), notes)
    # A label that names no probe, such as `all_probes`, stands for them all.
    of_stimulus, of_probe = invalid["label"] == "stimulus", invalid["label"].str.match("probe")
    pairs = invalid[["start_time", "stop_time"]].to_numpy(dtype=np.float64)
    gaps = {
        probe: pairs[~of_stimulus & (~of_probe | (invalid["label"] == probe))]
        for probe in set(probes.fillna(""))
    }
    found: Recording = {"gaps": [gaps[probe] for probe in probes.fillna("")], "trials": None}
    if not groups:
        return found
    trials = pd.concat(read_presentations(name, group, notes) for name, group in groups.items())
    starts, stops = trials["start_time"].to_numpy(), trials["stop_time"].to_numpy()
    spoilt = pairs[of_stimulus]
    overlaps = (starts <= spoilt[:, 1:]) & (stops >= spoilt[:, :1])
    found["trials"] = trials.assign(is_invalid=overlaps.any(axis=0)).reset_index(drop=True)
    light = trials.loc[trials["source_table"] == LIGHT_TABLE.rpartition("/")[2]]
    if len(light):
        # Responses outlast the pulses, so the time between them is no more natural.
        start, stop = light["start_time"].min(), light["stop_time"].max()
        found["excluded"] = pd.DataFrame({"start_time": [start], "stop_time": [stop]})
        notes.append(f"opto-tagging, from {start:.0f} to {stop:.0f} s, stays out of features")
    return found


def _invalid_times(group: h5py.Group | None, notes: list[str]) -> pd.DataFrame:
    """Read the periods that went wrong. The last of a period's tags says for what."""
    table = pd.DataFrame() if group is None else read_table(group, notes)
    table = table.reindex(columns=["start_time", "stop_time", "tags"])
    labels = [tags[-1] if isinstance(tags, list) else "" for tags in table["tags"]]
    return table.assign(label=pd.Series(labels, dtype="str"))


def _opto_tags(recording: Recording) -> pd.DataFrame | None:
    """Label the cortical units of a Cre mouse that light drives. The others stay unknown."""
    cell_class = INHIBITORY.get(recording["extra"]["cre_line"])
    if cell_class is None or recording["trials"] is None:
        return None
    onsets = pulse_onsets(recording["trials"])
    cortical = np.flatnonzero(in_cortex(recording["units"]["area"]))
    if not len(onsets) or not len(cortical):
        return None
    start, stop = onsets[0] - 2 * BASELINE, onsets[-1] + BASELINE
    trains = split(recording["spike_times"], recording["offsets"])
    lit = Session(
        "light",
        [trains[unit][trains[unit] >= start] for unit in cortical],
        observed=[(start, stop)],
        gaps=[recording["gaps"][unit] for unit in cortical],
    )
    tagged = cortical[light_responses(lit.recorded, onsets)["responds"]]
    return pd.DataFrame({"unit": tagged}).assign(
        scheme="cell_class", label=cell_class, evidence="optotag"
    )
