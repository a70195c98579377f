"""Runs the examples on a page of the manual, in order, in the current folder.

| A block of | Is |
|---|---|
| sh | Run in this process, a command at a time |
| python | Run, with the names of the page's earlier blocks |
| sql | Given to `spikelake sql`, and must find rows |
| text | Compared with what the block before it printed; `...` stands for any text |
| anything with `title="NAME"` | Saved as that file |
| diagram | Checked to name only parts of the package that exist |

Any other block fails the page.
"""

import doctest
import io
import os
import re
import runpy
import shlex
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

from markdown_it import MarkdownIt

import spikelake
from spikelake.cli import main
from spikelake.cli.commands import app
from tests.support import ROOT

PAGES = sorted(
    path.relative_to(ROOT).as_posix() for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
)
DEFAULT_SITE = "http://127.0.0.1:8000"
# These run until they are interrupted, so here their options are only parsed. tests/web and
# tests/flows/test_schedule.py start them.
ENDLESS = ("serve", "schedule")


def tokens(page):
    return MarkdownIt("gfm-like", {"linkify": False}).parse((ROOT / page).read_text("utf-8"))


@dataclass
class Page:
    """A page, with the stand-ins for the world outside that its examples need.

    `archive` is where every pull goes, and `site` answers in place of `spikelake serve`.
    `meanwhile` has what the reader is told to do elsewhere, under the heading that says so.
    """

    name: str
    archive: str | None = None
    site: str | None = None
    meanwhile: dict = field(default_factory=dict)
    names: dict = field(default_factory=dict)

    def run(self):
        """Run every block, and return the names that the Python blocks defined."""
        output = io.StringIO()
        for token in tokens(self.name):
            if token.type == "inline" and token.content in self.meanwhile:
                self.meanwhile.pop(token.content)()
            if token.type not in ("fence", "code_block"):
                continue
            try:
                if token.info == "text":
                    self.compare(token, output.getvalue())
                    continue
                with redirect_stdout(io.StringIO()) as output, redirect_stderr(output):
                    self._block(token.info, token.content)
            except (Exception, SystemExit) as error:
                where = f"{self.name}, line {token.map[0] + 1}"
                raise AssertionError(f"{where}, after:\n{output.getvalue()}") from error
        assert not self.meanwhile, "The page has no such heading."
        return self.names

    def compare(self, token, printed):
        leeway = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert doctest.OutputChecker().check_output(token.content, printed, leeway), token.content

    def _block(self, kind, code):
        if titled := re.fullmatch(r'\w+ title="(.+)"', kind):
            self._save(Path(titled[1]), code)
        elif kind == "sh":
            # A command may go on over several lines inside quotes.
            for line in re.findall(r'(?:"[^"]*"|[^"\n])+', code):
                self._command(*shlex.split(line, comments=True))
        elif kind == "python":
            assert ".pull(" not in code, "This would reach the real archive."
            assert self.site or DEFAULT_SITE not in code
            exec(code.replace(DEFAULT_SITE, self.site or ""), self.names)
        elif kind == "sql":
            self._command("spikelake", "sql", code)
            assert len(spikelake.open().sql(code)), "The query finds nothing."
        else:
            assert kind == "diagram", f"There is no way to check a block of {kind!r}."
            parts = re.findall(r"\w+(?:/|\.py)", code)
            assert parts
            assert [part for part in parts if not (ROOT / "spikelake" / part).exists()] == []

    def _save(self, path, text):
        if "[[pull]]" in text:
            assert self.archive
            text = text.replace("[[pull]]", f"[[pull]]\nfrom = '{self.archive}'")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")

    def _command(self, program, *arguments):
        if program == "make":
            assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text("utf-8")
        elif program == "python":
            run_script(*arguments)
        else:
            assert program == "spikelake", f"There is no way to check {program}."
            self._spikelake(list(arguments))

    def _spikelake(self, arguments):
        if arguments[0] in ENDLESS:
            app.parse_args(arguments, exit_on_error=False)
            return
        if arguments[0] == "pull":
            assert self.archive
            arguments += ["--from", self.archive]
        # Progress bars are no part of the output.
        with mock.patch("spikelake.cli.terminal.show_progress"):
            main(arguments)


def run_script(path, *arguments):
    """Run a script of this repository as `python PATH` would."""
    script = ROOT / path
    with (
        mock.patch.object(sys, "argv", [os.fspath(script), *arguments]),
        mock.patch.object(sys, "path", [os.fspath(script.parent), *sys.path]),
    ):
        runpy.run_path(script, run_name="__main__")
