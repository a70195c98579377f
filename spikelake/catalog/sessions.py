"""A Session as stored files, and back."""

import json
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from spikelake.catalog.arrays import ArrayWriter, open_group, read_whole, write_array
from spikelake.catalog.snapshot import Output, session_slot
from spikelake.catalog.storage import Storage
from spikelake.catalog.tables import pack_extra, read_table, to_json, unpack_extra, write_table
from spikelake.hashing import hash_bytes, hash_values
from spikelake.series import TimeSeries
from spikelake.session import Session
from spikelake.trains import split

UNIT_COLUMNS = ["source_unit_id", "probe", "population", "cell_id", "area", "layer", "quality"]
TRIAL_COLUMNS = ["stimulus_name", "start_time", "stop_time"]
SERIES = "series/"
SOURCE_LABELS = 0  # The lowest precedence: a label that a person gives wins over it.


class SessionWriter:
    """Hashes a session, and stores it under whichever id it turns out to have."""

    def __init__(self, storage: Storage, session: Session, source_uri: str | None) -> None:
        self.storage, self.session, self.source_uri = storage, session, source_uri
        self._written: dict[str, dict[str, Any]] = {}
        self.spike_hashes = [hash_bytes(t) for t in split(session.spike_times, session.offsets)]
        self._trial_extra = pack_extra(session.trials.drop(columns=TRIAL_COLUMNS))
        # What features read, and nothing that only describes: no path, subject, area or label.
        self.content_hash = hash_values(
            session.unit_names,
            self.spike_hashes,
            [hash_bytes(np.ascontiguousarray(pairs)) for pairs in session.observed],
            session.excluded.tolist(),
            [session.trials[column].tolist() for column in TRIAL_COLUMNS],
            self._trial_extra,
            session.modality,
            session.frame_rate,
            _optional_content(session),
        )

    @cached_property
    def arrays(self) -> dict[str, Any]:
        """Write the spikes, which do not depend on the session's id, once."""
        writer = ArrayWriter(self.storage, "spikes")
        for name, variable in self.session.variables().items():
            writer.add(name, *variable)
        groups = {"spikes": writer.finish()}
        for name, series in self.session.series.items():
            dims = ["time", *(f"axis{n}" for n in range(1, series.values.ndim))]
            coords = {"time": ("time", series.times, {"units": "s"})}
            groups[SERIES + name] = write_array(
                self.storage, "series", dims, series.values, coords, {"units": series.unit}
            )
        return groups

    def output(
        self, session_id: str, dataset: str, current: Output | None, info: Mapping[str, Any]
    ) -> Output:
        """Write the session's rows, reusing the files of `current` that still hold."""
        session, kept = self.session, current.tables if current else {}
        # An input that does not name the animal is no correction of one that did.
        subject = session.subject_id or (current.info["recording"][0] if current else None)
        # A commit that loses a race asks again, and nearly always for the same files.
        request = hash_values(session_id, dataset, subject, info["origin"], kept)
        if request not in self._written:
            self._written[request] = {
                name: write_table(self.storage, name, columns, kept.get(name))
                for name, columns in self._rows(
                    session_id, dataset, subject, info["origin"]
                ).items()
            }
        same = current is not None and current.key == self.content_hash
        summary = {
            "dataset": dataset,
            "recording": [subject, session.start_time],
            "has": self._contents(),
            "n_spikes": len(session.spike_times),
            "population": hash_bytes(session.in_population),
        }
        return Output(
            session_slot(session_id),
            self.content_hash,
            self._written[request],
            current.arrays if current and same else self.arrays,
            info={**summary, **info},
        )

    def _contents(self) -> list[str]:
        """Name the optional things that the session has, so that losing one can be reported."""
        session = self.session
        sizes = {
            "trials": len(session.trials),
            "excluded periods": len(session.excluded),
            "series": len(session.series),
        }
        sizes |= session.units.filter(["area", "layer", "quality", "cell_id"]).count().to_dict()
        return [name for name, size in sizes.items() if size]

    def _rows(
        self, session_id: str, dataset: str, subject: str | None, origin: str | None
    ) -> dict[str, dict[str, Any]]:
        session, units = self.session, self.session.units
        unit_ids = unit_ids_of(session_id, session)
        rows: dict[str, dict[str, Any]] = {
            "sessions": {
                "session_id": session_id,
                "dataset": dataset,
                "subject_id": subject,
                "modality": session.modality,
                "source_uri": origin,
                "session_start_time": session.start_time,
                "frame_rate": session.frame_rate,
                "bin_size": session.bin_size,
                "n_units": len(session),
                "n_trials": len(session.trials),
                "content_hash": self.content_hash,
                "notes": [session.notes],
                "session_extra": to_json(session.extra),
            },
            "units": {
                "unit_id": unit_ids,
                "session_id": session_id,
                **{name: _text(units[name]) for name in UNIT_COLUMNS if name in units},
                "n_spikes": np.diff(session.offsets),
                "observed_time": session.trains.observed_time(),
                "unit_index": np.arange(len(session)),
                "spike_hash": self.spike_hashes,
                "extra": pack_extra(units.drop(columns=UNIT_COLUMNS, errors="ignore")),
            },
        }
        if len(session.trials):
            rows["trials"] = {
                "session_id": session_id,
                "trial_id": np.arange(len(session.trials)),
                **{name: session.trials[name] for name in TRIAL_COLUMNS},
                "extra": self._trial_extra,
            }
        if signals := list(session.series.values()):
            rows["series"] = {
                "session_id": session_id,
                "name": list(session.series),
                "shape": [series.values.shape for series in signals],
                "start_time": [series.times[0] for series in signals],
                "stop_time": [series.stop_time for series in signals],
                "unit": [series.unit for series in signals],
            }
        if session.labels is not None and len(session.labels):
            positions = session.labels["unit"].to_numpy()
            rows["label_records"] = {
                **{name: session.labels[name] for name in ("scheme", "label", "evidence")},
                "unit_id": unit_ids[positions],
                "spike_hash": np.array(self.spike_hashes, dtype=object)[positions],
                "origin": "source",
                "precedence": SOURCE_LABELS,
            }
        return rows


