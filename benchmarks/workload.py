"""Simulated inputs of a stated size."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from spikelake import Session
from spikelake.featurestore.context import Context, within
from spikelake.featurestore.feature import FEATURES, Annotated, ArrayPlan, TablePlan
from spikelake.featurestore.storing import join_columns, unit_blocks
from spikelake.steps.execution import run_all


def gamma_train(
    rng: np.random.Generator, count: float, shape: float, duration: float
) -> np.ndarray:
    """Return about `count` spikes of a gamma process, on a 30 kHz clock."""
    times = np.cumsum(rng.gamma(shape, size=int(count) + 1))
    ticks = np.floor(times[:-1] / times[-1] * duration * 30_000)
    return ticks[np.diff(ticks, prepend=-1) > 0] / 30_000


def gamma_session(n_units: int, n_spikes: int, duration: float, **details) -> Session:
    """Return gamma trains with log-normal rates and about `n_spikes` spikes in all."""
    rng = np.random.default_rng(0)
    counts = rng.lognormal(0, 0.8, n_units)
    trains = [
        gamma_train(rng, count, rng.uniform(0.6, 3), duration)
        for count in counts * n_spikes / counts.sum()
    ]
    return Session("simulated", trains, observed=[(0, duration)], **details)


def survey_trials() -> pd.DataFrame:
    """Return the stimuli of an Allen Brain Observatory session, which last about 6,900 s."""
    frequencies = [0.02, 0.04, 0.08, 0.16, 0.32]
    designs = {
        "drifting_gratings": (
            3.0,
            2.0,
            15,
            {"orientation": range(0, 360, 45), "temporal_frequency": [1, 2, 4, 8, 15]},
        ),
        "static_gratings": (
            0.25,
            0.25,
            50,
            {
                "orientation": range(0, 180, 30),
                "spatial_frequency": frequencies,
                "phase": [0, 0.25, 0.5, 0.75],
            },
        ),
        "natural_scenes": (0.25, 0.25, 50, {"frame": range(-1, 118)}),
        "gabors": (
            0.25,
            0.25,
            45,
            {"x_position": range(-40, 50, 10), "y_position": range(-40, 50, 10)},
        ),
        "natural_movie": (1 / 30, 1 / 30, 10, {"frame": range(3600)}),
        "pulse": (0.1, 0.01, 45, {"duration": [0.01]}),
    }
    # Off the 30 kHz clock, so that no spike lies on an edge, where the peers' conventions differ.
    rng, tables, start = np.random.default_rng(0), [], 1.000005
    for name, (period, length, repeats, levels) in designs.items():
        table = pd.DataFrame(list(product(*levels.values())) * repeats, columns=list(levels))
        if name != "natural_movie":
            table = table.sample(frac=1, random_state=rng)
        onsets = start + period * np.arange(len(table))
        tables.append(
            table.assign(stimulus_name=name, start_time=onsets, stop_time=onsets + length)
        )
        start += period * len(table) + 1
    return pd.concat(tables, ignore_index=True)


def waveforms(n_units: int) -> np.ndarray:
    """Return a trough and a later peak for each unit, at 30 kHz."""
    samples, widths = np.arange(82) - 20, np.random.default_rng(0).uniform(6, 25, (n_units, 1))
    return 0.4 * np.exp(-(((samples - widths) / 6) ** 2)) - np.exp(-((samples / 2) ** 2))


def survey_session(n_units: int, n_spikes: int, duration: float) -> Session:
    """Return gamma trains, which ignore the stimuli, with those stimuli and with waveforms."""
    details = {"trials": survey_trials(), "waveforms": waveforms(n_units), "waveform_rate": 30_000}
    return gamma_session(n_units, n_spikes, duration, **details)


def feature_values(name: str, session: Session, **settings) -> Any:
    """Compute a feature in memory, planning included. Return its columns, or its first array."""
    feature = FEATURES[name]
    parameters = feature.parameters(**settings)
    session = within(session, parameters) if isinstance(parameters, Context) else session
    plan = feature.plan(session, parameters)
    if isinstance(plan, TablePlan):
        return join_columns(run_all(plan.compute, unit_blocks(session.trains)))
    plans = [plan] if isinstance(plan, ArrayPlan) else plan.values()
    first, *_ = (own.compute(session.trains) for own in plans)
    return first.values if isinstance(first, Annotated) else first
