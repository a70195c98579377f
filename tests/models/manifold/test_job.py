import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import spikelake
from spikelake import Session
from spikelake.errors import InputError
from tests.models.manifold.simulated import observatory_session
from tests.support import rows, value

QUICK = {"rank": (5, 6), "starts": 2, "shuffles": 199, "permutations": 1000}
COORDINATES = "dc0, dc1, dc2, dc3, dc4, dc5"


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """Two simulated mice and their manifold. Do not write to it."""
    lake = spikelake.open(tmp_path_factory.mktemp("manifold") / "lake")
    for seed in range(2):
        lake.add(observatory_session(seed, 64, unresponsive=4), dataset="sim")
    lake.fit("manifold", **QUICK)
    return lake


@pytest.fixture
def copy(fitted, tmp_path):
    return spikelake.open(shutil.copytree(fitted.path, tmp_path / "lake"))


def stale(lake):
    return lake.status().query("kind == 'model'")["stale"].item()


def test_every_unit_is_mapped_or_has_a_reason(fitted):
    listed = rows(
        fitted,
        """SELECT source_unit_id::INT >= 60, dc5 IS NOT NULL, reason, count(*) FROM units
        LEFT JOIN manifold_coordinates USING (unit_id) LEFT JOIN manifold_excluded USING (unit_id)
        GROUP BY ALL ORDER BY ALL""",
    )
    reason = "it does not respond to drifting_gratings"
    assert listed == [(False, True, None, 120), (True, False, reason, 8)]


def test_the_tensors_are_the_papers(fitted):
    tensors = rows(
        fitted,
        """SELECT stimulus, rank, n_directions, frequencies, len(times), times[1]
        FROM manifold_tensors ORDER BY stimulus""",
    )
    assert tensors == [
        ("drifting_gratings", 5, 8, [1, 2, 4, 8, 15], 225, -0.245),
        ("static_gratings", 6, 6, [0.02, 0.04, 0.08, 0.16, 0.32], 70, -0.0475),
    ]
    assert rows(fitted, "SELECT DISTINCT len(encoding) FROM manifold_coordinates") == [(11,)]


def test_planted_tuning_is_organised_and_unrelated_columns_are_not(fitted):
    p_values = dict(rows(fitted, "SELECT name, p_value FROM manifold_smoothness"))
    assert p_values["g_osi"] == p_values["pref_spatial_frequency"] == 1 / 200
    assert p_values["area"] > 0.05


def test_the_planted_u_shape_and_layer_effect_are_found_where_they_are(fitted):
    found = dict(
        rows(
            fitted,
            "SELECT area, greatest(p_value, p_ratios) FROM manifold_u_shape WHERE measure = 'mean'",
        )
    )
    assert found["VISp"] < 0.01 and found["VISl"] > 0.05
    layers = fitted.sql("FROM manifold_layer_tests WHERE measure = 'mean' ORDER BY mean_ratio DESC")
    assert layers.iloc[0][["area", "layer", "significant"]].tolist() == ["VISp", "2/3", True]
    assert not layers.query("area == 'VISl'")["significant"].any()


def test_new_columns_and_groups_redo_only_the_statistics(copy):
    files = "SELECT path FROM files WHERE name = 'manifold_coordinates' ORDER BY path"
    before, version = rows(copy, files), copy.version
    assert copy.fit("manifold", **QUICK).results == ["manifold: fit up to date"]
    assert copy.version == version and not stale(copy)

    asked = {
        "columns": "(extra->>'sharpness')::DOUBLE AS truth",
        "groups": "layer IN ('5', '6') deep",
    }
    copy.fit("manifold", **QUICK, **asked)
    assert rows(copy, files) == before and not stale(copy)
    assert value(copy, "SELECT p_value FROM manifold_smoothness WHERE name = 'truth'") == 1 / 200
    by_sql = """
        WITH near AS (
            SELECT unit_id AS centre, neighbour_id AS unit_id FROM manifold_edges
            UNION ALL SELECT neighbour_id, unit_id FROM manifold_edges
            UNION ALL SELECT unit_id, unit_id FROM manifold_coordinates)
        SELECT avg((layer IN ('5', '6'))::INT) FROM near JOIN units USING (unit_id)
        GROUP BY centre ORDER BY centre"""
    stored = "SELECT density FROM manifold_density WHERE name = 'deep' ORDER BY unit_id"
    np.testing.assert_allclose(rows(copy, stored), rows(copy, by_sql))

    copy.label("cell_class", sql="SELECT unit_id, if(layer = '4', 'PV', 'E') AS label FROM units")
    assert stale(copy)
    copy.fit("manifold", **QUICK, **asked)
    assert value(copy, "SELECT n_units FROM manifold_smoothness WHERE name = 'cell_class'") == 120
    assert rows(copy, files) == before


