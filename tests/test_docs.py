"""The manual's examples, run in the demo's lake beside the files that they name."""

import re
import runpy
import shlex
import shutil

import pandas as pd
import pytest

import spikelake
from spikelake.cli import main
from tests.support import ROOT, command, rows, value, write_phy

# The other pages need data of their own, and run beside the tests of their subjects.
PAGES = [
    "README.md",
    *(
        f"docs/{n}.md"
        for n in ("ingest", "features", "cell-types", "lolcat", "pipeline", "lake", "operations")
    ),
]
FILES = {
    "old_spikes.csv": "neuron;time\n1;100\n1;2500,5\n2;4000",
    "corrections.csv": "unit_id,label\nsimulated/mouse1/0,Pvalb",
    "my_features.py": "import numpy, spikelake\n"
    "spikelake.feature(lambda spike_times: numpy.diff(spike_times).max(), name='longest_pause')",
}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return folder, command("demo", cwd=folder).stdout


def test_the_demo_finds_the_simulated_classes_and_says_what_to_try(demo):
    lake = spikelake.open(demo[0] / "lake")
    assert rows(lake, "SELECT modality, count(DISTINCT subject_id) FROM sessions GROUP BY 1") == [
        ("simulation", 6)
    ]
    right = "(label = (extra->>'true_class'))::INT"
    query = (
        f"SELECT avg({right}) FROM cell_types JOIN units USING (unit_id) WHERE model IS NOT NULL"
    )
    assert 0.7 < value(lake, query) < 1
    assert "simulated_units" in demo[1]
    assert "spikelake tables" in demo[1]
    assert "simulated" in (demo[0] / "spikelake-demo/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(demo, page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(demo[0] / "lake", "lake")
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    pd.DataFrame({"start_time": [0, 2000], "stop_time": [1000, 3000]}).to_excel(
        "trials.xlsx", index=False
    )
    for number, probe in enumerate("AB"):
        write_phy(
            tmp_path / f"sorted/mouse7/2026-03-14/probe{probe}", {0: range(number, 300_000, 7000)}
        )

    blocks = re.findall(
        r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.M | re.S
    )
    assert blocks
    names = {}
    for language, code in blocks:
        if language == "sh":
            capsys.readouterr()
            for line in code.splitlines():
                main(shlex.split(line, comments=True)[1:])
        elif language == "text":
            assert capsys.readouterr().out == code
        elif language == "sql":
            assert len(spikelake.open().sql(code))
        elif language == "toml":
            (tmp_path / "spikelake.toml").write_text(code)
        elif language == "python":
            exec(code, names)


def test_the_reference_page_is_current():
    page = runpy.run_path(ROOT / "docs/reference.py")["page"]()
    assert (ROOT / "docs/tables.md").read_text(encoding="utf-8") == page, "run `make docs`"
