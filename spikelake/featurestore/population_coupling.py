"""How the rest of the population fires around each of a unit's spikes (Okun et al., 2015)."""

import numpy as np
from pydantic import PositiveFloat

from spikelake.compiled import kernel
from spikelake.errors import NotApplicable
from spikelake.featurestore.binning import BinSize, slack, spikes_within
from spikelake.featurestore.context import Context
from spikelake.featurestore.feature import (
    MAX_VALUES_PER_UNIT,
    ArrayPlan,
    check_size,
    finest_bin,
    register,
)
from spikelake.featurestore.responses import ratio
from spikelake.session import Session
from spikelake.trains import SpikeTrains

DEFAULT_LAGS = 50


class CouplingParameters(Context):
    """By default 50 bins each way, of 1 ms or one imaging frame."""

    bin_size: BinSize | None = None
    max_lag: PositiveFloat | None = None


@register(version=1, unit="Hz", reads_population=True)
def population_coupling(session: Session, parameters: CouplingParameters) -> ArrayPlan:
    """The mean rate of the session's other non-noise units around a spike (unit, lag)."""
    size = parameters.bin_size or finest_bin(session)
    reach = round(parameters.max_lag / size) if parameters.max_lag else DEFAULT_LAGS
    check_size(2 * reach + 1)
    if session.in_population.sum() < 2 or not len(session.trains.observed):
        raise NotApplicable("fewer than two observed units that are not noise")
    if np.ptp(session.trains.observed) / size > MAX_VALUES_PER_UNIT:
        raise NotApplicable(f"too long for bins of {size:g} s; set bin_size")
    population = Population(session.trains, session.in_population, size, reach)
    return ArrayPlan(
        population.triggered_rates,
        sizes={"lag": 2 * reach + 1},
        coords={"lag": ("lag", (size * np.arange(-reach, reach + 1)).round(12), {"units": "s"})},
        attrs={"units": "Hz", "bin_size": size},
    )


class Population:
    """The members' spikes in each bin, and how many members were observed in it.

    Bins run from the start of observed time, with `reach` empty ones at either end. A unit is
    observed in a bin if it is in any part of it. `levels[i]` members are, until `changes[i]`.
    """

    def __init__(
        self, trains: SpikeTrains, members: np.ndarray, bin_size: float, reach: int
    ) -> None:
        self.members, self.bin_size, self.reach = members, bin_size, reach
        start, stop = trains.observed.min(), trains.observed.max()
        rounding = slack(max(abs(start), abs(stop)))
        self.clock = np.array([start - reach * bin_size - rounding, 1 / bin_size, 2 * rounding])
        n_bins = int((stop - self.clock[0]) / bin_size) + reach + 2
        counts, steps = np.zeros((2, n_bins), np.int32)
        _bin_members(*trains.arrays, members, self.clock, counts, steps)
        # Every spike reads a stretch of the counts, so their width sets the speed.
        self.counts = counts.astype(np.uint8) if counts.max() <= 255 else counts
        changes = np.flatnonzero(steps)
        self.changes, self.levels = np.r_[changes, n_bins], np.r_[0, np.cumsum(steps[changes])]

    def triggered_rates(self, trains: SpikeTrains) -> np.ndarray:
        """Return hertz a unit (unit, lag): the others' spikes over their observed time."""
        spikes, bins = np.zeros((2, len(trains), 2 * self.reach + 1), np.int64)
        population = (self.counts, self.levels, self.changes)
        _trigger(*trains.arrays, self.members[trains.rows], self.clock, *population, spikes, bins)
        return ratio(spikes, bins * self.bin_size)


@kernel
def _own_bins(
    train: np.ndarray, pieces: np.ndarray, clock: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the bin of each observed spike, and the disjoint ranges of observed bins."""
    origin, scale, rounding = clock[0], clock[1], clock[2]
    bins, ranges = np.empty(len(train), np.int64), np.empty((len(pieces), 2), np.int64)
    high = count = covered = 0
    for piece in range(len(pieces)):
        low, high = spikes_within(train, high, len(train), pieces[piece, 0], pieces[piece, 1])
        ranges[piece, 0] = max(covered, int((pieces[piece, 0] - origin) * scale))
        covered = max(ranges[piece, 0], int((pieces[piece, 1] - rounding - origin) * scale) + 1)
        ranges[piece, 1] = covered
        for spike in range(low, high):
            bins[count] = min(int((train[spike] - origin) * scale), covered - 1)
            count += 1
    return bins[:count], ranges


@kernel
def _bin_members(
    times: np.ndarray,
    offsets: np.ndarray,
    observed: np.ndarray,
    observed_offsets: np.ndarray,
    members: np.ndarray,
    clock: np.ndarray,
    counts: np.ndarray,
    steps: np.ndarray,
) -> None:
    for unit in range(len(members)):
        if members[unit]:
            pieces = observed[observed_offsets[unit] : observed_offsets[unit + 1]]
            bins, ranges = _own_bins(times[offsets[unit] : offsets[unit + 1]], pieces, clock)
            for index in bins:
                counts[np.uint64(index)] += 1
            for piece in range(len(ranges)):
                steps[ranges[piece, 0]] += 1
                steps[ranges[piece, 1]] -= 1


@kernel
def _trigger(
    times: np.ndarray,
    offsets: np.ndarray,
    observed: np.ndarray,
    observed_offsets: np.ndarray,
    members: np.ndarray,
    clock: np.ndarray,
    counts: np.ndarray,
    levels: np.ndarray,
    changes: np.ndarray,
    spikes: np.ndarray,
    exposure: np.ndarray,
) -> None:
    width = spikes.shape[1]
    reach = width // 2
    for unit in range(len(spikes)):
        pieces = observed[observed_offsets[unit] : observed_offsets[unit + 1]]
        bins, ranges = _own_bins(times[offsets[unit] : offsets[unit + 1]], pieces, clock)
        own, seen = spikes[unit], exposure[unit]
        change = piece = steady = 0
        for spike in range(len(bins)):
            first = bins[spike] - reach
            for lag in range(width):
                own[lag] += counts[np.uint64(first + lag)]
            while changes[change] <= first:
                change += 1
            if changes[change] >= first + width:  # Nearly always, nobody comes or goes nearby.
                steady += levels[change]
            else:
                near = change
                for lag in range(width):
                    near += changes[near] <= first + lag
                    seen[lag] += levels[near]
            if not members[unit]:
                continue
            # The unit is not its own neighbour: take back its spikes and its observed time.
            own[reach] -= 1
            for later in range(spike + 1, len(bins)):
                apart = bins[later] - bins[spike]
                if apart > reach:
                    break
                own[reach + apart] -= 1
                own[reach - apart] -= 1
            while ranges[piece, 1] <= first:
                piece += 1
            if ranges[piece, 0] <= first and first + width <= ranges[piece, 1]:
                steady -= 1
                continue
            for near in range(piece, len(ranges)):
                if ranges[near, 0] >= first + width:
                    break
                for index in range(
                    max(ranges[near, 0], first), min(ranges[near, 1], first + width)
                ):
                    seen[index - first] -= 1
        for lag in range(width):
            seen[lag] += steady
