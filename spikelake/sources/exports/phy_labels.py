"""Cell types or a model's predictions as a `cluster_<name>.tsv`, which Phy shows as columns."""

import re
from contextlib import ExitStack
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
    source = "SELECT *, scheme AS name FROM cell_types"
    if model is not None:
        snapshot.fit(model)
        source = f"""SELECT *, 'prediction' AS evidence, model AS name
            FROM predictions WHERE model = {literal(model)}"""
    n_clusters = _register_clusters(database, folder)
    matched = database.frame(f"""
        SELECT DISTINCT ON (name, position) name, source_unit_id, label, probability, evidence
        FROM _clusters JOIN units USING (source_unit_id, spike_hash) JOIN ({source}) USING (unit_id)
        ORDER BY name, position, unit_id""")
    if matched.empty:
        what = f"a prediction by {model}" if model else "a cell type"
        raise InputError(
            f"No cluster of {folder}, as it is now, has {what}. Ingest it, and predict."
        )
    report, taken = Report(), set(PHYS_OWN)
    with ExitStack() as all_or_none:
        for name, rows in matched.groupby("name"):
            field = re.sub(r"\W+", "_", str(name), flags=re.ASCII)
            while field.lower() in taken:  # Windows and macOS take names in any case for one file.
                field = f"spikelake_{field}"
            taken.add(field.lower())
            target = folder / f"cluster_{field}.tsv"
            columns = {
                "cluster_id": rows["source_unit_id"],
                field: rows["label"].map(inert),
                f"{field}_probability": rows["probability"],
                f"{field}_evidence": rows["evidence"].map(inert, na_action="ignore"),
            }
            path = all_or_none.enter_context(staged(target, overwrite=overwrite))
            pd.DataFrame(columns).to_csv(
                path, sep="\t", index=False, float_format="%.3f", lineterminator="\n"
            )
            report.results.append(
                f"wrote {len(rows):,} of {counted(n_clusters, 'cluster')} to {target}"
            )
    return report


def _register_clusters(database: Database, folder: Path) -> int:
    """Make `_clusters`, trying every sample rate that an ingest may have been given."""
    query = "SELECT DISTINCT try_cast(extra->>'sample_rate' AS DOUBLE) FROM units"
    rates = {rate for (rate,) in database.rows(query) if rate}
    stated = stated_sample_rate(folder)
    for rate in sorted(rates, key=lambda rate: rate != stated):
        with naming(folder):
            session = Session(**PHY.read(folder, Declared(sample_rate=rate)))
        hashes = list(map(hash_bytes, split(session.spike_times, session.offsets)))
        clusters = pd.DataFrame({"source_unit_id": session.unit_names, "spike_hash": hashes})
        database.connection.register("_clusters", clusters.reset_index(names="position"))
        if database.rows("SELECT 1 FROM units SEMI JOIN _clusters USING (spike_hash) LIMIT 1"):
            return len(clusters)
    raise InputError(f"The lake has no cluster of {folder}, as it is now. Ingest it first.")
