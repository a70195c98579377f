"""Simulated Neuropixels sessions of any size, laid out as the real files are: contiguous."""

import h5py
import numpy as np

CHANNELS, SAMPLES, DURATION = 384, 82, 9000.0
METRICS = {"presence_ratio": 0.99, "isi_violations": 0.1, "amplitude_cutoff": 0.01, "snr": 3.0}
TEXT = h5py.string_dtype()


def session_path(folder, name):
    return folder / f"session_{name}" / f"session_{name}.nwb"


def write_sessions_table(folder, names):
    rows = "".join(f"{name},brain_observatory_1.1,wt/wt\n" for name in names)
    (folder / "sessions.csv").write_text(f"id,session_type,genotype\n{rows}")


def train(seed, unit, n_spikes):
    return np.cumsum(np.random.default_rng([seed, unit]).exponential(DURATION / n_spikes, n_spikes))


def write_session(folder, name, *, n_units=8, spikes_a_unit=5000, stimuli=None, seed=None):
    """Write a session, and return its path and the bytes of all that a pull has use for.

    Sample 0 of each row of waveforms is the row's channel, and unit `n` peaks on channel `5n`.
    """
    path, seed = session_path(folder, name), int(name) if seed is None else seed
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.attrs["nwb_version"] = "2.2.2"
        file["identifier"], file["session_description"] = str(name), "simulated"
        file["general/subject/genotype"] = "wt/wt"
        file.create_group("general/devices/probeA").attrs["neurodata_type"] = "EcephysProbe"
        channels, units = np.arange(CHANNELS), np.arange(n_units)
        electrodes = {"id": 1000 + channels, "local_index": channels, "valid_data": True}
        electrodes |= {"location": "VISp", "group_name": "probeA", "x": 1.0, "y": 2.0, "z": 2.0}
        _table(file, "general/extracellular_ephys/electrodes", electrodes)
        for stimulus, n_rows in (stimuli or {"drifting_gratings": 40}).items():
            starts = np.linspace(100, 8000, n_rows)
            shown = {"id": np.arange(n_rows), "start_time": starts, "stop_time": starts + 0.03}
            shown |= {"stimulus_name": stimulus, "color": "[1.0, 1.0, 1.0]", "units": "deg"}
            shown |= {"size": "[250.0, 250.0]", "tags": "stimulus_time_interval", "contrast": 0.8}
            _table(file, f"intervals/{stimulus}_presentations", {**shown, "orientation": 0.0})
        described = {"id": units, "peak_channel_id": 1000 + 5 * units % CHANNELS, "quality": "good"}
        group = _table(file, "units", described | METRICS)
        mean = np.zeros((CHANNELS, SAMPLES)) + channels[:, None]
        large = {
            "spike_times": lambda unit: train(seed, unit, spikes_a_unit),
            "spike_amplitudes": lambda unit: np.full(spikes_a_unit, 1e-4),
            "waveform_mean": lambda unit: mean,
        }
        for column, make in large.items():
            size, *rest = make(0).shape
            group[f"{column}_index"] = size * (units + 1)
            dataset = group.create_dataset(column, (size * n_units, *rest), "f8")
            for unit in units:
                dataset[unit * size : (unit + 1) * size] = make(unit)
        unused = group["spike_amplitudes"].nbytes + group["waveform_mean"].nbytes
    return path, path.stat().st_size - unused + n_units * SAMPLES * 8


def _table(file, path, columns):
    group, n_rows = file.create_group(path), len(columns["id"])
    for name, values in columns.items():
        if isinstance(values, str):
            group.create_dataset(name, data=[values] * n_rows, dtype=TEXT)
        else:
            group[name] = np.broadcast_to(values, n_rows)
    return group