def test_predict_puts_a_unit_recorded_again_beside_itself(copy):
    # The same units and trials, but one spike less, so that it is another recording.
    first = observatory_session(0, 64, unresponsive=4)
    trains = [first[unit][1:] for unit in range(64)]
    copy.add(Session("again", trains, trials=first.trials, observed=first.observed), dataset="new")
    assert stale(copy)
    assert "placed 1 unit" in copy.predict("manifold", where="source_unit_id = '7'").results[-1]
    assert "placed 59 units" in copy.predict("manifold").results[-1]
    assert "already" in copy.predict("manifold").results[-1]

    def points(session):
        return copy.sql(f"""SELECT {COORDINATES} FROM manifold_coordinates
            WHERE unit_id LIKE '{session}/%' ORDER BY unit_id""").to_numpy()

    distances = np.linalg.norm(points("new/again")[:, None] - points("sim/mouse0"), axis=2)
    assert np.mean(distances.argmin(axis=1) == np.arange(60)) > 0.95
    assert value(copy, "SELECT count(*) FROM manifold_coordinates WHERE placed") == 60


def test_rows_about_units_retire_with_their_session(copy):
    copy.add(observatory_session(5, 8), dataset="sim", replace="sim/mouse1")
    assert value(copy, "SELECT count(*) FROM manifold_coordinates") == 60 and stale(copy)
    for table in ("edges", "density", "smoothness"):
        assert value(copy, f"SELECT count(*) FROM manifold_{table}") == 0
    assert value(copy, "SELECT count(*) FROM manifold_factors") == 11
    copy.predict("manifold")
    assert value(copy, "SELECT count(*) FROM manifold_coordinates WHERE placed") == 8


def test_each_area_has_a_manifold_and_the_joint_one_has_equal_samples(copy):
    by = "CASE WHEN source_unit_id = '0' THEN 'it''s rare' WHEN source_unit_id <> '2' THEN area END"
    copy.fit("manifold", name="areas", by=by, sample=25, **QUICK)
    counts = rows(
        copy,
        """SELECT manifold, area, count(*) FROM manifold_coordinates JOIN units USING (unit_id)
        WHERE model = 'areas' GROUP BY ALL ORDER BY ALL""",
    )
    assert counts == [
        ("VISl", "VISl", 60),
        ("VISp", "VISp", 56),
        ("all", "VISl", 25),
        ("all", "VISp", 25),
    ]
    reasons = "SELECT count(*) FROM manifold_excluded WHERE model = 'areas' AND reason LIKE "
    assert [value(copy, f"{reasons}'%{end}'") for end in ("NULL", "units", "sample")] == [2, 2, 66]
    assert value(copy, "SELECT max(n_units) FROM manifold_u_shape WHERE model = 'areas'") == 60


@pytest.mark.parametrize("stimulus", ["drifting_gratings", "static_gratings"])
def test_one_stimulus_can_be_chosen(copy, stimulus):
    copy.fit("manifold", stimulus=stimulus, test="none", sample=30, **{**QUICK, "rank": 2})
    assert rows(copy, "SELECT stimulus, rank FROM manifold_tensors") == [(stimulus, 2)]
    assert value(copy, "SELECT count(*) FROM manifold_coordinates") == 30


