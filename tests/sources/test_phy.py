import shutil

import numpy as np
import pandas as pd
import pytest

from spikelake import SpikelakeError
from tests.support import rows, value, write_phy

TRAINS = {0: [15_000, 45_000], 1: [30_000, 60_000, 90_000], 5: [3_000]}
UNITS = "SELECT unit_id FROM units ORDER BY 1"


@pytest.mark.parametrize(
    ("name", "options", "clusters", "spikes", "rate"),
    [
        ("kilosort4-ibl", {}, 403, 290_360, 30_000),
        ("bombcell-toy", {"sample_rate": 30_000}, 15, 94_565, 30_000),
        ("kilosort-matlab-72ch", {}, 295, 58_544, 30_000),
        ("phy-template-sim", {}, 62, 314, 25_000),
    ],
)
def test_real_folders_have_their_counts_and_times(
    lake, shared, name, options, clusters, spikes, rate
):
    folder = shared / "data/phy-kilosort" / name
    lake.ingest(folder, **options)
    assert rows(lake, "SELECT count(*), sum(n_spikes) FROM units") == [(clusters, spikes)]
    session = lake.session(f"local/{name}")
    samples, owners = (
        np.load(folder / f"spike_{kind}.npy").ravel() for kind in ("times", "clusters")
    )
    for cluster in np.unique(owners):
        np.testing.assert_array_equal(session[cluster], samples[owners == cluster] / rate)


def test_a_folder_of_sortings_gives_a_session_each_and_asks_for_a_missing_rate(lake, shared):
    with pytest.raises(SpikelakeError, match=r"bombcell-toy: .*sample rate.*--sample-rate"):
        lake.ingest(shared / "data/phy-kilosort")
    assert value(lake, "SELECT count(*) FROM sessions") == 3
    query = """SELECT quality, extra->>'quality_by', count(*), count(extra->>'ContamPct')
               FROM units WHERE quality IS NOT NULL GROUP BY ALL ORDER BY ALL"""
    assert rows(lake, query) == [
        ("good", "curator", 1, 0),
        ("good", "sorter", 253, 253),
        ("mua", "sorter", 150, 150),
    ]


def test_templates_give_depth_and_waveform(lake, shared):
    folder = shared / "data/phy-kilosort/phy-template-sim"
    lake.ingest(folder)
    session = lake.session("local/phy-template-sim")
    templates = np.load(folder / "templates.npy") @ np.load(folder / "whitening_mat_inv.npy")
    clusters = list(map(int, session.unit_names))
    peaks = np.ptp(templates[clusters], axis=1).argmax(axis=1)
    np.testing.assert_allclose(session.waveforms, templates[clusters, :, peaks])
    np.testing.assert_array_equal(
        session.units["depth"], np.load(folder / "channel_positions.npy")[peaks, 1]
    )


def test_merges_and_splits_follow_the_curation(lake, tmp_path):
    """Templates 0 and 1 were merged into cluster 7, and 2 was split into 8 and 9."""
    folder = write_phy(
        tmp_path / "s",
        {7: [10, 20, 30], 8: [40], 9: [50]},
        group="cluster_id\tgroup\n7\tgood\n8\tunsorted\n",
        KSLabel="cluster_id\tKSLabel\n0\tmua\n1\tmua\n2\tgood\n7\tmua\n9\tmua\n",
        info="cluster_id\tgroup\tfr\tnote\n7\tnoise\t1.5\tNA\n",
    )
    np.save(folder / "spike_templates.npy", [0, 1, 1, 2, 2])
    np.save(folder / "templates.npy", -np.eye(3)[:, None] * np.array([0, 1, 0.5])[:, None])
    np.save(folder / "channel_positions.npy", [[0, 100], [0, 200], [0, 300]])
    lake.ingest(folder)
    query = """SELECT source_unit_id, n_spikes, quality, extra->>'quality_by', extra->>'KSLabel',
                      extra->>'note', (extra->>'depth')::INT FROM units ORDER BY 1"""
    assert rows(lake, query) == [
        ("7", 3, "good", "curator", "mua", "NA", 200),
        ("8", 1, None, None, None, None, 300),
        ("9", 1, "mua", "sorter", "mua", None, 300),
    ]


