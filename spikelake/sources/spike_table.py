"""A table with a row for each spike."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from spikelake.errors import InputError, some
from spikelake.sources.format import Declared, Format, Recording
from spikelake.sources.grouping import group_by_unit
from spikelake.sources.sheet_files import SUFFIXES, peek_header
from spikelake.sources.tabular import Sheet, has_columns, read_sheet

UNIT = {
    "unit_id": [
        *("unit", "units", "source_unit_id", "cluster_id", "cluster", "spike_clusters"),
        *("neuron_id", "neuron", "cell_id", "cell", "node_id"),
    ]
}
SAMPLE_WORDS = ("spike_sample", "sample", "samples", "sample_index", "tick")
COLUMNS = UNIT | {
    "spike_time": ["spike_times", "time", "times", "timestamp", "timestamps", "t", *SAMPLE_WORDS]
}
GROUPS = ("probe", "population")
# A neuron stays on its electrode, so an id that is on several of these is several neurons.
ELECTRODES = ("tetrode", "shank", "electrode", "electrode_group", "channel_group")
CHANNEL = re.compile(r"(ch|chan|channel)(_?(id|name|number|num))?")
# If one unit's spikes have several values here, their times may start again with each.
CLOCKS = re.compile(
    r"(trial|recording|session|sweep|segment|subject|animal|mouse|block|repeat)(_\w+)?"
)


def read_spike_table(path: Path, declared: Declared) -> Recording:
    sheet, notes = read_sheet(path, COLUMNS), []
    if sheet.cells.empty:
        raise InputError("there is a header but no spikes. Check the file.")
    clock, (units, owners) = sheet.numbers("spike_time"), _units(sheet)
    details: Recording = {}
    for name in sheet.cells.columns.difference([*COLUMNS, *GROUPS]):
        values = sheet.typed(name)
        if _is_constant(values, owners):
            units[name] = values.groupby(owners).first()
        elif name in ("amplitude", "amplitudes") and values.dtype.kind in "if":
            details["amplitudes"] = group_by_unit(values.to_numpy(float), owners, len(units))[0]
        elif CHANNEL.fullmatch(name):
            raise InputError(
                f"one unit_id is on several values of {name}. If ids start again on each, "
                "rename that column to electrode; if it is only each spike's peak, remove it."
            )
        else:
            if CLOCKS.fullmatch(name) or _restarts_with(clock, owners, values):
                _check_one_clock(clock, owners, values, name)
            notes.append(f"left {name} in the file, since it varies from spike to spike")
    per_second = _per_second(sheet, declared, notes)
    times, offsets = group_by_unit(clock.to_numpy(), owners, len(units), per_second=per_second)
    return {
        "name": path.parent.name if path.stem.lower() in ("spikes", "spike_times") else path.stem,
        "spike_times": times,
        "offsets": offsets,
        "units": units,
        "notes": notes,
        **details,
    }


def _units(sheet: Sheet) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the units' ids and groups, and each spike's position among them."""
    naming = sheet.cells.filter(["unit_id", *GROUPS, *ELECTRODES])
    spellings = naming.groupby(list(naming), sort=False, dropna=False).ngroup()
    distinct = replace(sheet, cells=naming[~spellings.duplicated()])
    ids = distinct.text("unit_id")
    if ids.hasnans:
        raise InputError(f"row {ids.isna().idxmax()} has no unit_id. Give one on every row.")
    keys = pd.DataFrame({name: distinct.text(name) for name in GROUPS if name in naming}, ids.index)
    for name in ELECTRODES:
        if name in naming and not _is_constant(electrodes := distinct.text(name), ids.to_numpy()):
            keys["probe"] = keys["probe"] + "." + electrodes if "probe" in keys else electrodes
    keys = keys.fillna("").assign(source_unit_id=ids)
    # Units in natural order, so that the order of the rows does not make another session.
    rows = list(keys.itertuples(index=False, name=None))
    position = {unit: n for n, unit in enumerate(sorted(set(rows), key=_natural))}
    owners = np.array([position[row] for row in rows])[spellings.to_numpy()]
    return pd.DataFrame(list(position), columns=keys.columns), owners


def _is_constant(values: pd.Series, groups: np.ndarray) -> bool:
    return values.groupby(groups).nunique().max() <= 1


def _natural(key: tuple[str, ...]) -> list[tuple[str, int, str]]:
    pieces = re.findall(r"(\D*)(\d{0,18})", "\0".join(key))
    return [(text, int(digits or -1), digits) for text, digits in pieces]


def _per_second(sheet: Sheet, declared: Declared, notes: list[str]) -> float:
    header = sheet.headers["spike_time"]
    if sheet.unit_of("spike_time") or (declared.time_unit and header not in SAMPLE_WORDS):
        return sheet.per_second("spike_time", declared)
    if declared.sample_rate:
        if (fraction := sheet.numbers("spike_time") % 1 > 0).any():
            raise InputError(
                f"row {fraction.idxmax()} has a fraction, so these times are not samples. Leave "
                "out --sample-rate, or add --time-unit."
            )
        return declared.sample_rate
    if header in SAMPLE_WORDS:
        raise InputError(f"{header} counts samples. Give --sample-rate HZ.")
    notes.append(f"read {header} as seconds, since neither its header nor --time-unit gives a unit")
    return 1.0


def _restarts_with(times: pd.Series, owners: np.ndarray, parts: pd.Series) -> bool:
    """Say whether, down each unit's rows, time goes back where a column changes and nowhere else."""
    back = times.groupby(owners).diff() < 0
    changed = parts.ne(parts.groupby(owners).shift())
    return bool(back.any() and changed[back].all() and changed.mean() < 0.5)


def _check_one_clock(times: pd.Series, owners: np.ndarray, parts: pd.Series, name: str) -> None:
    spans = times.groupby([owners, parts.to_numpy()]).agg(["min", "max"]).sort_values("min")
    overlapping = spans["min"] < spans.groupby(level=0)["max"].shift()
    if overlapping.any():
        which = some(overlapping.index[overlapping].get_level_values(1).unique(), 3)
        raise InputError(
            f"times start again with each {name} (such as {which}). Put them on one clock by "
            "adding each one's start, or save a file for each."
        )


def _recognises(path: Path) -> bool:
    """Many tables have a unit and a time, so a search takes only those that say "spike"."""
    if path.suffix.lower() not in SUFFIXES or not path.is_file():
        return False
    header = peek_header(path, lambda row: has_columns(row, COLUMNS))
    return len(header) == 2 or (bool(header) and "spike" in f"{path.stem} {header}".lower())


SPIKE_TABLE = Format(
    "spike table", 1, _recognises, read_spike_table, suffixes=SUFFIXES, generic=True
)
