"""Small inputs and shortcuts that several test files use."""

import subprocess
import sys
from datetime import UTC, datetime
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from spikelake import Session

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "spikelake"]


def command(*arguments, cwd, check=True, **options):
    """Run the real program."""
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)], cwd=cwd, capture_output=True, encoding="utf-8", **options
    )
    assert "Traceback" not in result.stderr, result.stderr
    assert not check or result.returncode == 0, result.stderr
    return result


def rows(lake, query):
    """Return tuples, in which NULL is None."""
    return lake.database().rows(query)


def value(lake, query):
    [(only,)] = rows(lake, query)
    return only


def write_nwb(
    path, trains, *, subject="m1", day=1, trials=(), observed=None, invalid=(), **columns
):
    """Write a file with pynwb, the format's own library."""
    from pynwb import NWBHDF5IO, NWBFile
    from pynwb.file import Subject

    file = NWBFile("test", "id", datetime(2020, 1, day, tzinfo=UTC))
    file.subject = Subject(subject_id=subject)
    for name in columns:
        file.add_unit_column(name, name)
    for unit, train in enumerate(trains):
        own = {name: values[unit] for name, values in columns.items()}
        if observed is not None:
            own["obs_intervals"] = np.array(observed[unit], dtype=float)
        file.add_unit(spike_times=np.array(train, dtype=float), **own)
    for start, stop in trials:
        file.add_trial(float(start), float(stop))
    for start, stop in invalid:
        file.add_invalid_time_interval(float(start), float(stop))
    path.parent.mkdir(parents=True, exist_ok=True)
    with NWBHDF5IO(path, "w") as writer:
        writer.write(file)
    return path


SHAPES = {"E": 0.5, "PV": 1.5, "SST": 5.0, "VIP": 20.0}


def planted_trains(seed, classes):
    """Simulate 60 s of gamma trains whose regularity gives their class away."""
    rng = np.random.default_rng(seed)
    trains = [np.cumsum(rng.gamma(SHAPES[name], 0.1 / SHAPES[name], 900)) for name in classes]
    return [train[train < 60] for train in trains]


def planted_session(seed, classes=tuple(SHAPES) * 2, **details):
    details = {"subject_id": f"mouse{seed}", "observed": [(0, 60)], **details}
    units = pd.DataFrame({"truth": classes})
    return Session(f"day{seed}", planted_trains(seed, classes), units=units, **details)


def label_with_truth(lake, scheme="cell_class", where="true"):
    return lake.label(scheme, sql=f"SELECT unit_id, extra->>'truth' label FROM units WHERE {where}")


def visual_session(n_units=6, shift=0.0, order=None, seed=0):
    """Simulate a little of everything that features read, on a clock of 1/4096 s."""
    rng, tables, start = np.random.default_rng(seed), [], 1.0
    designs = {
        "drifting_gratings": (1.5, 1.0, 4, {"orientation": range(0, 360, 90), "temporal_frequency": [1, 4]}),
        "static_gratings": (0.25, 0.25, 6, {"orientation": [0, 60, 120], "spatial_frequency": [0.02, 0.08]}),
        "natural_scenes": (0.25, 0.25, 6, {"frame": [-1, 0, 1, 2]}),
        "gabors": (0.25, 0.25, 4, {"x_position": range(-20, 30, 10), "y_position": range(-20, 30, 10)}),
    }  # fmt: skip
    for name, (period, length, repeats, levels) in designs.items():
        table = pd.DataFrame(list(product(*levels.values())) * repeats, columns=list(levels))
        onsets = start + period * rng.permutation(len(table))
        tables.append(
            table.assign(stimulus_name=name, start_time=onsets, stop_time=onsets + length)
        )
        start += period * len(table) + 1
    trials, trains = pd.concat(tables, ignore_index=True), []
    for unit in range(n_units):
        distance = (trials["x_position"] - 3 * unit + 5) ** 2 + (trials["y_position"] - 2) ** 2
        tuned = 1 + np.cos(np.deg2rad(trials["orientation"] - 90 * unit))
        gain = np.exp(-distance / 200).mul(3).fillna(tuned).fillna(unit % 3)
        lengths = trials["stop_time"] - trials["start_time"]
        owner = np.repeat(trials.index, rng.poisson(30 * gain * lengths))
        evoked = trials["start_time"][owner] + rng.uniform(0.04, lengths[owner])
        times = np.r_[evoked, rng.uniform(0, start, int(5 * start))]
        trains.append(np.sort(np.floor(times * 4096)) / 4096 + shift)
    samples = np.arange(60)
    waves = [
        0.4 * np.exp(-(((samples - 22 - 3 * unit) / 5) ** 2)) - np.exp(-(((samples - 15) / 2) ** 2))
        for unit in range(n_units)
    ]
    order = range(n_units) if order is None else order
    return Session(
        "visual",
        {unit: trains[unit] for unit in order},
        trials=trials.assign(
            start_time=trials["start_time"] + shift, stop_time=trials["stop_time"] + shift
        ),
        observed=[(shift, shift + start)],
        gaps=[np.array([(10, 12.5)] if unit == 1 else []) + shift for unit in order],
        waveforms=[waves[unit] for unit in order],
        waveform_rate=30_000,
    )


def write_phy(folder, trains, params="sample_rate = 30000.\n", **tables):
    """Write a sorting from each cluster's sample numbers. Each table is the text of a TSV."""
    folder.mkdir(parents=True, exist_ok=True)
    samples = np.concatenate(list(trains.values()))
    clusters = np.repeat(list(trains), [len(train) for train in trains.values()])
    order = np.argsort(samples, kind="stable")
    np.save(folder / "spike_times.npy", samples[order].astype(np.uint64)[:, None])
    np.save(folder / "spike_clusters.npy", clusters[order].astype(np.int32))
    (folder / "params.py").write_bytes(params if isinstance(params, bytes) else params.encode())
    for name, text in tables.items():
        (folder / f"cluster_{name}.tsv").write_text(text)
    return folder
