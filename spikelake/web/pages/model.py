"""A fitted model: its scores beside those of its rivals, its figures and its methods."""

from typing import TYPE_CHECKING, Any

from spikelake.catalog.views import literal
from spikelake.errors import NotFoundError
from spikelake.models.jobs import job_of
from spikelake.web.edition import Edition, kept, side_by_side
from spikelake.web.pages.methods import methods, sources
from spikelake.web.pages.overview import state_of
from spikelake.web.rendering import easel, png

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# For each family, the tables of its page.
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
    state, results = side_by_side(lambda: state_of(edition, name), lambda: _results(edition, name))
    return state | results


def _results(edition: Edition, name: str) -> dict[str, Any]:
    queries, quoted = TABLES.get(job_of(edition.snapshot, name).family, {}), literal(name)
    rivals = edition.read(RIVALS.format(name=quoted)).records
    tables = {title: edition.read(query.format(name=quoted)) for title, query in queries.items()}
    score = next((rival for rival in rivals if rival["model"] == name), None)
    return {
        "rivals": rivals,
        "tables": {title: rows for title, rows in tables.items() if rows},
        "figures": {key: tuple(f.get_size_inches()) for key, f in _figures(edition, name).items()},
        **methods(edition.snapshot.fit(name), sources(edition, name), score, edition.version),
    }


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
