"""Recognising a session's gratings, and their parameters, among its stimuli."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from spikelake.errors import NotApplicable
from spikelake.featurestore.stimuli import Conditions, Stimulus

ANGLES = ("direction", "orientation")
PARAMETERS = ("temporal_frequency", "spatial_frequency", "phase", "contrast")
FEWEST_ANGLES = 3
NARROWEST_SPAN = 24  # More than radians, or the numbers of directions, can span.


@dataclass(frozen=True)
class Gratings:
    """A stimulus with an angle in degrees, less its blanks.

    The table of `conditions` has `angle`, and those of `PARAMETERS` that are numbers.
    """

    stimulus: Stimulus
    conditions: Conditions
    drifting: bool


def find_gratings(stimuli: list[Stimulus]) -> tuple[Gratings | None, Gratings | None]:
    """Return the drifting and the static gratings: of each, the set with the longest time."""
    found = sorted(
        filter(None, map(_as_gratings, stimuli)),
        key=lambda gratings: -len(gratings.stimulus.trials) * gratings.stimulus.stop,
    )
    drifting = next((gratings for gratings in found if gratings.drifting), None)
    return drifting, next((gratings for gratings in found if not gratings.drifting), None)


def numbers(trials: pd.DataFrame, column: str) -> pd.Series:
    """Return a column as floats, with NaN for whatever is absent or not a number."""
    if column not in trials:
        return pd.Series(np.nan, index=trials.index)
    return pd.to_numeric(trials[column], errors="coerce").astype(float)


def shown(trials: pd.DataFrame) -> pd.Series:
    """Say which trials are not flagged as blank."""
    return numbers(trials, "is_blank") != 1


def _as_gratings(stimulus: Stimulus) -> Gratings | None:
    trials = stimulus.trials
    present = (name for name in ANGLES if name in trials)
    column = next((n for n in present if numbers(trials, n).nunique() >= FEWEST_ANGLES), None)
    if column is None or numbers(trials, "x_position").nunique() > 1:  # Small patches map fields.
        return None
    angles = numbers(trials, column)
    span = angles.max() - angles.min()
    if span < NARROWEST_SPAN:
        raise NotApplicable(f"its {column} spans only {span:g}, so is not in degrees")
    values = {name: numbers(trials, name) for name in PARAMETERS if name in trials}
    values = {name: series for name, series in values.items() if series.notna().any()}
    table = trials.assign(**values, angle=angles % 360)
    kept = Stimulus(stimulus.name, table, stimulus.start, stimulus.stop, stimulus.own_lengths)
    kept = kept.only(table["angle"].notna() & shown(table))
    # The Allen Institute calls a drifting grating's direction its orientation.
    drifting = column == "direction" or "drift" in stimulus.name.lower()
    drifting = drifting or span > 180
    return Gratings(kept, kept.conditions(["angle", *values]), bool(drifting))
