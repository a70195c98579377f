import os
import signal
import subprocess
import sys

import httpx
import pytest

import spikelake
from spikelake import SpikelakeError
from tests.support import ROOT, SHAPES, planted_trains, rows, value, write_nwb

PIPELINE = """
lake = "lake"
features = ["spike_stats", "band_power", "iei_histograms"]

[[sources]]
path = "in"
dataset = "d"

[labels.cell_class]
sql = "SELECT unit_id, extra->>'truth' AS label FROM units WHERE session_id <> 'd/m3'"

[models.logreg]
"""


def write_mouse(folder, mouse, seed):
    classes = list(SHAPES) * 2
    trains = planted_trains(seed, classes)
    write_nwb(folder / f"in/m{mouse}.nwb", trains, subject=f"m{mouse}", truth=classes)


@pytest.fixture
def pipeline(tmp_path):
    for mouse in range(4):
        write_mouse(tmp_path, mouse, mouse)
    (tmp_path / "spikelake.toml").write_text(PIPELINE)
    return tmp_path / "spikelake.toml"


def test_the_real_alm_recordings_go_to_predictions(alm):
    lake, report = alm
    query = "SELECT count(DISTINCT session_id), count(*), sum(n_spikes) FROM units"
    assert rows(lake, query) == [(35, 132, 1_091_160)]
    query = "SELECT count(*), count_if(model IS NULL), count(DISTINCT label) FROM cell_types"
    assert rows(lake, query) == [(132, 67, 2)]
    query = "SELECT count_if(held_out), count(*) FROM predictions GROUP BY model"
    assert rows(lake, query) == [(67, 132)] * 2
    assert rows(lake, "SELECT count(*), count(stop_time) FROM trials") == [(9757, 0)]
    folds_a_mouse = """
        SELECT DISTINCT count(DISTINCT fold) FROM model_units
        JOIN units USING (unit_id) JOIN sessions USING (session_id) GROUP BY model, subject_id"""
    assert rows(lake, folds_a_mouse) == [(1,)]
    for repair in ("sorted the spike times", "no stop_time"):
        assert repair in str(report)
        assert value(lake, f"SELECT count_if(notes::TEXT LIKE '%{repair}%') FROM sessions") == 35


def test_a_second_run_computes_nothing(alm):
    lake, _ = alm
    version = lake.version
    lake.run(ROOT / "examples/alm.toml")
    assert lake.version == version


def test_after_one_file_changes_only_its_session_is_redone(lake, pipeline):
    lake.run(pipeline)
    version = lake.version
    write_mouse(pipeline.parent, 3, seed=33)
    lake.run(pipeline)
    assert rows(lake, f"SELECT step, inputs FROM runs WHERE version > {version + 1}") == [
        (step, ["d/m3"]) for step in ("spike_stats", "band_power", "iei_histograms", "predict")
    ]


@pytest.mark.parametrize("origin", ['file = "labels.csv"', "sql = \"FROM 'labels.csv'\""])
def test_a_label_file_does_not_move_onto_recurated_spikes(lake, pipeline, origin, monkeypatch):
    monkeypatch.chdir(pipeline.parent)
    (pipeline.parent / "labels.csv").write_text("unit_id,label\nd/m0/7,a\nd/m1/0,b\n")
    pipeline.write_text(
        f'features = []\n[[sources]]\npath = "in"\ndataset = "d"\n[labels.k]\n{origin}'
    )
    lake.run(pipeline)
    write_nwb(
        pipeline.parent / "in/m0.nwb", [[1.0]], subject="m0"
    )  # The unit goes, and comes back.
    lake.run(pipeline)
    write_mouse(pipeline.parent, 0, seed=33)
    lake.run(pipeline)
    assert rows(lake, "SELECT label FROM labels") == [("b",)]
    assert rows(lake, "SELECT label FROM labels_set_aside") == [("a",)]


def test_a_bad_file_fails_the_run_but_not_the_rest(lake, pipeline):
    (pipeline.parent / "in/cut.nwb").write_bytes((pipeline.parent / "in/m0.nwb").read_bytes()[:999])
    with pytest.raises(SpikelakeError, match=r"1 input failed:\n.*cut.nwb: the file is truncated"):
        lake.run(pipeline)
    assert value(lake, "SELECT count(*) FROM predictions") == 32


