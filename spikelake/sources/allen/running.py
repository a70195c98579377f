"""The speed of the wheel on which the mouse stands."""

from collections.abc import Iterable

import h5py

from spikelake.errors import InputError
from spikelake.series import TimeSeries


def running_speed(file: h5py.File, paths: Iterable[str], notes: list[str]) -> dict[str, TimeSeries]:
    """Return the series at the first path that has one. A fault in it does not cost the spikes."""
    for path in paths:
        if f"{path}/timestamps" in file:
            speed, times = (file[f"{path}/{name}"][()].ravel() for name in ("data", "timestamps"))
            try:
                return {"running_speed": TimeSeries(speed, times, unit="cm/s")}
            except InputError as error:
                notes.append(f"left out the running speed ({error})")
    return {}
