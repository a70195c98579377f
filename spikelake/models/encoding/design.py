"""The lagged design matrix as an operator. It is never built, apart from a few rows.

A signal is the running sum of its steps. So filtering adds one copy of the filter at each step
and sums once, and the transpose does the same backwards.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from spikelake.compiled import inlined, reduction
from spikelake.models.encoding.signals import Signal
from spikelake.trains import split


@dataclass(frozen=True)
class Term:
    """One filter: a signal less its `centre`, seen through a basis (lag, function).

    Missing values, and those before the first bin, stand at the centre. The weights are laid
    out as (channel, function). `role` says which penalty they get.
    """

    role: str
    signal: Signal
    basis: np.ndarray
    centre: np.ndarray

    @property
    def size(self) -> int:
        return len(self.centre) * self.basis.shape[1]

    @property
    def runs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The four arrays, in the order that kernels take them."""
        return self.signal.starts, self.signal.levels, self.signal.known, self.centre

    def filter(self, weights: np.ndarray) -> np.ndarray:
        """Return the filter (lag, channel) that these weights make."""
        return self.basis @ weights.reshape(len(self.centre), -1).T


class Design:
    """A column of ones, and then the columns of each term."""

    def __init__(self, terms: Sequence[Term], n_bins: int) -> None:
        self.terms, self.n_bins = terms, n_bins
        self._edges = np.cumsum([1, *(term.size for term in terms)])
        self.size = int(self._edges[-1])

    def parts(self, weights: np.ndarray) -> Iterator[tuple[Term, np.ndarray]]:
        """Yield each term with a view of its weights."""
        return zip(self.terms, split(weights, self._edges), strict=True)

    def apply(self, weights: np.ndarray) -> np.ndarray:
        """Return `X @ weights`."""
        steps = np.zeros(self.n_bins)
        steps[0] = weights[0]
        for term, own in self.parts(weights):
            _add_filter_at_steps(*term.runs, term.filter(own), steps)
        _accumulate(steps)
        return steps

    def transposed(self, values: np.ndarray) -> np.ndarray:
        """Return `X.T @ values`, and leave `values` overwritten."""
        _accumulate_backwards(values)
        parts = [values[:1]]
        for term in self.terms:
            by_lag = _correlate_with_steps(*term.runs, len(term.basis), values)
            parts.append((by_lag @ term.basis).ravel())
        return np.concatenate(parts)

    def rows(self, bins: np.ndarray) -> np.ndarray:
        """Return `X[bins]`."""
        parts = [np.ones((len(bins), 1))]
        for term in self.terms:
            areas = np.vstack([np.zeros(term.basis.shape[1]), term.basis.cumsum(axis=0)])
            latest = np.searchsorted(term.signal.starts, bins, side="right") - 1
            parts.append(_rows(*term.runs, areas, bins, latest).reshape(len(bins), -1))
        return np.hstack(parts)


@reduction
def _accumulate(values: np.ndarray) -> None:
    total = 0.0
    for index in range(len(values)):
        total += values[index]
        values[index] = total


@reduction
def _accumulate_backwards(values: np.ndarray) -> None:
    total = 0.0
    for index in range(len(values) - 1, -1, -1):
        total += values[index]
        values[index] = total


@inlined
def _step_to(
    run: int,
    levels: np.ndarray,
    known: np.ndarray,
    centre: np.ndarray,
    last: np.ndarray,
    step: np.ndarray,
) -> None:
    """Move `last` on to the centred level of a run, and leave the change in `step`."""
    for channel in range(len(centre)):
        level = (levels[run, channel] - centre[channel]) * known[run]
        step[channel], last[channel] = level - last[channel], level


@reduction
def _add_filter_at_steps(
    starts: np.ndarray,
    levels: np.ndarray,
    known: np.ndarray,
    centre: np.ndarray,
    by_lag: np.ndarray,
    out: np.ndarray,
) -> None:
    n_lags, n_channels = by_lag.shape
    by_channel = by_lag.T.copy()
    last, step = np.zeros(n_channels), np.empty(n_channels)
    for run in range(len(starts)):
        _step_to(run, levels, known, centre, last, step)
        window = out[starts[run] : starts[run] + n_lags]
        # The longer axis goes innermost, where SIMD can work on it.
        if n_channels > n_lags:
            for lag in range(len(window)):
                total = 0.0
                for channel in range(n_channels):
                    total += step[channel] * by_lag[lag, channel]
                window[lag] += total
        else:
            for channel in range(n_channels):
                size = step[channel]
                if size != 0:
                    for lag in range(len(window)):
                        window[lag] += size * by_channel[channel, lag]


@reduction
def _correlate_with_steps(
    starts: np.ndarray,
    levels: np.ndarray,
    known: np.ndarray,
    centre: np.ndarray,
    n_lags: int,
    values: np.ndarray,
) -> np.ndarray:
    n_channels = len(centre)
    by_lag, by_channel = np.zeros((n_lags, n_channels)), np.zeros((n_channels, n_lags))
    last, step = np.zeros(n_channels), np.empty(n_channels)
    for run in range(len(starts)):
        _step_to(run, levels, known, centre, last, step)
        window = values[starts[run] : starts[run] + n_lags]
        if n_channels > n_lags:
            for lag in range(len(window)):
                value = window[lag]
                for channel in range(n_channels):
                    by_lag[lag, channel] += value * step[channel]
        else:
            for channel in range(n_channels):
                size = step[channel]
                if size != 0:
                    for lag in range(len(window)):
                        by_channel[channel, lag] += size * window[lag]
    return by_lag.T.copy() if n_channels > n_lags else by_channel


@reduction
def _rows(
    starts: np.ndarray,
    levels: np.ndarray,
    known: np.ndarray,
    centre: np.ndarray,
    areas: np.ndarray,
    bins: np.ndarray,
    latest: np.ndarray,
) -> np.ndarray:
    n_lags, n_functions = len(areas) - 1, areas.shape[1]
    out = np.zeros((len(bins), len(centre), n_functions))
    for row in range(len(bins)):
        run, near = latest[row], 0
        while run >= 0 and near < n_lags:
            far = min(n_lags, bins[row] - starts[run] + 1)
            for channel in range(len(centre)):
                level = (levels[run, channel] - centre[channel]) * known[run]
                if level != 0:
                    for index in range(n_functions):
                        out[row, channel, index] += level * (areas[far, index] - areas[near, index])
            run, near = run - 1, far
    return out
