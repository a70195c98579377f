"""The real program, at a terminal's mercy."""

import os
import subprocess
import sys

import pytest

from tests.processes import interrupt, started, wait_until
from tests.support import COMMAND, command, planted_session, value, write_nwb

pytestmark = pytest.mark.skipif(os.name == "nt", reason="sends signals")
GOODBYE = "\nInterrupted. The lake keeps what was finished.\n"
# Sticks in a call, on whichever thread makes it, and gives an interrupt as another error.
STUCK = """
import pathlib, time

def stick(*arguments):
    try:
        pathlib.Path("stuck").touch()
        time.sleep(600)
    except KeyboardInterrupt:
        raise RuntimeError("Query interrupted")
"""
STUCK_IN_WRITING = f"""{STUCK}
from spikelake.catalog.storage import Storage
from spikelake.cli import main

Storage.write = stick
main()
"""


@pytest.fixture
def folder(lake, tmp_path):
    lake.add([planted_session(seed) for seed in range(3)])
    for mouse in (1, 2):
        write_nwb(tmp_path / f"in/m{mouse}.nwb", [[mouse, 5.0]], subject=f"m{mouse}")
    (tmp_path / "spikelake.toml").write_text("[[sources]]\npath = 'in'")
    (tmp_path / "scratch").mkdir()
    return tmp_path


def interrupted(program, folder, **variables):
    """Return what a program has said, after a Ctrl-C that must leave nothing behind."""
    with started(program, folder / "log", TMPDIR=str(folder / "scratch"), **variables) as process:
        wait_until((folder / "stuck").exists, process)
        assert interrupt(process) == 130
    assert list((folder / "scratch").glob("spikelake*")) == []
    said = process.log.read_text()
    assert said.endswith(GOODBYE) and "Traceback" not in said
    return said


@pytest.mark.parametrize("arguments", ["ingest in", "compute spike_stats", "fit pca", "run"])
def test_ctrl_c_ends_work_at_once_and_publishes_nothing(lake, folder, arguments):
    version = lake.version
    interrupted([sys.executable, "-c", STUCK_IN_WRITING, *arguments.split()], folder)
    assert lake.version == version
    lake.verify()


def test_ctrl_c_during_the_first_imports_is_as_clean(folder):
    (folder / "cyclopts.py").write_text(f"{STUCK}\nstick()")
    assert interrupted([*COMMAND, "status"], folder, PYTHONPATH=str(folder)) == GOODBYE


def test_ctrl_c_ends_the_explorer(lake, folder):
    with started([*COMMAND, "serve", "--port", "0"], folder / "log") as server:
        wait_until(lambda: "Ctrl-C" in server.log.read_text(), server)
        assert interrupt(server) == 130
    assert server.log.read_text().endswith(f"to stop.\n{GOODBYE}")


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(["sql", "FROM range(99999)"], 0), (["log"], 0), (["ingest", "in", "absent"], 1)],
)
def test_a_reader_may_stop_reading(folder, arguments, status):
    reading, writing = os.pipe()
    os.close(reading)
    result = subprocess.run(
        [*COMMAND, *arguments], cwd=folder, stdout=writing, stderr=subprocess.PIPE
    )
    os.close(writing)
    assert result.returncode == status
    assert b"pipe" not in result.stderr


def test_text_is_utf_8_on_any_terminal(folder):
    ascii_only = {**os.environ, "PYTHONIOENCODING": "ascii"}
    assert "│ µ" in command("sql", "SELECT chr(181)", cwd=folder, env=ascii_only).stdout


def test_warnings_show_while_prefect_reports(lake, folder):
    (folder / "own.py").write_text("""
import logging, spikelake

@spikelake.feature
def noisy(spike_times):
    logging.getLogger("spikelake").warning("Mind the gap.")
    return 1
""")
    (folder / "spikelake.toml").write_text("modules = ['own.py']\nfeatures = ['noisy']")
    said = command("run", cwd=folder).stderr
    assert set(said.splitlines()) == {"Computing features (3)", "Mind the gap."}
    assert value(lake, "SELECT sum(noisy) FROM noisy") == 24
