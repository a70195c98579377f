"""Compiled code, as a fresh process finds it on disk."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT

HELPER = """
from spikelake.compiled import reduction

@reduction
def total(values):
    plain = squared = 0.0
    for index in range(len(values)):
        plain += values[index]
        squared += values[index] * values[index]
    return plain + {weight} * squared
"""
CALLER = """
import numpy as np
from helper import total
from spikelake.compiled import kernel

@kernel
def doubled(values):
    return 2 * total(values)

print(doubled(np.arange(3.0)))
"""
STATISTICS = """
from spikelake.featurestore.spike_stats import interval_statistics
from tests.support import planted_session

print([values.tolist() for values in interval_statistics(planted_session(0).trains).values()])
"""


@pytest.fixture
def installed(tmp_path):
    """A package whose folder can hold no cache. Permissions would not stop root, but a file does."""
    folder = tmp_path / "package"
    folder.mkdir()
    (folder / "__pycache__").touch()
    (folder / "helper.py").write_text(HELPER.format(weight=1), encoding="utf-8")
    (folder / "caller.py").write_text(CALLER, encoding="utf-8")
    return folder


def python(*arguments, **variables):
    own = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    own |= {name: str(value) for name, value in variables.items()}
    return subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, env=own, capture_output=True, encoding="utf-8"
    )


@pytest.mark.skipif(sys.platform != "linux", reason="moves the user's cache by XDG_CACHE_HOME")
def test_a_read_only_installation_compiles_once_and_again_when_a_helper_changes(installed):
    def run(cache=installed.with_name("cache")):  # noqa: B008
        return python(installed / "caller.py", XDG_CACHE_HOME=cache, NUMBA_DEBUG_CACHE=1)

    first, second = run().stdout, run().stdout
    assert "data saved" in first
    assert "data saved" not in second
    assert first.split()[-1] == second.split()[-1] == "16.0"

    (installed / "helper.py").write_text(HELPER.format(weight=2), encoding="utf-8")
    assert run().stdout.split()[-1] == "26.0"
    assert "Set NUMBA_CACHE_DIR" in run(cache=installed / "__pycache__").stderr


def test_code_read_from_disk_rounds_as_it_did_when_it_was_compiled(tmp_path):
    first, second = (python("-c", STATISTICS, NUMBA_CACHE_DIR=tmp_path) for _ in range(2))
    assert first.returncode == 0, first.stderr
    assert first.stdout == second.stdout
