"""Pages on a simulated lake of 1 million units."""

import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx

import spikelake
from benchmarks.explorer import served
from benchmarks.large_lake import million_units
from benchmarks.timing import CORES, SPIKELAKE, Row, best_time, cost
from spikelake.catalog.views import literal
from spikelake.web.edition import Editions
from spikelake.web.pages.units import Selection, bare_query

CENSUS = """
    SELECT area, layer, label, count(*) FROM units JOIN cell_types USING (unit_id) GROUP BY ALL"""
SELECTIONS = {
    "Units": {},
    "Units, filtered and sorted": {"label": "PV", "sort": "firing_rate", "order": "desc"},
    "Units, searched": {"search": "1/1"},
}


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        demo = str(Path(scratch, "demo"))
        cost(*SPIKELAKE, "demo", "--lake", demo, cwd=Path(scratch))
        yield from measure(demo, million_units())


def measure(demo: str, large: str) -> Iterator[Row]:
    """A page may take twice its time on the demo's lake, or its bare query's time if more."""
    lake = spikelake.open(large)
    edition = Editions(lake).current()
    listing = {
        task: (httpx.URL("/units", params=given), bare_query(edition, Selection(**given)))
        for task, given in SELECTIONS.items()
    }
    [(last,)] = lake.database().rows("SELECT max(unit_id) FROM units")
    this = f"WHERE unit_id = {literal(last)}"

    def ask(*queries: str) -> None:
        database = lake.database()
        for query in queries:
            database.rows(query)

    # What gives the same facts without the site. Two pages say what is stale, as `status` does.
    pages: dict[str, tuple[str, Callable[[], object]]] = {
        "Overview": ("/", lambda: (ask(CENSUS), lake.status())),
        **{
            task: (str(url), partial(ask, f"{query} LIMIT 50"))
            for task, (url, query) in listing.items()
        },
        "A unit": ("/unit?id={unit}", partial(ask, f"FROM cell_types {this}", _neighbours(last))),
        "A unit's raster": (
            "/unit.png?figure=raster&id={unit}",
            partial(ask, f"FROM units {this}"),
        ),
        "A model": ("/model?name=logreg", lake.status),
        "SQL": (str(httpx.URL("/sql", params={"sql": CENSUS})), partial(ask, CENSUS)),
    }
    lake.status()  # Its imports are no part of a bare query.
    with _timer(demo) as on_demo, _timer(large) as on_large:
        for task, (path, direct) in pages.items():
            bare, small, big = best_time(direct, most=3), on_demo(path), on_large(path)
            for when, usual, ours in zip(("", ", first after a commit"), small, big, strict=True):
                peer = ("Its bare query", bare, 1) if bare > 2 * usual else ("The demo", usual, 0.5)
                yield Row(task + when, peer[0], CORES, peer[1], ours, peer[2])


def _neighbours(unit_id: str) -> str:
    """A unit's nearest neighbours, in the simplest form."""
    return f"""
        SELECT other.unit_id FROM spike_stats AS other,
            (FROM spike_stats WHERE unit_id = {literal(unit_id)}) AS own
        ORDER BY list_distance(
            [other.firing_rate, other.isi_median, other.cv, other.cv2, other.lv],
            [own.firing_rate, own.isi_median, own.cv, own.cv2, own.lv]
        ) LIMIT 8"""


@contextmanager
def _timer(lake: str) -> Iterator[Callable[[str], tuple[float, float]]]:
    """Yield a timer of a page as it usually loads, and after a commit. No unit is visited twice."""
    chosen = "SELECT unit_id FROM units ORDER BY hash(unit_id) LIMIT 50"
    units = itertools.cycle(spikelake.open(lake).database().rows(chosen))
    with served(lake) as client:

        def load(path: str) -> None:
            client.get(path.format(unit=next(units)[0])).raise_for_status()

        def timed(path: str) -> tuple[float, float]:
            load(path)
            usual = best_time(lambda: load(path), most=5)
            spikelake.open(lake).tag(f"benchmark-{time.time_ns()}")
            return usual, best_time(lambda: load(path), most=1)

        yield timed
