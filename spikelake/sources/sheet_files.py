"""The cells of a CSV, TSV, Parquet or xlsx file, from its header row down."""

import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import charset_normalizer
import pandas as pd

from spikelake.errors import InputError

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
ROWS_AT_ONCE = 200_000
SEPARATORS = (",", ";", "\t", "|", " ")
MOST_TITLE_ROWS = 50
SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".pq", ".xlsx")
MOST_BYTES = {".xlsx": 20_000_000, ".parquet": 8_000_000_000, ".pq": 8_000_000_000}
MOST_TEXT_BYTES = 2_000_000_000
PEEK_BYTES = 32_768
TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
UNIT_CELL = re.compile(r"[(\[]?([muµμ]?s|m?secs?|(milli|micro)?seconds|min|minutes|samples)[)\]]?")

IsHeader = Callable[[Sequence[str]], bool]


class NoHeaderError(InputError):
    """No row has the columns that were asked for."""


def decode(data: bytes) -> str:
    """Return text with Unix line ends, from the encodings that spreadsheets and editors save."""
    text = charset_normalizer.from_bytes(data, cp_isolation=ENCODINGS, threshold=1).best()
    if text is None:
        raise InputError("this is not text. Save it as UTF-8.")
    return unicodedata.normalize("NFC", str(text)).replace("\r\n", "\n").replace("\r", "\n")


def read_cells(path: Path, is_header: IsHeader) -> tuple[pd.DataFrame, str | None]:
    """Return a table indexed by the file's row numbers, and its separator if it is text."""
    suffix, size = path.suffix.lower(), path.stat().st_size
    if size > (limit := MOST_BYTES.get(suffix, MOST_TEXT_BYTES)):
        raise InputError(
            f"it has {size:,} bytes, past the limit of {limit:,} for this kind of file. Use Parquet, or split it."
        )
    if not size:
        raise InputError("the file is empty. Save or copy it again.")
    if suffix in (".parquet", ".pq"):
        return _read_parquet(path), None
    if suffix == ".xlsx":
        return _read_workbook(path, is_header), None
    return _read_text(decode(path.read_bytes()), is_header)


def peek_header(path: Path, is_header: IsHeader) -> list[str]:
    """Return the header, or nothing if there is none, without reading a large file."""
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            import pyarrow.parquet as pq

            names = pq.read_schema(path).names
            return names if is_header(names) else []
        if path.suffix.lower() == ".xlsx":
            return list(read_cells(path, is_header)[0])
        with path.open("rb") as file:
            lines = decode(file.read(PEEK_BYTES)).split("\n")[:MOST_TITLE_ROWS]
        number, separator = _find_header(lines, is_header)
        return _split(lines[number], separator)
    except ValueError:
        return []


def _read_parquet(path: Path) -> pd.DataFrame:
    try:
        cells = pd.read_parquet(path)
    except ValueError:
        raise InputError("this is not a whole Parquet file. Save it again.") from None
    cells = cells.reset_index(drop=cells.index.names == [None])
    return cells.set_axis(pd.RangeIndex(1, len(cells) + 1))


def _read_workbook(path: Path, is_header: IsHeader) -> pd.DataFrame:
    try:
        sheets = pd.read_excel(
            path, sheet_name=None, header=None, dtype="str", na_filter=False, engine="openpyxl"
        )
    except (zipfile.BadZipFile, KeyError, ValueError):
        raise InputError("this is not a whole xlsx workbook. Save it again, or as CSV.") from None
    tables = {}
    for name, cells in sheets.items():
        rows = cells.head(MOST_TITLE_ROWS).to_numpy().tolist()
        if (titles := next((n for n, row in enumerate(rows) if is_header(row)), None)) is not None:
            tables[name] = _under_header(cells.iloc[titles:].set_axis(cells.index[titles:] + 1))
    if len(tables) > 1:
        raise InputError(
            f"the sheets {' and '.join(tables)} each hold such a table. Keep one to a file."
        )
    if not tables:
        raise NoHeaderError(f"Its sheets are {', '.join(sheets)}.")
    return next(iter(tables.values()))


def _read_text(content: str, is_header: IsHeader) -> tuple[pd.DataFrame, str]:
    if not content.strip() or "\0" in content:
        raise InputError("this is empty, or not text. Save the table as CSV, xlsx or Parquet.")
    lines = content.split("\n", MOST_TITLE_ROWS)
    titles, separator = _find_header(lines[:MOST_TITLE_ROWS], is_header)
    try:
        parts = pd.read_csv(
            io.BytesIO("\n".join(lines[titles:]).encode()),
            sep=separator,
            header=None,
            # One more than the header has, for rows that end with a separator.
            names=range(len(_split(lines[titles], separator)) + 1),
            dtype="str",
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            chunksize=ROWS_AT_ONCE,  # On its way, each cell is a Python object.
        )
        cells = pd.concat(parts)
    except pd.errors.ParserError as error:
        if long := re.search(r"Expected \d+ fields in line (\d+)", str(error)):
            raise _too_long(int(long[1]) + titles, separator) from None
        raise InputError("a quotation mark is never closed. Save the table again.") from None
    cells = cells.set_axis(cells.index + titles + 1)
    if (overflow := cells.iloc[:, -1].str.strip() != "").any():
        raise _too_long(overflow.idxmax(), separator)
    return _under_header(cells.iloc[:, :-1]), separator


def _too_long(row: int, separator: str) -> InputError:
    return InputError(
        f"row {row} has more cells than the header. Put quotes around cells that hold {separator!r}."
    )


def _under_header(cells: pd.DataFrame) -> pd.DataFrame:
    """Keep the data: no empty row or column, comment, repeat of the header, or closing total."""
    cells = cells.fillna("").apply(lambda column: column.str.strip())
    cells = cells.loc[:, (cells != "").any()]
    header, cells = cells.iloc[0], cells.iloc[1:]
    filled = ~cells.isin(["", "-"])
    comment = cells.iloc[:, 0].str.startswith(("#", "```")) & ~filled.iloc[:, 1:].any(axis=1)
    repeat = cells.isin({column: [word] for column, word in header.items()}).all(axis=1)
    cells = cells[filled.any(axis=1) & ~repeat & ~comment]
    if len(cells) and TOTAL.fullmatch(cells.iloc[-1, 0]):
        cells = cells.iloc[:-1]
    if len(cells) and not cells.iloc[0].str.contains(r"\d").any():
        units = cells.iloc[0].map(lambda cell: bool(UNIT_CELL.fullmatch(cell)))
        if units.any():  # A row of units belongs to the header.
            header, cells = header.mask(units, header + " " + cells.iloc[0]), cells.iloc[1:]
    return cells.set_axis(header, axis=1)


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])


def _find_header(lines: list[str], is_header: IsHeader) -> tuple[int, str]:
    """Return the first line, and the separator, that give all the required columns."""
    for number, line in enumerate(lines):
        for separator in _likely_separators(line, lines[number + 1 :]):
            if is_header(_split(line, separator)):
                return number, separator
    raise NoHeaderError(f"It starts {next((line for line in lines if line.strip()), '')[:80]!r}.")


def _likely_separators(line: str, following: list[str]) -> Iterable[str]:
    if marks := [mark for mark in SEPARATORS[:-1] if mark in line]:
        return marks
    # A title such as "Trials from start to end" has the words, but no rows to match.
    below = next((row.split() for row in following if row.strip()), [])
    return [";", " "] if len(below) == len(line.split()) else [";"]
