"""From two simulated NWB files of the Allen survey's size to a table of features and cell types."""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import usual_script
from benchmarks.survey import TAGS, write_survey
from benchmarks.timing import CORES, SPIKELAKE, Cost, Row, cost, size_row

SESSIONS = 2
# `periodogram` takes nearly a second a unit, so it is timed on some and scaled.
SAMPLED = 10
RESULT = "FROM spike_stats JOIN band_power USING (unit_id) JOIN cell_types USING (unit_id)"
COMMANDS = [
    ("ingest", "files"),
    ("label", "cell_class", "--sql", TAGS),
    ("fit", "logreg"),
    ("sql", RESULT, "--output", "ours.parquet"),
]


def run() -> Iterator[Row | str]:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        write_survey(scratch / "files", range(SESSIONS))
        _ours(scratch, "unmeasured")  # Compiles the kernels, if they are new.
        steps = _ours(scratch, "lake")
        seconds, peak = sum(step.seconds for step in steps), max(step.peak_bytes for step in steps)
        script = partial(cost, sys.executable, usual_script.__file__, "files", cwd=scratch)
        tuned, mixed = script(0), script(SAMPLED)
        agreement = _compare(scratch)
        usual = tuned.seconds + SAMPLED * (mixed.seconds - tuned.seconds)
        peers = {
            f"The usual script (`periodogram` of 1 unit in {SAMPLED}, scaled)": (usual, mixed),
            "That script with a bare float32 FFT, run whole": (tuned.seconds, tuned),
        }
        for peer, (theirs, spent) in peers.items():
            yield Row("`ingest`, `label`, `fit logreg`, `sql`", peer, CORES, theirs, seconds, 10)
            yield size_row("Their peak memory", "The same", spent.peak_bytes, peak, 1)
        sizes = [_size(scratch / folder) / 1e9 for folder in ("files", "lake")]
    yield f"\nThe commands take {', '.join(f'{step.seconds:.1f}' for step in steps)} s."
    yield "The files are {:.2f} GB, and the lake {:.2f} GB.".format(*sizes)
    yield f"{agreement:.0%} of the untagged units get the script's label."


def _ours(scratch: Path, lake: str) -> list[Cost]:
    (scratch / "ours.parquet").unlink(missing_ok=True)
    return [cost(*SPIKELAKE, *command, "--lake", lake, cwd=scratch) for command in COMMANDS]


def _compare(scratch: Path) -> float:
    """Check every feature of every unit, and return the share of predictions that agree."""
    theirs = pd.read_parquet(scratch / "usual.parquet").rename(index="local/{}".format)
    ours = pd.read_parquet(scratch / "ours.parquet").set_index("unit_id").loc[theirs.index]
    for column in theirs.columns.drop(["session", "tag", "label"]):
        np.testing.assert_allclose(ours[column], theirs[column], rtol=1e-3, err_msg=column)
    return (ours["label"] == theirs["label"])[theirs["tag"] == ""].mean()


def _size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
