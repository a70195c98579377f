"""Fitting the chosen units of one session side by side, and writing their rows and arrays."""

from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from spikelake.catalog.arrays import write_array
from spikelake.catalog.sessions import read_session, unit_ids_of
from spikelake.catalog.snapshot import Output
from spikelake.catalog.storage import Storage
from spikelake.catalog.tables import write_table
from spikelake.errors import InputError
from spikelake.models.encoding.estimator import Encoder
from spikelake.models.encoding.parameters import SessionSettings
from spikelake.models.encoding.recording import Recording
from spikelake.models.encoding.unit_fit import UnitFit
from spikelake.report import progress
from spikelake.steps.execution import run_all

MOST_RATES = 500_000_000


def fit_session(
    storage: Storage,
    fit: Output,
    stored: Output,
    chosen: list[str],
    estimator: type[Encoder],
    settings: SessionSettings,
) -> dict[str, Any]:
    """Return the `tables` and `arrays` of a session's output."""
    name, session_id, session = fit.slot.name, stored.slot.session_id, read_session(storage, stored)
    recording = Recording(session, settings)
    timeline, unit_ids = recording.fitted.timeline, unit_ids_of(session_id, session)
    units = np.flatnonzero(np.isin(unit_ids, chosen))
    if len(units) * timeline.n_bins > MOST_RATES:
        raise InputError(
            f"{len(units):,} units by {timeline.n_bins:,} bins is too many rates to hold. Raise "
            "bin_size, or choose fewer units with --where."
        )

    # One unit a thread. Threads within BLAS would only contend, on matrices this small.
    with threadpool_limits(1), progress(f"Fitting {name} to {session_id}", len(units)) as advance:

        def fit_unit(unit: int) -> UnitFit:
            result = UnitFit(recording, estimator, settings, unit)
            advance()
            return result

        fits = run_all(fit_unit, units.tolist())

    columns = {
        **pd.DataFrame([own.row for own in fits], dtype=object),
        "model": name,
        "kind": fit.info["step"],
        "unit_id": unit_ids[units],
        "stimulus": recording.regressors[0].name,
        "bin_size": recording.bin_size,
    }
    shared = {
        "unit": ("unit", unit_ids[units]),
        "time": ("time", timeline.times, {"units": "s"}),
        "neighbour": ("neighbour", unit_ids[recording.population]),
    }
    names = dict.fromkeys(array for own in fits for array in own.arrays)
    return {
        "tables": {"encoding_scores": write_table(storage, "encoding_scores", columns)},
        "arrays": {array: _write(storage, array, fits, shared) for array in names},
    }


def _write(
    storage: Storage, name: str, fits: list[UnitFit], shared: dict[str, Any]
) -> dict[str, Any]:
    """Stack one array of each unit, with NaN for those that lack it."""
    parts = {row: own.arrays.pop(name) for row, own in enumerate(fits) if name in own.arrays}
    first = next(iter(parts.values()))
    values = np.full((len(fits), *first.values.shape), np.nan, first.values.dtype)
    for row, part in parts.items():
        values[row] = part.values
    dims = ["unit", *first.dims]
    coords = {dim: shared[dim] for dim in dims if dim in shared} | first.coords
    # A covariate's name is the user's text, which has no place in a path.
    safe = "filter" if name.startswith("filter_") else name
    return write_array(storage, safe, dims, values, coords, {"units": first.units})
