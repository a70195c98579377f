"""A synthetic session in Allen's layout, already in memory: 60 units (AllenSDK keeps 53)."""

import subprocess
from collections.abc import Iterator
from functools import partial

from benchmarks.timing import Row, best_time, threads
from benchmarks.workload import feature_values
from parity.environment import CACHE, PYTHON, ROOT
from spikelake import Session
from spikelake.sources.format import Declared
from spikelake.sources.nwb import NWB


def run() -> Iterator[Row]:
    path = CACHE / "session_100000001/session_100000001.nwb"
    command = [PYTHON, ROOT / "parity/tuning_with_allensdk.py", path]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    session = Session(**NWB.read(path, Declared()))
    for name, peer in zip(("tuning", "receptive_fields"), printed.split()[-2:], strict=True):
        with threads(1):
            ours = best_time(partial(feature_values, name, session))
        yield Row(f"`{name}`", "AllenSDK", 1, float(peer), ours, 50)
