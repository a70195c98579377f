"""A unit's nearest neighbours across the lake."""

from typing import Any

from spikelake.catalog.views import SESSION_OF_UNIT, literal
from spikelake.web.edition import Edition, Rows, kept
from spikelake.web.pages.units import STATISTICS, completed

NEIGHBOURS = 8
MEASURES = {name: name for name in STATISTICS} | {
    n: f"ln({n})" for n in ("firing_rate", "isi_median")
}
MEASURED = "spike_stats WHERE firing_rate > 0 AND isi_median > 0 AND cv + cv2 + lv IS NOT NULL"
HEADINGS = {
    **{name: name for name in ("unit_id", "modality", "area", "layer")},
    "label": "cell type",
    "evidence": "evidence",
    "firing_rate": "rate (Hz)",
    "distance": "distance",
}
Record = dict[str, Any]
Neighbours = tuple[str, Rows]


def similar_units(edition: Edition, unit: Record, statistics: Record) -> Record | None:
    """Return the closest units, and a sentence on how they were compared."""
    found = _by_embedding(edition, unit["unit_id"]) or _by_statistics(edition, unit, statistics)
    if found is None or not found[1]:
        return None
    by, nearest = found
    others = completed(edition, nearest.records)
    if all(other["modality"] == unit["modality"] for other in others):
        others = [other | {"modality": None} for other in others]
    rows = [tuple(map(other.get, HEADINGS)) for other in others]
    return {"by": by, "units": Rows(list(HEADINGS.values()), rows)}


def _by_embedding(edition: Edition, unit_id: str) -> Neighbours | None:
    own = edition.read(f"""
        SELECT model, embedding FROM unit_embeddings WHERE unit_id = {literal(unit_id)}
        ORDER BY model IN (SELECT model FROM serving_models) DESC, model LIMIT 1""")
    if not own:
        return None
    [(model, embedding)] = own.rows
    return f"Among the units that {model} has seen, by its embedding.", edition.read(f"""
        SELECT unit_id, list_distance(embedding, {embedding}::DOUBLE[]) AS distance
        FROM unit_embeddings WHERE model = {literal(model)} AND unit_id <> {literal(unit_id)}
        ORDER BY distance, unit_id LIMIT {NEIGHBOURS}""")


def _by_statistics(edition: Edition, unit: Record, own: Record) -> Neighbours | None:
    if None in map(own.get, STATISTICS) or min(own["firing_rate"], own["isi_median"]) <= 0:
        return None
    squares = []
    for (name, measure), variance in zip(MEASURES.items(), _variances(edition), strict=True):
        gap = f"({measure} - {measure.replace(name, f'{own[name]:.17e}')})"
        squares.append(f"{gap} * {gap} / {variance or 1:.17e}")
    others = f"SELECT session_id FROM sessions WHERE modality <> {literal(unit['modality'])}"
    mixed = edition.read(f"{others} LIMIT 1")  # Taking every id apart doubles the time.
    alike = f"{SESSION_OF_UNIT} NOT IN ({others})" if mixed else "true"
    by = f"Among {unit['modality']} units, by z-scores of log rate, log median interval, CV, CV2 and LV."
    return by, edition.read(f"""
        SELECT unit_id, firing_rate, sqrt({" + ".join(squares)}) AS distance
        FROM {MEASURED} AND {alike} AND unit_id <> {literal(unit["unit_id"])}
        ORDER BY distance, unit_id LIMIT {NEIGHBOURS}""")


@kept
def _variances(edition: Edition) -> tuple[float, ...]:
    variances = ", ".join(f"var_pop({measure})" for measure in MEASURES.values())
    return edition.read(f"SELECT {variances} FROM {MEASURED}").rows[0]
