import os

import neo
import numpy as np
import pytest
from elephant import statistics

import spikelake
from spikelake import Session, SpikelakeError
from spikelake.featurestore.feature import FEATURES
from spikelake.featurestore.user_features import load_modules
from tests.support import command, planted_session, rows, value

MODULE = """
import numpy as np
import spikelake

SCALE = {scale}

def scaled(number):
    return SCALE * number  # {remark}

@spikelake.feature
def longest(spike_times, floor={floor}):
    return scaled(max(floor, np.diff(spike_times).max()))
"""


@pytest.fixture
def lake(lake):
    lake.add(Session("s", [[0, 0.004, 1, 3], [0.5, 2, 9]], observed=[(0, 4)]))
    return lake


def test_a_function_becomes_a_cached_table(lake):
    @spikelake.feature
    def burst_fraction(spike_times, max_interval=0.006):
        """The share of short intervals."""
        return np.mean(np.diff(spike_times) < max_interval)

    lake.compute("burst_fraction")
    assert rows(
        lake, "SELECT burst_fraction.burst_fraction FROM burst_fraction ORDER BY unit_id"
    ) == [(1 / 3,), (0,)]
    assert "up to date" in lake.compute("burst_fraction").results[0]
    assert "The share of short intervals." in lake.tables()["description"].tolist()
    lake.compute("burst_fraction", name="loose", max_interval="2.5")
    assert lake.features("loose")["burst_fraction"].tolist() == [1, 1]
    assert burst_fraction(np.array([0, 1])) == 0


def test_several_columns_and_arrays(lake):
    @spikelake.feature
    def summary(spike_times, observed_time):
        if len(spike_times) > 2:
            return {
                "rate": len(spike_times) / observed_time,
                "kind": "busy",
                "odd one": np.nan,
                "on": True,
            }

    @spikelake.feature
    def halves(spike_times):
        return np.histogram(spike_times, [0, 2, 4])[0]

    lake.compute("summary", "halves")
    assert rows(lake, 'FROM "summary" ORDER BY 1') == [
        ("local/s/0", 1, "busy", None, True),
        ("local/s/1", *[None] * 4),
    ]
    assert lake.array("halves", "local/s").values.tolist() == [[3, 1], [1, 1]]
    assert rows(lake, "SELECT h.halves FROM halves h ORDER BY unit_id") == [([3, 1],), ([1, 1],)]


def test_an_elephant_function_is_a_feature_in_one_line(lake):
    lake.add(planted_session(0))
    spikelake.feature(lambda spike_train: statistics.mean_firing_rate(spike_train), name="theirs")

    @spikelake.feature
    def variation(train: neo.SpikeTrain):
        return statistics.lv(statistics.isi(train))

    lake.compute("theirs", "variation", "spike_stats", where="subject_id = 'mouse0'")
    table = lake.features(
        ["theirs", "variation", "firing_rate", "lv"], where="subject_id = 'mouse0'"
    )
    np.testing.assert_allclose(table[["theirs", "variation"]], table[["firing_rate", "lv"]])


def test_a_failure_names_the_unit_and_spares_the_other_features(lake):
    spikelake.feature(lambda spike_times: spike_times[2], name="third")
    with pytest.raises(SpikelakeError, match="third of local/s: unit 1: IndexError"):
        lake.compute("third", "spike_stats")
    assert value(lake, "SELECT count(*) FROM spike_stats") == 2
    spikelake.feature(lambda spike_times: spike_times, name="ragged")
    with pytest.raises(SpikelakeError, match=r"unit 1 gave an array of shape \(2,\)"):
        lake.compute("ragged")


def test_mistaken_definitions_are_explained():
    with pytest.raises(SpikelakeError, match="cannot take 'spikes'"):
        spikelake.feature(lambda spikes: 0, name="x")
    with pytest.raises(SpikelakeError, match="built-in"):
        spikelake.feature(lambda spike_times: 0, name="psth")
    assert "x" not in FEATURES


def test_a_pipelines_module_is_stale_when_its_code_or_parameters_change(lake, tmp_path):
    (tmp_path / "spikelake.toml").write_text('modules = ["mine.py"]\nfeatures = ["longest"]')

    def run(**parts):
        (tmp_path / "mine.py").write_text(
            MODULE.format(**{"scale": 1, "floor": 0, "remark": "", **parts})
        )
        lake.run(tmp_path / "spikelake.toml")
        return lake.version, lake.features("longest")["longest"].tolist()

    assert run() == run(remark="a comment") == (2, [2, 1.5])
    assert run(scale=10) == (3, [20, 15])
    assert run(scale=10, floor=1.75) == (4, [20, 17.5])
    # Another process must agree on the code's hash.
    assert command("compute", "longest", cwd=tmp_path).stdout == "longest: 1 session up to date\n"


def test_a_users_feature_runs_on_the_clusters_workers(lake, cluster, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import os, spikelake\nspikelake.feature(lambda spike_times: os.getpid(), name='process')"
    )
    load_modules([tmp_path / "mine.py"])
    lake.compute("process", scheduler=cluster)
    assert value(lake, "SELECT min(p.process) FROM process p") not in (None, os.getpid())


def test_objects_wrappers_and_imports_count_as_code_but_a_functions_own_cache_does_not(
    lake, tmp_path
):
    def computed(threshold=1, factor=1, deep=1):
        (tmp_path / "deep_helper.py").write_text(f"DEEP = {deep}")
        (tmp_path / "near_helper.py").write_text("import deep_helper")
        (tmp_path / "mine.py").write_text(f"""
import functools, types, spikelake
CONFIG, CALLS = types.SimpleNamespace(threshold={threshold}), []

def scaled(function):
    return functools.wraps(function)(lambda **inputs: {factor} * function(**inputs))

@spikelake.feature
@scaled
def above(spike_times, band=(0, 9)):
    import near_helper
    CALLS.append(1)
    return (spike_times > CONFIG.threshold + band[0]).sum()
""")
        load_modules([tmp_path / "mine.py"])
        first, second = (lake.compute("above").results[0] for _ in range(2))
        assert "up to date" in second
        return "computed" in first

    changes = [
        {},
        {},
        {"threshold": 2},
        {"threshold": 2, "factor": 3},
        {"threshold": 2, "factor": 3, "deep": 44},
    ]
    assert [computed(**change) for change in changes] == [True, False, True, True, True]
    lake.compute("above", name="higher", band="0.5,9")
    assert lake.features("higher")["above"].tolist() == [3, 0]
