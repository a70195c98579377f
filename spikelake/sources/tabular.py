"""Tables as people save them: any usual separator, spelling of the header, or title above it."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer
import numpy as np
import pandas as pd

from spikelake.errors import InputError, some

SEPARATORS = (",", ";", "\t", "|", " ")
MOST_TITLE_ROWS = 50
MISSING_WORDS = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")
PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6}
UNIT_SUFFIX = re.compile(
    r"_(?:in_)?(?:(?P<s>s|secs?|seconds)|(?P<ms>ms|msec|milliseconds)|(?P<us>[uµμ]s))$"
)

Wanted = Mapping[str, Sequence[str]]
"""Columns by their standard names, each with its other spellings in order of preference."""


@dataclass
class Sheet:
    """A table whose index holds each row's number in the file, for messages."""

    cells: pd.DataFrame
    units: dict[str, str]
    separator: str | None = None

    def text(self, column: str) -> pd.Series:
        cells = self.cells[column].convert_dtypes().astype("str").str.strip()
        return cells.mask(cells == "")

    def numbers(self, column: str) -> pd.Series:
        """Return a column as floats, or say which row is not one."""
        if pd.api.types.is_numeric_dtype(self.cells[column]):
            return self.cells[column].astype(np.float64)
        cells = self.text(column)
        cells = _with_decimal_points(
            cells.mask(cells.str.lower().isin(MISSING_WORDS)), column, self.separator
        )
        bad = cells.notna() & ~cells.str.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
        if bad.any():
            row = bad.idxmax()
            raise InputError(
                f"row {row} has {self.cells[column][row]!r} as {column}. Give a number."
            )
        return cells.astype(np.float64)

    def seconds(self, column: str, time_unit: str | None = None) -> pd.Series:
        """Return times in seconds, from the unit in the header, else the declared one."""
        return self.numbers(column) / PER_SECOND[self.units.get(column) or time_unit or "s"]

    def typed(self, column: str) -> pd.Series:
        """Return numbers if every cell holds one, and text otherwise."""
        if not pd.api.types.is_string_dtype(self.cells[column]):
            return self.cells[column]
        try:
            numbers = self.numbers(column)
        except InputError:
            return self.text(column)
        is_code = self.text(column).str.fullmatch(r"0\d+|\d{16,}").any()
        if is_code:
            return self.text(column)
        return numbers.astype(np.int64) if (numbers % 1 == 0).all() else numbers


def read_sheet(path: Path, required: Wanted, optional: Wanted | None = None) -> Sheet:
    """Read a CSV, TSV or Parquet file that has the `required` columns."""
    if path.suffix.lower() in (".parquet", ".pq"):
        try:
            cells, separator = pd.read_parquet(path), None
        except ValueError:
            raise InputError("this is not a whole Parquet file. Save it again.") from None
        cells.index = pd.RangeIndex(1, len(cells) + 1)
    else:
        cells, separator = _read_text(path, required)
    return as_sheet(cells, required, optional, separator)


def as_sheet(
    cells: pd.DataFrame,
    required: Wanted,
    optional: Wanted | None = None,
    separator: str | None = None,
) -> Sheet:
    """Give the wanted columns their standard names, and the others tidy ones."""
    headers = [_tidy(header) or f"column_{n}" for n, header in enumerate(cells.columns, 1)]
    if repeated := {header for header in headers if headers.count(header) > 1}:
        raise InputError(f"the column {some(repeated)} appears twice. Rename or remove one.")
    found = _match(headers, {**required, **(optional or {})})
    if absent := [name for name in required if name not in found.values()]:
        raise InputError(f"there is no {' or '.join(absent)} column among {some(headers, 12)}.")
    cells = cells.set_axis([found.get(header, header) for header in headers], axis=1)
    suffixes = {name: UNIT_SUFFIX.search(header) for header, name in found.items()}
    units = {name: str(suffix.lastgroup) for name, suffix in suffixes.items() if suffix}
    return Sheet(cells, units, separator)


