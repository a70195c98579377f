"""`spikelake compute`, all features, on 2,000 simulated units with 100 million spikes."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import spikelake
from benchmarks.timing import Row
from benchmarks.workload import survey_session

# The command, held to some cores, which then prints its peak memory.
COMMAND = """
import os, re, sys
from pathlib import Path
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
from spikelake.cli import main
main(["compute", "--lake", sys.argv[2]])
print(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""


def run() -> Iterator[Row | str]:
    if not hasattr(os, "sched_setaffinity"):
        yield "This group needs Linux."
        return
    with tempfile.TemporaryDirectory() as scratch:
        small, large = Path(scratch, "small"), Path(scratch, "large")
        spikelake.open(small).add(survey_session(200, 10_000_000, 9600))
        spikelake.open(large).add(survey_session(2000, 100_000_000, 9600))
        _compute(small, 2)  # Compiles the kernels, if they are new.
        (tenth, _), (one, _), (two, peak) = (
            _compute(small, 2),
            _compute(large, 1),
            _compute(large, 2),
        )
    yield Row("On two cores", "The same on one", 2, one, two, 1.7)
    yield f"\nPeak memory {peak / 1e9:.2f} GB (target 4). A tenth of the input takes {tenth:.1f} s."


def _compute(lake: Path, cores: int) -> tuple[float, int]:
    copy = shutil.copytree(lake, lake.with_name("copy"))
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", COMMAND, str(cores), copy], check=True, capture_output=True
    )
    seconds = time.perf_counter() - start
    shutil.rmtree(copy)
    return seconds, int(done.stdout.split()[-1]) * 1024
