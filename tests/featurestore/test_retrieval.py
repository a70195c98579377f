import shutil

import numpy as np
import pytest

from spikelake import Session, SpikelakeError
from spikelake.catalog.schema import TABLES, VIEWS
from tests.support import label_with_truth, planted_session, rows, value, visual_session


def gratings(directions):
    starts = np.arange(len(directions) * 2) * 2.0
    return {"start_time": starts, "stop_time": starts + 1, "direction": directions * 2}


@pytest.fixture
def lake(lake):
    lake.add(planted_session(1, trials=gratings([0, 90, 180])))
    lake.add(planted_session(2, trials=gratings([180, 45]), observed=[(0, 30)]))
    label_with_truth(lake, where="source_unit_id < '4'")
    lake.compute("spike_stats", "band_power", "psth", "psd", "trial_counts", "iei_histograms")
    return lake


def test_features_come_as_one_frame_by_unit_id(lake):
    frame = lake.features(["band_power", "cv2"], where="source_unit_id > '2'", labels="cell_class")
    assert frame.shape == (10, 7)
    assert frame["label"].dropna().to_dict() == {"local/day1/3": "VIP", "local/day2/3": "VIP"}
    assert frame["cv2"]["local/day2/5"] == value(
        lake, "SELECT cv2 FROM spike_stats WHERE unit_id = 'local/day2/5'"
    )
    with pytest.raises(SpikelakeError, match="Did you mean 'cv2'"):
        lake.features(["cv22"])


def test_arrays_span_sessions_lazily_with_conditions_matched_by_value(lake):
    array = lake.array("psth", where="source_unit_id IN ('0', '5')")
    assert array.chunks is not None
    assert array["unit"].values.tolist() == [
        f"local/day{day}/{unit}" for day in (1, 2) for unit in (0, 5)
    ]
    assert array["direction"].values.tolist() == [0, 45, 90, 180]
    second = lake.array("psth", "local/day2").sel(unit="local/day2/5")
    lake.add(Session("other", [[1.0]]), replace="local/day2")  # What was opened stays as it was.
    np.testing.assert_array_equal(array[3, [1, 3]], second)
    assert array[3, [0, 2]].isnull().all()


@pytest.mark.parametrize(("name", "shorter"), [("iei_histograms", 10), ("trial_counts", 4)])
def test_shorter_sessions_are_padded_as_missing(lake, name, shorter):
    array = lake.array(name)
    np.testing.assert_array_equal(array[8:, :shorter], lake.array(name, "local/day2"))
    np.testing.assert_array_equal(array[:8], lake.array(name, "local/day1"))
    assert array[8:, shorter:].isnull().all()


def test_a_spectrum_is_averaged_by_cell_type_in_sql(lake):
    found = lake.sql("""
        SELECT frequency, avg(power) AS power
        FROM (SELECT unnest(frequency) AS frequency, unnest(psd) AS power
              FROM psd JOIN cell_types USING (unit_id) WHERE label = 'PV')
        GROUP BY ALL ORDER BY ALL""")
    expected = lake.array("psd", where="source_unit_id = '1'").mean("unit")
    np.testing.assert_allclose(found.T, [expected["frequency"], expected])


def test_a_view_has_a_row_for_each_unit_and_leading_coordinate(lake):
    assert value(lake, "SELECT count(*) FROM psth") == 8 * 3 + 8 * 2
    query = "SELECT time, psth FROM psth WHERE unit_id = 'local/day1/2' AND direction = 90"
    expected = lake.array("psth", "local/day1")[2, 1]
    assert rows(lake, query) == [(expected["time"].values.tolist(), expected.values.tolist())]


def test_unobserved_values_are_null_in_sql(lake):
    name = lake.add(Session("gap", [[0.5]], trials=gratings([0]), observed=[(0, 2.5)]))
    lake.compute("trial_counts", name="halves", bin_size=0.5, where=f"session_id = '{name}'")
    assert rows(lake, "SELECT trial, halves FROM halves ORDER BY 1") == [
        (0, [0, 1]),
        (1, [0, None]),
    ]


@pytest.mark.parametrize(
    "choice",
    [
        "WHERE session_id = 'local/day1'",
        "JOIN units USING (unit_id, session_id) JOIN sessions USING (session_id) WHERE subject_id = 'mouse1'",
    ],
)
def test_a_view_reads_only_the_sessions_asked_for(lake, choice):
    shutil.rmtree(
        value(lake, "SELECT path FROM files WHERE name = 'psd' AND session_id = 'local/day2'")
    )
    assert value(lake, f"SELECT sum(len(psd)) FROM psd {choice}") == 8 * 201
    with pytest.raises(SpikelakeError, match="missing from the lake"):
        lake.sql("SELECT sum(len(psd)) FROM psd")


def test_every_column_has_a_meaning_and_describe_shows_it(lake):
    lake.add(visual_session())
    lake.compute()
    conditions = {"direction", "orientation", "frame", "is_invalid"}
    for name in lake.database().names:
        described = lake.sql(f"DESCRIBE {name}")
        unexplained = set(described["column_name"][described["meaning"].isna()]) - conditions
        assert all(column.endswith(("_frequency", "_position")) for column in unexplained), name
        if declared := (TABLES | VIEWS).get(name):
            assert described["column_name"].tolist() == list(declared.columns)
    assert lake.tables("spike_stats").set_index("column_name")["unit"]["isi_median"] == "s"
