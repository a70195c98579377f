"""One unit: what it is taken to be and why, its features, its neighbours and its origin."""

import json
from typing import Any

from spikelake.catalog.views import literal, quoted
from spikelake.flows.contents import column_meanings
from spikelake.web.edition import Edition, recent
from spikelake.web.pages import overview, unit_figures
from spikelake.web.pages.similar import similar_units
from spikelake.web.pages.units import schemes, unit_table


@recent
def page(edition: Edition, unit_id: str, stimulus: str = "", by: str = "") -> dict[str, Any]:
    row = unit_figures.unit_row(edition, unit_id)
    this = f"WHERE unit_id = {literal(unit_id)}"
    predictions = edition.read(f"""
        SELECT model, p.scheme, label, probability, probabilities, held_out, label_set,
               balanced_accuracy, chance, split_by, unscored_reason,
               model IN (SELECT model FROM serving_models) AS serves
        FROM predictions AS p JOIN models USING (model) {this} ORDER BY p.scheme, serves DESC, model""")
    panels, trials = unit_figures.panels(edition, unit_id, stimulus, by)
    return {
        "unit": row,
        "types": [
            record
            for scheme in schemes(edition)
            for record in edition.search(f"FROM {unit_table(edition, scheme)} {this}").records
            if record["label"]
        ],
        "labels": edition.read(f"""
            SELECT scheme, label, evidence, author, origin FROM labels {this} ORDER BY 1"""),
        "set_aside": edition.read(f"SELECT scheme, label FROM labels_set_aside {this}").records,
        "predictions": predictions.records,
        "encoding": edition.read(f"""
            SELECT model, stimulus, bits_per_spike AS "held-out bits per spike", reason
            FROM encoding_scores {this} ORDER BY model"""),
        "panels": panels,
        "trials": trials,
        "features": {name: _feature(edition, name, this) for name in edition.feature_tables},
        "similar": similar_units(edition, unit_id),
        "extra": json.loads(row["extra"]),
        "credits": edition.read(f"FROM datasets WHERE dataset = {literal(row['dataset'])}").records,
        "runs": overview.runs(
            edition, "list_has_any(inputs, [?, ?])", (row["session_id"], row["source_uri"] or "")
        ),
    }


def _feature(edition: Edition, name: str, this: str) -> list[tuple[str, Any, str, str]]:
    """Return each column's name, value, physical unit and meaning."""
    meanings = column_meanings(edition.snapshot, name)
    return [
        (column, value, *(meanings[column][1:] if column in meanings else ("", "")))
        for record in edition.read(f"FROM {quoted(name)} {this}").records
        for column, value in record.items()
        if column != "unit_id"
    ]
