"""The stimulus tables of a Neuropixels session, with numbers as numbers."""

import h5py
import numpy as np
import pandas as pd

from spikelake.sources.nwb_tables import read_table

MISSING = ["", "N/A", "null", "nan", "NaN"]
# Every row has the same tag, and a pointer into the clock's own time series.
BOILERPLATE = ("tags", "timeseries")


def read_presentations(name: str, group: h5py.Group, notes: list[str]) -> pd.DataFrame:
    """Read one table of intervals as trials, and flag its blank screens."""
    table = read_table(group, notes, skip=BOILERPLATE).rename(columns={"id": "source_trial_id"})
    stimulus = name.removesuffix("_presentations")
    given = table.pop("stimulus_name").replace("", stimulus) if "stimulus_name" in table else None
    columns: dict[str, pd.Series] = {}
    for column, cells in table.items():
        columns |= _by_value(str(column), cells) if cells.dtype == "str" else {column: cells}
    table = pd.DataFrame(columns)
    return table.assign(
        stimulus_name=stimulus if given is None else given,
        source_table=name,
        is_blank=_is_blank(table),
    )


def _by_value(name: str, cells: pd.Series) -> dict[str, pd.Series]:
    """Sort a text column's cells into numbers, vectors such as `[0.0, 0.0]`, and words.

    One parameter is a number in one table, text in the next and a pair in a third.
    """
    codes, texts = pd.factorize(cells, use_na_sentinel=False)
    texts = pd.Series(texts).mask(texts.isin(MISSING))
    numbers = texts.map(_number).astype(np.float64)
    vectors = texts.where(texts.str.startswith(("[", "(")))
    words = texts.where(numbers.isna() & vectors.isna())
    kinds = {name: numbers, f"{name}_vector": vectors}
    kinds[f"{name}_text" if numbers.notna().any() else name] = words
    return {
        column: values.take(codes).set_axis(cells.index)
        for column, values in kinds.items()
        if values.notna().any()
    }


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


def _is_blank(table: pd.DataFrame) -> pd.Series:
    blank = pd.Series(False, index=table.index)
    if "orientation" in table and table["orientation"].notna().any():
        blank |= table["orientation"].isna()
    for column, mark in (("frame", -1), ("omitted", 1)):
        if column in table:
            blank |= table[column] == mark
    return blank
