"""734 simulated units at 10 Hz, in 50,000 bins of 1 ms, from spike times to ten trajectories."""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import gaussian_filter1d
from sklearn.decomposition import PCA

from benchmarks.timing import CORES, Row, best_time, threads
from benchmarks.workload import gamma_session
from spikelake.models.population.activity import Activity
from spikelake.models.population.modes import find_modes
from spikelake.trains import split

UNITS, BINS, MODES = 734, 50_000, 10


def run() -> Iterator[Row]:
    session = gamma_session(UNITS, UNITS * 10 * 50, 50.0)

    def recipe() -> np.ndarray:
        counts, edges = np.zeros((BINS, UNITS)), np.arange(BINS + 1) / 1000
        for unit, train in enumerate(split(session.spike_times, session.offsets)):
            counts[:, unit] = np.histogram(train, edges)[0]
        # The paper projects on all 734 components. Asking for ten, as we do, is quicker.
        return PCA(MODES).fit_transform(gaussian_filter1d(counts, 15, axis=0))

    def ours() -> np.ndarray:
        activity = Activity(
            session.trains, np.arange(UNITS), np.array([[0, BINS]]), 0, 0.001, 0.015
        )
        return find_modes(activity, MODES).scores(activity, range(BINS))

    np.testing.assert_allclose(ours(), recipe(), atol=1e-8)
    for count in sorted({1, CORES}):
        with threads(count):
            peer = "NumPy, SciPy and scikit-learn"
            yield Row("Population PCA", peer, count, best_time(recipe), best_time(ours), 10)
