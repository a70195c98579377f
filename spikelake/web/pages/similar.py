"""A unit's nearest neighbours across the lake."""

from typing import Any

from spikelake.catalog.views import literal
from spikelake.web.edition import Edition, Rows, lasting
from spikelake.web.pages.units import unit_table

NEIGHBOURS = 8
MEASURES = ("ln(firing_rate)", "ln(isi_median)", "cv", "cv2", "lv")
Neighbours = tuple[str, Rows]


def similar_units(edition: Edition, unit_id: str) -> dict[str, Any] | None:
    """Return the closest units, and a sentence on how they were compared."""
    found = _by_embedding(edition, unit_id) or _by_statistics(edition, unit_id)
    if found is None or not found[1]:
        return None
    by, nearest = found
    described = edition.search(f"""
        SELECT unit_id, area, layer, label AS "cell type", evidence, firing_rate AS "rate (Hz)"
        FROM {unit_table(edition)} WHERE unit_id IN ({", ".join(map(literal, nearest.firsts))})""")
    facts = {row[0]: row for row in described.rows}
    rows = [(*facts[neighbour], distance) for neighbour, distance in nearest.rows]
    return {"by": by, "units": Rows([*described.columns, "distance"], rows)}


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


def _by_statistics(edition: Edition, unit_id: str) -> Neighbours | None:
    points = _statistics(edition)
    own = edition.search(f"SELECT modality, point FROM {points} WHERE unit_id = ?", [unit_id])
    if not own:
        return None
    [(modality, point)] = own.rows
    query = f"""
        SELECT unit_id, array_distance(point, {list(point)}::FLOAT[{len(point)}]) AS distance
        FROM {points} WHERE modality = ? AND unit_id <> ?
        ORDER BY distance, unit_id LIMIT {NEIGHBOURS}"""
    by = f"Among {modality} units, by z-scores of log rate, log median interval, CV, CV2 and LV."
    return by, edition.search(query, [modality, unit_id])


@lasting
def _statistics(edition: Edition) -> str:
    usable = f"""
        SELECT unit_id, modality, {", ".join(f"{m} AS m{n}" for n, m in enumerate(MEASURES))}
        FROM {unit_table(edition)}
        WHERE firing_rate > 0 AND isi_median > 0 AND cv + cv2 + lv IS NOT NULL"""
    moments = (f"[avg(m{n}), stddev_pop(m{n})]" for n in range(len(MEASURES)))
    [scales] = edition.search(f"SELECT {', '.join(moments)} FROM ({usable})").rows
    scores = (f"(m{n} - ({mean or 0})) / {sd or 1}" for n, (mean, sd) in enumerate(scales))
    return edition.copy(f"""
        SELECT unit_id, modality, array_value({", ".join(scores)})::FLOAT[{len(MEASURES)}] AS point
        FROM ({usable})""")
