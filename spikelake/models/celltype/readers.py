"""The features that each classifier asks for, and how they become a row for each unit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from spikelake.catalog.arrays import open_group
from spikelake.catalog.snapshot import Output
from spikelake.catalog.storage import Storage
from spikelake.catalog.tables import read_table
from spikelake.featurestore.band_power import BANDS
from spikelake.models.celltype.estimators import descriptors
from spikelake.models.celltype.estimators.descriptors import Curves

Wanted = dict[str, tuple[str, dict[str, Any]]]
"""Features with their settings, under the names by which a reader knows them."""

STATISTICS = (
    *("isi_rate", "isi_min", "isi_max", "isi_median", "isi_mode", "isi_std"),
    *("cv", "cv2", "lv", "lvr", "gamma_shape", "gamma_rate", *BANDS),
)
FEWEST_SIMULTANEOUS = 20
# Flashes and frames are too short for a time course, and long blocks are seldom repeated.
RESPONSE_TRIALS = "coalesce(stop_time - start_time, 3) BETWEEN 0.9 AND 20"


@dataclass(frozen=True)
class Stored:
    """The features of some units of one session, whose population has `n_simultaneous`."""

    storage: Storage
    outputs: Mapping[str, Output]
    unit_ids: Sequence[str]
    n_simultaneous: int

    def has(self, name: str) -> bool:
        return name in self.outputs and "skipped" not in self.outputs[name].info

    def columns(self, name: str, columns: Sequence[str]) -> np.ndarray:
        """Return columns of a table, or NaN if it does not apply to the session."""
        table = pd.DataFrame()
        if self.has(name):
            [record] = self.outputs[name].tables.values()
            table = read_table(self.storage, record).to_pandas(use_threads=False)
            table = table.set_index("unit_id")
        return table.reindex(index=self.unit_ids, columns=columns).to_numpy(dtype=float)

    def group(self, name: str, part: str = "") -> Any:
        return open_group(self.storage, self.outputs[name].arrays[part])

    def array(self, name: str, part: str = "") -> np.ndarray:
        group = self.group(name, part)
        positions = pd.Index(group["unit"][:].tolist()).get_indexer(self.unit_ids)
        return group[self.outputs[name].slot.name].oindex[positions]

    def curves(self, name: str, axis: str, part: str = "") -> Curves:
        if not self.has(name):
            return Curves(np.full((len(self.unit_ids), 1), np.nan), np.zeros(1))
        return Curves(self.array(name, part), self.group(name, part)[axis][:])


def statistics_features(parameters: Mapping[str, Any]) -> Wanted:
    return {"spike_stats": ("spike_stats", {}), "band_power": ("band_power", {})}


def statistics(stored: Stored) -> np.ndarray:
    of_intervals = stored.columns("spike_stats", STATISTICS[: -len(BANDS)])
    return np.hstack([of_intervals, stored.columns("band_power", list(BANDS))])


def histogram_features(parameters: Mapping[str, Any]) -> Wanted:
    return {"intervals": ("isi_histogram", {})}


def histogram(stored: Stored) -> np.ndarray:
    if not stored.has("intervals"):
        return np.full((len(stored.unit_ids), 1), np.nan)
    counts = stored.array("intervals")
    return np.where(counts.any(axis=1, keepdims=True), counts, np.nan)


def snippet_features(parameters: Mapping[str, Any]) -> Wanted:
    return {"snippets": ("iei_histograms", {"snippets": parameters["snippets"]})}


def snippets(stored: Stored) -> np.ndarray:
    if not stored.has("snippets"):
        return np.empty((len(stored.unit_ids), 0, 0), np.int16)
    return stored.array("snippets")


def snippet_times(stored: Stored) -> tuple[np.ndarray, float]:
    """Return the start of each snippet, and their duration."""
    duration = stored.outputs["snippets"].info["parameters"]["duration"]
    return stored.group("snippets")["start_time"][:], duration


def descriptor_features(parameters: Mapping[str, Any]) -> Wanted:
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


def described(stored: Stored) -> np.ndarray:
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


def inclusion_features(parameters: Mapping[str, Any]) -> Wanted:
    if parameters["inclusion"] != "paper":
        return {}
    return {"spike_stats": ("spike_stats", {}), **snippet_features(parameters)}


def meets_paper_rules(stored: Stored, modality: str) -> np.ndarray:
    """Say which units fire enough for Schneider et al. (2023), whose rule is by modality."""
    rate = stored.columns("spike_stats", ["firing_rate"])[:, 0]
    if modality == "simulation":
        return rate > 0.1
    most_spikes = 1 + snippets(stored).sum(axis=2).max(axis=1, initial=0)
    return most_spikes >= 5 if modality == "calcium" else (most_spikes > 5) & (rate >= 0.1)
