import dataclasses
import gc
import weakref

import pytest

from spikelake import Session, SpikelakeError
from spikelake.featurestore.feature import FEATURES
from spikelake.steps import execution
from tests.support import planted_session, rows, value, visual_session, write_nwb

TRIALS = {"start_time": [0, 10], "stop_time": [1, 11]}


@pytest.fixture
def lake(lake):
    for seed in (1, 2):
        lake.add(planted_session(seed, trials=TRIALS))
    return lake


def stale(lake):
    return lake.status().query("stale")["name"].tolist()


def test_only_what_is_stale_is_computed(lake):
    lake.compute()
    version = lake.version
    lake.compute()
    assert (lake.version, stale(lake)) == (version, [])
    new = lake.add(planted_session(3))
    assert "spike_stats" in stale(lake)
    lake.compute()
    assert rows(lake, f"SELECT DISTINCT inputs FROM runs WHERE version > {version}") == [([new],)]


def test_a_new_version_of_a_feature_makes_it_stale(lake, monkeypatch):
    lake.compute()
    monkeypatch.setitem(FEATURES, "psth", dataclasses.replace(FEATURES["psth"], version=99))
    assert stale(lake) == ["psth"]
    assert lake.compute("psth").results == ["psth: computed for 2 sessions"]


def test_where_picks_whole_sessions(lake):
    lake.compute("spike_stats", where="subject_id = 'mouse2' AND source_unit_id = '0' -- one")
    assert value(lake, "SELECT count(*) FROM spike_stats WHERE unit_id LIKE 'local/day2/%'") == 8
    assert value(lake, "SELECT count(*) FROM spike_stats") == 8


def test_other_parameters_of_a_table_need_their_own_name(lake):
    with pytest.raises(SpikelakeError, match="--as"):
        lake.compute("spike_stats", refractory_period=0)
    lake.compute("spike_stats", name="plain", refractory_period=0)
    lake.add(planted_session(3))
    lake.compute()
    joined = "plain JOIN spike_stats AS usual USING (unit_id)"
    assert (
        value(lake, f"SELECT count_if(plain.lvr = plain.lv AND usual.lvr > usual.lv) FROM {joined}")
        == 24
    )


def test_one_name_never_mixes_parameters(lake):
    lake.compute("psth")
    with pytest.raises(SpikelakeError, match="other parameters for local/day2"):
        lake.compute("psth", bin_size=0.5, where="subject_id = 'mouse1'")
    lake.compute("psth", bin_size=0.5)
    lake.compute()
    assert lake.array("psth", "local/day2").sizes["time"] == 2


@pytest.mark.parametrize(
    ("feature", "options", "message"),
    [
        ("spikestats", {}, "Did you mean 'spike_stats'"),
        ("psth", {"binsize": 1}, "Did you mean 'bin_size'"),
        ("psth", {"bin_size": -1}, "greater than 0"),
        ("psth", {"bin_size": 1e-9}, "past the limit"),
        ("psth", {"start": 1, "stop": 0}, "after start"),
        ("psth", {"name": "../x"}, "cannot name a table"),
        ("psth", {"name": "units"}, "own tables"),
        ("psth", {"where": "are = 1"}, "Cannot choose units"),
        ("psth", {"where": "true); SELECT (1"}, "Cannot choose units"),
        ("psth", {"where": "false"}, "No unit meets"),
    ],
)
def test_mistakes_are_explained_and_write_nothing(lake, feature, options, message):
    with pytest.raises(SpikelakeError, match=message):
        lake.compute(feature, **options)
    assert lake.version == 2


def test_a_slip_in_a_setting_retires_nothing(lake):
    lake.compute("psth")
    with pytest.raises(SpikelakeError, match="psth is as it was"):
        lake.compute("psth", by="sied")
    assert lake.array("psth", "local/day1").sizes["time"] == 100


def test_no_session_stays_in_memory_while_the_next_is_read(lake, tmp_path, monkeypatch):
    monkeypatch.setattr(execution, "BATCH_SPIKES", 1)
    lake.add([visual_session(seed=seed) for seed in range(3)])
    for day in range(1, 4):
        write_nwb(tmp_path / f"files/{day}.nwb", [[0.5, day], [0.7]], day=day)
    made, alive, make = [], [], Session.__init__

    def watched(session, *arguments, **options):
        alive.append(sum(spikes() is not None for spikes in made))
        make(session, *arguments, **options)
        base = session.spike_times.base
        made.append(weakref.ref(session.spike_times if base is None else base))

    monkeypatch.setattr(Session, "__init__", watched)
    gc.disable()  # It may not come round for dozens of sessions.
    try:
        lake.ingest(tmp_path / "files")
        lake.compute("spike_stats", "psth", "tuning", "waveforms", "population_coupling")
    finally:
        gc.enable()
    assert alive == [0] * 11


def test_a_mistyped_setting_claims_no_name(lake):
    with pytest.raises(SpikelakeError, match=r"suit no session.*it has trials"):
        lake.compute("psth", name="own", stimulus="trails")
    lake.compute("psth", name="own", stimulus="trials", where="subject_id = 'mouse1'")
    assert lake.array("own", "local/day1").sizes["unit"] == 8
