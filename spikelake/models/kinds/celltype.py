"""The recommended classifier, on whatever a session knows of a unit."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from spikelake.models.celltype.estimators import descriptors
from spikelake.models.celltype.estimators.celltype import Celltype
from spikelake.models.celltype.job import ClassifierJob, JobParameters
from spikelake.models.celltype.readers import (
    Stored,
    Wanted,
    statistics,
    statistics_features,
)
from spikelake.steps.step import Several

Family = Literal["spikes", "population", "responses", "waveform"]
FEWEST_SIMULTANEOUS = 20
# Flashes and frames are too short for a time course, and long blocks are seldom repeated.
RESPONSE_TRIALS = "coalesce(stop_time - start_time, 3) BETWEEN 0.9 AND 20"


class CelltypeParameters(JobParameters):
    inputs: Several[Family] = ("spikes", "population", "responses", "waveform")


def features(parameters: Mapping[str, Any]) -> Wanted:
    trials = f"({parameters['trials'] or 'true'}\n) AND {RESPONSE_TRIALS}"
    window = {"stop": descriptors.TIMES[-1], "bin_size": descriptors.RESPONSE_BIN}
    families: dict[str, Wanted] = {
        "spikes": {
            **statistics_features(parameters),
            "intervals": ("isi_histogram", {"scale": "log", "bins": descriptors.INTERVAL_BINS}),
            "correlogram": ("autocorrelogram", {"max_lag": 1}),
            "spectrum": ("psd", {}),
        },
        "population": {
            "fast": ("population_coupling", {"bin_size": descriptors.FAST_BIN, "max_lag": 0.05}),
            "slow": ("population_coupling", {"bin_size": descriptors.SLOW_BIN, "max_lag": 1}),
        },
        "responses": {"responses": ("psth", {**window, "trials": trials})},
        "waveform": {"waveforms": ("waveforms", {})},
    }
    chosen = (
        wanted for name, wanted in families.items() if name in ["spikes", *parameters["inputs"]]
    )
    return {name: feature for wanted in chosen for name, feature in wanted.items()}


def read(stored: Stored) -> np.ndarray:
    if not stored.has("intervals"):
        return np.full((len(stored.unit_ids), 1), np.nan)
    intervals, stimulus = stored.array("intervals"), ""
    families = {
        "spikes": descriptors.spikes(
            statistics(stored),
            stored.columns("spike_stats", ["firing_rate"])[:, 0],
            intervals,
            stored.curves("correlogram", "lag"),
            stored.curves("spectrum", "frequency"),
        ),
        "waveform": stored.columns("waveforms", ["trough_to_peak", "peak_ratio", "end_slope"]),
    }
    if stored.has("fast") and stored.n_simultaneous >= FEWEST_SIMULTANEOUS:
        coupling = stored.curves("fast", "lag"), stored.curves("slow", "lag")
        families["population"] = descriptors.population(*coupling, intervals.sum(axis=1))
    if stored.has("responses"):
        names = sorted(stored.outputs["responses"].arrays)
        stimulus = max(names, key=lambda name: stored.group("responses", name)["n_trials"][:].sum())
        families["responses"] = descriptors.responses(stored.curves("responses", "time", stimulus))
        if stimulus == "trials":  # Unnamed trials are one task only within their data set.
            stimulus = f"{stored.unit_ids[0].partition('/')[0]}/trials"
    return descriptors.describe(families, stimulus)


JOB = ClassifierJob(
    version=1, estimator=Celltype, features=features, read=read, parameters=CelltypeParameters
)
