"""Simulated NWB files in the shape of the Allen Neuropixels survey."""

from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from hdmf.common import VectorData, VectorIndex
from pynwb import NWBHDF5IO, NWBFile
from pynwb.epoch import TimeIntervals
from pynwb.file import Subject
from pynwb.misc import Units

from benchmarks.workload import gamma_train, survey_trials, waveforms

SESSIONS, UNITS, DURATION = 58, 700, 9600.0
TAGGED_SHARE = 0.1
TAGS = "SELECT unit_id, extra->>'tag' AS label FROM units WHERE label <> ''"
# The typical rate and gamma shape of each class. Units scatter widely, so the classes overlap.
CLASSES = {"E": (4.0, 0.8), "PV": (13.0, 1.5), "SST": (6.0, 2.3), "VIP": (5.0, 0.5)}


def write_survey(folder: Path, numbers: range) -> list[Path]:
    """Write the sessions with these numbers. Each is another mouse."""
    folder.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor() as pool:
        return list(pool.map(partial(write_session, folder), numbers))


def write_session(folder: Path, number: int) -> Path:
    """Write about 55 million spikes. A tenth of the units have a `tag`."""
    rng = np.random.default_rng(number)
    classes = rng.choice(list(CLASSES), UNITS, p=[0.55, 0.2, 0.15, 0.1])
    trials = survey_trials()
    gratings = trials[trials["stimulus_name"] == "drifting_gratings"]
    trains = [_train(rng, *CLASSES[name], gratings) for name in classes]
    ragged = {
        "spike_times": (np.concatenate(trains), np.cumsum(list(map(len, trains)))),
        "obs_intervals": (np.tile([0.0, DURATION], (UNITS, 1)), np.arange(UNITS) + 1),
    }
    columns = _columns(
        true_class=classes.tolist(),
        tag=np.where(rng.random(UNITS) < TAGGED_SHARE, classes, "").tolist(),
        location=rng.choice(["VISp", "VISl", "VISam", "LGd", "CA1"], UNITS).tolist(),
        waveform_mean=waveforms(UNITS),
    )
    for name, (values, ends) in ragged.items():
        [data] = _columns(**{name: values})
        columns += [data, VectorIndex(name=f"{name}_index", data=ends, target=data)]

    file = NWBFile(
        "Simulated by spikelake's benchmarks; not a recording.",
        f"survey-{number}",
        datetime(2000, 1, 1, tzinfo=UTC),
        keywords=["simulated"],
        subject=Subject(subject_id=f"simulated-mouse{number}"),
        units=Units(name="units", id=list(range(UNITS)), columns=columns, waveform_rate=30_000.0),
    )
    for name, shown in trials.groupby("stimulus_name"):
        own = shown.drop(columns="stimulus_name").dropna(axis=1).items()
        table = _columns(**{column: values.to_numpy() for column, values in own})
        file.add_time_intervals(TimeIntervals(name=name, description=name, columns=table))
    with NWBHDF5IO(path := folder / f"session{number}.nwb", "w") as writer:
        writer.write(file)
    return path


def _train(
    rng: np.random.Generator, rate: float, shape: float, gratings: pd.DataFrame
) -> np.ndarray:
    """Return a gamma train, with more spikes in the gratings near one orientation."""
    rate *= rng.lognormal(0, 0.7)
    steady = gamma_train(rng, rate * DURATION, shape * rng.lognormal(0, 0.3), DURATION)
    tuning = np.cos(np.deg2rad(gratings["orientation"].to_numpy()) - rng.uniform(0, np.pi)) ** 4
    onsets = gratings["start_time"].to_numpy().repeat(rng.poisson(2 * rate * tuning * rng.random()))
    evoked = (
        np.floor((onsets + 2 * rng.beta(1.2, rng.uniform(1, 4), len(onsets))) * 30_000) / 30_000
    )
    both = np.sort(np.r_[steady, evoked], kind="stable")
    return both[np.diff(both, prepend=-1) > 0]


def _columns(**columns: object) -> list[VectorData]:
    return [VectorData(name=name, description=name, data=data) for name, data in columns.items()]
