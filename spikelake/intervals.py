"""Sets of time intervals, as sorted (n, 2) arrays of start and stop times in seconds."""

import numpy as np


def merge(intervals: np.ndarray, *, bridge: float = 0.0) -> np.ndarray:
    """Sort intervals, join those at most `bridge` apart, and drop those of no length.

    >>> merge(np.array([[4.0, 10.0], [0.0, 6.0], [12.0, 12.0]])).tolist()
    [[0.0, 10.0]]
    """
    intervals = intervals[intervals[:, 1] > intervals[:, 0]]
    if len(intervals) < 2:
        return intervals
    starts, stops = intervals[np.argsort(intervals[:, 0])].T
    reach = np.maximum.accumulate(stops)
    apart = starts[1:] > reach[:-1] + bridge
    return np.column_stack([starts[np.r_[True, apart]], reach[np.r_[apart, True]]])


def subtract(observed: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Take merged `[start, stop)` gaps out of merged `[start, stop]` intervals.

    >>> subtract(np.array([[0.0, 9.0]]), np.array([[2.0, 3.0]])).round(9).tolist()
    [[0.0, 2.0], [3.0, 9.0]]
    """
    if not len(gaps):
        return observed
    # The last float before a gap ends the piece, so a spike on the gap's start is left out.
    free_starts = np.r_[-np.inf, gaps[:, 1]]
    free_stops = np.r_[np.nextafter(gaps[:, 0], -np.inf), np.inf]
    starts = np.sort(np.r_[observed[:, 0], free_starts])
    stops = np.sort(np.r_[observed[:, 1], free_stops])
    # Two sets overlap wherever one interval starts before the one before it stops.
    pieces = np.column_stack([starts[1:], stops[:-1]])
    return pieces[pieces[:, 1] > pieces[:, 0]]
