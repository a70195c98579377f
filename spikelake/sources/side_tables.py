"""Tables beside a recording: its trials, its observed or excluded time, and facts about units."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from spikelake.errors import InputError, counted, some
from spikelake.repair import on_the_clock
from spikelake.sources.format import Declared, Recording, naming
from spikelake.sources.spike_table import GROUPS, UNIT
from spikelake.sources.tabular import UNIT_SUFFIX, Sheet, read_sheet

START = {"start_time": ["start", "trial_start", "t_start", "begin", "onset", "onset_time"]}
STOP = {"stop_time": ["stop", "end", "end_time", "trial_stop", "trial_end", "t_stop"]}
OFFSET = ["offset", "offset_time"]
DETAILS = {"duration": [], "stimulus_name": ["stimulus"], "source_trial_id": ["trial_id"]}


def read_trials(path: Path, declared: Declared, offset: float | None) -> pd.DataFrame:
    """Read trials, of which only `start_time` is required. Every other column is kept."""
    with naming(path):
        sheet = read_sheet(path, START, STOP | DETAILS)
        if sheet.cells.empty:
            raise InputError("there is a header but no trials. Check the file.")
        sheet = _with_offset_as_stop(sheet)
        table = pd.DataFrame({name: sheet.typed(name) for name in sheet.cells})
        times = {}
        for name, values in table.items():
            bare = UNIT_SUFFIX.sub("", name)
            is_time = bare == "duration" or bare.endswith("_time")
            if name in START | STOP or (is_time and values.dtype.kind in "if"):
                times[name] = name if bare in table else bare
        _check_units(sheet, list(times), declared)
        table = table.assign(**{n: sheet.seconds(n, declared) for n in times}).rename(columns=times)
    if offset:
        starts = table["start_time"]
        moved = (n for n in times.values() if n in START | STOP or on_the_clock(table[n], starts))
        table[[name for name in moved if name != "duration"]] += offset
    if "stop_time" not in table and "duration" in times.values():
        table["stop_time"] = table["start_time"] + table["duration"]
    return table


def _with_offset_as_stop(sheet: Sheet) -> Sheet:
    """An `offset` ends a trial only beside an `onset`; elsewhere it may be a condition."""
    if "stop_time" in sheet.cells or not sheet.headers["start_time"].startswith("onset"):
        return sheet
    header = next((name for name in sheet.cells if UNIT_SUFFIX.sub("", name) in OFFSET), None)
    if header is None:
        return sheet
    cells = sheet.cells.rename(columns={header: "stop_time"})
    return Sheet(cells, {**sheet.headers, "stop_time": header}, sheet.separator)


def _check_units(sheet: Sheet, columns: list[str], declared: Declared) -> None:
    headers = {name: sheet.headers.get(name, name) for name in columns}
    scaled = [headers[name] for name in columns if sheet.per_second(name, declared) != 1]
    bare = [headers[name] for name in columns if not sheet.unit_of(name)]
    if scaled and bare and not declared.time_unit:
        raise InputError(
            f"{scaled[0]} has a unit but {bare[0]} has none. Give it one in its header, such as "
            "(s), or with --time-unit."
        )


def read_intervals(path: Path, declared: Declared, units: pd.DataFrame | None = None) -> Any:
    """Read intervals: one table, or with `units` and a unit_id column, an array for each unit."""
    with naming(path):
        sheet = read_sheet(path, START | {"stop_time": [*STOP["stop_time"], *OFFSET]}, UNIT)
        _check_units(sheet, [*START, *STOP], declared)
        table = pd.DataFrame({name: sheet.seconds(name, declared) for name in START | STOP})
        if (bad := ~(table["stop_time"] >= table["start_time"])).any():
            raise InputError(f"row {bad.idxmax()} needs a start_time and a later stop_time.")
        if units is not None and table.empty:
            raise InputError("there is a header but no intervals. Check the file.")
        if "unit_id" not in sheet.cells:
            return table
        if units is None:
            raise InputError("excluded time is for all units. For one unit's, use --observed.")
        positions = _positions(sheet, units)
        _refuse_unknown(sheet, positions)
        pairs, rows = table.to_numpy(), table.groupby(positions).indices
        return [pairs[rows.get(unit, [])] for unit in range(len(units))]


def add_unit_table(recording: Recording, path: Path, *, silent_units: bool) -> Recording:
    """Add a table's columns to the units. Its values win over the recording's.

    With `silent_units`, a row for an unknown id is a unit that never fired.
    """
    units, changes = recording["units"].reset_index(drop=True), {}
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
        silent = f"{counted(int(unknown.sum()), 'unit')} of {path.name} never fire"
        changes = {
            "offsets": np.pad(recording["offsets"], (0, unknown.sum()), "edge"),
            "notes": [*recording["notes"], f"{silent} (rows {some(table.index[unknown])})"],
        }
    for name, values in table.set_axis(positions).reindex(units.index).items():
        units[name] = (
            values.astype(object).where(values.notna(), units[name]) if name in units else values
        )
    return recording | changes | {"units": units}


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
