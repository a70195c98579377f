"""Simulated inputs of a stated size."""

import numpy as np

from spikelake import Session


def gamma_session(n_units: int, n_spikes: int, duration: float, **details) -> Session:
    """Return gamma trains with log-normal rates and about `n_spikes` spikes in all."""
    rng = np.random.default_rng(0)
    counts = rng.lognormal(0, 0.8, n_units)
    trains = []
    for count in (counts * n_spikes / counts.sum()).astype(int):
        times = np.cumsum(rng.gamma(rng.uniform(0.6, 3), size=count + 1))
        ticks = np.unique(np.floor(times[:-1] / times[-1] * duration * 30_000))
        trains.append(ticks / 30_000)
    return Session("simulated", trains, observed=[(0, duration)], **details)