def test_a_group_file_without_a_group_column_holds_the_sorters_labels(lake, tmp_path):
    lake.ingest(write_phy(tmp_path / "s", TRAINS, group="cluster_id\tKSLabel\n0\tgood\n1\tmua\n"))
    query = "SELECT quality, extra->>'quality_by' FROM units ORDER BY unit_id"
    assert rows(lake, query) == [("good", "sorter"), ("mua", "sorter"), (None, None)]


@pytest.mark.parametrize(
    "params",
    [
        "dat_path = 'C:\\Users\\Zoé\\x.bin'\r\nsample_rate = 30000.000000\r\n".encode("cp1252"),
        "dat_path = 'D:\\データ\\a。bin'\nsample_rate = 30000".encode("shift_jis"),
        "dat_path = r'é'\nsample_rate=3e4  # Hz".encode("utf-16"),
        b"# sample_rate = 1\nsample_rate = np.float64(30000.0)\nraise SystemExit",
    ],
)
def test_params_are_read_as_text_from_any_computer(lake, tmp_path, params):
    lake.ingest(write_phy(tmp_path / "s", TRAINS, params))
    assert lake.session("local/s")[0].tolist() == [0.5, 1.5]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: np.save(f / "spike_clusters.npy", [0, 1]), "6 spike times but 2 values"),
        (
            lambda f: (f / "spike_times.npy").write_bytes(b"\x93NUMPY"),
            "spike_times.npy: this is cut short",
        ),
        (lambda f: np.save(f / "spike_times.npy", np.array([{}] * 6)), "no array of numbers"),
        (lambda f: np.save(f / "spike_times.npy", np.arange(6) / 7), "has fractions"),
        (lambda f: (f / "params.py").write_text("sample_rate = 3 * 10000"), "--sample-rate"),
        (lambda f: (f / "spike_clusters.npy").unlink(), "spike_templates.npy: cannot be read"),
    ],
)
def test_a_broken_folder_is_refused_with_its_cause(lake, tmp_path, damage, message):
    damage(write_phy(tmp_path / "s", TRAINS))
    with pytest.raises(SpikelakeError, match=message):
        lake.ingest(tmp_path / "s")


def test_probes_are_one_session_and_stay_so_when_one_is_ingested_again(lake, tmp_path):
    first = write_phy(tmp_path / "day1/day1_imec0/kilosort4", {0: [10], 1: [20]})
    write_phy(tmp_path / "day1/day1_imec1/kilosort4", {0: [30], 1: [40], 2: [50]})
    lake.ingest(tmp_path / "day1", subject="m7")
    expected = [
        (f"local/day1/imec{probe}/{unit}",) for probe, unit in ["00", "01", "10", "11", "12"]
    ]
    assert rows(lake, UNITS) == expected
    lake.ingest(write_phy(first, {0: [10, 11], 1: [20]}), subject="m7")
    assert rows(lake, UNITS) == expected
    assert rows(lake, "SELECT subject_id FROM sessions") == [("m7",)]


def test_a_name_or_a_pattern_joins_other_folders_as_probes(lake, tmp_path):
    for number, (mouse, side) in enumerate([("a", "left"), ("a", "right"), ("b", "left")]):
        write_phy(tmp_path / f"raw/sub-{mouse}/0101/{side}/phy", {0: [10 + number]})
    lake.ingest(tmp_path / "raw", pattern="sub-{subject}/{session}/{probe}")
    assert rows(
        lake, "SELECT unit_id, subject_id FROM units JOIN sessions USING (session_id) ORDER BY 1"
    ) == [
        ("local/a_0101/left/0", "a"),
        ("local/a_0101/right/0", "a"),
        ("local/b_0101/0", "b"),
    ]
    folders = [write_phy(tmp_path / side, {0: [99, 100 + len(side)]}) for side in ("m1", "v1x")]
    lake.ingest(folders, session="both")
    assert rows(lake, "SELECT probe FROM units WHERE session_id = 'local/both' ORDER BY 1") == [
        ("m1",),
        ("v1x",),
    ]
    with pytest.raises(SpikelakeError, match="does not fit the pattern"):
        lake.ingest(folders[0], pattern="mouse{subject}")


