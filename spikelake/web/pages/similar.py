"""A unit's nearest neighbours across the lake."""

from typing import Any

from spikelake.web.edition import Edition, lasting
from spikelake.web.pages.units import unit_table

NEIGHBOURS = 8
MEASURES = ("ln(firing_rate)", "ln(isi_median)", "cv", "cv2", "lv")


def similar_units(edition: Edition, unit_id: str) -> dict[str, Any] | None:
    """Return the closest units of the same modality, and what they were compared by."""
    points = _statistics(edition)
    own = edition.search(f"SELECT modality, point FROM {points} WHERE unit_id = ?", [unit_id])
    if not own:
        return None
    [(modality, point)] = own.rows
    nearest = edition.search(
        f"""
        SELECT unit_id, area, label AS "cell type", evidence, distance
        FROM (
            SELECT unit_id, array_distance(point, ?::FLOAT[{len(point)}]) AS distance
            FROM {points} WHERE modality = ? AND unit_id <> ?
            ORDER BY distance, unit_id LIMIT {NEIGHBOURS}
        ) JOIN {unit_table(edition)} USING (unit_id) ORDER BY distance, unit_id""",
        [list(point), modality, unit_id],
    )
    return {"by": "z-scores of log rate, log median interval, CV, CV2 and LV", "units": nearest}


@lasting
def _statistics(edition: Edition) -> str:
    scores = (
        f"({m} - avg({m}) OVER ()) / greatest(stddev_pop({m}) OVER (), 1e-9)" for m in MEASURES
    )
    return edition.copy(f"""
        SELECT unit_id, modality, [{", ".join(scores)}]::FLOAT[{len(MEASURES)}] AS point
        FROM {unit_table(edition)}
        WHERE firing_rate > 0 AND isi_median > 0 AND cv + cv2 + lv IS NOT NULL""")
