"""Every page of the manual runs, beside the data that it speaks of.

A page without a test of its own here runs in an empty folder, so none can be left out.
"""

import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import spikelake
from spikelake import Session
from tests.archive_server import ArchiveServer
from tests.manual.runner import PAGES, Page
from tests.support import ROOT, command, planted_trains, rows, value, write_phy
from tests.web.running import serving

CACHE = "visual-coding-neuropixels/ecephys-cache"
SORT = "sorted/mouse7/2026-03-14"
STAGED = set()


def stages(*names):
    STAGED.update(names)
    return pytest.mark.parametrize("page", names, indirect=True)


@pytest.fixture
def page(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Page(request.param)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return folder, command("demo", cwd=folder).stdout


@pytest.fixture
def demo_lake(demo, tmp_path):
    shutil.copytree(demo[0], tmp_path, dirs_exist_ok=True)
    return spikelake.open(tmp_path / "lake")


@pytest.fixture
def bucket(shared, page):
    """The synthetic Allen bucket, on loopback, for the page to pull from."""
    with ArchiveServer(shared / "samples/allen-bucket") as server:
        layers = shared / "samples/answers/neuropixels/layer_info.csv"
        server.replaced[f"{CACHE}/layer_info.csv"] = layers
        page.archive = server.url
        yield server


@pytest.fixture
def sort(tmp_path):
    """Two simulated probes whose cluster ids repeat. A curator has seen two clusters of one."""
    for seed, probe in enumerate(("probeA", "probeB")):
        trains = planted_trains(seed, ["PV", "SST", "E"][: 3 - seed])
        write_phy(
            tmp_path / SORT / probe,
            {cluster: np.round(train * 30_000) for cluster, train in enumerate(trains)},
            KSLabel="cluster_id\tKSLabel\n0\tgood\n1\tmua" + "\n2\tgood" * (not seed),
            **({} if seed else {"group": "cluster_id\tgroup\n1\tgood\n2\tnoise"}),
        )
    return tmp_path / SORT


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


@stages(
    "README.md",
    "docs/tutorial.md",
    "docs/cookbook.md",
    "docs/how-to/features.md",
    "docs/how-to/operations.md",
)
def test_in_the_demos_lake(page, demo_lake):
    page.run()


@stages("docs/how-to/recordings.md")
def test_recordings(page, sort, lake):
    assert page.run()["group"].rates[0] == 1.5
    assert lake.session("old/old_spikes")["1"].tolist() == [0.1, 2.5005]


@stages("docs/how-to/archives.md")
def test_archives(page, bucket, shared):
    shutil.copytree(shared / "data/sonata-examples/300_intfire", "simulation")
    page.run()


@stages("docs/how-to/cell-types.md")
def test_cell_types(page, demo_lake, sort, shared, tmp_path):
    def add_recordings():
        demo_lake.ingest(shared / "samples/allen-bucket" / CACHE, dataset="allen-neuropixels")
        demo_lake.ingest("sorted", dataset="mine", pattern="{subject}/{session}")

    page.meanwhile["Label your own units"] = add_recordings
    page.run()
    assert len(pd.read_table(sort / "probeA/cluster_interneurons.tsv")) == 3
    assert (tmp_path / "results/summary.csv").exists()
    assert (tmp_path / "explained/attention.csv").exists()


@stages("docs/how-to/pipeline.md")
def test_pipeline(page, bucket, sort, lake):
    def merge_clusters():
        path = sort / "probeA/spike_clusters.npy"
        np.save(path, np.where(np.load(path) > 0, 3, 0).astype(np.int32))

    page.meanwhile["Re-curate a session"] = merge_clusters
    page.run()
    assert rows(lake, "SELECT label FROM labels WHERE unit_id LIKE 'mine/%'") == [("SST",)]
    assert value(lake, "SELECT count(*) FROM units ANTI JOIN longest_pause USING (unit_id)") == 0


@stages("docs/how-to/sharing.md")
def test_sharing(page, demo_lake, tmp_path):
    with serving(demo_lake) as client:
        page.site = str(client.base_url)
        names = page.run()
    assert len(pd.read_csv("rates.csv")) == 480
    assert len(names["statistics"]) == names["spikes"].sizes["unit"] == 80
    assert "data:image/png" in (tmp_path / "logreg.html").read_text(encoding="utf-8")


@stages("docs/how-to/pca.md")
def test_pca(page, lake, tmp_path):
    # Half of the units fire early in left trials, and half in right ones.
    rng, onsets = np.random.default_rng(0), np.arange(20.0)
    evoked = [
        rng.choice(onsets[unit % 2 :: 2], 300) + rng.normal(0.3, 0.05, 300) for unit in range(8)
    ]
    session = Session(
        "day0",
        [np.sort(np.r_[rng.uniform(0, 20, 100), own]) for own in evoked],
        units={"area": ["ALM"] * 8},
        trials={"start_time": onsets, "stop_time": onsets + 1, "side": ["left", "right"] * 10},
        observed=[(0, 20)],
    )
    lake.add(session, dataset="lab")
    assert page.run()["paths"].sizes == {"condition": 2, "time": 100, "component": 8}
    assert (tmp_path / "figures/pca-lab_day0-scree.png").exists()


@stages("docs/how-to/manifolds.md")
def test_manifolds(page, bucket, lake, shared, tmp_path):
    (tmp_path / "natscenes").mkdir()
    for image in sorted((shared / "data/allen-natural-scenes").glob("*.png"))[:2]:
        shutil.copyfile(image, tmp_path / "natscenes" / image.name)
    mapped = page.run()["units"]

    own = "WHERE model = 'manifold'"
    placed = (
        f"SELECT DISTINCT area, placed FROM manifold_coordinates JOIN units USING (unit_id) {own}"
    )
    assert set(rows(lake, placed)) == {("VISp", False), ("VISl", True)}
    assert value(lake, "SELECT count(*) FROM runs WHERE step = 'manifold'") == 2
    assert value(lake, f"SELECT p_value FROM manifold_smoothness {own} AND name = 'g_osi'") < 0.05
    tested = value(lake, f"SELECT sum(n_units) FROM manifold_layer_tests {own} AND measure = 'max'")
    assert tested == mapped["layer"].count() > 30
    assert mapped["trough_to_peak"].notna().all()
    assert lake.array("filtered_scenes", model="manifold").shape == (2, 3, 306, 306)
    stimuli = ("drifting_gratings", "static_gratings")
    assert {path.stem.removeprefix("manifold-") for path in (tmp_path / "figures").iterdir()} == {
        *("manifold", "densities", "ranks", "u-curves", "layers", "spectra", "filtered-scenes"),
        *(f"{kind}-{stimulus}" for kind in ("factors", "neighbourhoods") for stimulus in stimuli),
    }


@stages("docs/how-to/encoding.md")
def test_encoding_models(page, lake, shared, tmp_path):
    shutil.copytree(shared / "data/lgn-butts", "lgn-data")
    lake.ingest(shared / "samples/allen-bucket" / CACHE / "session_100000002", dataset="allen")
    page.run()

    drawn = {path.stem.removeprefix("nim-") for path in (tmp_path / "figures").glob("*.png")}
    assert drawn == {"filters", "nonlinearity", "intervals", "repeats", "comparison"}
    assert_suppression_explains_the_lgn_cell_best(lake)
    assert_the_lgn_repeats_are_found_and_never_fitted(lake)
    assert_gratings_give_the_planted_tuning(lake, shared)


def assert_suppression_explains_the_lgn_cell_best(lake):
    table = lake.sql("FROM encoding_scores").set_index("model")
    ln, glm, nim = (table.loc[model] for model in ("ln", "glm", "nim"))
    for score in ("bits_per_spike", "repeat_bits_per_spike", "psth_r2"):
        assert ln[score] < glm[score] < nim[score]
    assert nim.repeat_bits_per_spike > 2.25
    assert 0.0005 < nim.suppression_delay < 0.01
    assert nim.time_scale < nim.model_time_scale < glm.model_time_scale / 2
    assert ln.ks_p_value < 0.01 < glm.ks_p_value


def assert_the_lgn_repeats_are_found_and_never_fitted(lake):
    frame, columns = 0.00833911056, "n_spikes, n_repeats, duration, bin_size"
    found = rows(lake, f"SELECT DISTINCT {columns} FROM encoding_scores WHERE model != 'gratings'")
    assert found == [pytest.approx((2853, 64, 14_391 * frame, frame / 8))]
    psth = lake.array("psth", model="nim").sel(source="data")
    assert float(psth.sum()) * frame / 8 * 64 == pytest.approx(16_503)


def assert_gratings_give_the_planted_tuning(lake, shared):
    truth = pd.read_csv(shared / "samples/answers/neuropixels/truth_units.csv.gz")
    truth.index = "allen/" + truth["session_id"].astype(str) + "/" + truth["unit_id"].astype(str)
    table = (
        lake.sql("FROM encoding_scores WHERE model = 'gratings'").set_index("unit_id").join(truth)
    )
    assert len(table) == 30
    assert table["bits_per_spike"][table["visual"]].min() > 0.1
    assert table["bits_per_spike"][~table["visual"]].median() < 0.02
    assert lake.array("filter_running_speed", model="gratings").notnull().all()

    summed = (
        lake.array("filter", model="gratings").sum("lag").to_pandas().filter(like="orientation=")
    )
    tuned = table[table["kappa"] >= 1]
    preferred = summed.loc[tuned.index].idxmax(axis=1).str.removeprefix("orientation=")
    assert preferred.astype(float).tolist() == tuned["pref_dir"].tolist() != []
    joined = "encoding_scores JOIN cell_types USING (unit_id)"
    assert rows(lake, f"SELECT label, count(bits_per_spike) FROM {joined} GROUP BY ALL") == [
        ("SST", 4)
    ]


@stages("CONTRIBUTING.md")
def test_a_source_a_feature_and_a_model_take_one_file_each(page, tmp_path):
    # Another process, so that it imports this copy of the package, to which the page adds files.
    shutil.copytree(ROOT / "spikelake", tmp_path / "spikelake")
    script = f"from tests.manual.runner import Page; Page({page.name!r}).run()"
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@pytest.mark.parametrize("page", sorted(set(PAGES) - STAGED), indirect=True)
def test_in_an_empty_folder(page):
    page.run()


@pytest.mark.parametrize(
    "text",
    [
        "```python\nprint(1)\n```\n```text\n2\n```",
        "```sh\nspikelake ingest absent.nwb\n```",
        "```sh\nspikelake serve --prot 1\n```",
        "```sh\nrsync a b\n```",
        "```\nspikelake tables\n```",
        "    spikelake tables",
    ],
)
def test_a_block_that_is_wrong_or_cannot_be_checked_fails_its_page(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.md").write_text(text, encoding="utf-8")
    with pytest.raises(AssertionError, match=r"page\.md, line"):
        Page(tmp_path / "page.md").run()
