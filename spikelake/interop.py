"""Sessions from and to pynapple, neo and SpikeInterface, none of which has to be installed."""

from collections.abc import Iterable
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from spikelake import intervals
from spikelake.errors import InputError, SpikelakeError
from spikelake.trains import SpikeTrains

if TYPE_CHECKING:
    from spikelake.session import Session

Arguments = dict[str, Any]
MOST_EVENTS = 2_000_000_000


def from_pynapple(group: Any) -> Arguments:
    units = pd.DataFrame(group.metadata).drop(columns="rate", errors="ignore")
    return {
        "spike_times": {key: group[key].times() for key in group.index},
        "units": units,
        "observed": np.asarray(group.time_support.values),
    }


def from_neo(trains: Iterable[Any]) -> Arguments:
    trains = list(trains)
    names = [train.name for train in trains]
    named = None not in names and len(set(names)) == len(names)
    details = [dict(train.annotations) for train in trains]

    def seconds(quantity: Any) -> np.ndarray:
        # Dividing keeps 250 ms at exactly 0.25 s, which multiplying by 0.001 may not.
        per_second = round(1 / float(quantity.units.rescale("s")), 9)
        return np.asarray(quantity.magnitude, dtype=float) / per_second

    observed = [
        own.pop("obs_intervals", [(seconds(train.t_start), seconds(train.t_stop))])
        for own, train in zip(details, trains, strict=True)
    ]
    ids = names if named else range(len(trains))
    return {
        "spike_times": dict(zip(ids, map(seconds, trains), strict=True)),
        "units": pd.DataFrame(details, index=range(len(trains))),
        "observed": [np.asarray(pairs, dtype=float).reshape(-1, 2) for pairs in observed],
    }


def from_spikeinterface(sorting: Any, segment: int | None) -> Arguments:
    if segment is None and sorting.get_num_segments() > 1:
        raise InputError(
            f"The sorting has {sorting.get_num_segments()} segments, each with its own clock. "
            "Make a session of each, with segment=0, 1, ..."
        )
    times = {
        unit: sorting.get_unit_spike_train(unit, segment_index=segment or 0, return_times=True)
        for unit in sorting.unit_ids
    }
    units = {key: sorting.get_property(key).tolist() for key in sorting.get_property_keys()}
    return {"spike_times": times, "units": pd.DataFrame(units, index=range(len(times)))}


def from_counts(counts: ArrayLike, bin_size: float, starts: ArrayLike) -> Arguments:
    values, origins = (
        np.asarray(counts, dtype=float),
        np.atleast_1d(np.asarray(starts, dtype=float)),
    )
    values = values[:, None] if values.ndim == 2 else values
    if values.ndim != 3 or values.shape[1] != len(origins):
        raise InputError(
            "Give counts as (unit, bin), or as (unit, trial, bin) with a start for each trial; "
            f"these are {np.shape(counts)} with {len(origins)} starts."
        )
    known = ~np.isnan(values)
    whole = np.where(known, values, 0)
    if (whole < 0).any() or (whole % 1 != 0).any() or whole.sum() > MOST_EVENTS:
        raise InputError("Counts must be whole numbers from 0, or NaN. These look like rates.")
    edges = origins[:, None] + bin_size * np.arange(values.shape[2] + 1)
    if (np.diff(np.sort(origins)) < bin_size * values.shape[2] - 1e-9).any():
        raise InputError(
            "The trials' bins overlap, so some spikes would count twice. Space them out."
        )
    bins = np.stack([edges[:, :-1], edges[:, 1:]], axis=2)
    centres = bins.mean(axis=2).ravel()
    order = np.argsort(centres)
    return {
        "spike_times": [np.repeat(centres[order], row.ravel()[order].astype(int)) for row in whole],
        "observed": [intervals.merge(bins[seen], bridge=1e-9) for seen in known],
        "bin_size": bin_size,
    }


def to_pynapple(session: "Session") -> Any:
    nap, trains = _optional("pynapple"), session.trains
    support = nap.IntervalSet(intervals.merge(trains.observed))
    ids = session.units["source_unit_id"]
    numbered = ids.is_unique and ids.str.fullmatch(r"0|[1-9]\d{0,17}").all()
    keys = ids.astype(np.int64) if numbered else range(len(session))
    members = {
        key: nap.Ts(trains.observed_spikes(unit), time_support=nap.IntervalSet(observed))
        for unit, (key, observed) in enumerate(zip(keys, trains.observations(), strict=True))
    }
    # Each unit keeps its own observed time, and so its own rate.
    group = nap.TsGroup(members, time_support=support, bypass_check=True)
    metadata = session.units.set_axis(keys).sort_index()
    group.set_info(metadata.rename(columns=lambda c: f"source_{c}" if hasattr(group, c) else c))
    return group


def neo_train(trains: SpikeTrains, unit: int, name: str) -> Any:
    """Return a unit's observed spikes. Neo knows no gaps, so they are noted in `obs_intervals`."""
    [observed] = trains.block(unit, unit + 1).observations()
    start, stop = (observed[0, 0], observed[-1, 1]) if len(observed) else (0.0, 0.0)
    return _optional("neo").SpikeTrain(
        trains.observed_spikes(unit),
        units="s",
        t_start=start,
        t_stop=stop,
        name=name,
        obs_intervals=observed.copy(),
    )


def _optional(package: str) -> Any:
    try:
        return import_module(package)
    except ModuleNotFoundError:
        raise SpikelakeError(f"This needs {package}. Install it: pip install {package}") from None
