"""The table of units: filtered, sorted and paged in a copy that is made once a version."""

import csv
import io
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, FiniteFloat

from spikelake.catalog.views import literal
from spikelake.errors import NotFoundError
from spikelake.sources.exports.files import inert
from spikelake.web.edition import Edition, lasting

PAGE_ROWS, DOWNLOAD_ROWS, MOST_CHOICES = 50, 20_000, 1000
FILTERS = {
    "dataset": "Data set",
    "area": "Area",
    "layer": "Layer",
    "quality": "Quality",
    "label": "Cell type",
    "evidence": "Evidence",
}
HEADINGS = {
    "unit_id": "Unit",
    **{name: FILTERS[name] for name in ("area", "layer", "quality", "label", "evidence")},
    "probability": "Probability",
    "n_spikes": "Spikes",
    "firing_rate": "Rate (Hz)",
    "cv2": "CV2",
}
STATISTICS = ("firing_rate", "cv2", "cv", "lv", "isi_median")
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
    page: Annotated[int, Field(ge=1)] = 1

    @property
    def clauses(self) -> str:
        """The WHERE clause, with the user's text quoted."""
        terms = [f"{n} = {literal(getattr(self, n))}" for n in FILTERS if getattr(self, n)]
        if self.search.strip():
            terms.append(f"contains(lower(unit_id), lower({literal(self.search.strip())}))")
        for sign, rate in ((">=", self.min_rate), ("<=", self.max_rate)):
            terms += [] if rate is None else [f"firing_rate {sign} {rate}"]
        return f"WHERE {' AND '.join(terms) or 'true'}".replace("\0", "")

    @property
    def ordering(self) -> str:
        if self.sort not in HEADINGS:
            raise NotFoundError("column to sort by", self.sort, HEADINGS)
        # The position, not the id, so that unit 2 comes before unit 10.
        keys = ["session_id", "unit_index"]
        chosen = keys if self.sort == "unit_id" else [self.sort]
        rest = [] if self.sort == "unit_id" else keys
        return f"ORDER BY {', '.join([*(f'{key} {self.order}' for key in chosen), *rest])}"


def page(edition: Edition, selection: Selection) -> dict[str, Any]:
    scheme = _scheme(edition, selection)
    table = unit_table(edition, scheme)
    [(total,)] = edition.search(f"SELECT count(*) FROM {table} {selection.clauses}").rows
    pages = max(1, -(-total // PAGE_ROWS))
    number = min(selection.page, pages)
    found = edition.search(f"""
        FROM {table} {selection.clauses} {selection.ordering}
        LIMIT {PAGE_ROWS} OFFSET {(number - 1) * PAGE_ROWS}""")
    filters = _choices(edition, scheme)
    unused = [name for name, _, options in filters if not options]
    return {
        "selection": selection,
        "kept": selection.model_dump(exclude_defaults=True, exclude={"page"}),
        "scheme": scheme,
        "schemes": schemes(edition),
        "filters": filters,
        "headings": {name: heading for name, heading in HEADINGS.items() if name not in unused},
        "units": found.records,
        "total": total,
        "page": number,
        "pages": pages,
        "sql": bare_query(edition, selection),
    }


def bare_query(edition: Edition, selection: Selection) -> str:
    """Return the selection as a query of the lake's own tables."""
    joined = _joined(edition, _scheme(edition, selection))
    return f"{joined}\n{selection.clauses}\n{selection.ordering}"


def download(edition: Edition, selection: Selection) -> Iterator[str]:
    """Return the whole selection as pieces of a CSV file."""
    table = unit_table(edition, _scheme(edition, selection))
    query = f"FROM {table} {selection.clauses} {selection.ordering}"

    def pieces() -> Iterator[str]:
        with edition.cursor() as cursor:
            cursor.execute(f"SELECT COLUMNS(*)::VARCHAR FROM ({query})")
            rows = [tuple(column[0] for column in cursor.description)]
            while rows:
                stream = io.StringIO()
                csv.writer(stream, lineterminator="\n").writerows(map(inert, row) for row in rows)
                yield stream.getvalue()
                rows = cursor.fetchmany(DOWNLOAD_ROWS)

    return pieces()


@lasting
def schemes(edition: Edition) -> list[str]:
    return edition.read(
        "SELECT DISTINCT scheme FROM cell_types ORDER BY scheme <> 'cell_class', scheme"
    ).firsts


def unit_table(edition: Edition, scheme: str | None = None) -> str:
    """Name the copy that has each unit with its cell type, by default in the usual scheme."""
    return edition.copy(_joined(edition, scheme or _scheme(edition, Selection())))


def _scheme(edition: Edition, selection: Selection) -> str:
    known = schemes(edition)
    if selection.scheme and selection.scheme not in known:
        raise NotFoundError("label scheme", selection.scheme, known)
    return selection.scheme or next(iter(known), "")


@lasting
def _joined(edition: Edition, scheme: str) -> str:
    computed = "spike_stats" in edition.feature_tables
    stored = edition.read("DESCRIBE FROM spike_stats").firsts if computed else []
    statistics = (name if name in stored else f"NULL::DOUBLE AS {name}" for name in STATISTICS)
    return "\n".join([
        "SELECT unit_id, session_id, unit_index, dataset, subject_id, modality, area, layer,",
        "       quality, label, evidence, model, probability, n_spikes,",
        f"       {', '.join(statistics)}",
        "FROM units JOIN sessions USING (session_id)",
        *(["LEFT JOIN spike_stats USING (unit_id)"] if computed else []),
        f"LEFT JOIN (FROM cell_types WHERE scheme = {literal(scheme)}) USING (unit_id)",
    ])  # fmt: skip


@lasting
def _choices(edition: Edition, scheme: str) -> list[tuple[str, str, list[str]]]:
    table = unit_table(edition, scheme)
    query = "SELECT DISTINCT {0} FROM {1} WHERE {0} IS NOT NULL ORDER BY 1 LIMIT {2}"
    return [
        (name, heading, edition.search(query.format(name, table, MOST_CHOICES)).firsts)
        for name, heading in FILTERS.items()
    ]
