"""Kilosort's output and Phy's curation of it: a folder of .npy and .tsv files."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from spikelake.errors import InputError
from spikelake.repair import MAX_UNITS
from spikelake.sources.format import Declared, Format, Recording, naming
from spikelake.sources.grouping import group_by_unit
from spikelake.sources.sheet_files import decode

SAMPLE_RATE = re.compile(
    r"^[ \t]*sample_rate[ \t]*=[ \t]*(?:[\w.]*float\w*\()?['\"]?"
    r"(\d[\d_]*\.?\d*(?:e[-+]?\d+)?)['\"]?\)?[ \t]*(?:[#;].*)?$",
    re.MULTILINE | re.IGNORECASE,
)
ARRAYS = ("spike_times", "spike_clusters", "spike_templates", "spike_positions")
TEMPLATE_ARRAYS = (
    "templates",
    "template_ind",
    "templates_ind",
    "whitening_mat_inv",
    "channel_positions",
)
UNJUDGED = ("", "unsorted")
# Enough of a cluster's spikes to find its main template and its place.
SAMPLED_SPIKES = 2_000_000


def read_phy(folder: Path, declared: Declared) -> Recording:
    notes: list[str] = []
    rate = _sample_rate(folder, declared.sample_rate, notes)
    samples = _per_spike(folder, "spike_times")
    curated = (folder / "spike_clusters.npy").exists()
    clusters = _per_spike(folder, "spike_clusters" if curated else "spike_templates", len(samples))
    ids, owners = _number(clusters)
    times, offsets = group_by_unit(samples, owners, len(ids), per_second=rate)
    # A merge or split leaves the old ids without spikes, and Phy no longer shows them.
    kept = np.flatnonzero(np.diff(offsets))
    units = _cluster_tables(folder, notes).reindex(ids[kept]).rename_axis("source_unit_id")
    shapes: dict[str, Any] = {}
    try:
        depths, waveforms = _places_and_shapes(folder, owners, kept)
    except (InputError, ValueError, IndexError) as error:
        notes.append(f"read no templates, because their files do not fit together ({error})")
    else:
        if depths is not None:
            units = units.combine_first(pd.DataFrame({"depth": depths}, index=units.index))
        shapes = {} if waveforms is None else {"waveforms": waveforms, "waveform_rate": rate}
    return {
        "name": folder.name,
        "spike_times": times,
        "offsets": np.r_[offsets[kept], len(times)],
        "units": _judge(units).reset_index().assign(sample_rate=rate),
        **shapes,
        "notes": notes,
    }


def stated_sample_rate(folder: Path) -> float | None:
    """Read params.py as text: it is never run, and its paths may be of any computer."""
    if not (params := folder / "params.py").exists():
        return None
    # Those paths may be in any encoding, but the line that matters is ASCII in them all.
    text = params.read_text(encoding="ascii", errors="ignore").replace("\0", "")
    found = SAMPLE_RATE.findall(text)
    return float(found[-1]) if found else None


def _sample_rate(folder: Path, declared: float | None, notes: list[str]) -> float:
    stated = stated_sample_rate(folder)
    if stated and declared and stated != declared:
        notes.append(f"used the given sample rate, {declared:g} Hz, not params.py's {stated:g} Hz")
    if not (rate := declared or stated):
        raise InputError(
            "no params.py there states the sample rate. Give it with --sample-rate HZ."
        )
    return rate


def _load(folder: Path, name: str) -> np.ndarray:
    with naming(f"{name}.npy"):
        try:
            return np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r", allow_pickle=False))
        except (ValueError, EOFError):
            raise InputError(
                "this is cut short, or is no array of numbers. Copy it again."
            ) from None


def _per_spike(folder: Path, name: str, count: int | None = None) -> np.ndarray:
    values = _load(folder, name)
    if (
        values.dtype.kind not in "iuf"
        or values.size != max(values.shape, default=0)
        or not values.size
    ):
        raise InputError(
            f"{name}.npy is not a list of numbers: it has the shape {values.shape}. Sort again."
        )
    if count not in (None, values.size):
        raise InputError(
            f"there are {count:,} spike times but {values.size:,} values in {name}.npy. Copy "
            "both files again from the same sort."
        )
    values = values.ravel()
    if values.dtype.kind == "f":
        if not (values == np.floor(values)).all():
            raise InputError(
                f"{name}.npy has fractions, but should hold whole numbers such as samples."
            )
        return values.astype(np.int64)
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _number(clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return some ids, and each spike's position among them. Small ids are their own positions."""
    if clusters.min() >= 0 and (largest := int(clusters.max())) < MAX_UNITS:
        return np.arange(largest + 1), clusters
    return np.unique(clusters, return_inverse=True)


