"""How units answer brief light pulses. Readers label from it, and a feature stores it."""

from typing import Literal

import numpy as np
import pandas as pd

from spikelake.trains import SpikeTrains, split

Rule = Literal["strict", "tutorial"]

PULSE_DURATION = 0.01
# Light leaves artefacts as it goes on and off, so a millisecond at each end is not counted.
MARGIN = 0.001
BASELINE = 0.5
BASELINE_LEAD = 0.002
LEAST_RELIABILITY = 0.3
LEAST_RATIO = 2.0
LARGEST_P = 0.001


def pulse_onsets(trials: pd.DataFrame, duration: float = PULSE_DURATION) -> np.ndarray:
    """Return the start of each trial named `pulse` that lasts `duration`, to within a tenth."""
    lengths = trials["stop_time"] - trials["start_time"]
    chosen = (trials["stimulus_name"] == "pulse") & ((lengths - duration).abs() < duration / 10)
    return np.sort(trials["start_time"][chosen].to_numpy())


def light_responses(
    trains: SpikeTrains,
    onsets: np.ndarray,
    *,
    duration: float = PULSE_DURATION,
    rule: Rule = "strict",
) -> dict[str, np.ndarray]:
    """Compare each unit's spikes during the pulses with its spikes just before them.

    Only pulses that were observed from the start of their baseline count. Without any, the
    numbers are NaN and the unit does not respond.
    """
    from scipy.special import gammainc

    window = duration - 2 * MARGIN
    baseline = BASELINE if rule == "strict" else window
    edges = np.array([-BASELINE_LEAD - baseline, -BASELINE_LEAD, MARGIN, MARGIN + window])
    moments = onsets + edges[:, None]
    # A pulse's four moments lie close together, and so in that order are the quickest to find.
    places = [train.searchsorted(moments.T) for train in split(trains.times, trains.offsets)]
    early, late, first, last = np.transpose(places, (2, 0, 1)) + trains.offsets[:-1, None]
    seen = _observed(trains, moments[0], moments[-1])
    fired = seen & (last > first)
    delays = np.full((len(trains), len(onsets) + 1), np.inf)
    delays[fired.nonzero()] = trains.times[first[fired]] - onsets[fired.nonzero()[1]]

    n_pulses, answered = seen.sum(axis=1), fired.sum(axis=1)
    before, during = (late - early).sum(axis=1, where=seen), (last - first).sum(axis=1, where=seen)
    middle = np.column_stack([(answered - 1) // 2, answered // 2])
    medians = np.take_along_axis(np.sort(delays), middle, axis=1).mean(axis=1)
    latency = np.where(answered > 0, medians, np.nan)
    pulses = np.where(n_pulses > 0, n_pulses, np.nan)
    baseline_rate, evoked_rate = before / pulses / baseline, during / pulses / window
    # A silent baseline counts as one spike, or a single evoked spike would be certain.
    expected = np.maximum(before, 1) * window / baseline
    p_value = np.where(during > 0, gammainc(during, expected), pulses / pulses)
    reliability = answered / pulses
    if rule == "strict":
        responds = (reliability >= LEAST_RELIABILITY) & (p_value < LARGEST_P)
        responds &= evoked_rate >= LEAST_RATIO * baseline_rate
    else:
        responds = evoked_rate / (baseline_rate + 1) > LEAST_RATIO
    return {
        "n_pulses": n_pulses,
        "baseline_rate": baseline_rate,
        "evoked_rate": evoked_rate,
        "reliability": reliability,
        "latency": latency,
        "p_value": p_value,
        "responds": responds,
    }


def _observed(trains: SpikeTrains, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Say which windows lie within one observed interval (unit, window)."""
    bounds = trains.observed_offsets
    pieces = trains.observed[bounds[0] : bounds[-1]]
    piece, window = ((pieces[:, :1] <= starts) & (stops <= pieces[:, 1:])).nonzero()
    seen = np.zeros((len(trains), len(starts)), bool)
    seen[np.repeat(np.arange(len(trains)), np.diff(bounds))[piece], window] = True
    return seen
