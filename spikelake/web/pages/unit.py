"""One unit: what it is taken to be and why, its features, its neighbours and its origin."""

import json
from typing import Any

from spikelake.catalog.views import is_served, latest_labels, literal, quoted
from spikelake.flows.contents import column_meanings
from spikelake.web.edition import Edition, Rows, kept, side_by_side
from spikelake.web.pages import overview, unit_figures
from spikelake.web.pages.similar import similar_units

LABEL_COLUMNS = ["scheme", "label", "evidence", "author", "origin"]


@kept
def page(edition: Edition, unit_id: str, stimulus: str = "", by: str = "") -> dict[str, Any]:
    row = unit_figures.unit_row(edition, unit_id)
    among = f"unit_id = {literal(unit_id)}"
    this = f"WHERE {among}"
    labels = edition.read(f"FROM ({latest_labels(among)}) ORDER BY scheme").records
    known = [label for label in labels if label["holds"]]
    predictions = edition.read(f"""
        SELECT model, p.scheme, label, probability, probabilities, held_out, in_training, label_set,
               balanced_accuracy, chance, split_by, unscored_reason,
               {is_served(edition.snapshot)} AS serves
        FROM predictions AS p JOIN models USING (model) {this}
        ORDER BY p.scheme, serves DESC, model""").records
    served = [{**own, "evidence": "prediction"} for own in predictions if own["serves"]]
    values = {
        name: record
        for name in edition.feature_tables
        for record in edition.read(f"FROM {quoted(name)} {this}").records
    }
    inputs = f"[{literal(row['session_id'])}, {literal(row['source_uri'])}]"
    similar, drawn = side_by_side(
        lambda: similar_units(edition, row, values.get("spike_stats", {})),
        lambda: unit_figures.panels(edition, unit_id, stimulus, by),
    )
    return {
        "unit": row,
        "types": list({own["scheme"]: own for own in (*served, *known)}.values()),
        "labels": Rows(LABEL_COLUMNS, [tuple(map(label.get, LABEL_COLUMNS)) for label in known]),
        "set_aside": [label for label in labels if not label["holds"]],
        "predictions": predictions,
        "encoding": edition.read(f"""
            SELECT model, stimulus, bits_per_spike AS "held-out bits per spike", reason
            FROM encoding_scores {this} ORDER BY model"""),
        "panels": drawn[0],
        "trials": drawn[1],
        "features": {name: _described(edition, name, own) for name, own in values.items()},
        "similar": similar,
        "extra": json.loads(row["extra"]),
        "credits": edition.read(f"FROM datasets WHERE dataset = {literal(row['dataset'])}").records,
        "runs": overview.runs(edition, f"list_has_any(inputs, {inputs})"),
    }


def _described(
    edition: Edition, name: str, record: dict[str, Any]
) -> list[tuple[str, Any, str, str]]:
    """Return each column's name, value, physical unit and meaning."""
    meanings = column_meanings(edition.snapshot, name)
    return [
        (column, value, *(meanings[column][1:] if column in meanings else ("", "")))
        for column, value in record.items()
        if column != "unit_id"
    ]
