"""The flat arrays that numerical code works on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np


def offsets_of(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Return where each part starts once they are joined, and then the total length."""
    return np.cumsum([0, *map(len, parts)], dtype=np.int64)


def split(values: np.ndarray, offsets: np.ndarray) -> list[np.ndarray]:
    """Return a view of each part of a flat array."""
    return [values[start:stop] for start, stop in pairwise(offsets.tolist())]


@dataclass(frozen=True)
class SpikeTrains:
    """Spike times of several units, with the time in which each was observed.

    Unit `i` has the sorted times `times[offsets[i]:offsets[i + 1]]` and the sorted, disjoint
    intervals `observed[observed_offsets[i]:observed_offsets[i + 1]]`, closed at both ends.
    Spikes outside those intervals count for nothing.
    """

    times: np.ndarray
    offsets: np.ndarray
    observed: np.ndarray
    observed_offsets: np.ndarray
    first: int = 0

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The four arrays, in the order that kernels take them."""
        return self.times, self.offsets, self.observed, self.observed_offsets

    @property
    def rows(self) -> slice:
        """Where these units are among all those of their session."""
        return slice(self.first, self.first + len(self))

    def block(self, start: int, stop: int) -> "SpikeTrains":
        """Return the units from `start` up to `stop`, without copying."""
        rows = slice(start, stop + 1)
        return SpikeTrains(
            self.times,
            self.offsets[rows],
            self.observed,
            self.observed_offsets[rows],
            self.first + start,
        )

    def observations(self) -> Iterator[np.ndarray]:
        """Yield each unit's observed intervals."""
        yield from split(self.observed, self.observed_offsets)

    def observed_spikes(self, unit: int) -> np.ndarray:
        """Return a copy of the spike times that fall in a unit's observed intervals."""
        train = self.times[self.offsets[unit] : self.offsets[unit + 1]]
        pieces = self.observed[self.observed_offsets[unit] : self.observed_offsets[unit + 1]]
        lows, highs = train.searchsorted(pieces[:, 0]), train.searchsorted(pieces[:, 1], "right")
        bounds = np.column_stack([lows, highs]).tolist()
        return np.concatenate([train[:0], *(train[low:high] for low, high in bounds)])

    def observed_time(self) -> np.ndarray:
        """Return the seconds for which each unit was observed."""
        owner = np.repeat(np.arange(len(self)), np.diff(self.observed_offsets))
        starts, stops = self.observed[self.observed_offsets[0] : self.observed_offsets[-1]].T
        # Rounding undoes the one-float step by which an interval stops short of a gap.
        return np.bincount(owner, stops - starts, len(self)).astype(float).round(12)
