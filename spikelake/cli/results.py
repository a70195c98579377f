"""A query's result as a table to read, CSV or JSON."""

import csv
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Literal, TextIO

from duckdb import DuckDBPyRelation

from spikelake.catalog.storage import unique_name
from spikelake.catalog.views import literal
from spikelake.errors import InputError

Format = Literal["table", "csv", "json"]
ROWS_ON_SCREEN = 100
UNLIMITED = 1 << 30
FORMULA = re.compile(r"[=@\t\r]|[-+](?![\d.]*([eE][-+]?\d+)?$)")


def write_result(result: DuckDBPyRelation, form: Format | None, output: Path | None) -> None:
    """Write to the file, or else standard output. The file's suffix suggests the format."""
    suffix = output.suffix.lower().lstrip(".") if output else ""
    if form is None and output and suffix not in ("csv", "json", "txt"):
        raise InputError(f"Cannot tell a format from the name {output}. Add --format.")
    writers = {"csv": _csv, "json": _json}
    with _destination(output) as stream:
        writers.get(form or suffix, _table)(result, stream)


@contextmanager
def _destination(output: Path | None) -> Iterator[TextIO]:
    if output is None:
        yield sys.stdout
        return
    staged = output.with_name(f".{unique_name()}.staged")
    try:
        with staged.open("w", encoding="utf-8") as stream:
            yield stream
        staged.replace(output)
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}.") from None
    finally:
        staged.unlink(missing_ok=True)


def _table(result: DuckDBPyRelation, stream: TextIO) -> None:
    with redirect_stdout(stream):
        if stream.isatty():
            result.show(max_rows=ROWS_ON_SCREEN)
        else:
            result.show(max_rows=UNLIMITED, max_width=UNLIMITED, max_col_width=UNLIMITED)


def _csv(result: DuckDBPyRelation, stream: TextIO) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""

    def inert(text: str | None) -> str | None:
        return f"'{text}" if text and FORMULA.match(text) and text != "-inf" else text

    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(inert, result.columns))
    texts = result.project(", ".join(f"#{n + 1}::VARCHAR" for n in range(len(result.columns))))
    writer.writerows(map(inert, row) for row in texts.iter_rows())


def _json(result: DuckDBPyRelation, stream: TextIO) -> None:
    """JSON has no NaN or infinity, so they become null."""
    fields = []
    for number, (name, kind) in enumerate(zip(result.columns, result.types, strict=True), 1):
        finite = f"if(isfinite(#{number}), #{number}, NULL)"
        fields += [literal(name), finite if kind.id in ("double", "float") else f"#{number}"]
    stream.write("[")
    for row, (text,) in enumerate(result.project(f"json_object({', '.join(fields)})").iter_rows()):
        stream.write(f",\n {text}" if row else text)
    stream.write("]\n")
