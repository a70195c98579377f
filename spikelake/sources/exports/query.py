"""A query's result as a table to read, CSV, JSON or Parquet."""

import csv
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Literal, TextIO

from duckdb import DuckDBPyRelation

from spikelake.catalog.views import literal
from spikelake.errors import InputError
from spikelake.sources.exports.files import inert, inert_sql, staged

Format = Literal["table", "csv", "json"]
SUFFIXES = {".txt": "table", ".csv": "csv", ".tsv": "tsv", ".json": "json", ".parquet": "parquet"}
ROWS_ON_SCREEN = 100
UNLIMITED = 1 << 30


def write_result(
    result: DuckDBPyRelation, form: Format | None, output: Path | None, *, overwrite: bool = True
) -> None:
    """Write to the file, or else standard output. The file's suffix suggests the format."""
    if output is None:
        _write(result, form or "table", sys.stdout)
        return
    if not (chosen := form or SUFFIXES.get(output.suffix.lower())):
        raise InputError(
            f"Cannot tell a format from the name {output}. End it in {', '.join(SUFFIXES)}."
        )
    with staged(output, overwrite=overwrite) as path:
        if chosen == "parquet":
            result.write_parquet(str(path), compression="zstd")
            return
        with path.open("w", encoding="utf-8", newline="") as stream:
            _write(result, chosen, stream)


def _write(result: DuckDBPyRelation, form: str, stream: TextIO) -> None:
    if form == "table":
        _table(result, stream)
    elif form == "json":
        _json(result, stream)
    else:
        _csv(result, stream, "\t" if form == "tsv" else ",")


def _table(result: DuckDBPyRelation, stream: TextIO) -> None:
    with redirect_stdout(stream):
        if stream.isatty():
            result.show(max_rows=ROWS_ON_SCREEN)
        else:
            result.show(max_rows=UNLIMITED, max_width=UNLIMITED, max_col_width=UNLIMITED)


def _csv(result: DuckDBPyRelation, stream: TextIO, separator: str) -> None:
    writer = csv.writer(stream, delimiter=separator, lineterminator="\n")
    writer.writerow(map(inert, result.columns))
    texts = (inert_sql(f"#{n + 1}::VARCHAR") for n in range(len(result.columns)))
    writer.writerows(result.project(", ".join(texts)).iter_rows())


def _json(result: DuckDBPyRelation, stream: TextIO) -> None:
    """JSON has no NaN or infinity, so they become null."""
    fields = [f"{literal(name)}, #{number}" for number, name in enumerate(result.columns, 1)]
    stream.write("[")
    for row, (text,) in enumerate(result.project(f"json_object({', '.join(fields)})").iter_rows()):
        if "NaN" in text or "Infinity" in text:
            values = json.loads(text, parse_constant=lambda _: None)
            text = json.dumps(values, ensure_ascii=False, separators=(",", ":"))
        stream.write(f",\n {text}" if row else text)
    stream.write("]\n")
