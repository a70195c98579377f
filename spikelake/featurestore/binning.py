"""The rule for bin edges that every kernel shares.

Bins are `[left, right)`. A time such as 0.3 has no exact float, so it can come out just below
the edge that it lies on. Kernels therefore move edges down by `slack`, a few rounding errors.
"""

import inspect
import math
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from spikelake.compiled import inlined

MISSING = -1
NEAR, FAR = 8, 64
# Histograms find this many bins and then count them. Some processors read nothing more until they
# know where a count goes, and would otherwise work on one value at a time.
BATCH = 256
SMALLEST_BIN = 1e-6


def _not_too_small(size: float) -> float:
    if size < SMALLEST_BIN:
        raise ValueError(
            f"{size:g} s is past the limit of 1 µs. Check that bin sizes are in seconds"
        )
    return size


BinSize = Annotated[float, Field(gt=0), AfterValidator(_not_too_small)]


@inlined
def slack(time: float) -> float:
    """Return how far rounding may have moved a difference of times of this size."""
    return 1e-12 + 1e-15 * abs(time)


def whole_bins(start: float, stop: float, width: float) -> int:
    """Count the whole bins in a window.

    >>> whole_bins(0, 0.7, 0.1), whole_bins(0, 1, 0.4)
    (7, 2)
    """
    rounding = inspect.unwrap(slack)(max(abs(start), abs(stop)))  # Uncompiled: no numba to load.
    return max(0, math.floor((stop - start + rounding) / width))


@inlined
def first_from(times: np.ndarray, low: int, high: int, time: float) -> int:
    """Return the first position in `[low, high)` whose time is at least `time`."""
    # From one window to the next the answer is near, and counting has no branch to mispredict.
    if low + NEAR <= high:
        before = 0
        for ahead in range(NEAR):
            before += times[np.uint64(low + ahead)] < time
        if before < NEAR:
            return low + before
    if low + FAR <= high:  # With SIMD, this many still cost less than a search.
        before = 0
        for ahead in range(FAR):
            before += times[np.uint64(low + ahead)] < time
        if before < FAR:
            return low + before
    step = NEAR
    while low + step < high and times[np.uint64(low + step)] < time:
        low += step
        step *= 2
    high = min(low + step, high)
    count = high - low
    while count > 1:
        half = count >> 1
        low += half * (times[np.uint64(low + half - 1)] < time)
        count -= half
    return low + (count > 0 and times[np.uint64(low)] < time)


@inlined
def spikes_within(
    times: np.ndarray, low: int, high: int, start: float, stop: float
) -> tuple[int, int]:
    """Return the positions in `[low, high)` that bound an observed interval's spikes."""
    low = first_from(times, low, high, start)
    return low, first_from(times, low, high, np.nextafter(stop, np.inf))