@pytest.mark.parametrize(
    ("layout", "pattern", "session"),
    [
        ("day1/imec#", "{subject}/{session}", "day1"),
        ("day1/probe#/kilosort4", "{subject}/{session}", "day1"),
        ("day1/probe#/kilosort4", "{subject}/{session}/{probe}", "day1"),
        ("day1/imec#", "{subject}/{session}/*", "day1"),
        ("run_g0/run_g0_imec#/ks25", "{subject}/{session}", "run_g0"),
        ("day1_probe#", "{subject}/{session}", "day1"),
        ("KS014_0101/kilosort4", "{subject}/{session}", "0101"),
    ],
)
def test_a_pattern_takes_no_probe_or_sorter_for_a_name(lake, tmp_path, layout, pattern, session):
    for probe in "01":
        write_phy(tmp_path / "sorted/KS014" / layout.replace("#", probe), {0: [10 + int(probe)]})
    lake.ingest(tmp_path / "sorted", pattern=pattern)
    assert rows(lake, "SELECT session_id, subject_id, n_units FROM sessions") == [
        (f"local/KS014_{session}", "KS014", 2 if "#" in layout else 1)
    ]


def test_a_rate_for_one_sorting_does_not_overrule_its_neighbours(lake, tmp_path):
    write_phy(tmp_path / "raw/bare", {0: [100]}, "")
    stated = write_phy(tmp_path / "raw/stated", {0: [200]})
    with pytest.raises(SpikelakeError, match=r"stated states a sample rate of 30000\.0 Hz"):
        lake.ingest(tmp_path / "raw", sample_rate=20_000)
    lake.ingest(stated, sample_rate=20_000)
    assert lake.session("local/stated")[0].tolist() == [0.01]


def test_two_sortings_of_one_probe_are_not_mixed(lake, tmp_path):
    for sorter in ("kilosort2", "kilosort4"):
        write_phy(tmp_path / "day/probeA" / sorter, TRAINS)
    with pytest.raises(SpikelakeError, match="several sortings"):
        lake.ingest(tmp_path / "day")


def test_recurating_one_cluster_redoes_one_session_and_sets_its_label_aside(lake, tmp_path):
    write_phy(tmp_path / "in/a", TRAINS)
    write_phy(tmp_path / "in/b", {0: [1, 2]})
    lake.ingest(tmp_path / "in")
    lake.compute("spike_stats")
    lake.label("k", pd.DataFrame({"session_id": "local/a", "cluster_id": [0, 1], "label": "x"}))
    write_phy(tmp_path / "in/a", {0: TRAINS[0], 1: [30_000], 6: [60_000, 90_000], 5: TRAINS[5]})
    report = lake.ingest(tmp_path / "in")
    assert "1 label set aside, because the unit's spikes or id changed: local/a/1 (k)" in str(
        report
    )
    assert rows(lake, "SELECT unit_id FROM labels") == [("local/a/0",)]
    assert lake.compute("spike_stats").results == [
        "spike_stats: computed for 1 session, 1 session up to date"
    ]


def test_same_names_never_collide_and_a_moved_folder_is_not_duplicated(lake, tmp_path):
    write_phy(tmp_path / "x/day/kilosort4", {0: [1, 2]})
    write_phy(tmp_path / "y/day/kilosort4", {0: [1, 3]})
    lake.ingest(tmp_path)
    shutil.move(tmp_path / "y", tmp_path / "z")
    lake.ingest(tmp_path)
    assert rows(lake, UNITS) == [("local/day-2/0",), ("local/day/0",)]


def test_recordings_that_share_a_folder_and_a_probe_name_stay_apart(lake, tmp_path):
    names = ["a_imec0", "a_imec1", "b_imec0", "c_imec1", "probe1/d", "probe1/e"]
    for number, name in enumerate(names):
        lake.ingest(write_phy(tmp_path / "in" / name, {0: [1, 2 + number]}))
    assert lake.ingest(tmp_path / "in").results == ["sessions: 5 unchanged"]
    assert rows(lake, "SELECT session_id, n_units FROM sessions ORDER BY 1") == [
        (f"local/{name}", 2 if name == "a" else 1) for name in "abcde"
    ]


def test_a_backup_does_not_take_over_from_the_original(lake, tmp_path):
    original = write_phy(tmp_path / "work/day", TRAINS)
    lake.ingest(original, subject="m1")
    assert "is a copy" in lake.ingest(shutil.copytree(original, tmp_path / "backup/day")).notes[0]
    lake.ingest(write_phy(original, {0: [1, 2]}))
    assert rows(lake, "SELECT session_id, subject_id, n_units FROM sessions") == [
        ("local/day", "m1", 1)
    ]
