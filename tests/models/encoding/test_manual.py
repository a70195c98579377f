"""What the manual's examples give, on the real LGN cell and a synthetic Allen session."""

import runpy
import sys

import pandas as pd
import pytest

import spikelake
from tests.models.population.manual import run_examples
from tests.support import ROOT, rows

ALLEN = "samples/allen-bucket/visual-coding-neuropixels/ecephys-cache/session_100000002"


@pytest.fixture(scope="module")
def folder(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoding")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "argv", ["lgn.py"])
        runpy.run_path(ROOT / "examples/lgn.py", run_name="__main__")
        spikelake.open().ingest(shared / ALLEN / "session_100000002.nwb", dataset="allen")
        assert run_examples("encoding.md")["model"].latency_ == pytest.approx(0.015)
    return folder


@pytest.fixture
def lake(folder):
    return spikelake.open(folder / "lake")


def test_suppression_explains_the_lgn_cell_best(lake):
    table = lake.sql("FROM encoding_scores").set_index("model")
    ln, glm, nim = (table.loc[model] for model in ("ln", "glm", "nim"))
    for score in ("bits_per_spike", "repeat_bits_per_spike", "psth_r2"):
        assert ln[score] < glm[score] < nim[score]
    assert nim.repeat_bits_per_spike > 2.25
    assert 0.0005 < nim.suppression_delay < 0.01
    assert nim.time_scale < nim.model_time_scale < glm.model_time_scale / 2
    assert ln.ks_p_value < 0.01 < glm.ks_p_value


def test_the_lgn_repeats_are_found_and_never_fitted(lake):
    frame, columns = 0.00833911056, "n_spikes, n_repeats, duration, bin_size"
    found = rows(lake, f"SELECT DISTINCT {columns} FROM encoding_scores WHERE model != 'gratings'")
    assert found == [pytest.approx((2853, 64, 14_391 * frame, frame / 8))]
    psth = lake.array("psth", model="nim").sel(source="data")
    assert float(psth.sum()) * frame / 8 * 64 == pytest.approx(16_503)


def test_every_figure_is_drawn(folder):
    drawn = {path.stem for path in (folder / "figures").glob("*.png")}
    assert drawn == {"filters", "nonlinearity", "intervals", "repeats", "comparison"}


def test_gratings_give_the_planted_tuning_and_join_to_cell_types(lake, shared):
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
