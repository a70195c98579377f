"""Limiting any feature to part of a session: a stimulus, some trials, or named intervals."""

import copy

import duckdb
import numpy as np
import pandas as pd
from pydantic import NonNegativeFloat, field_validator

from spikelake import intervals
from spikelake.catalog.sql import cause_of, connect_without_files
from spikelake.catalog.tables import pack_extra
from spikelake.errors import NotApplicable, some
from spikelake.session import Session
from spikelake.steps.step import Parameters
from spikelake.trains import SpikeTrains, offsets_of


class Context(Parameters):
    """The parameters that every feature takes.

    Attributes
    ----------
    stimulus, trials
        Choose trials by name, or by a SQL condition over their columns.
    intervals
        Keep only the time within the trials that have this table name, stimulus name or tag.
    bridge
        Count pauses up to this long, in seconds, as part of the chosen trials.
    """

    stimulus: str | None = None
    trials: str | None = None
    intervals: str | None = None
    bridge: NonNegativeFloat | None = None

    @property
    def by_trial(self) -> bool:
        """A trial feature's window may reach past its trial, so choosing trials cuts no time."""
        return False

    @field_validator("trials")
    @classmethod
    def _one_expression(cls, text: str | None) -> str | None:
        return check_expression(text)


def check_expression(text: str | None) -> str | None:
    try:
        if text is not None:
            duckdb.SQLExpression(text)
    except duckdb.Error as error:
        raise ValueError(str(error).splitlines()[0]) from None
    return text


def within(session: Session, context: Context) -> Session:
    """Return a view of a session with only the chosen trials and time."""
    trials, spans = session.trials, []
    if context.intervals is not None:
        spans.append(_spans(session.trials, _named(trials, context.intervals), context.bridge))
        trials = trials[np.searchsorted(spans[0].ravel(), trials["start_time"], "right") % 2 == 1]
    if context.stimulus is not None:
        trials = trials[trials["stimulus_name"] == context.stimulus]
        if trials.empty:
            known = some(sorted(set(session.trials["stimulus_name"])), 12) or "none"
            raise NotApplicable(f"no stimulus {context.stimulus!r}; it has {known}")
    if context.trials is not None:
        trials = trials[evaluate(trials, f"coalesce(({context.trials}\n)::BOOLEAN, false)")]
        if trials.empty:
            raise NotApplicable(f"no trial meets `{context.trials}`")
    if not context.by_trial and (context.stimulus or context.trials):
        spans.append(_spans(session.trials, trials, context.bridge))
    if trials is session.trials:
        return session

    view, observed = copy.copy(session), list(session.trains.observations())
    for span in spans:
        outside = np.r_[-np.inf, span.ravel(), np.inf].reshape(-1, 2)
        observed = [intervals.subtract(pieces, outside) for pieces in observed]
    view.trials = trials
    flat = np.concatenate(observed)
    view.trains = SpikeTrains(session.spike_times, session.offsets, flat, offsets_of(observed))
    return view


def evaluate(trials: pd.DataFrame, expression: str) -> np.ndarray:
    """Evaluate SQL for each trial. Conditions are columns here, and are in `extra` as well."""
    if trials.empty:
        raise NotApplicable("no trials")
    table = trials.assign(trial_id=trials.index)
    if "extra" in expression and "extra" not in table:
        table["extra"] = pack_extra(trials)
    # An expression may come with someone else's model, so it sees the trials and no file.
    with connect_without_files() as connection:
        connection.register("trials", table)
        try:
            result = connection.sql(f"SELECT ({expression}\n) AS result FROM trials").df()
        except duckdb.Error as error:
            raise NotApplicable(cause_of(error)) from None
    return result["result"].to_numpy()


def _named(trials: pd.DataFrame, name: str) -> pd.DataFrame:
    def names_it(cell: object) -> bool:
        return name in cell if isinstance(cell, list) else cell == name

    columns = trials.filter(["stimulus_name", "source_table", "tags"])
    chosen = trials[columns.map(names_it).astype(bool).any(axis=1)]
    if chosen.empty:
        raise NotApplicable(f"no intervals named {name!r}")
    return chosen


def _spans(every: pd.DataFrame, chosen: pd.DataFrame, bridge: float | None) -> np.ndarray:
    """Return the time that trials cover. One without a stop lasts until the next of its kind."""
    following = every.groupby("stimulus_name")["start_time"].shift(-1)
    stops = chosen["stop_time"].fillna(following)
    pairs = np.column_stack([chosen["start_time"], stops])
    # The nanosecond joins trials that rounding has set a hair apart.
    spans = intervals.merge(pairs[~np.isnan(pairs).any(axis=1)], bridge=(bridge or 0) + 1e-9)
    if not len(spans):
        raise NotApplicable("the chosen trials have no known length")
    return spans
