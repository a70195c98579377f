"""Tables as people save them: their columns by any usual spelling, and their numbers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from spikelake.errors import InputError, some
from spikelake.sources.format import Declared
from spikelake.sources.sheet_files import NoHeaderError, read_cells

MISSING_WORDS = ("nan", "na", "n/a", "#n/a", "null", "none", "-", "\u2013", "\u2014")
NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "minutes": 1 / 60}
UNIT_SUFFIX = re.compile(
    r"_(?:in_)?(?:(?P<s>s|secs?|seconds)|(?P<ms>ms|msecs?|milliseconds)|(?P<us>[uµμ]s|microseconds)"
    r"|(?P<minutes>mins?|minutes)|(?P<samples>samples|ticks))$"
)

Wanted = Mapping[str, Sequence[str]]
"""Columns by their standard names, each with its other spellings in order of preference."""


@dataclass
class Sheet:
    """A table whose index holds each row's number in the file, for messages.

    `headers` gives the file's own word for each standard name.
    """

    cells: pd.DataFrame
    headers: dict[str, str]
    separator: str | None = None

    def text(self, column: str) -> pd.Series:
        cells = self.cells[column]
        if not pd.api.types.is_string_dtype(cells):
            cells = cells.convert_dtypes()  # So that 7.0 is "7".
        # An apostrophe keeps a spreadsheet from running a cell, and is no part of it.
        cells = cells.astype("str").str.strip().str.replace(r"^'([-=+@])", r"\1", regex=True)
        cells = cells.mask(cells == "")
        if column == "unit_id" and cells.dropna().str.endswith(".0").all():  # Saved as floats.
            return cells.str.replace(r"^(\d+)\.0$", r"\1", regex=True)
        return cells

    def numbers(self, column: str) -> pd.Series:
        """Return a column as floats, or say which row is not one."""
        cells = self.cells[column]
        if pd.api.types.is_numeric_dtype(cells):
            return cells.astype(np.float64)
        if pd.api.types.is_timedelta64_dtype(cells):
            return cells.dt.total_seconds()
        if self.separator == ";":
            _refuse_dotted_thousands(cells, column)
        try:
            return _floats(cells)
        except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError):
            cells = self.text(column)
        cells = _with_decimal_points(
            cells.mask(cells.str.lower().isin(MISSING_WORDS)), column, self.separator
        )
        if (bad := cells.notna() & ~cells.str.fullmatch(NUMBER)).any():
            row = bad.idxmax()
            raise InputError(
                f"row {row} has {self.cells[column][row]!r} as {column}. Give a number."
            )
        return _floats(cells)

    def unit_of(self, column: str) -> str | None:
        """Return the unit of time that a column's header or type gives, if it does."""
        if pd.api.types.is_timedelta64_dtype(self.cells[column]):
            return "s"
        suffix = UNIT_SUFFIX.search(self.headers.get(column, column))
        return suffix.lastgroup if suffix else None

    def per_second(self, column: str, declared: Declared) -> float:
        """Return how many of a column's units make a second: by its own word, else as declared."""
        if (unit := self.unit_of(column) or declared.time_unit or "s") != "samples":
            return PER_SECOND[unit]
        if not declared.sample_rate:
            header = self.headers.get(column, column)
            raise InputError(f"{header} counts samples. Give --sample-rate HZ.")
        return declared.sample_rate

    def seconds(self, column: str, declared: Declared) -> pd.Series:
        return self.numbers(column) / self.per_second(column, declared)

    def typed(self, column: str) -> pd.Series:
        """Return numbers or truth values if every cell holds one, and text otherwise."""
        if not pd.api.types.is_string_dtype(self.cells[column]):
            return self.cells[column]
        # Each distinct cell is read once, in the row where it first stands.
        codes, _ = pd.factorize(self.cells[column], use_na_sentinel=False)
        distinct = replace(self, cells=self.cells[[column]][~pd.Index(codes).duplicated()])
        return distinct._typed_text(column).take(codes).set_axis(self.cells.index)

    def _typed_text(self, column: str) -> pd.Series:
        text = self.text(column)
        if text.notna().any() and text.dropna().str.lower().isin(["true", "false"]).all():
            return text.str.lower().map({"true": True, "false": False})
        if text.str.fullmatch(r"0\d+|\d{16,}").any():  # A code, whose every digit matters.
            return text
        try:
            numbers = self.numbers(column)
        except InputError:
            return text
        return numbers.astype(np.int64) if (numbers % 1 == 0).all() else numbers