def _tidy(header: object) -> str:
    """Spell a header in lower snake case.

    >>> _tidy(" Start Time (ms) "), _tidy("unitID")
    ('start_time_ms', 'unit_id')
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(header))
    return re.sub(r"[\W_]+", "_", spaced.lower()).strip("_")


def _match(headers: Sequence[str], wanted: Wanted) -> dict[str, str]:
    bare = {UNIT_SUFFIX.sub("", header).replace("_", ""): header for header in reversed(headers)}
    found = {}
    for name, others in wanted.items():
        spellings = (spelling.replace("_", "") for spelling in (name, *others))
        if header := next((bare[s] for s in spellings if s in bare), None):
            found[header] = name
    return found


def _read_text(path: Path, required: Wanted) -> tuple[pd.DataFrame, str]:
    encodings = ["utf_8", "utf_16", "cp1252"]
    decoded = charset_normalizer.from_bytes(
        path.read_bytes(), cp_isolation=encodings, threshold=1
    ).best()
    content = str(decoded or "").replace("\r\n", "\n").replace("\r", "\n")
    if not content.strip() or "\0" in content:
        raise InputError("this is empty, or not text. Save the table as CSV or Parquet.")
    lines = content.split("\n", MOST_TITLE_ROWS)
    titles, separator = _find_header(lines[:MOST_TITLE_ROWS], required)
    try:
        cells = pd.read_csv(
            io.StringIO("\n".join(lines[titles:])),
            sep=separator,
            header=None,
            dtype="str",
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        if long := re.search(r"Expected (\d+) fields in line (\d+), saw (\d+)", str(error)):
            raise InputError(
                f"row {int(long[2]) + titles} has {long[3]} cells, but the header has {long[1]}. "
                f"Put quotes around cells that hold {separator!r}."
            ) from None
        raise InputError("a quotation mark is never closed. Save the table again.") from None
    cells = cells.set_axis(cells.index + titles + 1).apply(lambda column: column.str.strip())
    header, filled = cells.iloc[0], cells != ""
    rows = filled.any(axis=1) & (cells != header).any(axis=1)
    return cells.loc[rows, filled.any()].set_axis(header[filled.any()], axis=1), separator


def _find_header(lines: list[str], required: Wanted) -> tuple[int, str]:
    """Return the first line, and the separator, that give all the required columns."""
    for number, line in enumerate(lines):
        splits = {
            s: next(csv.reader([line[:100_000]], delimiter=s, skipinitialspace=True), [])
            for s in SEPARATORS
        }
        for separator, cells in splits.items():
            if separator == " " and any(other in line for other in SEPARATORS[:-1]):
                continue
            # A title such as "Trials from start to end" has the words, but no rows to match.
            if separator == " " and len("".join(lines[number + 1 : number + 2]).split()) != len(
                cells
            ):
                continue
            if len(_match(list(map(_tidy, cells)), required)) == len(required):
                return number, separator
    first = next(line for line in [*lines, "…"] if line.strip())
    raise InputError(
        f"no header row has the columns {' and '.join(required)}. The file starts {first[:80]!r}."
    )


def _with_decimal_points(cells: pd.Series, column: str, separator: str | None) -> pd.Series:
    """Rewrite decimal commas and thousands marks, where the column shows which is which."""
    cells = cells.str.replace("\u2212", "-").str.replace(
        "(\\d)[ '\u00a0\u202f](\\d{3})", r"\1\2", regex=True
    )
    commas = cells[cells.str.contains(",", regex=False)]
    if commas.empty:
        return cells
    grouped = commas.str.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?").all()
    if grouped and (
        cells.str.contains(".", regex=False).any() or (commas.str.count(",") > 1).any()
    ):
        return cells.str.replace(",", "")
    if grouped and separator != ";":
        raise InputError(
            f"row {commas.index[0]} has {commas.iloc[0]!r} as {column}, where the comma may mark "
            "decimals or thousands. Save the table with decimal points and no thousands marks."
        )
    dotted = cells.str.fullmatch(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?")
    return cells.mask(dotted, cells.str.replace(".", "")).str.replace(",", ".")
