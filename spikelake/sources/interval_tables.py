"""Trials and other intervals from a table beside the recording."""

from pathlib import Path

import pandas as pd

from spikelake.errors import InputError
from spikelake.sources.format import naming
from spikelake.sources.tabular import read_sheet

START = {"start_time": ["start", "onset", "onset_time", "trial_start", "t_start", "begin"]}
STOP = {"stop_time": ["stop", "end", "end_time", "offset", "offset_time", "trial_end", "t_stop"]}
STIMULUS = {"stimulus_name": ["stimulus"]}


def read_trials(path: Path, time_unit: str | None = None) -> pd.DataFrame:
    """Read trials. Only `start_time` is required, and every other column is kept."""
    with naming(path):
        sheet = read_sheet(path, START, STOP | STIMULUS)
        if sheet.cells.empty:
            raise InputError("there is a header but no trials. Check the file.")
        return pd.DataFrame(
            {
                name: sheet.seconds(name, time_unit) if name in START | STOP else sheet.typed(name)
                for name in sheet.cells
            }
        )


def read_intervals(path: Path, time_unit: str | None = None) -> pd.DataFrame:
    """Read intervals, each of which needs a `start_time` and a later `stop_time`."""
    with naming(path):
        sheet = read_sheet(path, START | STOP)
        table = pd.DataFrame({name: sheet.seconds(name, time_unit) for name in START | STOP})
        bad = ~(table["stop_time"] >= table["start_time"])
        if bad.any():
            raise InputError(f"row {bad.idxmax()} needs a start_time and a later stop_time.")
        return table
