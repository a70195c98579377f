"""Tables beside a recording: its trials, its observed or excluded time, and facts about units."""

from pathlib import Path

import numpy as np
import pandas as pd

from spikelake.errors import InputError, counted, some
from spikelake.sources.format import Declared, Recording, naming
from spikelake.sources.spike_table import GROUPS, UNIT
from spikelake.sources.tabular import Sheet, read_sheet

START = {"start_time": ["start", "onset", "onset_time", "trial_start", "t_start", "begin"]}
STOP = {"stop_time": ["stop", "end", "end_time", "offset", "offset_time", "trial_end", "t_stop"]}
DETAILS = {"duration": [], "stimulus_name": ["stimulus"], "source_trial_id": ["trial_id"]}


def read_trials(path: Path, declared: Declared, offset: float | None) -> pd.DataFrame:
    """Read trials, of which only `start_time` is required. Every other column is kept."""
    with naming(path):
        sheet = read_sheet(path, START, STOP | DETAILS)
        if sheet.cells.empty:
            raise InputError("there is a header but no trials. Check the file.")
        table = pd.DataFrame({name: sheet.typed(name) for name in sheet.cells})
        for name, values in table.items():
            is_time = name == "duration" or name.endswith("_time")
            if name in START | STOP or (is_time and values.dtype.kind in "if"):
                table[name] = sheet.seconds(name, declared)
    if "stop_time" not in table and "duration" in table and table["duration"].dtype.kind == "f":
        table["stop_time"] = table["start_time"] + table["duration"]
    if offset:
        table[_on_the_clock(table)] += offset
    return table


def _on_the_clock(trials: pd.DataFrame) -> list[str]:
    """Name the time columns that advance with the trials, unlike a reaction time."""
    starts = trials["start_time"]
    return [
        name
        for name, values in trials.select_dtypes(float).items()
        if name in START | STOP
        or (name.endswith("_time") and (values - starts).std() < 0.9 * starts[values.notna()].std())
    ]


def read_intervals(path: Path, declared: Declared, units: pd.DataFrame | None = None) -> object:
    """Read intervals: one table, or with `units` and a unit_id column, an array for each unit."""
    with naming(path):
        sheet = read_sheet(path, START | STOP, UNIT)
        table = pd.DataFrame({name: sheet.seconds(name, declared) for name in START | STOP})
        if (bad := ~(table["stop_time"] >= table["start_time"])).any():
            raise InputError(f"row {bad.idxmax()} needs a start_time and a later stop_time.")
        if units is None:
            return table
        if table.empty:
            raise InputError("there is a header but no intervals. Check the file.")
        if "unit_id" not in sheet.cells:
            return table
        positions = _positions(sheet, units)
        _refuse_unknown(sheet, positions)
        return [table.to_numpy()[positions == unit] for unit in range(len(units))]


def add_unit_table(recording: Recording, path: Path, *, silent_units: bool) -> Recording:
    """Add a table's columns to the units. Its values win over the recording's.

    With `silent_units`, a row for an unknown id is a unit that never fired.
    """
    units, offsets, notes = recording["units"].reset_index(drop=True), recording["offsets"], []
    with naming(path):
        sheet = read_sheet(path, {"unit_id": [*UNIT["unit_id"], "id"]})
        keys = sheet.cells.filter(["unit_id", *GROUPS])
        if (repeated := keys.duplicated() | sheet.text("unit_id").isna()).any():
            raise InputError(f"row {repeated.idxmax()} needs a unit_id of its own.")
        positions = _positions(sheet, units)
        unknown = positions < 0
        if not silent_units or unknown.all():
            _refuse_unknown(sheet, positions)
    table = pd.DataFrame(
        {name: sheet.typed(name) for name in sheet.cells if name != "unit_id"},
        index=sheet.cells.index,
    )
    if unknown.any():
        positions[unknown] = len(units) + np.arange(unknown.sum())
        units = pd.concat(
            [units, sheet.text("unit_id")[unknown].to_frame("source_unit_id")], ignore_index=True
        )
        offsets = np.r_[offsets, np.full(unknown.sum(), offsets[-1])]
        notes.append(
            f"{counted(int(unknown.sum()), 'unit')} of {path.name} never fire (rows {some(table.index[unknown])})"
        )
    for name, values in table.set_axis(positions).reindex(units.index).items():
        units[name] = (
            values.astype(object).where(values.notna(), units[name]) if name in units else values
        )
    return recording | {"units": units, "offsets": offsets, "notes": [*recording["notes"], *notes]}


def _positions(sheet: Sheet, units: pd.DataFrame) -> np.ndarray:
    """Return each row's unit, by its id in the source, or -1."""
    own, given = units["source_unit_id"].astype("str"), sheet.text("unit_id").fillna("")
    for group in GROUPS:
        if group in units and not own.is_unique:
            own = units[group].astype("str") + "/" + own
            if group in sheet.cells:
                given = sheet.text(group).fillna("") + "/" + given
    return pd.Index(own).get_indexer(given)


def _refuse_unknown(sheet: Sheet, positions: np.ndarray) -> None:
    if len(unknown := sheet.text("unit_id")[positions < 0]):
        listed = some(f"{unit!r} (row {row})" for row, unit in unknown.items())
        raise InputError(
            f"the recording has no unit {listed}. Use its own ids, with a probe column if they "
            "repeat between probes."
        )
