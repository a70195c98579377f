"""Poisson GLMs of simulated cells: 2 minutes of white noise at 120 Hz, in bins of 0.5 ms.

Each has 32 stimulus weights and 20 of spike history. Peers are handed the finished design
matrix; our time starts from the stimulus and the counts. All reach one penalised likelihood.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from glum import GeneralizedLinearRegressor
from scipy import signal
from sklearn.linear_model import PoissonRegressor
from threadpoolctl import threadpool_limits

from benchmarks.timing import CORES, Row, best_time, threads
from spikelake.models.encoding import GLM, Inputs
from spikelake.models.encoding.bases import box_basis, lag_basis
from spikelake.models.encoding.simulation import simulate
from spikelake.steps.execution import run_all

BIN_SIZE, N_BINS, FRAME_RATE = 0.0005, 240_000, 120
N_LAGS, LAG_STEP, N_HISTORY = 256, 8, 124
N_CELLS, N_PEER_CELLS = 200, 4
AGREEMENT_NATS = 0.05
# Default tolerances, except where one stops too early to come that close.
PEERS: dict[str, Callable] = {
    "scikit-learn (newton-cholesky)": partial(PoissonRegressor, solver="newton-cholesky"),
    "scikit-learn (lbfgs)": partial(PoissonRegressor, tol=1e-6, max_iter=5000),
    "glum": partial(GeneralizedLinearRegressor, family="poisson", l1_ratio=0),
}
TARGETS = {"scikit-learn (newton-cholesky)": 3, "scikit-learn (lbfgs)": 3, "glum": 2}


def white_noise() -> np.ndarray:
    frame = (np.arange(N_BINS) * BIN_SIZE * FRAME_RATE).astype(int)
    values = np.random.default_rng(0).normal(size=frame[-1] + 1)[frame]
    return (values - values.mean()) / values.std()


def simulated_cell(stimulus: np.ndarray, seed: int) -> np.ndarray:
    """A refractory cell with a biphasic filter, firing at about 20 Hz."""
    generator, lags = np.random.default_rng(seed), np.arange(N_LAGS) * BIN_SIZE
    latency, width = generator.uniform(0.025, 0.05), generator.uniform(0.005, 0.01)
    kernel = (latency - lags) * np.exp(-0.5 * ((lags - latency) / width) ** 2)
    drive = signal.fftconvolve(stimulus, kernel)[:N_BINS]
    drive *= 1.5 / drive.std()
    history = -6 * np.exp(-np.arange(N_HISTORY) * BIN_SIZE / 0.003)
    options = {"link": "exp", "single": True, "gain": 10 * BIN_SIZE, "cap": 1.0, "n_repeats": 1}
    return simulate(drive, history, **options, random_state=seed).counts[0]


def columns(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    return signal.oaconvolve(values[:, None].astype(float), basis, axes=0)[:N_BINS]


def fit_ours(inputs: Inputs, counts: np.ndarray) -> np.ndarray:
    spans = {"window": N_LAGS, "lag_step": LAG_STEP, "history": N_HISTORY}
    seconds = {name: bins * BIN_SIZE for name, bins in spans.items()}
    model = GLM(BIN_SIZE, link="exp", ridge=1, smoothness=0, **seconds).fit(inputs, counts)
    return np.r_[model.intercept_ + np.log(model.gain_ * BIN_SIZE), model.weights_[1:]]


def fit_peer(peer: str, cell: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    model = PEERS[peer](alpha=1 / N_BINS).fit(*cell)
    return np.r_[model.intercept_, model.coef_]


def loss(weights: np.ndarray, design: np.ndarray, counts: np.ndarray) -> float:
    drive = weights[0] + design @ weights[1:]
    return np.exp(drive).sum() - counts @ drive + weights[1:] @ weights[1:] / 2


def run() -> Iterator[Row]:
    stimulus = white_noise()
    cells = [simulated_cell(stimulus, seed) for seed in range(N_CELLS)]
    shared = columns(stimulus, lag_basis(N_LAGS, LAG_STEP, interpolate=True))
    designs = [
        (np.hstack([shared, columns(counts, box_basis(N_HISTORY))]), counts.astype(float))
        for counts in cells[:N_PEER_CELLS]
    ]

    def check(peer_weights: np.ndarray, cell: tuple[np.ndarray, np.ndarray]) -> None:
        gap = loss(peer_weights, *cell) - loss(fit_ours(Inputs(stimulus), cell[1]), *cell)
        assert abs(gap) < AGREEMENT_NATS, f"the likelihoods differ by {gap} nats"

    times = {}
    with threads(1):
        for peer, target in TARGETS.items():
            check(fit_peer(peer, designs[0]), designs[0])
            times[peer] = best_time(partial(fit_peer, peer, designs[0]))
            ours = best_time(lambda: fit_ours(Inputs(stimulus), cells[0]))
            yield Row("GLM, one cell", peer, 1, times[peer], ours, target)

    fastest = min(times, key=times.__getitem__)
    task = f"GLM, {N_CELLS} cells (peer timed on {N_PEER_CELLS} and scaled)"
    for count in sorted({1, CORES}):
        # Both sides fit one cell a thread.
        with threads(count), threadpool_limits(1), ThreadPoolExecutor(count) as pool:
            found: list[np.ndarray] = []
            sample = best_time(lambda: found.extend(pool.map(partial(fit_peer, fastest), designs)))  # noqa: B023
            for weights, cell in zip(found, designs, strict=False):
                check(weights, cell)
            ours = best_time(lambda: run_all(partial(fit_ours, Inputs(stimulus)), cells))
            yield Row(task, fastest, count, sample * N_CELLS / N_PEER_CELLS, ours, 10)