def read_sheet(path: Path, required: Wanted, optional: Wanted | None = None) -> Sheet:
    """Read a CSV, TSV, Parquet or xlsx file that has the `required` columns."""
    try:
        cells, separator = read_cells(path, lambda row: has_columns(row, required))
    except NoHeaderError as error:
        raise InputError(
            f"no header row has the columns {' and '.join(required)}. {error}"
        ) from None
    return as_sheet(cells, required, optional, separator)


def as_sheet(
    cells: pd.DataFrame,
    required: Wanted,
    optional: Wanted | None = None,
    separator: str | None = None,
) -> Sheet:
    """Give the wanted columns their standard names, and the others tidy ones."""
    headers = [tidy(header) or f"column_{n}" for n, header in enumerate(cells.columns, 1)]
    if repeated := {header for header in headers if headers.count(header) > 1}:
        raise InputError(f"the column {some(repeated)} appears twice. Rename or remove one.")
    found = _match(headers, {**required, **(optional or {})})
    if absent := [name for name in required if name not in found]:
        raise InputError(f"there is no {' or '.join(absent)} column among {some(headers, 12)}.")
    standard = {header: name for name, header in found.items()}
    cells = cells.set_axis([standard.get(header, header) for header in headers], axis=1)
    return Sheet(cells.rename_axis("row"), found, separator)


def has_columns(row: Sequence[str], required: Wanted) -> bool:
    return len(_match(list(map(tidy, row)), required)) == len(required)


def tidy(header: object) -> str:
    """Spell a header in lower snake case.

    >>> tidy(" Start Time (ms) "), tidy("unitID")
    ('start_time_ms', 'unit_id')
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(header))
    return re.sub(r"[\W_]+", "_", spaced.lower()).strip("_")


def _match(headers: Sequence[str], wanted: Wanted) -> dict[str, str]:
    """Return the header of each wanted column that is there, whatever unit it ends with."""
    bare = {UNIT_SUFFIX.sub("", header).replace("_", ""): header for header in reversed(headers)}
    bare |= {header.replace("_", ""): header for header in headers}
    found: dict[str, str] = {}
    for name, others in wanted.items():
        options = (bare.get(spelling.replace("_", "")) for spelling in (name, *others))
        if header := next((h for h in options if h and h not in found.values()), None):
            found[name] = header
    return found


def _floats(cells: pd.Series) -> pd.Series:
    values = pa.array(cells, pa.large_string(), from_pandas=True).cast(pa.float64())
    return pd.Series(values.to_numpy(zero_copy_only=False), cells.index)


def _refuse_dotted_thousands(cells: pd.Series, column: str) -> None:
    """Where semicolons separate, 950 beside 1.200 may be whole numbers with a thousands mark."""
    if cells.head(1000).str.fullmatch(r"\d{0,3}|[1-9]\d{0,2}(\.\d{3})+").all():
        dotted = cells.str.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+")
        plain = cells.str.fullmatch(r"\d{0,3}")
        if dotted.any() and (dotted | plain).all() and cells[plain].str.len().max() == 3:
            raise _ambiguous(cells[dotted], column, "point")


def _ambiguous(cells: pd.Series, column: str, mark: str) -> InputError:
    return InputError(
        f"row {cells.index[0]} has {cells.iloc[0]!r} as {column}, where the {mark} may mark "
        "decimals or thousands. Save the table as CSV with decimal points and no thousands marks."
    )


def _with_decimal_points(cells: pd.Series, column: str, separator: str | None) -> pd.Series:
    """Rewrite decimal commas and thousands marks, where the column shows which is which."""
    cells = cells.str.replace("\u2212", "-").str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    spaced = cells.str.fullmatch("[-+]?\\d{1,3}([ '\u2019\u00a0\u202f]\\d{3})+([.,]\\d*)?")
    cells = cells.mask(spaced, cells.str.replace("[ '\u2019\u00a0\u202f]", "", regex=True))
    commas = cells[cells.str.contains(",", regex=False)]
    if commas.empty:
        return cells
    grouped = commas.str.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?").all()
    if grouped and (
        cells.str.contains(".", regex=False).any() or (commas.str.count(",") > 1).any()
    ):
        return cells.str.replace(",", "")
    if grouped and separator != ";":
        raise _ambiguous(commas, column, "comma")
    dotted = cells.str.fullmatch(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?")
    return cells.mask(dotted, cells.str.replace(".", "")).str.replace(",", ".")
