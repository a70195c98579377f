"""The demo: simulated recordings, and a pipeline file that takes them to cell types."""

from pathlib import Path

from spikelake.catalog.log import Catalog
from spikelake.errors import InputError, some
from spikelake.flows.stages import so_far
from spikelake.report import progress
from spikelake.sources.simulator import write_simulated_session

MICE = 6
PIPELINE = '''\
# Simulated recordings: no neuron here is real.

[[sources]]
path = "recordings"
dataset = "simulated"

[labels.cell_class]
sql = """
    SELECT unit_id, extra->>'tagged_as' AS label, 'simulated tag' AS evidence
    FROM units JOIN sessions USING (session_id)
    WHERE dataset = 'simulated' AND (extra->>'tagged_as') <> ''
"""

[models.logreg]
labels = "cell_class"
where = "dataset = 'simulated'"

[models.lolcat]
labels = "cell_class"
where = "dataset = 'simulated'"
'''
QUERY = """\
SELECT label, evidence, count(*) AS simulated_units,
       round(median(firing_rate), 1) AS rate_hz, round(median(cv2), 2) AS cv2
FROM cell_types JOIN spike_stats USING (unit_id)
WHERE scheme = 'cell_class' AND unit_id LIKE 'simulated/%'
GROUP BY ALL ORDER BY ALL"""


def prepare_demo(catalog: Catalog, folder: Path) -> Path:
    """Write whichever of the demo's files are not there, and return its pipeline file."""
    # Its labels and models would mix with a lab's own, and take the place of those of their names.
    held = {session.info["dataset"] for session in so_far(catalog).find("session")}
    if others := sorted(held - {"simulated"}):
        raise InputError(
            f"The lake at {catalog.storage} holds {some(others)}, and the demo's data are "
            "simulated. Give the demo a lake of its own: `spikelake demo --lake demo-lake`."
        )
    recordings, pipeline = folder / "recordings", folder / "demo.toml"
    recordings.mkdir(parents=True, exist_ok=True)
    paths = {mouse: recordings / f"mouse{mouse}.nwb" for mouse in range(1, MICE + 1)}
    absent = {mouse: path for mouse, path in paths.items() if not path.exists()}
    with progress("Simulating recordings", len(absent)) as advance:
        for mouse, path in absent.items():
            write_simulated_session(path, mouse)
            advance()
    if not pipeline.exists():
        pipeline.write_text(PIPELINE, encoding="utf-8")
    return pipeline
