"""Turning a list of spikes, each with its unit, into one train a unit."""

import numpy as np

from spikelake.compiled import kernel


def group_by_unit(
    times: np.ndarray, owners: np.ndarray, n_units: int, *, per_second: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """Return flat times in seconds and their offsets. `owners` are positions below `n_units`.

    >>> times, offsets = group_by_unit(np.array([1.0, 2.0, 3.0]), np.array([1, 0, 1]), 2)
    >>> times.tolist(), offsets.tolist()
    ([2.0, 1.0, 3.0], [0, 1, 3])
    """
    offsets = np.zeros(n_units + 1, np.int64)
    _count(owners, offsets[1:])
    np.cumsum(offsets, out=offsets)
    out = np.empty(len(times))
    _scatter(times, owners, float(per_second), offsets[:-1].copy(), out)
    return out, offsets


@kernel
def _count(owners: np.ndarray, counts: np.ndarray) -> None:
    for spike in range(len(owners)):
        counts[np.uint64(owners[spike])] += 1


@kernel
def _scatter(
    times: np.ndarray, owners: np.ndarray, per_second: float, cursors: np.ndarray, out: np.ndarray
) -> None:
    for spike in range(len(times)):
        owner = np.uint64(owners[spike])
        out[np.uint64(cursors[owner])] = times[spike] / per_second
        cursors[owner] += 1
