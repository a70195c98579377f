"""The table of units: filtered, sorted and paged.

A page joins only the tables that its filters and order need. The others are then asked about the
units on that page alone.
"""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, FiniteFloat

from spikelake.catalog.views import cell_types, literal
from spikelake.errors import NotFoundError
from spikelake.sources.exports.files import inert
from spikelake.web.edition import Edition, kept

PAGE_ROWS, DOWNLOAD_ROWS, MOST_CHOICES = 50, 20_000, 1000
FILTERS = {
    "dataset": "Data set",
    "area": "Area",
    "layer": "Layer",
    "quality": "Quality",
    "label": "Cell type",
    "evidence": "Evidence",
}
PLACES, NONE = ("area", "layer", "quality"), "(none)"
HEADINGS = {
    "unit_id": "Unit",
    **{name: FILTERS[name] for name in ("area", "layer", "quality", "label", "evidence")},
    "probability": "Probability",
    "n_spikes": "Spikes",
    "firing_rate": "Rate (Hz)",
    "cv2": "CV2",
}
STATISTICS = ("firing_rate", "cv2", "cv", "lv", "isi_median")
# The columns of each table that a page can show.
PARTS = {
    "units": (
        "session_id",
        "unit_index",
        "dataset",
        "modality",
        "area",
        "layer",
        "quality",
        "n_spikes",
    ),
    "spike_stats": ("firing_rate", "cv2"),
    "cell_types": ("label", "evidence", "probability"),
}
PART_OF = {column: part for part, columns in PARTS.items() for column in columns}
Rate = Annotated[FiniteFloat | None, BeforeValidator(lambda text: None if text == "" else text)]


class Selection(BaseModel):
    """The page's query string. An empty filter keeps every unit."""

    search: str = ""
    dataset: str = ""
    area: str = ""
    layer: str = ""
    quality: str = ""
    scheme: str = ""
    label: str = ""
    evidence: str = ""
    min_rate: Rate = None
    max_rate: Rate = None
    sort: str = "unit_id"
    order: Literal["asc", "desc"] = "asc"
    page: Annotated[int, Field(ge=1, le=10**9)] = 1

    @property
    def terms(self) -> list[tuple[str, str]]:
        """Each filter's column and its condition, with the user's text quoted."""
        terms = [
            (
                name,
                f"{name} IS NULL" if name in PLACES and own == NONE else f"{name} = {literal(own)}",
            )
            for name in FILTERS
            if (own := getattr(self, name))
        ]
        if text := self.search.strip():
            terms.append(("unit_id", f"contains(lower(unit_id), lower({literal(text)}))"))
        for sign, rate in ((">=", self.min_rate), ("<=", self.max_rate)):
            terms += [] if rate is None else [("firing_rate", f"firing_rate {sign} {rate}")]
        return terms

    @property
    def where(self) -> str:
        return f"WHERE {' AND '.join(term for _, term in self.terms) or 'true'}".replace("\0", "")

    @property
    def ordering(self) -> str:
        if self.sort not in HEADINGS:
            raise NotFoundError("column to sort by", self.sort, HEADINGS)
        if self.sort == "unit_id":  # By position, so that unit 2 comes before unit 10.
            return f"ORDER BY session_id {self.order}, unit_index {self.order}"
        return f"ORDER BY {self.sort} {self.order}, unit_id"


