"""What a model is told about each bin, kept as runs of bins with equal values.

A frame that lasts sixteen bins is one run, and so is the silence between two spikes. Filtering
costs one step a run, which is why fine bins are cheap.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from spikelake.errors import InputError


@dataclass(frozen=True)
class Signal:
    """Run `i` begins at bin `starts[i]` and holds `levels[i]`, one value a channel.

    A run that is not `known` is missing. `shape` is that of the channels, such as (16, 16).
    """

    starts: np.ndarray
    levels: np.ndarray
    known: np.ndarray
    n_bins: int
    shape: tuple[int, ...]

    @classmethod
    def from_runs(cls, starts: np.ndarray, values: np.ndarray, n_bins: int) -> "Signal":
        """Join neighbouring runs that are equal. One with any NaN or infinity is missing."""
        flat = values.reshape(len(values), -1)
        known = np.isfinite(flat).all(axis=1)
        differs = (flat[1:] != flat[:-1]).any(axis=1) & (known[1:] | known[:-1])
        kept = np.flatnonzero(np.r_[True, differs])
        levels = np.ascontiguousarray(flat[kept], dtype=np.float64)
        levels[~known[kept]] = 0
        return cls(starts[kept], levels, known[kept], n_bins, values.shape[1:])

    @classmethod
    def of(cls, values: "ArrayLike | Signal") -> "Signal":
        """Take an array whose first axis is bins."""
        if isinstance(values, Signal):
            return values
        array = np.atleast_1d(values)
        if array.dtype.kind not in "biuf" or not array.size:
            raise InputError("A stimulus or covariate must be numbers, with a row for each bin.")
        return cls.from_runs(np.arange(len(array)), array, len(array))

    @classmethod
    def of_spikes(cls, counts: "np.ndarray | Signal") -> "Signal":
        """Take spike counts. A missing bin stands at the mean count, since it was not silent."""
        if isinstance(counts, Signal):
            return counts
        missing = np.isnan(counts)
        if missing.any():
            counts = np.where(missing, 0 if missing.all() else np.nanmean(counts), counts)
        return cls.of(counts)

    @cached_property
    def known_bins(self) -> np.ndarray:
        return np.repeat(self.known, np.diff(self.starts, append=self.n_bins))

    def moments(self, mask: np.ndarray) -> tuple[np.ndarray, float]:
        """Return each channel's mean over the chosen bins, and one SD for all channels."""
        shares = np.add.reduceat(mask, self.starts, dtype=np.float64) / mask.sum()
        mean = shares @ self.levels
        # In pieces, so that a movie is not copied whole.
        pieces = (slice(start, start + 4096) for start in range(0, len(shares), 4096))
        variances = sum(shares[rows] @ (self.levels[rows] - mean) ** 2 for rows in pieces)
        spread = float(np.sqrt(np.mean(variances)))
        return mean, spread if spread > 1e-12 * np.abs(mean).max() else 0.0


class Inputs:
    """Everything but a unit's own spikes that a model may use. The first axis is bins.

    Parameters
    ----------
    stimulus
        One value a bin, or further axes for space or conditions. NaN is missing.
    covariates
        Other signals by name, such as running speed. Each gets a linear filter.
    neighbours
        The counts of each other unit, for coupling filters.
    """

    def __init__(
        self,
        stimulus: ArrayLike | Signal,
        covariates: Mapping[str, ArrayLike | Signal] | None = None,
        neighbours: Sequence[np.ndarray | Signal] = (),
    ) -> None:
        self.stimulus = Signal.of(stimulus)
        self.covariates = {name: Signal.of(values) for name, values in (covariates or {}).items()}
        self.neighbours = [Signal.of_spikes(counts) for counts in neighbours]
        self.n_bins = self.stimulus.n_bins
        for other in (*self.covariates.values(), *self.neighbours):
            if other.n_bins != self.n_bins:
                raise InputError(
                    f"The stimulus has {self.n_bins:,} bins, but a covariate or neighbour has "
                    f"{other.n_bins:,}. Put them on the same bins."
                )

    @classmethod
    def of(cls, values: "ArrayLike | Inputs") -> "Inputs":
        return values if isinstance(values, Inputs) else cls(values)

    @property
    def signals(self) -> list[Signal]:
        """The stimulus, and then the covariates."""
        return [self.stimulus, *self.covariates.values()]

    def counts(self, values: ArrayLike) -> np.ndarray:
        """Check that these are spike counts in the same bins, with NaN where missing."""
        counts = np.asarray(values, dtype=np.float64)
        if counts.shape != (self.n_bins,):
            raise InputError(
                f"The stimulus has {self.n_bins:,} bins, but the counts have the shape "
                f"{counts.shape}. Give one count a bin, with time as the stimulus's first axis."
            )
        if (wrong := np.flatnonzero((counts < 0) | (counts == np.inf))).size:
            raise InputError(
                f"Bin {wrong[0]:,} counts {counts[wrong[0]]:g} spikes. Mark a missing bin with NaN."
            )
        return counts

    def usable(self, counts: np.ndarray, mask: ArrayLike | None = None) -> np.ndarray:
        """Return the bins within `mask` whose count, stimulus and covariates are all known."""
        usable = ~np.isnan(counts)
        for signal in self.signals:
            usable &= signal.known_bins
        if mask is not None:
            if np.shape(mask) != usable.shape or np.asarray(mask).dtype != bool:
                raise InputError(f"A mask needs True or False for each of {self.n_bins:,} bins.")
            usable &= np.asarray(mask)
        return usable
