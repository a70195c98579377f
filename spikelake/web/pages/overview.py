"""The first page: data sets, cell types by area and layer, what is stale, and recent runs."""

import time
from typing import Any

from spikelake.catalog.views import literal
from spikelake.flows.status import Status, status
from spikelake.web.edition import Edition, Rows, lasting, recent
from spikelake.web.pages.units import schemes, unit_table

RECENT_RUNS, MOST_PLACES, MOST_LABELS = 10, 20, 8
STATUS_SECONDS = 300


def page(edition: Edition) -> dict[str, Any]:
    stale = [entry for entry in _status(edition) if entry.stale]
    return {**_contents(edition), "stale": stale, "models": models(edition)}


@lasting
def _contents(edition: Edition) -> dict[str, Any]:
    datasets = edition.read("""
        SELECT dataset, modality, count(*) AS sessions, count(DISTINCT subject_id) AS subjects,
               sum(n_units)::BIGINT AS units, sum(n_trials)::BIGINT AS trials
        FROM sessions GROUP BY ALL ORDER BY ALL""")
    return {
        "datasets": datasets.records,
        "credits": edition.read("SELECT dataset, citation, terms FROM datasets ORDER BY 1").records,
        "censuses": [_census(edition, scheme) for scheme in schemes(edition)],
        "runs": runs(edition, "true", ()),
    }


def models(edition: Edition) -> list[dict[str, Any]]:
    return [
        {**entry._asdict(), "kind": edition.snapshot.fit(entry.name).info["step"]}
        for entry in sorted(_status(edition))
        if entry.kind == "model"
    ]


def runs(edition: Edition, condition: str, values: tuple[Any, ...]) -> Rows:
    """Return the latest commits that meet a condition on their `inputs`."""
    table = edition.copy("SELECT version, created_at, author, step, inputs FROM runs")
    query = f"""
        SELECT version, created_at AS "when (UTC)", author, step FROM {table}
        WHERE {condition} ORDER BY version DESC LIMIT {RECENT_RUNS}"""
    return edition.search(query, values)


def _status(edition: Edition) -> list[Status]:
    # A source's files can change without a commit, so this alone is not kept for good.
    return _status_in(edition, time.monotonic() // STATUS_SECONDS)


@recent
def _status_in(edition: Edition, period: float) -> list[Status]:
    with edition.database() as database:
        return status(database, edition.snapshot)


def _census(edition: Edition, scheme: str) -> dict[str, Any]:
    """Count a scheme's commonest labels, known and predicted, in the fullest places."""
    table = unit_table(edition, scheme)
    labels = edition.search(f"""
        SELECT label FROM {table} WHERE label IS NOT NULL
        GROUP BY label ORDER BY count(*) DESC, label""").firsts
    named = sorted(labels[:MOST_LABELS])
    cells = ", ".join(
        f"[count(*) FILTER (label = {literal(label)}), "
        f"count(*) FILTER (label = {literal(label)} AND evidence = 'prediction')]"
        for label in named
    )
    places = edition.search(f"""
        SELECT area, layer, modality = 'simulation' AS simulated, count(*) AS units,
               [{cells}] AS counts
        FROM {table} WHERE label IS NOT NULL GROUP BY 1, 2, 3 ORDER BY units DESC, 1, 2, 3""").records
    return {
        "scheme": scheme,
        "labels": named,
        "more_labels": len(labels) - len(named),
        "places": sorted(places[:MOST_PLACES], key=lambda p: (p["area"] or "", p["layer"] or "")),
        "more_places": max(0, len(places) - MOST_PLACES),
    }
