"""The first page: data sets, cell types by area and layer, what is stale, and recent runs."""

import time
from collections import Counter, defaultdict
from typing import Any

from spikelake.flows import status
from spikelake.web.edition import Edition, Rows, kept, side_by_side
from spikelake.web.pages.methods import sources

RECENT_RUNS, MOST_PLACES, MOST_LABELS = 10, 20, 8
STATUS_SECONDS = 300


def page(edition: Edition) -> dict[str, Any]:
    # A source's files can change without a commit, so this is not kept for good.
    return _page(edition, time.monotonic() // STATUS_SECONDS)


@kept
def _page(edition: Edition, period: float) -> dict[str, Any]:
    contents, states = side_by_side(lambda: _contents(edition), lambda: _states(edition))
    return {**contents, "stale": [own for own in states if own["stale"]], "models": models(edition)}


def _states(edition: Edition) -> list[dict[str, Any]]:
    states = (*status.datasets(edition.cursor()), *status.features(edition.snapshot))
    return [*(own._asdict() for own in states), *models(edition)]


@kept
def _contents(edition: Edition) -> dict[str, Any]:
    datasets = edition.read("""
        SELECT dataset, modality, count(*) AS sessions, count(DISTINCT subject_id) AS subjects,
               sum(n_units)::BIGINT AS units, sum(n_trials)::BIGINT AS trials
        FROM sessions GROUP BY ALL ORDER BY ALL""")
    censuses = defaultdict(list)
    for row in edition.read("""
        SELECT scheme, area, layer, label, count(*) AS units, count(model) AS predicted,
               session_id IN (SELECT session_id FROM sessions WHERE modality = 'simulation') AS simulated
        FROM cell_types JOIN units USING (unit_id)
        GROUP BY scheme, area, layer, simulated, label
        ORDER BY scheme <> 'cell_class', scheme, area, layer, simulated, label""").records:
        censuses[row["scheme"]].append(row)
    return {
        "datasets": datasets.records,
        "credits": edition.read("SELECT dataset, citation, terms FROM datasets ORDER BY 1").records,
        "censuses": [{"scheme": scheme, **_census(rows)} for scheme, rows in censuses.items()],
        "runs": runs(edition, "true"),
    }


def models(edition: Edition) -> list[dict[str, Any]]:
    return [
        state_of(edition, name)
        for name in sorted(f.slot.name for f in edition.snapshot.find("fit"))
    ]


@kept
def state_of(edition: Edition, name: str) -> dict[str, Any]:
    """Return a model's `name`, `kind` and `detail`, and whether it is `stale` or `simulated`."""
    fit = edition.snapshot.fit(name)
    return {
        **status.model(edition.cursor(), fit)._asdict(),
        "kind": fit.info["step"],
        "simulated": any(own["modality"] == "simulation" for own in sources(edition, name)),
    }


def runs(edition: Edition, condition: str) -> Rows:
    """Return the latest commits that meet a condition."""
    return edition.read(f"""
        SELECT version, created_at AS "when (UTC)", author, step FROM runs
        WHERE {condition} ORDER BY version DESC LIMIT {RECENT_RUNS}""")


def _census(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Lay out a scheme's commonest labels, known and predicted, in the fullest places."""
    labels: Counter[str] = Counter()
    places: Counter[tuple] = Counter()
    counts = {}
    for row in rows:
        place = row["area"], row["layer"], row["simulated"]
        labels[row["label"]] += row["units"]
        places[place] += row["units"]
        counts[place, row["label"]] = row["units"], row["predicted"]
    named, fullest = (
        sorted(dict(labels.most_common(MOST_LABELS))),
        dict(places.most_common(MOST_PLACES)),
    )
    return {
        "labels": named,
        "more_labels": len(labels) - len(named),
        "places": [
            (*place, units, [counts.get((place, label), (0, 0)) for label in named])
            for place, units in places.items()
            if place in fullest
        ],
        "more_places": len(places) - len(fullest),
    }
