"""Small inputs and shortcuts that several test files use."""

import subprocess
import sys
from datetime import UTC, datetime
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
