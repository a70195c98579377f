"""Simulated responses to the Allen Brain Observatory's gratings and scenes."""

from itertools import product

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d

from spikelake import Session
from spikelake.models.manifold.decomposition import rotate

TEMPORAL = np.array([1.0, 2, 4, 8, 15])
SPATIAL = np.array([0.02, 0.04, 0.08, 0.16, 0.32])
LAYERS = ("2/3", "4", "5", "6")
BASELINE = 1.0


def rotated_tensor(factors, noise, seed=0, *, turn=True):
    """Build a tensor from an answer key's factors, rotate each response, and add noise.

    The noise is smooth in time, as a PSTH's is, with an SD of `noise` times the tensor's RMS.
    Rates are cut off at zero.
    """
    rng, rank = np.random.default_rng(seed), len(factors["lambdas"])
    response = factors["response"].reshape(-1, 8, rank).swapaxes(0, 1)
    loadings = (factors["neural"] * factors["lambdas"])[:, None] * factors["stimulus"]
    tensor = np.tensordot(loadings, response, ([2], [2]))
    tensor = rotate(tensor, rng.integers(8, size=tensor.shape[:2]) * turn)
    smoother = gaussian_filter1d(np.eye(tensor.shape[3], dtype=np.float32), 2.5)
    wobble = rng.standard_normal(tensor.shape, np.float32) @ smoother
    tensor += wobble * (noise * np.sqrt(np.mean(tensor**2)) / wobble.std())
    return np.maximum(tensor, 0), response


def observatory_trials(rng, repeats):
    """Return shuffled blocks, with `repeats` of each drifting, static and scene condition."""
    blocks = [
        (
            "drifting_gratings",
            2,
            3,
            {"orientation": range(0, 360, 45), "temporal_frequency": TEMPORAL},
        ),
        (
            "static_gratings",
            0.25,
            0.25,
            {
                "orientation": range(0, 180, 30),
                "spatial_frequency": SPATIAL,
                "phase": [0, 0.25, 0.5, 0.75],
            },
        ),
        ("natural_scenes", 0.25, 0.25, {"frame": range(118)}),
    ]
    tables, clock = [], 1.0
    for (name, length, period, columns), count in zip(blocks, repeats, strict=True):
        table = pd.DataFrame(list(product(*columns.values())) * count, columns=list(columns))
        starts = clock + period * np.arange(len(table))
        table = table.sample(frac=1, random_state=rng)
        tables.append(
            table.assign(stimulus_name=name, start_time=starts, stop_time=starts + length)
        )
        clock += period * len(table) + 1
    return pd.concat(tables, ignore_index=True)


def observatory_session(seed, n_units, *, repeats=(5, 3, 2), unresponsive=0, **details):
    """Simulate units that differ in sharpness, transience, linearity and preferred frequencies.

    Planted in VISp alone: units that prefer the lowest or highest spatial frequency, and those of
    layer 2/3, fire more for scenes. The last `unresponsive` units ignore every stimulus.
    """
    rng = np.random.default_rng(seed)
    trials = observatory_trials(rng, repeats)
    end, index = trials["stop_time"].max() + 1, np.arange(n_units)
    units = pd.DataFrame(
        {
            "area": np.array(["VISp", "VISl"])[index % 2],
            "layer": np.array(LAYERS)[index // 2 % 4],
            "sharpness": rng.uniform(0, 4, n_units),
            "spatial": index // 2 % 5,
        }
    )
    blocks = [own for _, own in trials.groupby("stimulus_name", sort=False)]
    trains = []
    for position, unit in enumerate(units.itertuples()):
        spikes = [rng.uniform(0, end, rng.poisson(BASELINE * end))]
        if position < n_units - unresponsive:
            spikes += _evoked(rng, unit, *blocks)
        trains.append(np.sort(np.concatenate(spikes)))
    details = {"observed": [(0, end)], "modality": "simulation", **details}
    return Session(f"mouse{seed}", trains, units=units, trials=trials, **details)


def _evoked(rng, unit, drifting, static, scenes):
    peak, preferred = rng.uniform(15, 40), rng.uniform(0, 2 * np.pi)
    transience, linearity, latency = rng.uniform(0, 0.5), rng.uniform(0, 1), rng.uniform(0.03, 0.08)

    def tuned(trials, column, levels, best, width):
        angle = np.radians(trials["orientation"].to_numpy()) - preferred
        distance = np.searchsorted(levels, trials[column]) - best
        return np.exp(unit.sharpness * (np.cos(2 * angle) - 1) - 0.5 * (distance / width) ** 2)

    def spikes(trials, rates, length, frequency=None):
        trial = np.repeat(np.arange(len(trials)), rng.poisson(rates * length))
        early = rng.random(len(trial)) < transience
        times = np.where(
            early, rng.exponential(0.08, len(trial)), rng.uniform(0, length, len(trial))
        )
        kept = times < length
        if frequency is not None:
            wave = np.sin(2 * np.pi * frequency[trial] * times)
            kept &= rng.random(len(trial)) < 1 - linearity * (1 - wave) / 2
        return (trials["start_time"].to_numpy()[trial] + latency + times)[kept]

    moving = peak * tuned(drifting, "temporal_frequency", TEMPORAL, rng.uniform(0, 4), 1.5)
    still = tuned(static, "spatial_frequency", SPATIAL, unit.spatial, 0.6)
    still *= 1 + linearity * np.cos(2 * np.pi * (static["phase"].to_numpy() - rng.random()))
    still *= (
        6 / still.mean()
    )  # The same mean for all, so that only what is planted moves the ratio.
    planted = (unit.area == "VISp") * (0.6 * (unit.spatial in (0, 4)) + 0.8 * (unit.layer == "2/3"))
    return [
        spikes(drifting, moving, 2, drifting["temporal_frequency"].to_numpy()),
        spikes(static, still, 0.25),
        spikes(scenes, np.full(len(scenes), 6 * np.exp(planted + rng.normal(0, 0.1))), 0.25),
    ]
