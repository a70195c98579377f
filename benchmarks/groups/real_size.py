"""`spikelake compute`, all features, on 2,000 simulated units with 100 million spikes."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import spikelake
from benchmarks.timing import SPIKELAKE, Cost, Row, cost
from benchmarks.workload import survey_session


def run() -> Iterator[Row | str]:
    with tempfile.TemporaryDirectory() as scratch:
        small, large = Path(scratch, "small"), Path(scratch, "large")
        spikelake.open(small).add(survey_session(200, 10_000_000, 9600))
        spikelake.open(large).add(survey_session(2000, 100_000_000, 9600))
        _compute(small, 2)  # Compiles the kernels, if they are new.
        tenth, one, two = _compute(small, 2), _compute(large, 1), _compute(large, 2)
    yield Row("On two cores", "The same on one", 2, one.seconds, two.seconds, 1.7)
    yield f"\nPeak memory {two.peak_bytes / 1e9:.2f} GB (target 4)."
    yield f"A tenth of the input takes {tenth.seconds:.1f} s."


def _compute(lake: Path, cores: int) -> Cost:
    copy = shutil.copytree(lake, lake.with_name("copy"))
    spent = cost(*SPIKELAKE, "compute", "--lake", copy, cores=cores)
    shutil.rmtree(copy)
    return spent
