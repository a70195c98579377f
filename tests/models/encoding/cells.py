"""Simulated cells with planted filters, made without the code under test."""

import numpy as np

from spikelake import Session, TimeSeries

BIN = 0.005
LAGS = np.arange(16)
WINDOW = len(LAGS) * BIN


def biphasic(peak=4):
    first, second = ((LAGS - peak) / 1.2) ** 2, ((LAGS - peak - 4) / 1.5) ** 2
    shape = np.exp(-first / 2) - 0.5 * np.exp(-second / 2)
    return shape / np.linalg.norm(shape)


def filtered(values, kernel):
    return np.convolve(values, kernel)[: len(values)]


def lagged(values, lags):
    """The design matrix in full, padded with zeros."""
    return np.column_stack([np.r_[np.zeros(lag), values[: len(values) - lag]] for lag in lags])


def noise(n_bins, seed=0, hold=1):
    values = np.repeat(np.random.default_rng(seed).normal(size=n_bins // hold), hold)
    return (values - values.mean()) / values.std()


def spikes(log_mean, history=(), seed=1):
    """Poisson counts. `history[j]` is added to the log of the mean j + 1 bins after a spike."""
    rng = np.random.default_rng(seed)
    if not len(history):
        return rng.poisson(np.exp(log_mean)).astype(float)
    drive, counts = np.r_[log_mean, np.zeros(len(history))], np.zeros(len(log_mean))
    for now in range(len(counts)):
        if count := rng.poisson(np.exp(drive[now])):
            counts[now] = count
            drive[now + 1 : now + 1 + len(history)] += count * np.asarray(history)
    return counts


def times_of(counts, bin_size=BIN):
    return (np.repeat(np.arange(len(counts)), counts.astype(int)) + 0.5) * bin_size


def cosine(first, second):
    return np.sum(first * second) / np.linalg.norm(first) / np.linalg.norm(second)


def noise_session(seed=0, series="noise", **details):
    """Sixty simulated seconds: cells that peak at 20 and 35 ms, a deaf one, and a sparse one."""
    stimulus = noise(12_000, seed)
    drives = {"early": filtered(stimulus, biphasic(4)), "late": filtered(stimulus, biphasic(7))}
    drives["deaf"] = np.zeros(len(stimulus))
    trains = {
        name: times_of(spikes(drive - 2.5, seed=(seed, index + 1)))
        for index, (name, drive) in enumerate(drives.items())
    }
    details = {"observed": [(0, 60)], "series": {series: TimeSeries(stimulus, rate=200)}, **details}
    return Session(f"simulated{seed}", {**trains, "sparse": [1.0, 2.0, 3.0]}, **details)
