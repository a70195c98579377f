from contextlib import nullcontext

import pytest

from spikelake.cli import main


@pytest.fixture
def run(capsys):
    """Run a command on a lake, and return what it printed."""

    def run(lake, *arguments, fails=False):
        with pytest.raises(SystemExit) if fails else nullcontext():
            main([*map(str, arguments), "--lake", lake.path])
        return "".join(capsys.readouterr())

    return run