def reaches(name, angles, n_units=30, **details):
    """Simulate units with cosine tuning for the angle of a reach, in radians."""
    rng = np.random.default_rng(len(name))
    trials = pd.DataFrame({"reach angle": np.tile(angles, 6), "stimulus_name": "reaches"})
    trials = trials.assign(start_time=trials.index + 1.0, stop_time=trials.index + 1.6)
    trains = []
    for preferred, depth in rng.random((n_units, 2)):
        counts = rng.poisson(10 + 10 * depth * np.cos(trials["reach angle"] - 6 * preferred))
        trains.append(
            np.sort(trials["start_time"].repeat(counts) + rng.uniform(0, 0.6, counts.sum()))
        )
    return Session(name, trains, trials=trials, **{"observed": [(0, 100)], **details})


def test_any_circular_variable_will_do_and_odd_sessions_are_explained(lake):
    eighths = np.arange(8) * np.pi / 4
    lake.add(reaches("a", eighths, observed=[[(0, 100)]] * 29 + [[(0, 4)]]))
    lake.add(reaches("bb", eighths + 0.1, 10))
    lake.add(reaches("ccc", eighths[::2], 3))
    lake.add(reaches("dddd", eighths**2, 2))
    with pytest.raises(InputError, match="circular="):
        lake.fit("manifold")
    report = lake.fit("manifold", circular="reach angle", max_rank=4, starts=2, shuffles=19)
    assert "test of responsiveness" in report.notes[0]
    assert rows(lake, "SELECT n_units FROM manifolds") == [(39,)]
    reasons = rows(lake, "SELECT reason FROM manifold_excluded GROUP BY ALL ORDER BY count(*)")
    for (reason,), part in zip(reasons, ("not observed", "evenly spaced", "8 values"), strict=True):
        assert part in reason
    assert rows(lake, "SELECT count(*), sum(chosen::INT) FROM manifold_ranks") == [(3, 1)]


def gratings(name, n_units, length=2, period=360):
    """Simulate units with cosine tuning for eight directions."""
    rng = np.random.default_rng(list(name.encode()))
    trials = pd.DataFrame({"direction": np.tile(np.arange(8) * period / 8, 3)})
    starts = 3.0 * trials.index + 1
    trials = trials.assign(start_time=starts, stop_time=starts + length, stimulus_name="gratings")
    trains = []
    for preferred, depth in rng.random((n_units, 2)):
        counts = rng.poisson(30 + 30 * depth * np.cos(np.radians(trials["direction"]) - preferred))
        trains.append(np.sort(starts.repeat(counts) + rng.uniform(0, length, counts.sum())))
    return Session(name, trains, trials=trials, observed=[(0, 80)], modality="simulation")


def test_sessions_with_another_trial_length_or_period_are_left_out(lake):
    # Those that differ by jitter alone outnumber each other session only together.
    lake.add([gratings("a", 8), gratings("b", 7, length=2.017)], dataset="fit")
    lake.add([gratings("c", 10, length=0.5), gratings("d", 9, period=180)], dataset="fit")
    lake.fit("manifold", rank=2, starts=1, shuffles=19, test="none")
    lake.add([gratings("e", 2, 1.99), gratings("f", 3, 0.5), gratings("g", 4, period=180)])
    lake.predict("manifold")
    mapped = "SELECT placed, count(*) FROM manifold_coordinates GROUP BY ALL ORDER BY ALL"
    assert rows(lake, mapped) == [(False, 15), (True, 2)]
    assert dict(rows(lake, "SELECT reason, count(*) FROM manifold_excluded GROUP BY ALL")) == {
        "its trials of gratings last 0.5 s, not 2 s": 13,
        "its values of direction in gratings have a period of 180, not 360": 13,
    }


