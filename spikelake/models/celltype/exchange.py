"""Taking a fitted classifier to another lake, as a zip of JSON and Parquet that runs no code."""

import json
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import pyarrow as pa
import pyarrow.parquet as pq

from spikelake.catalog.log import Catalog
from spikelake.catalog.schema.celltype import TABLES
from spikelake.catalog.snapshot import Draft, Output, Slot
from spikelake.catalog.tables import read_table, to_json, write_table
from spikelake.errors import InputError
from spikelake.hashing import hash_values
from spikelake.models.celltype.fitted import load_fitted
from spikelake.models.celltype.job import classifiers, step_of
from spikelake.models.serving import settle_serving
from spikelake.report import Report
from spikelake.sources.exports.files import staged

FORMAT = 1
FIT_TABLES = [name for name in TABLES if name.startswith("model")]


def export_model(catalog: Catalog, name: str, file: Path, *, overwrite: bool = False) -> Report:
    """Write a classifier's weights, card and list of training units."""
    fit = catalog.snapshot().fit(name)
    if fit.info["step"] not in classifiers():
        raise InputError(f"{name} is a {fit.info['step']} model. Only classifiers are exported.")
    with staged(file, overwrite=overwrite) as path, ZipFile(path, "w") as archive:
        archive.writestr("model.json", to_json({"format": FORMAT, "name": name, "info": fit.info}))
        for table, record in fit.tables.items():
            sink = pa.BufferOutputStream()
            pq.write_table(read_table(catalog.storage, record), sink, compression="zstd")
            archive.writestr(f"{table}.parquet", sink.getvalue().to_pybytes())
    return Report(results=[f"{name}: wrote {file}"])


def import_model(catalog: Catalog, file: Path, *, name: str | None = None) -> Report:
    """Publish an exported classifier, ready for `predict`. It serves only once it has a scope."""
    try:
        output = _read(catalog, file, name)
        load_fitted(catalog.storage, output)
    except InputError:
        raise
    except (BadZipFile, KeyError, ValueError, TypeError, AssertionError, RuntimeError):
        raise InputError(f"{file} is not a whole model from `spikelake export-model`.") from None
    name = output.slot.name

    def publish(draft: Draft) -> None:
        if draft.holds(*output.as_need):
            return
        if draft.get(output.slot):
            raise InputError(f"This lake has another model named {name!r}. Choose one with --as.")
        draft.put(output)
        settle_serving(draft)

    catalog.commit("import-model", {"file": file.name, "as": name}, publish)
    scheme = output.info["scheme"]
    return Report(results=[f"{name}: imported; `spikelake predict {name}` gives {scheme}"])


def _read(catalog: Catalog, file: Path, name: str | None) -> Output:
    with ZipFile(file) as archive:
        header = json.loads(archive.read("model.json"))
        if header["format"] != FORMAT:
            raise InputError(f"{file} is from another release of spikelake. Export it again.")
        name, tables = name or str(header["name"]), {}
        for table in (table for table in FIT_TABLES if f"{table}.parquet" in archive.namelist()):
            rows = pq.ParquetFile(pa.BufferReader(archive.read(f"{table}.parquet"))).read()
            columns: dict[str, Any] = {**rows.to_pydict(), "model": name}
            tables[table] = write_table(catalog.storage, table, columns)
    given = header["info"]
    kept = ("step", "step_version", "feature_versions", "scheme", "classes", "lacks", "modality")
    info = {
        **{key: given[key] for key in kept},
        "parameters": step_of(given).parameters,
        "origin": f"imported from {file.name}",
        "imported": True,
        # Its conditions on units were written for another lake.
        "where": None,
        "scope": "false",
    }
    key = hash_values([record["hash"] for record in tables.values()])
    return Output(Slot("fit", name), key, tables, info=info)
