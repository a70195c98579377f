"""What stands beside the SQL editor: the schema, examples and versions."""

from typing import Any

from spikelake.catalog.schema import TABLES, VIEWS
from spikelake.catalog.views import array_names, quoted
from spikelake.flows.contents import column_meanings
from spikelake.web.edition import Edition, kept

ROWS_SHOWN, VERSIONS_OFFERED = 500, 200
MAIN = (
    "units",
    "sessions",
    "cell_types",
    "labels",
    "trials",
    "series",
    "datasets",
    "archive_sessions",
)
HISTORY = (
    "runs",
    "run_summaries",
    "tags",
    "files",
    "label_records",
    "labels_set_aside",
    "skipped_features",
)
# The table that each example needs, its title and its text.
EXAMPLES = [
    (
        "units",
        "Units by data set and area",
        """SELECT dataset, modality, area, count(*) AS units, count(DISTINCT subject_id) AS subjects
FROM units JOIN sessions USING (session_id)
GROUP BY ALL ORDER BY ALL""",
    ),
    (
        "spike_stats",
        "Rate and regularity by cell type",
        """SELECT modality, scheme, label, evidence, count(*) AS units,
       round(median(firing_rate), 2) AS rate_hz, round(median(cv2), 2) AS cv2
FROM cell_types JOIN spike_stats USING (unit_id)
JOIN units USING (unit_id) JOIN sessions USING (session_id)
GROUP BY ALL ORDER BY ALL""",
    ),
    (
        "predictions",
        "Labels that a model confidently disputes",
        """SELECT unit_id, model, labels.label AS known, predictions.label AS predicted, probability
FROM predictions JOIN labels USING (unit_id, scheme)
WHERE held_out AND known <> predicted
ORDER BY probability DESC LIMIT 20""",
    ),
    (
        "tuning",
        "The most orientation-selective units",
        """SELECT unit_id, area, g_osi, pref_direction, peak_rate
FROM tuning JOIN units USING (unit_id)
WHERE peak_rate > 2 ORDER BY g_osi DESC LIMIT 20""",
    ),
    ("runs", "The lake's history", "FROM runs ORDER BY version DESC LIMIT 50"),
]


@kept
def page(edition: Edition) -> dict[str, Any]:
    stored = set(edition.snapshot.tables)
    filled = stored | set(VIEWS) | array_names(edition.snapshot) | {"units", "sessions"}
    features = [name for name in edition.names if name not in TABLES | VIEWS]
    rest = [name for name in edition.names if name not in (*MAIN, *features, *HISTORY)]
    groups = {"Recordings": MAIN, "Features": features, "Models": rest, "History": HISTORY}
    return {
        "schema": {
            title: {name: _columns(edition, name) for name in names if name in filled}
            for title, names in groups.items()
        },
        "examples": [(title, text) for needs, title, text in EXAMPLES if needs in filled],
        "tags": edition.read("FROM tags ORDER BY version DESC").records,
        "versions": edition.read(f"""
            SELECT version, created_at, step FROM runs
            ORDER BY version DESC LIMIT {VERSIONS_OFFERED}""").records,
    }


def _columns(edition: Edition, name: str) -> list[tuple[str, str, str]]:
    """Return each column's name, type and meaning."""
    meanings = column_meanings(edition.snapshot, name)
    types = {column: declared.type for column, declared in meanings.items()}
    if name not in TABLES | VIEWS:
        types = {row[0]: row[1] for row in edition.read(f"DESCRIBE FROM {quoted(name)}").rows}
    notes = {n: c.meaning + (f" [{c.unit}]" if c.unit else "") for n, c in meanings.items()}
    return [(column, kind, notes.get(column, "")) for column, kind in types.items()]
