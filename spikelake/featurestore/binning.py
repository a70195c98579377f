"""The rule for bin edges that every kernel shares.

Bins are `[left, right)`. A time such as 0.3 has no exact float, so it can come out just below
the edge that it lies on. Kernels therefore move edges down by `slack`, a few rounding errors.
"""

import math

import numpy as np

from spikelake.compiled import kernel

MISSING = -1


@kernel
def slack(time: float) -> float:
    """Return how far rounding may have moved a difference of times of this size."""
    return 1e-12 + 1e-15 * abs(time)


def whole_bins(start: float, stop: float, width: float) -> int:
    """Count the whole bins in a window.

    >>> whole_bins(0, 0.7, 0.1), whole_bins(0, 1, 0.4)
    (7, 2)
    """
    return max(0, math.floor((stop - start + slack(max(abs(start), abs(stop)))) / width))


@kernel
def first_from(times: np.ndarray, low: int, high: int, time: float) -> int:
    """Return the first position in `[low, high)` whose time is at least `time`."""
    # Galloping costs little when the answer is near, as it is from one window to the next.
    step = 1
    while low + step < high and times[low + step] < time:
        low += step
        step *= 2
    high = min(low + step, high)
    while low < high:
        middle = (low + high) >> 1
        if times[middle] < time:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def spikes_within(
    times: np.ndarray, low: int, high: int, start: float, stop: float
) -> tuple[int, int]:
    """Return the positions in `[low, high)` that bound an observed interval's spikes."""
    low = first_from(times, low, high, start)
    return low, first_from(times, low, high, np.nextafter(stop, np.inf))
