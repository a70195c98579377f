"""How units answer brief light pulses. Readers label from it, and a feature stores it."""

from statistics import median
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
    counts, latency = np.zeros((4, len(trains))), np.full(len(trains), np.nan)
    pairs = zip(split(trains.times, trains.offsets), trains.observations(), strict=True)
    for unit, (train, observed) in enumerate(pairs):
        begun = observed[:, :1] <= onsets + edges[0]
        seen = onsets[(begun & (onsets + edges[-1] <= observed[:, 1:])).any(axis=0)]
        early, late, first, last = np.searchsorted(train, seen + edges[:, None])
        answered = last > first
        counts[:, unit] = len(seen), (late - early).sum(), (last - first).sum(), answered.sum()
        if delays := (train[first[answered]] - seen[answered]).tolist():
            latency[unit] = median(delays)  # On so few values, NumPy's costs more than the rest.

    n_pulses, before, during, answered = counts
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
        "n_pulses": n_pulses.astype(np.int64),
        "baseline_rate": baseline_rate,
        "evoked_rate": evoked_rate,
        "reliability": reliability,
        "latency": latency,
        "p_value": p_value,
        "responds": responds,
    }
