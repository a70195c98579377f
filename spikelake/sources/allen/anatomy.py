"""Where Neuropixels units lie, from the two tables that the session files leave it to."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import pandas as pd

from spikelake.errors import InputError, some
from spikelake.sources.format import Recording, naming

CHANNELS, LAYERS = "channels.csv", "layer_info.csv"
CCF = [f"{axis}_ccf_coordinate" for axis in ("anterior_posterior", "dorsal_ventral", "left_right")]
CHANNEL_COLUMNS = ["id", "ecephys_probe_id", CCF[2]]
LAYER_COLUMNS = ["ecephys_unit_id", "cortical_depth", "cortical_layer"]
UNREGISTERED = -1000
# The common coordinate framework has one layer 2/3, and 0 stands for none.
LAYER_NAMES = {1: "1", 2: "2/3", 3: "2/3", 4: "4", 5: "5", 6: "6"}
ISOCORTEX = r"VIS|AUD|SS[ps]|MO[ps]|RSP|ACA|ORB|AI[dpv]|PTLp|TEa|PERI|ECT|ILA|PL$|GU|FRP"


def in_cortex(areas: pd.Series) -> pd.Series:
    """Say which acronyms name a part of the isocortex.

    >>> in_cortex(pd.Series(["VISp", "CA1", "MOB", None])).tolist()
    [True, False, False, False]
    """
    return areas.astype("str").str.match(ISOCORTEX, na=False)


def read_csv(source: str | Path | IO[bytes], columns: list[str]) -> pd.DataFrame:
    """Read one of the Allen Institute's tables, which must have these columns."""
    try:
        table = pd.read_csv(source, low_memory=False)
    except ValueError as error:
        raise InputError(f"this is not a CSV table ({str(error).strip()}).") from None
    if missing := [name for name in columns if name not in table]:
        raise InputError(
            f"there is no column {some(missing)}, only {some(table.columns, 12)}. "
            "Check that it is the Allen Institute's table."
        )
    return table


@dataclass(frozen=True)
class Anatomy:
    channels: pd.DataFrame | None = None
    layers: pd.DataFrame | None = None

    def amend(self, recording: Recording) -> Recording:
        """Give a session's units their left-right position and their cortical layer."""
        units = recording["units"].copy()
        if self.channels is not None:
            position = _look_up(self.channels, "id", units["peak_channel_id"])[CCF[2]]
            units[CCF[2]] = position.mask(position == UNREGISTERED).fillna(units[CCF[2]])
        if self.layers is not None:
            found = _look_up(self.layers, "ecephys_unit_id", units["source_unit_id"])
            # Outside cortex the table holds the digit of an area's name, as in CA1 and CA3.
            found = found[in_cortex(units["area"]) & (found["cortical_layer"] > 0)]
            units = units.join(found[LAYER_COLUMNS[1:]])
            units["layer"] = units["cortical_layer"].map(LAYER_NAMES)
        return {**recording, "units": units}


def _look_up(table: pd.DataFrame, key: str, ids: pd.Series) -> pd.DataFrame:
    return table.drop_duplicates(key).set_index(key).reindex(ids).set_axis(ids.index)


def files_beside(path: Path) -> list[Path]:
    """Find the tables for a session file that lies in an AllenSDK cache, or next to them."""
    if not re.fullmatch(r"(ecephys_)?session_\d+", path.stem):
        return []
    folder = path.parent.parent if path.parent.name == path.stem else path.parent
    return [file for file in (folder / CHANNELS, folder / LAYERS) if file.is_file()]


def beside(path: Path) -> Anatomy:
    tables = {}
    for file in files_beside(path):
        with naming(file):
            columns = CHANNEL_COLUMNS if file.name == CHANNELS else LAYER_COLUMNS
            tables[file.name] = read_csv(file, columns)
    return Anatomy(tables.get(CHANNELS), tables.get(LAYERS))
