"""A population fit's figures, drawn from what it stored."""

from collections.abc import Iterator
from functools import partial

from matplotlib.figure import Figure

from spikelake.catalog.sql import Database
from spikelake.catalog.views import literal
from spikelake.featurestore.retrieval import open_model_array
from spikelake.models.population.plan import FAMILY
from spikelake.plots import population as plots
from spikelake.plots.style import file_stems, titled

MOST_SESSIONS = 4
DRAWN_SAMPLES = 5000


def draw(database: Database, name: str) -> Iterator[tuple[str, Figure]]:
    """Draw the sessions with the most units."""
    snapshot = database.snapshot
    sessions = database.rows(f"""
        SELECT session_id, modality FROM pca_sessions JOIN sessions USING (session_id)
        WHERE model = {literal(name)} AND skipped_reason IS NULL
        ORDER BY pca_sessions.n_units DESC, session_id LIMIT {MOST_SESSIONS}""")
    stored = {own.slot.session_id: own.arrays for own in snapshot.find(FAMILY, name)}
    stems = file_stems([session_id for session_id, _ in sessions])
    for (session_id, modality), stem in zip(sessions, stems, strict=True):
        array = partial(open_model_array, database.storage, snapshot, name, session_id=session_id)
        new = partial(titled, session_id, simulated=modality == "simulation")
        own = f"WHERE model = {literal(name)} AND session_id = {literal(session_id)}"

        figure = new(6, 4)
        shares = database.frame(f"SELECT explained FROM pca_variance {own} ORDER BY component")
        plots.scree(shares["explained"].to_numpy(), ax=figure.subplots())
        yield f"{stem}-scree", figure

        scores = array("trajectories").isel(time=slice(DRAWN_SAMPLES))
        figure = new(15, 4.5)
        plots.time_courses(scores, ax=figure.add_subplot(1, 3, 1))
        for axes in plots.projections(figure, scores.sizes["component"], first=2, of=3):
            plots.trajectory(scores, ax=axes)
        yield f"{stem}-trajectory", figure

        if "reconstruction" in stored[session_id]:
            figure = new(11, 4.5)
            plots.reconstruction(array("activity"), array("reconstruction"), figure=figure)
            yield f"{stem}-reconstruction", figure
        if "condition_trajectories" in stored[session_id]:
            means, figure = array("condition_trajectories"), new(11, 4.5)
            for axes in plots.projections(figure, means.sizes["component"], first=1, of=2):
                plots.condition_trajectories(means, ax=axes)
            yield f"{stem}-conditions", figure
        if "tensor_units" in stored[session_id]:
            factors = [array(f"tensor_{part}") for part in ("units", "trials", "times")]
            figure = new(10, 1 + 1.3 * factors[0].sizes["component"])
            plots.tensor_factors(*factors, figure=figure)
            yield f"{stem}-tensor", figure
