"""Runs the examples on a page of the manual."""

import re
import shlex
from unittest import mock

from spikelake.cli import main
from tests.support import ROOT


def run_examples(page):
    """Run each Python block and each `spikelake` command in order, and return Python's names."""
    names = {}
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert blocks
    for language, code in blocks:
        if language == "python":
            exec(code, names)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            assert program == "spikelake"
            # The command would otherwise leave its progress display on for later tests.
            with mock.patch("spikelake.cli.terminal.show_progress"):
                try:
                    main(arguments)
                except SystemExit as stop:
                    assert not stop.code, line
    return names
