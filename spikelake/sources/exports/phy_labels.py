"""Cell types or a model's predictions as a `cluster_<name>.tsv`, which Phy shows as columns."""

import csv
import re
from pathlib import Path

import pandas as pd

from spikelake.catalog.snapshot import Snapshot
from spikelake.catalog.sql import Database
from spikelake.catalog.views import literal
from spikelake.errors import InputError, counted
from spikelake.hashing import hash_bytes
from spikelake.report import Report
from spikelake.session import Session
from spikelake.sources.exports.files import inert, staged
from spikelake.sources.format import Declared, naming
from spikelake.sources.phy import PHY, stated_sample_rate
from spikelake.trains import split

PHYS_OWN = {"group", "groups", "info", "kslabel", "amplitude", "contampct", "id", "cluster_id"}
PHYS_OWN |= {"amp", "ch", "sh", "depth", "fr", "n_spikes"}


def export_to_phy(
    database: Database, snapshot: Snapshot, folder: Path, model: str | None, *, overwrite: bool
) -> Report:
    """Match clusters to units by their spikes, so that one changed since ingest gets no label."""
    if not PHY.recognises(folder):
        raise InputError(f"{folder} is not a Phy folder: it has no spike_times.npy.")
    if model is not None:
        snapshot.fit(model)
    source = "(SELECT *, scheme AS name FROM cell_types)"
    if model is not None:
        source = f"(SELECT *, 'prediction' AS evidence, model AS name FROM predictions WHERE model = {literal(model)})"
    clusters = _clusters(database, folder)
    known = database.frame(
        "SELECT name, source_unit_id, spike_hash, label, probability, evidence "
        f"FROM {source} JOIN units USING (unit_id)"
    )
    matched = clusters.merge(known).drop_duplicates(["name", "source_unit_id"])
    if matched.empty:
        what = f"a prediction by {model}" if model else "a cell type"
        raise InputError(
            f"No cluster of {folder}, as it is now, has {what}. Ingest it, and predict."
        )
    report = Report()
    for name, rows in matched.groupby("name"):
        field = re.sub(r"\W+", "_", str(name), flags=re.ASCII)
        field = f"spikelake_{field}" if field.lower() in PHYS_OWN else field
        target = folder / f"cluster_{field}.tsv"
        with (
            staged(target, overwrite=overwrite) as path,
            path.open("w", encoding="utf-8", newline="") as file,
        ):
            writer = csv.writer(file, delimiter="\t", lineterminator="\n")
            writer.writerow(["cluster_id", field, f"{field}_probability", f"{field}_evidence"])
            for row in rows.itertuples():
                shown = "" if pd.isna(row.probability) else f"{row.probability:.3f}"
                writer.writerow([row.source_unit_id, inert(row.label), shown, inert(row.evidence)])
        report.results.append(
            f"wrote {len(rows):,} of {counted(len(clusters), 'cluster')} to {target}"
        )
    return report


def _clusters(database: Database, folder: Path) -> pd.DataFrame:
    """Hash each cluster's spikes at every sample rate that an ingest may have been given."""
    query = "SELECT DISTINCT try_cast(extra->>'sample_rate' AS DOUBLE) FROM units"
    rates = {rate for (rate,) in database.rows(query) if rate}
    stated = stated_sample_rate(folder)
    hashes = {spike_hash for (spike_hash,) in database.rows("SELECT spike_hash FROM units")}
    for rate in sorted(rates, key=lambda rate: rate != stated):
        with naming(folder):
            session = Session(**PHY.read(folder, Declared(sample_rate=rate)))
        own = list(map(hash_bytes, split(session.spike_times, session.offsets)))
        if hashes.intersection(own):
            return pd.DataFrame({"source_unit_id": session.unit_names, "spike_hash": own})
    raise InputError(f"The lake has no cluster of {folder}, as it is now. Ingest it first.")
