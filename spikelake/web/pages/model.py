"""A fitted model: its scores beside those of its rivals, its figures and its methods."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from spikelake.catalog.log import Catalog
from spikelake.catalog.snapshot import Output
from spikelake.catalog.sql import Database
from spikelake.catalog.views import literal
from spikelake.errors import InputError, LakeError, NotFoundError
from spikelake.models.jobs import job_of
from spikelake.web.edition import Edition, kept
from spikelake.web.pages.methods import methods
from spikelake.web.pages.overview import state_of
from spikelake.web.rendering import easel, png

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# For each family, the table that lists its units, and the tables of its page.
UNITS = {
    "celltype": "model_units",
    "encoding": "encoding_scores",
    "manifold": "manifold_coordinates",
    "population": "pca_units",
}
TABLES = {
    "celltype": {
        "Model card": """
            SELECT replace(metric, '_', ' ') AS metric, value,
                   format('{{:.3f}} to {{:.3f}}', low, high) AS "95% interval", meaning
            FROM model_cards WHERE model = {name} AND label IS NULL""",
        "Classes": """
            SELECT label AS class, sum(n_units)::BIGINT AS "labelled units",
                   count(subject_id) AS subjects, any_value(value) AS "held-out recall"
            FROM model_counts LEFT JOIN (FROM model_cards WHERE metric = 'recall') USING (model, label)
            WHERE model = {name} GROUP BY ALL ORDER BY 1""",
        "Spread over splits": """
            SELECT replace(metric, '_', ' ') AS metric, stimulus, count(*) AS splits, avg(value) AS mean,
                   stddev(value) AS "SD", min(value) AS lowest, max(value) AS highest
            FROM model_scores WHERE model = {name} AND label IS NULL GROUP BY ALL ORDER BY 1""",
    },
    "encoding": {
        "Models of the same units; a constant rate scores 0": """
            SELECT model, kind, count(bits_per_spike) AS units,
                   median(bits_per_spike) AS "median bits per spike"
            FROM encoding_scores
            SEMI JOIN (FROM encoding_scores WHERE model = {name}) USING (unit_id, stimulus, bin_size)
            GROUP BY ALL ORDER BY 4 DESC""",
        "Best-predicted units": """
            SELECT unit_id, bits_per_spike AS "bits per spike", latency AS "latency (s)", converged
            FROM encoding_scores WHERE model = {name} AND reason IS NULL ORDER BY 2 DESC LIMIT 10""",
        "Units without a score": """
            SELECT reason, count(*) AS units FROM encoding_scores
            WHERE model = {name} AND reason IS NOT NULL GROUP BY ALL ORDER BY 2 DESC LIMIT 10""",
    },
    "manifold": {
        "What varies smoothly over it": """
            SELECT manifold, name AS "column or group", n_units AS units, smoothness,
                   shuffled_mean AS shuffled, p_value AS p
            FROM manifold_smoothness WHERE model = {name} AND smoothness IS NOT NULL
            ORDER BY smoothness DESC LIMIT 12""",
        "Units left out": """
            SELECT reason, count(*) AS units FROM manifold_excluded WHERE model = {name}
            GROUP BY ALL ORDER BY 2 DESC LIMIT 10""",
    },
    "population": {
        "Largest populations": """
            SELECT session_id AS session, n_units AS units, n_components AS modes,
                   explained AS "share of variance", participation_ratio AS "participation ratio",
                   dimensions_80 AS "modes for 80%", skipped_reason AS skipped
            FROM pca_sessions WHERE model = {name} ORDER BY n_units DESC, session_id LIMIT 20""",
    },
}
RIVALS = """
    SELECT model, kind, n_units, split_by, balanced_accuracy, chance, unscored_reason FROM models
    WHERE scheme = (SELECT scheme FROM models WHERE model = {name})
    ORDER BY balanced_accuracy DESC, model"""


@kept
def page(edition: Edition, name: str) -> dict[str, Any]:
    fit = edition.snapshot.fit(name)
    family, quoted = job_of(edition.snapshot, name).family, literal(name)
    sources = _sources(edition, fit, family)
    rivals = edition.read(RIVALS.format(name=quoted)).records
    tables = {
        title: edition.read(q.format(name=quoted)) for title, q in TABLES.get(family, {}).items()
    }
    score = next((rival for rival in rivals if rival["model"] == name), None)
    return {
        **state_of(edition, name),
        "simulated": any(source["modality"] == "simulation" for source in sources),
        "rivals": rivals,
        "tables": {title: rows for title, rows in tables.items() if rows},
        "figures": {key: tuple(f.get_size_inches()) for key, f in _figures(edition, name).items()},
        **methods(fit, sources, score, edition.version),
    }


def _sources(edition: Edition, fit: Output, family: str) -> list[dict[str, Any]]:
    """Describe the data behind the results. Those of a joint fit outlast their sessions."""
    if family not in UNITS:
        return []
    own = f"SELECT DISTINCT unit_id FROM {UNITS[family]} WHERE model = {literal(fit.slot.name)}"
    query = f"""
        SELECT dataset, modality, count(*) AS units, count(DISTINCT session_id) AS sessions,
               any_value(citation) AS citation
        FROM ({own}) LEFT JOIN units USING (unit_id) LEFT JOIN sessions USING (session_id)
        LEFT JOIN datasets USING (dataset) GROUP BY ALL ORDER BY ALL"""
    sources = edition.read(query).records
    if all(source["dataset"] for source in sources):
        return sources
    with suppress(LakeError, InputError):
        then = Catalog(edition.storage.root).snapshot(fit.version)
        return Edition(Database(edition.storage, then)).read(query).records
    return []  # `gc` has taken that version.


@kept
def picture(edition: Edition, name: str, figure: str) -> bytes:
    figures = _figures(edition, name)
    if figure not in figures:
        raise NotFoundError("figure", figure, figures)
    return png(figures[figure])


@kept
def _figures(edition: Edition, name: str) -> dict[str, "Figure"]:
    job = job_of(edition.snapshot, name)
    with easel():
        return dict(job.figures(edition.cursor(), name))