def _optional_content(session: Session) -> dict[str, Any]:
    def digest(values: np.ndarray | None) -> Any:
        if values is None:
            return None
        return hash_bytes(np.ascontiguousarray(values)), values.shape, values.dtype.name

    parts = {
        "amplitudes": digest(session.amplitudes),
        "waveforms": digest(session.waveforms),
        "waveform_rate": session.waveform_rate,
        "bin_size": session.bin_size,
        "series": {name: [digest(s.values), digest(s.times)] for name, s in session.series.items()},
    }
    # Only what is there, so that a new kind of content leaves older sessions' hashes alone.
    return {name: part for name, part in parts.items() if part}


def unit_ids_of(session_id: str, session: Session) -> np.ndarray:
    return np.array([f"{session_id}/{name}" for name in session.unit_names], dtype=object)


def read_session(storage: Storage, output: Output, *, with_series: bool = True) -> Session:
    """Load a stored session into memory."""
    group: Any = open_group(storage, output.arrays["spikes"])

    def array(name: str) -> Any:
        return read_whole(group[name]) if name in group else None

    def rows(name: str, columns: list[str]) -> pd.DataFrame:
        table = read_table(storage, output.tables[name])
        known = table.select(columns).to_pandas(use_threads=False)
        return pd.concat([known, unpack_extra(table["extra"].to_pylist())], axis=1)

    [row] = read_table(storage, output.tables["sessions"]).to_pylist()
    session = Session(
        row["session_id"].removeprefix(f"{row['dataset']}/"),
        array("spike_times"),
        offsets=np.r_[0, array("spike_times_index")],
        units=rows("units", UNIT_COLUMNS).dropna(axis=1, how="all"),
        trials=rows("trials", TRIAL_COLUMNS) if "trials" in output.tables else None,
        observed=split(array("obs_intervals"), np.r_[0, array("obs_intervals_index")]),
        excluded=array("excluded"),
        amplitudes=array("spike_amplitudes"),
        waveforms=array("waveform_mean"),
        waveform_rate=group["waveform_mean"].attrs["rate"] if "waveform_mean" in group else None,
        series={
            name.removeprefix(SERIES): _read_series(storage, record)
            for name, record in output.arrays.items()
            if with_series and name.startswith(SERIES)
        },
        bin_size=row["bin_size"],
        subject_id=row["subject_id"],
        start_time=row["session_start_time"],
        modality=row["modality"],
        frame_rate=row["frame_rate"],
        extra=json.loads(row["session_extra"]),
    )
    session.notes = row["notes"]
    return session


def _read_series(storage: Storage, record: Mapping[str, Any]) -> TimeSeries:
    group: Any = open_group(storage, record)
    return TimeSeries(group["series"][...], group["time"][...], unit=group["series"].attrs["units"])


def _text(values: pd.Series) -> pd.Series:
    """Return text or missing. A whole number among gaps is a float, and is written as whole."""
    return values.convert_dtypes().astype("string").replace("", None)
