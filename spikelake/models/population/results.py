"""One session's population, analysed and written as tables and arrays."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import correlate1d

from spikelake.catalog.arrays import ArrayWriter, open_dataset, shard_rows, write_array
from spikelake.catalog.sessions import read_session, unit_ids_of
from spikelake.catalog.snapshot import Output
from spikelake.catalog.storage import Storage
from spikelake.catalog.tables import write_table
from spikelake.errors import InputError, counted, some
from spikelake.models.population.activity import Activity, gaussian_window
from spikelake.models.population.axes import components_for, participation_ratio
from spikelake.models.population.modes import Modes, evenly_spaced, find_modes
from spikelake.models.population.observation import observed_bins, shared_bins
from spikelake.models.population.parameters import PcaParameters
from spikelake.trains import SpikeTrains

MOST_UNITS = 10_000
MOST_DEFAULT_SAMPLES = 250_000


class SessionAnalysis:
    """Collects the files of one session, and what the user should know about them."""

    def __init__(
        self, storage: Storage, name: str, parameters: PcaParameters, stored: Output
    ) -> None:
        self.storage, self.name, self.parameters, self.stored = storage, name, parameters, stored
        self.arrays: dict[str, Any] = {}
        self.notes: list[str] = []
        self.summary: dict[str, Any] = {"method": parameters.method}
        self._columns: dict[str, dict[str, Any]] = {}

    def run(self, unit_ids: list[str], features: Mapping[str, Output]) -> None:
        """Analyse these units. If they cannot be, the summary has a `skipped_reason`."""
        session = read_session(self.storage, self.stored, with_series=False)
        all_ids = unit_ids_of(self.stored.slot.session_id, session)
        chosen, p = np.flatnonzero(pd.Index(all_ids).isin(unit_ids)), self.parameters
        try:
            activity = self._activity(session.trains, chosen)
            modes = find_modes(
                activity,
                p.n_components,
                method=p.method,
                zscore=p.scaling == "zscore",
                seed=p.random_state,
            )
        except InputError as reason:
            self.summary["skipped_reason"] = str(reason)
            self._columns["pca_units"] = {
                "unit_id": all_ids[chosen],
                "excluded_reason": str(reason),
            }
            return
        self.unit_ids = all_ids[activity.units]
        self.notes += modes.notes
        self._tabulate(activity, modes, all_ids[chosen])
        self._write_trajectories(activity, modes)
        for feature, output in features.items():
            try:
                if feature == "psth":
                    self._write_conditions(self._open(output), modes)
                else:
                    self._write_tensor(self._open(output))
            except InputError as reason:
                self.notes.append(f"trials were not analysed: {reason}")

    def write_tables(self) -> dict[str, Mapping[str, Any]]:
        own = {"session_id": self.stored.slot.session_id}
        tables = {**self._columns, "pca_sessions": self.summary}
        return {
            table: write_table(
                self.storage,
                table,
                {"model": self.name, **({} if table == "pca_units" else own), **columns},
            )
            for table, columns in tables.items()
        }

    def _activity(self, trains: SpikeTrains, chosen: np.ndarray) -> Activity:
        p = self.parameters
        if len(chosen) > MOST_UNITS:
            raise InputError(f"over {MOST_UNITS:,} units were chosen; narrow --where")
        limits = np.array(
            [-np.inf if p.start is None else p.start, np.inf if p.stop is None else p.stop]
        )
        origin = p.start or 0.0
        runs = observed_bins(trains, chosen, origin, p.bin_size, limits)
        lengths = np.array([np.diff(own).sum() for own in runs])
        kept = np.flatnonzero(lengths >= p.coverage * lengths.max())
        if len(kept) < 2:
            raise InputError("it has fewer than two units that were observed together")
        if len(kept) < len(chosen):
            left = counted(len(chosen) - len(kept), "unit")
            self.notes.append(f"left out {left} observed for too little of the time (see coverage)")
        stretches = shared_bins([runs[unit] for unit in kept], p.max_bins)
        activity = Activity(trains, chosen[kept], stretches, origin, p.bin_size, p.smoothing)
        if len(activity) < 2:
            raise InputError("its units share under two observed bins; check start and stop")
        return activity

    def _tabulate(self, activity: Activity, modes: Modes, chosen_ids: np.ndarray) -> None:
        (n_units, count), variances = modes.loadings.shape, modes.variances
        self.summary |= {
            "n_units": n_units,
            "n_bins": len(activity),
            "duration": round(len(activity) * activity.bin_size, 9),
            "n_components": count,
            "explained": modes.explained,
            "participation_ratio": participation_ratio(variances),
            "dimensions_80": components_for(variances, 0.8),
            "dimensions_95": components_for(variances, 0.95),
        }
        used = {"mean": modes.mean, "sd": modes.sd, "explained": 1 - modes.unexplained}
        units = pd.DataFrame(used, self.unit_ids).reindex(chosen_ids)
        reason = f"observed for under {self.parameters.coverage:.0%} of the others' time"
        self._columns = {
            "pca_variance": {
                "component": np.arange(n_units),
                "variance": variances,
                "explained": variances / variances.sum(),
                "cumulative": np.cumsum(variances) / variances.sum(),
            },
            "pca_loadings": {
                "unit_id": self.unit_ids.repeat(count),
                "component": np.tile(np.arange(count), n_units),
                "loading": modes.loadings.ravel(),
            },
            "pca_units": {
                "unit_id": chosen_ids,
                **units,
                "excluded_reason": [reason if left else None for left in units["mean"].isna()],
            },
        }

    def _write_trajectories(self, activity: Activity, modes: Modes) -> None:
        p, components = self.parameters, np.arange(modes.loadings.shape[1])
        rows = evenly_spaced(len(activity), MOST_DEFAULT_SAMPLES)
        if p.every is not None:
            rows = range(0, len(activity), p.every)
        elif rows.step > 1:
            most = f"{MOST_DEFAULT_SAMPLES:,} evenly spaced bins"
            self.notes.append(f"the stored trajectory keeps at most {most} (see every)")

        def scores(part: range) -> np.ndarray:
            return modes.scores(activity, part)

        self._stream("trajectories", activity, rows, "component", components, scores)
        if first := range(min(p.reconstruct, len(activity))):
            for name, read in {
                "activity": activity.read,
                "reconstruction": lambda part: modes.reconstruct(scores(part)),
            }.items():
                self._stream(name, activity, first, "unit", self.unit_ids, read)

    def _stream(
        self,
        name: str,
        activity: Activity,
        rows: range,
        dimension: str,
        labels: np.ndarray,
        read: Callable[[range], np.ndarray],
    ) -> None:
        """Write an array (time, `dimension`), holding one shard at a time."""
        writer = ArrayWriter(self.storage, name)
        _, size = shard_rows(len(rows), len(labels))
        sizes = {"time": len(rows), dimension: len(labels)}
        attrs = {"bin_size": activity.bin_size, "every": rows.step}
        for start in range(0, len(rows), size):
            values = read(rows[start : start + size]).astype(np.float32)
            writer.add_rows(name, sizes, start, values, attrs)
        _, size = shard_rows(len(rows), 1)
        for start in range(0, len(rows), size):
            times = activity.times(rows[start : start + size])
            writer.add_rows("time", {"time": len(rows)}, start, times, {"units": "s"})
        writer.add(dimension, dimension, labels)
        self.arrays[name] = writer.finish()

    def _open(self, feature: Output) -> xr.DataArray:
        if "skipped" in feature.info:
            raise InputError(feature.info["skipped"])
        if len(feature.arrays) > 1:
            raise InputError(f"set stimulus to one of {some(feature.arrays, 20)}")
        [record] = feature.arrays.values()
        return open_dataset(self.storage, record)[feature.slot.name].sel(unit=self.unit_ids)

    def _write_conditions(self, psth: xr.DataArray, modes: Modes) -> None:
        window = gaussian_window(self.parameters.smoothing / psth.attrs["bin_size"])
        counts = correlate1d(psth.to_numpy().astype(float), window) * self.parameters.bin_size
        scores = modes.project(counts.reshape(len(counts), -1).T).reshape(*counts.shape[1:], -1)
        self._write("condition_trajectories", ("condition", "time"), scores, psth)

    def _write_tensor(self, counts: xr.DataArray) -> None:
        from spikelake.models.population.trial_tensor import tensor_components

        p = self.parameters
        if "is_invalid" in counts.coords:
            counts = counts.where(counts["is_invalid"] != 1)
        found = tensor_components(counts.to_numpy(), p.tensor_rank or 1, p.random_state)
        self.summary["tensor_explained"] = found.explained
        for dimension, factors in zip(("unit", "trial", "time"), found[:3], strict=True):
            self._write(f"tensor_{dimension}s", (dimension,), factors, counts)

    def _write(
        self, name: str, dims: tuple[str, ...], values: np.ndarray, source: xr.DataArray
    ) -> None:
        """Write an array (*dims, component), labelled as the feature that it came from."""
        coords = {
            str(label): (along.dims, np.array(along.to_numpy().tolist()), along.attrs)
            for label, along in source.coords.items()
            if set(along.dims) <= set(dims)
        }
        coords["component"] = (("component",), np.arange(values.shape[-1]), {})
        self.arrays[name] = write_array(self.storage, name, (*dims, "component"), values, coords)
