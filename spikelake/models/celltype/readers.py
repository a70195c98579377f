"""Reading stored features as a row for each unit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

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
    _groups: dict[tuple[str, str], Any] = field(default_factory=dict)

    def has(self, name: str) -> bool:
        return name in self.outputs and "skipped" not in self.outputs[name].info

    def columns(self, name: str, columns: Sequence[str]) -> np.ndarray:
        """Return columns of a table, or NaN if it does not apply to the session."""
        if not self.has(name):
            return np.full((len(self.unit_ids), len(columns)), np.nan)
        [record] = self.outputs[name].tables.values()
        table = read_table(self.storage, record)
        values = np.column_stack([table[column].to_numpy() for column in columns])
        return values[self._positions(table["unit_id"].to_pylist())].astype(float)

    def group(self, name: str, part: str = "") -> Any:
        from spikelake.catalog.arrays import open_group

        if (name, part) not in self._groups:
            self._groups[name, part] = open_group(self.storage, self.outputs[name].arrays[part])
        return self._groups[name, part]

    def array(self, name: str, part: str = "") -> np.ndarray:
        group = self.group(name, part)
        stored, positions = (
            group[self.outputs[name].slot.name],
            self._positions(group["unit"][:].tolist()),
        )
        values = np.empty((len(positions), *stored.shape[1:]), stored.dtype)
        # Zarr reads a slice of a shard several times faster than a list of its rows.
        shards = positions // (stored.shards or stored.chunks)[0]
        for shard in np.unique(shards):
            own = positions[shards == shard]
            values[shards == shard] = stored[own.min() : own.max() + 1][own - own.min()]
        return values

    def curves(self, name: str, axis: str, part: str = "") -> Curves:
        if not self.has(name):
            return Curves(np.full((len(self.unit_ids), 1), np.nan), np.zeros(1))
        return Curves(self.array(name, part), self.group(name, part)[axis][:])

    def _positions(self, stored_ids: list[str]) -> np.ndarray:
        position = {unit_id: index for index, unit_id in enumerate(stored_ids)}
        return np.array([position[unit_id] for unit_id in self.unit_ids], np.int64)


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
