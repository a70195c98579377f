"""What spike times alone say about a unit's isolation and bursting."""

from functools import partial

import numpy as np
from pydantic import Field, PositiveFloat

from spikelake.compiled import kernel
from spikelake.featurestore.binning import first_from, slack, spikes_within
from spikelake.featurestore.context import Context
from spikelake.featurestore.feature import TablePlan, need_milliseconds, register
from spikelake.featurestore.responses import ratio
from spikelake.session import Session
from spikelake.trains import SpikeTrains

QUALITY_COLUMNS = """
    refractory_violations  BIGINT  Intervals shorter than the refractory period, repeats included
    violation_fraction     DOUBLE  Their share of the spikes
    contamination          DOUBLE  Their rate over a Poisson train's (Hill et al., 2011): Allen's isi_violations
    presence_ratio         DOUBLE  The share of 100 equal parts of the observed time that have a spike
"""
BURST_COLUMNS = """
    burst_index       DOUBLE  The share of spikes within max_interval of another (Mizuseki et al., 2012)
    burst_rate        DOUBLE  Runs of such spikes over observed time [Hz]
    spikes_per_burst  DOUBLE  The mean length of a run
"""


class QualityParameters(Context):
    refractory_period: PositiveFloat = 0.0015
    presence_bins: int = Field(100, ge=1, le=100_000)


class BurstParameters(Context):
    max_interval: PositiveFloat = 0.006


@register(version=1, columns=QUALITY_COLUMNS)
def spike_quality(session: Session, parameters: QualityParameters) -> TablePlan:
    """Refractory violations, and how much of the recording a unit is present in."""
    need_milliseconds(session)
    return TablePlan(partial(quality_measures, parameters=parameters))


@register(version=1, columns=BURST_COLUMNS)
def bursts(session: Session, parameters: BurstParameters) -> TablePlan:
    """How much of a unit's firing comes in bursts."""
    need_milliseconds(session)
    return TablePlan(partial(burst_measures, max_interval=parameters.max_interval))


def quality_measures(trains: SpikeTrains, parameters: QualityParameters) -> dict[str, np.ndarray]:
    period, time = parameters.refractory_period, trains.observed_time()
    spikes, repeats, short, _ = _short_intervals(*trains.arrays, period).T
    violations = short + repeats
    present = _present_parts(*trains.arrays, time / parameters.presence_bins)
    return {
        "refractory_violations": violations,
        "violation_fraction": ratio(violations, spikes),
        "contamination": ratio(violations * time, 2 * period * spikes**2),
        "presence_ratio": np.where(time > 0, present / parameters.presence_bins, np.nan),
    }


def burst_measures(trains: SpikeTrains, max_interval: float) -> dict[str, np.ndarray]:
    spikes, repeats, short, runs = _short_intervals(*trains.arrays, max_interval).T
    return {
        "burst_index": ratio(short + runs, spikes - repeats),
        "burst_rate": ratio(runs, trains.observed_time()),
        "spikes_per_burst": ratio(short + runs, runs),
    }


@kernel
def _short_intervals(
    times: np.ndarray,
    offsets: np.ndarray,
    observed: np.ndarray,
    observed_offsets: np.ndarray,
    limit: float,
) -> np.ndarray:
    """Count each unit's spikes, repeated times, other intervals under the limit, and runs."""
    out = np.zeros((len(offsets) - 1, 4), np.int64)
    for unit in range(len(out)):
        high = offsets[unit]
        spikes = repeats = short = runs = 0
        for piece in range(observed_offsets[unit], observed_offsets[unit + 1]):
            start, stop = observed[piece, 0], observed[piece, 1]
            low, high = spikes_within(times, high, offsets[unit + 1], start, stop)
            spikes += high - low
            train, edge = times[low:high], limit - slack(max(abs(start), abs(stop)))
            found = _count_short(train, edge)
            if found[0]:  # Rare, so the quick count need not step over repeats.
                repeats += found[0]
                found = _count_short(_distinct(train), edge)
            short, runs = short + found[1], runs + found[2]
        out[unit, 0], out[unit, 1], out[unit, 2], out[unit, 3] = spikes, repeats, short, runs
    return out


@kernel
def _count_short(train: np.ndarray, edge: float) -> tuple[int, int, int]:
    if len(train) < 2:
        return 0, 0, 0
    repeats = int(train[1] == train[0])
    short = runs = int(train[1] - train[0] < edge)
    for spike in range(len(train) - 2):
        before, interval = train[spike + 1] - train[spike], train[spike + 2] - train[spike + 1]
        repeats += interval == 0
        short += interval < edge
        runs += (interval < edge) & (before >= edge)
    return repeats, short, runs


@kernel
def _distinct(train: np.ndarray) -> np.ndarray:
    kept, count = train.copy(), 1
    for spike in range(1, len(train)):
        kept[count] = train[spike]
        count += train[spike] > train[spike - 1]
    return kept[:count]


@kernel
def _present_parts(
    times: np.ndarray,
    offsets: np.ndarray,
    observed: np.ndarray,
    observed_offsets: np.ndarray,
    lengths: np.ndarray,
) -> np.ndarray:
    """Count the parts with a spike, on a clock that stops while the unit is not observed."""
    present = np.zeros(len(lengths), np.int64)
    for unit in range(len(lengths)):
        high, elapsed, counted = offsets[unit], 0.0, -1
        for piece in range(observed_offsets[unit], observed_offsets[unit + 1]):
            start, stop = observed[piece, 0], observed[piece, 1]
            spike, high = spikes_within(times, high, offsets[unit + 1], start, stop)
            origin = start - elapsed - slack(max(abs(start), abs(stop)))
            last_piece = piece == observed_offsets[unit + 1] - 1
            while spike < high:
                # A spike on the very end belongs to the last part, not to one beyond it.
                time = min(times[spike], stop - lengths[unit] / 2) if last_piece else times[spike]
                part = int((time - origin) / lengths[unit])
                present[unit] += part > counted
                counted = max(counted, part)
                spike = first_from(times, spike + 1, high, origin + (part + 1) * lengths[unit])
            elapsed += stop - start
    return present