def test_a_preview_says_what_a_run_would_do_and_why(lake, pipeline):
    def preview():
        lines = lake.run(pipeline, dry_run=True).results[:-1]
        return [line for line in lines if not line.startswith("label") and "up to date" not in line]

    assert preview()[-1] == "fit logreg: it has not been fitted"
    assert not (pipeline.parent / "lake").exists()
    lake.run(pipeline)
    assert preview() == []
    version, folder = lake.version, pipeline.parent / "in"
    write_mouse(pipeline.parent, 3, seed=33)
    write_mouse(pipeline.parent, 4, seed=44)
    pipeline.write_text(PIPELINE.replace('"band_power"', '"bursts"') + "splits = 6")
    assert preview() == [
        f"ingest d: {folder / 'm3.nwb'} has changed",
        f"ingest d: {folder / 'm4.nwb'} is new",
        "compute: bursts, 4 sessions to compute: new or replaced",
        "compute: spike_stats, bursts, iei_histograms, for the sessions above",
        "fit logreg: its settings have changed",
    ]
    assert lake.version == version


def test_a_preview_finds_what_is_new_in_an_archive(lake, shared, tmp_path):
    bucket = shared / "samples/allen-bucket"
    file = tmp_path / "p.toml"
    file.write_text(f"features = []\n[[pull]]\nsource = 'allen-2p'\nfrom = '{bucket}'")
    lake.pull("allen-2p", origin=str(bucket), where="id = 200000001")
    [line] = [line for line in lake.run(file, dry_run=True).results if line.startswith("pull")]
    assert line.split()[2:4] == ["new", "allen-2p/200000002"]


def test_a_run_with_nothing_to_do_does_not_wait_for_prefect(lake, pipeline):
    lake.run(pipeline)
    script = "import sys, spikelake; spikelake.open().run(); sys.exit('prefect' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], cwd=pipeline.parent, check=True)


def test_the_embedded_server_turns_away_the_machines_other_users():
    from spikelake.flows.prefect_server import reporting, settings

    with reporting():
        address = f"{settings.get_current_settings().api.url}/flow_runs/filter"
        assert httpx.post(address, trust_env=False).status_code == 401


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[source]]", "Did you mean 'sources'"),
        ("[[sources]]\npath = 'in'\ndatset = 'x'", "Did you mean 'dataset'"),
        ("[models.logreg]\nsplit = 3", "Did you mean 'splits'"),
        ("features = ['pst']", "Did you mean 'psth'"),
        ("[labels.x]", "either file or sql"),
        ("[[sources]]\npath = '${NO_SUCH_NAME}'", "set the environment variable NO_SUCH_NAME"),
        ("lake = ", "not valid TOML"),
    ],
)
def test_a_slip_in_the_file_is_explained_before_any_work(lake, tmp_path, text, message):
    (tmp_path / "p.toml").write_text(text)
    with pytest.raises(SpikelakeError, match=f"p.toml: .*{message}"):
        lake.run(tmp_path / "p.toml")
    assert not (tmp_path / "lake").exists()


# Runs the pipeline, and is killed just after its Nth write to the lake.
KILLER = """
import itertools, os, signal, sys
from spikelake.catalog.storage import Storage
from spikelake.cli import main

writes, write = itertools.count(1), Storage.write

def write_then_die(*arguments):
    write(*arguments)
    if next(writes) == int(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)

Storage.write = write_then_die
main(["run"])
"""


@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGKILL")
def test_a_killed_run_leaves_whole_commits_and_the_next_finishes(pipeline, tmp_path):
    lake, versions = spikelake.open(tmp_path / "lake"), []
    for writes in (20, 120):
        killed = subprocess.run([sys.executable, "-c", KILLER, str(writes)], cwd=tmp_path)
        assert killed.returncode == -signal.SIGKILL
        assert lake.tables()["size"].min() >= 0  # Opens every file of every table.
        versions.append(lake.version)
    assert versions == sorted(set(versions))
    lake.run(pipeline)
    clean = spikelake.open(tmp_path / "clean")
    clean.run(pipeline)
    for table in ("units", "spike_stats", "band_power", "predictions"):
        assert rows(lake, f"FROM {table} ORDER BY unit_id") == rows(
            clean, f"FROM {table} ORDER BY unit_id"
        )