def page(edition: Edition, selection: Selection) -> dict[str, Any]:
    scheme = _scheme(edition, selection)
    found = _chosen(edition, selection, selection.page) or _chosen(edition, selection, 1)
    total = found[0]["total"] if found else 0
    pages = max(1, -(-total // PAGE_ROWS))
    if 1 < pages < selection.page:
        found = _chosen(edition, selection, pages)
    filters = _choices(edition, scheme)
    unused = [name for name, _, options in filters if not options]
    return {
        "selection": selection,
        "kept": selection.model_dump(exclude_defaults=True, exclude={"page"}),
        "scheme": scheme,
        "schemes": schemes(edition),
        "filters": filters,
        "headings": {name: heading for name, heading in HEADINGS.items() if name not in unused},
        "units": completed(edition, found, scheme),
        "total": total,
        "page": min(selection.page, pages),
        "pages": pages,
        "sql": bare_query(edition, selection),
    }


def completed(
    edition: Edition, units: Sequence[dict[str, Any]], scheme: str = ""
) -> list[dict[str, Any]]:
    """Add the columns that these units lack, by default with the usual scheme's cell types."""
    if not units:
        return []
    among = f"unit_id IN ({', '.join(literal(unit['unit_id']) for unit in units)})"
    whole = {unit["unit_id"]: dict.fromkeys(PART_OF) | unit for unit in units}
    for part, columns in PARTS.items():
        if columns[0] not in units[0]:
            query = _part(edition, part, scheme or _scheme(edition, Selection()), among)
            for record in edition.read(query).records:
                whole[record["unit_id"]] |= record
    return list(whole.values())


def bare_query(edition: Edition, selection: Selection) -> str:
    """Return the selection, with more columns than a page has, as a user would ask for it."""
    stored, scheme = stored_statistics(edition), _scheme(edition, selection)
    return "\n".join([
        "SELECT unit_id, session_id, unit_index, dataset, subject_id, modality, area, layer,",
        "       quality, label, evidence, model, probability, n_spikes,",
        f"       {_statistics(edition, STATISTICS)}",
        "FROM units JOIN sessions USING (session_id)",
        *(["LEFT JOIN spike_stats USING (unit_id)"] if stored else []),
        f"LEFT JOIN (FROM cell_types WHERE scheme = {literal(scheme)}) USING (unit_id)",
        selection.where,
        selection.ordering,
    ])  # fmt: skip


def download(edition: Edition, selection: Selection) -> Iterator[str]:
    """Return the whole selection as pieces of a CSV file."""
    query = f"SELECT COLUMNS(*)::VARCHAR FROM ({bare_query(edition, selection)})"

    def pieces() -> Iterator[str]:
        with edition.cursor().query(query) as result:
            assert result is not None
            rows, rest = [tuple(result.columns)], result.iter_rows()
            while rows:
                stream = io.StringIO()
                csv.writer(stream, lineterminator="\n").writerows(map(inert, row) for row in rows)
                yield stream.getvalue()
                rows = list(islice(rest, DOWNLOAD_ROWS))

    return pieces()


@kept
def schemes(edition: Edition) -> list[str]:
    return edition.read("""
        FROM (SELECT scheme FROM label_records UNION SELECT scheme FROM serving_models)
        ORDER BY scheme <> 'cell_class', scheme""").firsts


@kept
def stored_statistics(edition: Edition) -> list[str]:
    computed = "spike_stats" in edition.feature_tables
    return edition.read("FROM spike_stats LIMIT 0").columns if computed else []


def _scheme(edition: Edition, selection: Selection) -> str:
    known = schemes(edition)
    if selection.scheme and selection.scheme not in known:
        raise NotFoundError("label scheme", selection.scheme, known)
    return selection.scheme or next(iter(known), "")


def _chosen(edition: Edition, selection: Selection, number: int) -> list[dict[str, Any]]:
    """Return a page of the selection, each unit with the `total` of all pages."""
    scheme, ordering = _scheme(edition, selection), selection.ordering
    # A unit that meets a filter has a row in that filter's table, so `units` may not be needed.
    filtered = sorted({PART_OF[c] for c, _ in selection.terms if c in PART_OF}) or ["units"]
    first, *others = dict.fromkeys([*filtered, PART_OF.get(selection.sort, "units")])
    joins = (f"LEFT JOIN ({_part(edition, part, scheme)}) USING (unit_id)" for part in others)
    # Counting reads few columns, unless it has to work out the cell types again.
    once = "MATERIALIZED" if "cell_types" in filtered else "NOT MATERIALIZED"
    total = "count(*) FROM chosen" if selection.terms else "sum(n_units)::BIGINT FROM sessions"
    return edition.read(f"""
        WITH chosen AS {once} (FROM ({_part(edition, first, scheme)}) {" ".join(joins)} {selection.where})
        SELECT *, (SELECT {total}) AS total
        FROM (FROM chosen {ordering} LIMIT {PAGE_ROWS} OFFSET {(number - 1) * PAGE_ROWS})
        {ordering}""").records


def _part(edition: Edition, part: str, scheme: str, among: str = "true") -> str:
    columns = ", ".join(PARTS[part])
    if part == "cell_types":
        types = cell_types(edition.snapshot, among)
        return f"SELECT unit_id, {columns} FROM ({types}) WHERE scheme = {literal(scheme)}"
    if part == "spike_stats":
        table = part if stored_statistics(edition) else "units"
        return f"SELECT unit_id, {_statistics(edition, PARTS[part])} FROM {table} WHERE {among}"
    return f"SELECT unit_id, {columns} FROM units JOIN sessions USING (session_id) WHERE {among}"


def _statistics(edition: Edition, names: Sequence[str]) -> str:
    stored = stored_statistics(edition)
    return ", ".join(name if name in stored else f"NULL::DOUBLE AS {name}" for name in names)


@kept
def _choices(edition: Edition, scheme: str) -> list[tuple[str, str, list[str]]]:
    """List each filter's values, without joining the tables that they come from."""
    own = f"scheme = {literal(scheme)}"
    places = edition.read(f"SELECT DISTINCT {', '.join(PLACES)} FROM units")
    types = edition.read(f"""
        SELECT unnest(arg_max({{label: label, evidence: evidence}}, precedence))
        FROM label_records WHERE {own} GROUP BY unit_id
        UNION
        SELECT DISTINCT label, 'prediction' FROM predictions
        WHERE model = (SELECT model FROM serving_models WHERE {own})""")
    found = [
        *edition.read("SELECT DISTINCT dataset FROM sessions").records,
        *places.records,
        *types.records,
    ]
    choices = []
    for name, heading in FILTERS.items():
        values = {row[name] for row in found if name in row}
        options = sorted(filter(None, values))[:MOST_CHOICES]
        lacking = options and name in PLACES and None in values
        choices.append((name, heading, [*options, NONE] if lacking else options))
    return choices
