"""Reading stored features as a row for each unit."""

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
from spikelake.models.celltype.estimators.descriptors import Curves

Wanted = dict[str, tuple[str, dict[str, Any]]]
"""Features with their settings, under the names by which a reader knows them."""

STATISTICS = (
    *("isi_rate", "isi_min", "isi_max", "isi_median", "isi_mode", "isi_std"),
    *("cv", "cv2", "lv", "lvr", "gamma_shape", "gamma_rate", *BANDS),
)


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
