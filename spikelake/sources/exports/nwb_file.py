"""A session with its features and cell types as an NWB file, written by pynwb."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from spikelake.catalog.sessions import read_session
from spikelake.catalog.snapshot import Snapshot
from spikelake.catalog.sql import Database
from spikelake.catalog.storage import Storage
from spikelake.catalog.views import literal
from spikelake.errors import counted
from spikelake.session import Session
from spikelake.sources.exports.files import staged
from spikelake.sources.nwb import EXCLUDED
from spikelake.trains import offsets_of
from spikelake.version import __version__

# Names that NWB gives a meaning or type of its own.
RESERVED = {"id", "name", "description", "colnames", "electrodes", "electrode_group", "timeseries"}
RESERVED |= {"spike_times", "obs_intervals", "waveform_mean", "waveform_sd", "waveforms", "tags"}
Columns = dict[str, tuple[pd.Series, str]]


def export_nwb(
    storage: Storage,
    snapshot: Snapshot,
    database: Database,
    session_id: str,
    output: Path,
    *,
    overwrite: bool,
) -> str:
    from pynwb import NWBHDF5IO, NWBFile, TimeSeries
    from pynwb.file import Subject

    stored = snapshot.session(session_id)
    session = read_session(storage, stored)
    start, dated = _start_time(session)
    keywords = [
        *{"simulation": ["simulated"], "calcium": ["calcium"]}.get(session.modality, []),
        *(
            f"{name}={value!r}"
            for name in ("frame_rate", "bin_size")
            if (value := getattr(session, name))
        ),
    ]
    file = NWBFile(
        session_description=f"{session_id} ({session.modality}), from version {snapshot.version} of a "
        f"lake, by spikelake {__version__}.{'' if dated else ' Its start time is not known.'}",
        identifier=stored.key,
        session_start_time=start,
        session_id=session_id,
        keywords=keywords or None,
        notes="; ".join(session.notes) or None,
        subject=Subject(subject_id=session.subject_id) if session.subject_id else None,
    )
    file.units = _units(session, _results(database, snapshot, session_id))
    _add_intervals(file, session)
    for name, series in session.series.items():
        unit = series.unit or "unknown"
        file.add_acquisition(
            TimeSeries(name=_safe(name), data=series.values, unit=unit, timestamps=series.times)
        )
    with staged(output, overwrite=overwrite) as path, NWBHDF5IO(path, "w") as writer:
        writer.write(file)
    return f"wrote {counted(len(session), 'unit')} of {session_id} to {output}"


def _start_time(session: Session) -> tuple[datetime, bool]:
    try:
        start = datetime.fromisoformat(session.start_time or "")
    except ValueError:
        return datetime(1970, 1, 1, tzinfo=UTC), False
    return start.replace(tzinfo=start.tzinfo or UTC), True


def _results(database: Database, snapshot: Snapshot, session_id: str) -> Columns:
    """Return every feature column and cell type, in the session's order of units."""

    def frame(columns: str, source: str) -> pd.DataFrame:
        return database.frame(f"""
            SELECT {columns} FROM units LEFT JOIN {source} AS found USING (unit_id)
            WHERE units.session_id = {literal(session_id)} ORDER BY units.unit_index""")

    results: Columns = {}
    for output in snapshot.find("feature"):
        name = output.slot.name
        if output.slot.session_id == session_id and name in output.tables:
            meanings = {row[0]: row[-2:] for row in database.rows(f'DESCRIBE "{name}"')}
            for column, values in frame("found.* EXCLUDE (unit_id)", f'"{name}"').items():
                unit, meaning = meanings[column]
                text = (meaning or f"From the feature {name}") + (f" [{unit}]" if unit else "")
                results[f"{name}_{column}" if column in results else column] = values, text
    for (scheme,) in database.rows("SELECT DISTINCT scheme FROM cell_types ORDER BY ALL"):
        source = f"(FROM cell_types WHERE scheme = {literal(scheme)})"
        types = frame("label, evidence, model, probability", source)
        if types["label"].notna().any():
            results[scheme] = types["label"], f"The known {scheme}, else the predicted one"
            for column in ("evidence", "model", "probability"):
                results[f"{scheme}_{column}"] = types[column], f"The {column} behind {scheme}"
    return results


def _units(session: Session, results: Columns) -> Any:
    from hdmf.common import VectorData, VectorIndex
    from pynwb.misc import Units

    names = session.units["source_unit_id"]
    numbered = names.is_unique and names.str.fullmatch(r"0|[1-9]\d{0,17}").all()
    own = session.units.drop(columns="source_unit_id" if numbered else [])
    given = {
        (f"source_{n}" if n in results else n): (v, "As in the source") for n, v in own.items()
    }
    columns = []
    ragged = {
        "spike_times": (session.spike_times, session.offsets, "Spike times in seconds"),
        "obs_intervals": (
            np.concatenate(session.observed),
            offsets_of(session.observed),
            "Observed time",
        ),
        "spike_amplitudes": (session.amplitudes, session.offsets, "The size of each event"),
    }
    for name, (values, offsets, description) in ragged.items():
        if values is not None:
            data = VectorData(name=name, description=description, data=values)
            columns += [
                data,
                VectorIndex(name=f"{name}_index", data=offsets[1:].astype(np.uint64), target=data),
            ]
    if session.waveforms is not None:
        columns.append(
            VectorData(
                name="waveform_mean", description="On the peak channel", data=session.waveforms
            )
        )
    return Units(
        name="units",
        description="Units, with the features and cell types that the lake has for them",
        id=names.astype(np.int64).to_numpy() if numbered else np.arange(len(session)),
        columns=[*columns, *_vectors(given | results)],
        waveform_rate=session.waveform_rate,
    )


def _add_intervals(file: Any, session: Session) -> None:
    from pynwb.epoch import TimeIntervals

    def table(name: str, rows: pd.DataFrame) -> Any:
        order = dict.fromkeys(["start_time", "stop_time", *rows.dropna(axis=1, how="all")])
        columns = _vectors({column: (rows[column], "As in the source") for column in order})
        return TimeIntervals(name=name, description=name, id=np.arange(len(rows)), columns=columns)

    if len(session.trials):
        file.trials = table("trials", session.trials)
    if len(session.excluded):
        excluded = pd.DataFrame(session.excluded, columns=["start_time", "stop_time"])
        file.add_time_intervals(table(EXCLUDED, excluded))


def _vectors(columns: Columns) -> list[Any]:
    """NWB has no NULL: a missing number is NaN, and missing text is empty."""
    from hdmf.common import VectorData

    vectors: dict[str, Any] = {}
    for name, (values, description) in columns.items():
        safe = _safe(name)
        while (
            safe in RESERVED
            or safe in vectors
            or safe.removesuffix("_index") in {*columns, *RESERVED} - {name}
        ):
            safe += "_"
        if values.dtype == object:  # Booleans with a missing value arrive so.
            values = values.convert_dtypes()
        if pd.api.types.is_numeric_dtype(values):
            data: Any = (
                values.to_numpy(float, na_value=np.nan)
                if values.hasnans
                else np.array(values.tolist())
            )
        else:
            data = [_text(cell) for cell in values.astype(object).where(values.notna(), "")]
        vectors[safe] = VectorData(name=safe, description=description, data=data)
    return list(vectors.values())


def _text(cell: Any) -> str:
    return cell if isinstance(cell, str) else json.dumps(np.asarray(cell, dtype=object).tolist())


def _safe(name: str) -> str:
    return name.replace("/", "_").replace(":", "_").strip(".") or "unnamed"
