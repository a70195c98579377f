"""An NWB file's stimulus and behaviour time series, which are read only on request."""

from collections.abc import Iterable
from pathlib import Path

import h5py
import numpy as np

from spikelake.errors import InputError, NotFoundError, some
from spikelake.series import TimeSeries
from spikelake.sources.format import naming
from spikelake.sources.hdf5 import open_hdf5, text

PLACES = ("acquisition", "stimulus", "processing")
MAX_VALUES = 500_000_000


def read_series(path: Path, names: Iterable[str]) -> dict[str, TimeSeries]:
    """Read series by their names, or by their paths where names repeat."""
    with open_hdf5(path) as file:
        groups = _find(file)
        chosen = {}
        for name in names:
            matches = [key for key in groups if f"/{key}".endswith(f"/{name.strip('/')}")]
            if not matches:
                raise InputError(
                    str(NotFoundError("series", name, (key.rpartition("/")[2] for key in groups)))
                )
            if len(matches) > 1:
                raise InputError(f"several series are called {name}. Name one of {some(matches)}.")
            with naming(name):
                chosen[name] = _read(groups[matches[0]])
        return chosen


def _find(file: h5py.File) -> dict[str, h5py.Group]:
    found = {}

    def visit(_: str, item: object) -> None:
        if (
            isinstance(item, h5py.Group)
            and "data" in item
            and {"timestamps", "starting_time"} & set(item)
        ):
            found[item.name.lstrip("/")] = item

    for place in PLACES:
        if place in file:
            file[place].visititems(visit)
    return found


def _read(group: h5py.Group) -> TimeSeries:
    data = group["data"]
    if data.size > MAX_VALUES:
        raise InputError(
            f"it has {data.size:,} values, past the limit of {MAX_VALUES:,}. Is it raw voltage?"
        )
    values = data[()]
    scale, shift = (
        float(np.ravel(data.attrs.get(n, d))[0]) for n, d in [("conversion", 1), ("offset", 0)]
    )
    if (scale, shift) != (1, 0):
        values = values * scale + shift
    unit = text(data.attrs.get("unit", ""))
    if "timestamps" in group:
        return TimeSeries(values, group["timestamps"][()].ravel(), unit=unit)
    start = group["starting_time"]
    return TimeSeries(
        values,
        rate=float(np.ravel(start.attrs["rate"])[0]),
        start=float(np.ravel(start[()])[0]),
        unit=unit,
    )
