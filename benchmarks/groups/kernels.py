"""200 simulated units, 3 million spikes, 3,000 s, in memory."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import neo
import numpy as np
import pynapple as nap

from benchmarks import usual_script
from benchmarks.timing import CORES, Row, best_time, threads
from benchmarks.workload import gamma_session
from spikelake.featurestore.band_power import band_powers
from spikelake.featurestore.iei_histograms import log_edges, snippet_histograms
from spikelake.featurestore.spike_stats import interval_statistics
from spikelake.featurestore.storing import join_columns, unit_blocks
from spikelake.featurestore.windows import count_in_windows
from spikelake.steps.execution import run_all
from spikelake.trains import split

DURATION = 3000.0
SNIPPETS = np.arange(0, DURATION, 3.0)
EDGES = log_edges(128)
# Off the 30 kHz clock, so that no spike lies on an edge, where the peers' conventions differ.
TRIALS = np.arange(600) * 5.0 + 0.500005
BLOCK = 16


def numpy_histograms(train: np.ndarray) -> np.ndarray:
    snippets = np.split(train, np.searchsorted(train, SNIPPETS[1:]))
    # The nudge puts an interval of exactly 0.1 s in the bin that starts there.
    clipped = ((np.diff(snippet) + 1e-11).clip(EDGES[0], EDGES[-1]) for snippet in snippets)
    return np.array([np.histogram(intervals, EDGES)[0] for intervals in clipped])


def run() -> Iterator[Row]:
    session = gamma_session(200, 3_000_000, DURATION)
    trains, arrays = session.trains, split(session.spike_times, session.offsets)
    neo_trains = [neo.SpikeTrain(times, units="s", t_stop=DURATION) for times in arrays]
    support, windows = nap.IntervalSet(0, DURATION), nap.IntervalSet(TRIALS, TRIALS + 2)
    blocks = [trains.block(start, start + BLOCK) for start in range(0, len(trains), BLOCK)]
    periodogram = partial(usual_script.band_powers, duration=DURATION, method="periodogram")
    histograms = partial(snippet_histograms, onsets=SNIPPETS, duration=3.0, edges=EDGES)
    counts = partial(count_in_windows, starts=TRIALS, bin_size=0.01, n_bins=200)

    for count in sorted({1, CORES}):
        shares = np.array_split(np.arange(len(arrays)), count)
        groups = [
            nap.TsGroup({int(unit): nap.Ts(arrays[unit]) for unit in share}, time_support=support)
            for share in shares
        ]
        cases: list[tuple[str, str, float, Callable, list, Callable]] = [
            (
                "Interval statistics", "Elephant", 30, usual_script.interval_statistics, neo_trains,
                lambda: join_columns(run_all(interval_statistics, unit_blocks(trains))),
            ),
            (
                "Band powers", "SciPy periodogram", 10, periodogram, arrays,
                lambda: join_columns(run_all(band_powers, unit_blocks(trains))),
            ),
            (
                "Snippet histograms", "NumPy loop", 100, numpy_histograms, arrays,
                partial(run_all, histograms, blocks),
            ),
            (
                "Trial counts", "pynapple", 20, lambda group: group.trial_count(windows, 0.01),
                groups, partial(run_all, counts, blocks),
            ),
        ]  # fmt: skip
        for task, peer, target, function, items, ours in cases:
            with threads(count), ThreadPoolExecutor(count) as pool:
                _check_agreement(ours(), function(items[0]))
                # The peer gets the same threads, whether or not it can use them.
                theirs = best_time(lambda: list(pool.map(function, items)))  # noqa: B023
                yield Row(task, peer, count, theirs, best_time(ours), target)


def _check_agreement(ours, theirs) -> None:
    if isinstance(theirs, dict):
        for name, value in theirs.items():
            np.testing.assert_allclose(ours[name][0], value, rtol=1e-3, err_msg=name)
    else:
        theirs = theirs.reshape(-1, *theirs.shape[-2:])
        np.testing.assert_array_equal(np.concatenate(ours)[: len(theirs)], theirs)