def test_placed_units_follow_corrected_areas(lake):
    def add(name, areas):
        session = gratings(name, len(areas))
        session.units["area"] = list(areas)
        lake.add(session, dataset=name)

    placed = "SELECT manifold FROM manifold_coordinates WHERE placed AND manifold <> 'all'"
    add("a", "AB" * 12)
    lake.fit("manifold", where="dataset = 'a'", by="area", rank=2, starts=1, test="none")
    add("b", "AAB")
    lake.predict("manifold", where="dataset = 'b'")
    assert rows(lake, f"{placed} ORDER BY unit_id") == [("A",), ("A",), ("B",)]
    assert not stale(lake)
    add("b", "BBA")
    assert stale(lake)
    assert "placed 3 units" in lake.predict("manifold").results[-1]
    assert rows(lake, f"{placed} ORDER BY unit_id") == [("B",), ("B",), ("A",)]
    assert "already" in lake.predict("manifold").results[-1] and not stale(lake)
    add("a", "BA" + "AB" * 11)
    assert "area of 2 fitted units has changed" in lake.predict("manifold").notes[0]


def test_a_variant_of_a_joined_feature_can_be_measured_beside_it(copy):
    smoothness = "SELECT name, smoothness FROM manifold_smoothness"
    before = dict(rows(copy, smoothness))
    copy.compute("tuning", name="tuning2", stimulus="drifting_gratings")
    copy.compute("scene_ratio", name="ratio2")
    columns = "tuning2.g_osi AS osi2, ratio2.max_log_ratio AS again, layer"
    copy.fit("manifold", **QUICK, columns=columns)
    same = {"osi2": before["g_osi"], "again": before["max_log_ratio"]}
    assert dict(rows(copy, smoothness)) == pytest.approx({**before, **same})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": "g_osy"}, "Cannot read the columns `g_osy`"),
        ({"columns": "1; SELECT 2"}, "list of expressions"),
        ({"groups": "g_osi"}, "not true or false"),
        ({"groups": "g_osi > 0.3 AS g_osi"}, "`g_osi` names more than one"),
        ({"columns": "-g_osi AS g_osi"}, "`g_osi` names more than one"),
        ({"columns": "g_osi AS x, g_dsi AS x"}, "`x` names more than one"),
        ({"columns": "g_osi AS x", "groups": "g_osi > 0.3 AS x"}, "`x` names more than one"),
        ({"groups": 'g_osi > 0.3 AS "middle frequency"'}, "names more than one"),
        ({"columns": "unnest(encoding) AS e"}, "one row a unit"),
        ({"groups": "unnest(if(layer = '4', [true], [])) AS e"}, "one row a unit"),
        ({"by": "arae"}, "Cannot divide the units by `arae`"),
        ({"by": "unit_id"}, "under 10 usable units"),
        ({"scenes": "no such folder"}, "holds no PNG"),
        (
            {"where": "source_unit_id::INT > 57"},
            "has 4. Left out: it does not respond to .* [(]8[)]",
        ),
        ({"stop": 1}, "Set stimulus to drifting_gratings or static_gratings"),
        ({"stimulus": "natural_scenes"}, "no gratings"),
    ],
)
def test_mistakes_are_explained_and_keep_the_earlier_fit(copy, settings, message):
    # What is wrong with the values of a column shows only once units are mapped.
    starts = {} if {"columns", "groups"} & set(settings) else {"starts": 1}
    with pytest.raises(InputError, match=message):
        copy.fit("manifold", **{**QUICK, **starts, **settings})
    assert value(copy, "SELECT count(*) FROM manifold_stability") == 1


def test_describing_fits_loads_nothing_heavy(copy):
    copy.fit("pca", bin_size=1, n_components=2)
    code = """
import sys
from spikelake.catalog.log import Catalog
from spikelake.catalog.sql import Database
from spikelake.models.jobs import job_of

catalog = Catalog(sys.argv[1])
snapshot = catalog.snapshot()
for name in ("manifold", "pca"):
    database = Database(catalog.storage, snapshot)
    print(job_of(snapshot, name).describe(database, snapshot.fit(name))[0])
print(*{"numba", "dask", "torch", "sklearn", "tensorly", "matplotlib"} & set(sys.modules))
"""
    printed = subprocess.check_output([sys.executable, "-c", code, copy.path], text=True)
    assert printed.split() == ["False", "False"]