def _table_files(folder: Path) -> list[Path]:
    files = sorted([*folder.glob("cluster_*.tsv"), *folder.glob("cluster_groups.csv")])
    # cluster_info.tsv repeats the others, as they were at Phy's last save.
    return sorted(files, key=lambda file: file.name == "cluster_info.tsv")


def _cluster_tables(folder: Path, notes: list[str]) -> pd.DataFrame:
    columns: dict[str, pd.Series] = {}
    for file in _table_files(folder):
        with naming(file.name):
            if not (text := decode(file.read_bytes())).strip():
                continue
            separator = next((mark for mark in "\t;," if mark in text.partition("\n")[0]), "\t")
            try:
                table = pd.read_csv(
                    io.StringIO(text), sep=separator, keep_default_na=False, na_values=["", "nan"]
                )
            except pd.errors.ParserError as error:
                raise InputError(f"{str(error).strip()}. Save it again from Phy.") from None
            key = next((name for name in ("cluster_id", "id") if name in table), None)
            if key is None:
                notes.append(f"skipped {file.name}, which has no cluster_id column")
                continue
            table = table.dropna(subset=key).drop_duplicates()
            if not table[key].is_unique or (len(table) and table[key].dtype.kind not in "if"):
                raise InputError(
                    "each cluster_id must be a number, on one row. Save it again from Phy."
                )
        columns = {**table.set_index(table[key].astype(np.int64)).drop(columns=key), **columns}
    return pd.DataFrame(columns)


def _judge(units: pd.DataFrame) -> pd.DataFrame:
    """Take `quality` from the curator's `group`, else the sorter's `KSLabel`, and say which."""
    words = units.reindex(columns=["group", "KSLabel"]).astype("str")
    words = words.apply(lambda column: column.str.strip().str.lower()).replace(list(UNJUDGED), None)
    judges = pd.Series("curator", units.index).where(words["group"].notna(), "sorter")
    quality = words["group"].fillna(words["KSLabel"])
    own = {"quality": "cluster_quality", "probe": "cluster_probe"}
    return units.rename(columns=own).assign(
        quality=quality, quality_by=judges.where(quality.notna())
    )


def _places_and_shapes(
    folder: Path, owners: np.ndarray, kept: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return each cluster's height on the probe, and its main template on the peak channel."""
    has = {name: (folder / f"{name}.npy").exists() for name in (*ARRAYS, *TEMPLATE_ARRAYS)}
    if not has["spike_positions"] and not (has["templates"] and has["spike_templates"]):
        return None, None
    sampled = np.arange(0, len(owners), 1 + len(owners) // SAMPLED_SPIKES)
    if len(overlooked := np.setdiff1d(kept, owners[sampled])):
        sampled = np.r_[sampled, np.flatnonzero(np.isin(owners, overlooked))]

    if not (has["templates"] and has["spike_templates"]):
        heights = pd.Series(_load(folder, "spike_positions")[sampled, 1])
        return heights.groupby(owners[sampled]).median()[kept].to_numpy(), None
    used = _per_spike(folder, "spike_templates", len(owners))[sampled]
    pairs = pd.DataFrame({"cluster": owners[sampled], "template": used}).value_counts()
    main = pairs.reset_index().drop_duplicates("cluster").set_index("cluster")["template"][kept]
    templates = _load(folder, "templates")
    index = next((name for name in ("template_ind", "templates_ind") if has[name]), None)
    channels = _load(folder, index).astype(np.int64) if index else None
    unwhiten = _load(folder, "whitening_mat_inv") if has["whitening_mat_inv"] else None
    peaks, waveforms = [], []
    for template in main:
        own = np.arange(templates.shape[2]) if channels is None else channels[template]
        shape, own = np.nan_to_num(templates[template])[:, own >= 0], own[own >= 0]
        if unwhiten is not None:
            live = shape.any(axis=0)  # Kilosort leaves all but a few channels at zero.
            shape = shape[:, live] @ unwhiten[np.ix_(own[live], own)]
        peak = np.ptp(shape, axis=0).argmax()
        peaks.append(own[peak])
        waveforms.append(shape[:, peak])
    depths = _load(folder, "channel_positions")[peaks, 1] if has["channel_positions"] else None
    return depths, np.array(waveforms)


def _companions(folder: Path) -> list[Path]:
    names = ["params.py", *(f"{name}.npy" for name in (*ARRAYS, *TEMPLATE_ARRAYS))]
    return [*filter(Path.exists, map(folder.joinpath, names)), *_table_files(folder)]


def _recognises(path: Path) -> bool:
    return path.is_dir() and (path / "spike_times.npy").exists()


PHY = Format("Phy", 1, _recognises, read_phy, _companions)
