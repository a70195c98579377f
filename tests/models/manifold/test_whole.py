"""The manual on the synthetic Allen bucket, and a manifold of real recordings."""

import re
import runpy
import shutil
import sys

from tests.models.population.manual import run_examples
from tests.support import ROOT, rows, value


def test_the_manual_goes_from_the_sample_bucket_to_figures(lake, shared, tmp_path, monkeypatch):
    page = (ROOT / "docs/manifolds.md").read_text(encoding="utf-8")
    [pipeline] = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    layers = shared / "samples/answers/neuropixels/layer_info.csv"
    (tmp_path / "manifold.toml").write_text(
        pipeline.replace("[[pull]]", f"[[pull]]\nlayers = '{layers}'"), encoding="utf-8"
    )
    (tmp_path / "natscenes").mkdir()
    for image in sorted((shared / "data/allen-natural-scenes").glob("*.png"))[:2]:
        shutil.copyfile(image, tmp_path / "natscenes" / image.name)
    monkeypatch.setenv("ALLEN_BUCKET", str(shared / "samples/allen-bucket"))
    monkeypatch.chdir(tmp_path)
    names = run_examples("manifolds.md")

    assert set(names["units"].groupby(["area", "placed"]).groups) == {
        ("VISp", False),
        ("VISl", True),
    }
    assert value(lake, "SELECT count(*) FROM runs WHERE step = 'manifold'") == 2
    own = "WHERE model = 'manifold' AND"
    assert value(lake, f"SELECT p_value FROM manifold_smoothness {own} name = 'g_osi'") < 0.05
    tested = value(lake, f"SELECT sum(n_units) FROM manifold_layer_tests {own} measure = 'max'")
    assert tested == names["units"].query("not placed")["layer"].count() > 30
    assert lake.array("filtered_scenes", model="manifold").shape == (2, 3, 306, 306)
    stimuli = ("drifting_gratings", "static_gratings")
    assert {path.stem for path in (tmp_path / "figures").iterdir()} == {
        *("manifold", "densities", "ranks", "u-curves", "layers", "spectra", "filtered-scenes"),
        *(f"{kind}-{stimulus}" for kind in ("factors", "neighbourhoods") for stimulus in stimuli),
    }


def test_selectivity_and_rate_are_organised_in_macaque_v1(lake, shared, monkeypatch):
    monkeypatch.setenv("SPIKELAKE_LAKE", lake.path)
    monkeypatch.setattr(sys, "argv", ["macaque.py"])
    monkeypatch.syspath_prepend(ROOT / "examples")
    runpy.run_path(ROOT / "examples/macaque.py")
    lake.fit("manifold", where="session_id LIKE '%moving%'", rank=8, starts=1)
    found = "SELECT name, p_value, p_within_sessions FROM manifold_smoothness ORDER BY name"
    assert rows(lake, found) == [("g_osi", 0.001, 0.001), ("mean_rate", 0.001, 0.001)]
    listed = (
        "SELECT unit_id FROM manifold_coordinates UNION ALL SELECT unit_id FROM manifold_excluded"
    )
    assert rows(lake, f"SELECT count(*), count(DISTINCT unit_id) FROM ({listed})") == [(577, 577)]
