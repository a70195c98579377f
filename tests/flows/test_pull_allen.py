"""Pulls from the sample bucket (synthetic spikes), and choices from the real tables."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import spikelake
from spikelake import SpikelakeError
from spikelake.cli import main
from spikelake.sources.remote import files
from tests.allen_file import write_session, write_sessions_table
from tests.archive_server import ArchiveServer, Reply
from tests.support import ROOT, rows, value

CACHE = "visual-coding-neuropixels/ecephys-cache"
BEHAVIOR = "visual-behavior-neuropixels"
TABLES = ("units", "trials", "labels", "series", "(SELECT * EXCLUDE (source_uri) FROM sessions)")


@pytest.fixture
def bucket(shared):
    with ArchiveServer(shared / "samples/allen-bucket") as server:
        yield server


def assert_same_rows(lake, other):
    for table in TABLES:
        query = f"SELECT count(*), bit_xor(hash(t)) FROM {table} AS t"
        assert rows(lake, query) == rows(other, query), table


def test_a_pull_and_one_file_give_the_same_rows(lake, bucket, tmp_path):
    where = "cre_line = 'Vip-IRES-Cre' AND list_contains(areas, 'VISl')"
    report = lake.pull("allen-neuropixels", origin=bucket.url, where=where)
    assert any("no cortical layer" in note for note in report.notes)
    assert not [request for request in bucket.requests if "session_100000001" in request.path]
    assert value(lake, "SELECT count(*) FROM labels WHERE label = 'VIP'") == 3
    assert "Siegle" in value(lake, "SELECT citation FROM datasets WHERE terms LIKE 'Allen%'")

    local = spikelake.open(tmp_path / "local")
    file = bucket.root / CACHE / "session_100000003/session_100000003.nwb"
    local.ingest(file, dataset="allen-neuropixels")
    assert_same_rows(lake, local)


def test_a_cache_folder_gives_the_sessions_that_it_holds_with_their_layers(lake, tmp_path):
    write_session(tmp_path, 1)
    write_sessions_table(tmp_path, [1, 2])
    (tmp_path / "layers").write_text("ecephys_unit_id,cortical_depth,cortical_layer\n3,0.2,2\n")
    report = lake.pull("allen-neuropixels", origin=str(tmp_path), layers=str(tmp_path / "layers"))
    assert any(note.startswith("skipped 1 session (2)") for note in report.notes)
    query = "SELECT unit_id, layer FROM units WHERE layer IS NOT NULL"
    assert rows(lake, query) == [("allen-neuropixels/1/3", "2/3")]


@pytest.mark.parametrize("status", [404, 403])
def test_an_absent_side_table_takes_nothing_from_a_stored_session(lake, tmp_path, status):
    root = tmp_path / "bucket"
    write_session(root, 1)
    write_sessions_table(root, [1])
    tables = {
        "layer_info.csv": "ecephys_unit_id,cortical_depth,cortical_layer\n3,0.2,2\n",
        "channels.csv": "id,ecephys_probe_id,left_right_ccf_coordinate\n1015,1,8102\n",
    }
    query = (
        "SELECT layer, (extra->'left_right_ccf_coordinate')::INT FROM units WHERE unit_index = 3"
    )
    with ArchiveServer(root) as server:
        server.intercept = lambda r: None if (root / r.path[1:]).exists() else Reply(status)

        def pull(*present, **options):
            for name, text in tables.items():
                (root / name).write_text(text) if name in present else (root / name).unlink(True)
            server.requests.clear()
            return repr(lake.pull("allen-neuropixels", origin=server.url, **options))

        assert "has no channels.csv" in pull()
        assert rows(lake, query) == [(None, None)]
        pull(*tables)
        for present, absent in (tables, reversed(tables)):
            assert f"so as not to lose what {absent} gave" in pull(present)
            assert rows(lake, query) == [("2/3", 8102)]
            assert server.sent(".nwb") == 0

        write_session(root, 1, seed=7)
        assert "The archive has another file for 1" in pull("channels.csv")
        assert rows(lake, query) == [("2/3", 8102)]
        assert "1 replaced" in pull("channels.csv", layers="none")
        assert rows(lake, query) == [(None, 8102)]


def test_a_mirror_that_refuses_everything_is_said_to(lake, bucket):
    bucket.intercept = lambda request: Reply(403)
    with pytest.raises(SpikelakeError, match=r"sessions.csv: .*403.*are public"):
        lake.pull("allen-neuropixels", origin=bucket.url)


@pytest.mark.parametrize(
    ("source", "option", "address", "message"),
    [
        (
            "allen-neuropixels",
            "layers",
            f"http://ann:SECRET@HOST/{CACHE}/probes.csv?s=SECRET",
            "no column",
        ),
        ("allen-neuropixels", "layers", "ann:SECRET@HOST/layer_info.csv", "cannot be read"),
        ("allen-neuropixels", "origin", "htps://ann:SECRET@HOST", "neither a folder"),
        ("allen-neuropixels", "origin", "http:/ann:SECRET@HOST", "neither a folder"),
        ("allen-neuropixels", "origin", "HOST/?sig=SECRET", "neither a folder"),
        ("allen-neuropixels", "origin", "http://ann:SECRET/1@HOST", "not a well-formed"),
        ("allen-2p", "origin", "http://HOST/?sig=SECRET", "without `[?]`"),
        ("dandi:6", "origin", "http://HOST/api?sig=SECRET", "without `[?]`"),
        ("dandi:6", "origin", "ann:SECRET@HOST/api", "names a DANDI API"),
    ],
)
def test_no_error_shows_a_password_or_signature(lake, bucket, source, option, address, message):
    host = bucket.url.removeprefix("http://")
    with pytest.raises(SpikelakeError, match=message) as caught:
        lake.pull(source, **{"origin": bucket.url, option: address.replace("HOST", host)})
    assert host in str(caught.value)
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("true", lambda table: table.index),
        (
            "cre_line = 'Sst-IRES-Cre' AND session_type = 'functional_connectivity'",
            lambda table: (
                table.query(
                    "full_genotype.str.startswith('Sst') and session_type.str.startswith('func')"
                ).index
            ),
        ),
        ("probe_count < 6", lambda table: table.query("probe_count < 6").index),
    ],
)
def test_the_real_tables_drive_a_dry_run(lake, shared, tmp_path, where, expected):
    folder = shared / "data/allen-ecephys-tables"
    report = lake.pull("allen-neuropixels", origin=str(folder), where=where, dry_run=True)
    listed = [int(line.split()[1].partition("/")[2]) for line in report.results[:-1]]
    sdk_table = pd.read_csv(folder / "session_table.csv.gz", index_col="id")
    assert listed
    assert listed == sorted(expected(sdk_table))
    assert not (tmp_path / "lake").exists()


def test_the_command_lists_sizes_and_fetches_no_recording(bucket, tmp_path, capsys):
    arguments = ["--from", bucket.url, "--where", "sex = 'M'", "--dry-run"]
    main(["pull", "allen-neuropixels", *arguments, "--lake", str(tmp_path / "lake")])
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].split() == ["new", "allen-neuropixels/100000001", "7.1", "MB"]
    assert lines[2].startswith("2 sessions to fetch from files of 10.2 MB")
    assert bucket.sent(".nwb") == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "area = 'VISp'"}, "columns are .*genotype"),
        ({"where": "true; DROP TABLE x"}, "Cannot choose sessions"),
        ({"where": "id IN (FROM read_text('pyproject.toml') SELECT size)"}, "Cannot choose"),
        ({"where": "sex = 'X'"}, "None of the archive's 3 sessions"),
        ({"layer": "none"}, "Did you mean 'layers'"),
        ({"layers": "lost.csv"}, "lost.csv: cannot be read"),
        ({"origin": "no/such/folder"}, "neither a folder nor"),
        ({"origin": str(ROOT / "examples")}, "has no sessions.csv"),
    ],
)
def test_a_bad_request_is_explained_and_makes_no_lake(lake, bucket, tmp_path, options, message):
    with pytest.raises(SpikelakeError, match=message):
        lake.pull("allen-neuropixels", **{"origin": bucket.url, **options})
    assert not (tmp_path / "lake").exists()


def test_a_new_manifest_adds_one_replaces_one_and_leaves_the_third(lake, bucket, shared):
    counts = pd.read_csv(shared / "samples/answers/behavior/sdk_unit_spike_counts.csv.gz")
    for source, version in [("@0.9.0", "0.9.0"), ("", "0.10.0")]:
        bucket.requests.clear()
        report = lake.pull(f"allen-visual-behavior{source}", origin=bucket.url)
        query = "SELECT source_unit_id::INT, n_spikes, n_trials FROM units NATURAL JOIN sessions"
        expected = counts[counts["manifest_version"] == version].iloc[:, 2:]
        assert sorted(rows(lake, query)) == list(expected.itertuples(index=False, name=None))
        assert value(lake, "SELECT version FROM datasets") == version
    assert report.results[0].startswith("sessions: 1 unchanged, 1 replaced, 1 added")
    assert not [request for request in bucket.requests if "300000001" in request.path]
    query = "SELECT extra->'left_right_ccf_coordinate' FROM units WHERE unit_id LIKE '%330000100'"
    assert float(value(lake, query)) == 8102


def test_each_session_keeps_its_release_and_a_data_set_its_source(lake, bucket):
    name, query = "allen-visual-behavior", "SELECT asset, version FROM archive_sessions ORDER BY 1"
    lake.pull(f"{name}@0.9.0", origin=bucket.url)
    lake.pull(f"{name}@0.10.0", origin=bucket.url, where="ecephys_session_id = 300000001")
    assert rows(lake, query) == [("300000001", "0.10.0"), ("300000002", "0.9.0")]
    assert value(lake, "SELECT version FROM datasets") == "0.9.0, 0.10.0"

    credit = rows(lake, "FROM datasets")
    with pytest.raises(SpikelakeError, match=f"comes from {name}, whose terms"):
        lake.pull("allen-2p", origin=bucket.url, dataset=name)
    assert rows(lake, "FROM datasets") == credit
    assert value(lake, "SELECT count(*) FROM sessions") == 2


@pytest.mark.parametrize(
    "key",
    [
        "project_metadata/ecephys_sessions.csv",
        "behavior_ecephys_sessions/300000001/ecephys_session_300000001.nwb",
    ],
)
def test_a_file_that_differs_from_its_manifest_is_refused(lake, bucket, tmp_path, key):
    altered = bytearray((bucket.root / BEHAVIOR / key).read_bytes())
    altered[-3] ^= 1
    (tmp_path / "altered").write_bytes(altered)
    bucket.replaced[f"{BEHAVIOR}/{key}"] = tmp_path / "altered"
    with pytest.raises(SpikelakeError, match=f"{key} does not have the hash"):
        lake.pull("allen-visual-behavior", origin=bucket.url, where="file_id = 1")


def test_ranges_are_trusted_only_from_a_server_that_confirms_the_release(lake, bucket, monkeypatch):
    monkeypatch.setattr(files, "SMALL_FILE", 0)
    options = {"origin": bucket.url, "where": "ecephys_session_id = 300000002"}
    key = f"{BEHAVIOR}/behavior_ecephys_sessions/300000002/ecephys_session_300000002.nwb"

    def mirror_the_recordings(request):
        bucket.versioned = not request.path.endswith(".nwb")

    bucket.intercept = mirror_the_recordings
    with pytest.raises(SpikelakeError, match=f"{key} does not have the hash"):
        lake.pull("allen-visual-behavior@0.9.0", **options)
    bucket.intercept, bucket.requests, bucket.versioned = lambda request: None, [], True
    lake.pull("allen-visual-behavior@0.9.0", **options)
    assert bucket.sent(key) < 0.9 * (bucket.root / key).stat().st_size


def test_a_behavior_cache_gives_the_sessions_that_it_holds(lake, bucket, tmp_path):
    cache, release = tmp_path / "my cache", f"{BEHAVIOR}_project_manifest_v0.10.0.json"
    unwanted = shutil.ignore_patterns("manifests", "300000002", "300000003")
    shutil.copytree(bucket.root / BEHAVIOR, cache / f"{BEHAVIOR}-0.10.0", ignore=unwanted)
    shutil.copyfile(bucket.root / BEHAVIOR / "manifests" / release, cache / release)
    report = lake.pull("allen-visual-behavior", origin=cache.as_uri())
    assert value(lake, "SELECT session_id FROM sessions") == "allen-visual-behavior/300000001"
    assert report.notes[0].startswith("skipped 2 sessions (300000002, 300000003)")


def test_two_photon_events_and_stimuli_are_the_sdks(lake, bucket, shared, tmp_path):
    lake.pull("allen-2p", origin=bucket.url)
    answers = shared / "samples/answers/ophys"
    cells = pd.read_csv(answers / "sdk_cells.csv.gz")
    for known in pd.read_csv(answers / "sdk_metadata.csv.gz").itertuples():
        session = lake.session(f"allen-2p/{known.ophys_experiment_id}")
        own = cells[cells["ophys_experiment_id"] == known.ophys_experiment_id]
        assert session.units["cell_id"].tolist() == own["cell_specimen_id"].astype(str).tolist()
        assert np.diff(session.offsets).tolist() == own["n_events"].tolist()
        sums = [part.sum() for part in np.split(session.amplitudes, session.offsets[1:-1])]
        np.testing.assert_allclose(sums, own["event_sum"])
        assert set(session.units["area"]) == {known.targeted_structure}
        assert session.series["running_speed"].values.sum() == pytest.approx(known.running_sum)
        period = (known.last_timestamp - known.first_timestamp) / (known.n_frames - 1)
        assert session.frame_rate == pytest.approx(1 / period, rel=1e-3)

        tables = np.load(answers / f"{known.ophys_experiment_id}_sdk_stimulus_tables.npz")
        for key, expected in tables.items():
            stimulus, column = key.split(".")
            trials = session.trials[session.trials["stimulus_name"] == stimulus]
            if column in ("start", "end"):
                times = trials["start_time" if column == "start" else "stop_time"]
                frames = (times - known.first_timestamp) / period
                np.testing.assert_allclose(frames, expected, atol=0.4)
            else:
                ours = trials["is_blank" if column == "blank_sweep" else column]
                np.testing.assert_array_equal(ours.astype(float), expected)

    assert rows(lake, "SELECT scheme, label, count(*) FROM labels GROUP BY ALL ORDER BY ALL") == [
        ("cell_class", "E", 12),
        ("cell_class", "SST", 8),
        ("cre_line", "Cux2-CreERT2", 12),
        ("cre_line", "Sst-IRES-Cre", 8),
        ("projection_group", "L2/3 IT", 12),
    ]
    local = spikelake.open(tmp_path / "local")
    local.ingest(bucket.root / "visual-coding-2p/ophys_experiment_data", dataset="allen-2p")
    assert_same_rows(lake, local)
    lake.compute("band_power")
    query = "SELECT count(psd_alpha), count(psd_beta), count(psd_gamma) FROM band_power"
    assert rows(lake, query) == [(20, 0, 0)]


def test_failed_containers_and_events_of_another_shape_are_left_out(lake, bucket, tmp_path):
    key = "visual-coding-2p/ophys_experiments.json"
    experiments = json.loads((bucket.root / key).read_bytes())
    experiments[0]["experiment_container"]["failed"] = True
    (tmp_path / "experiments").write_text(json.dumps(experiments))
    events = "visual-coding-2p/ophys_experiment_events/20000000{}_events.npz"
    bucket.replaced[key] = tmp_path / "experiments"
    bucket.replaced[events.format(2)] = bucket.root / events.format(1)
    with pytest.raises(SpikelakeError, match=r"200000002.nwb: its events have the shape \(12, "):
        lake.pull("allen-2p", origin=bucket.url)
    assert value(lake, "SELECT count(*) FROM sessions") == 0


def test_the_example_runs_the_papers_tasks_on_the_sample_bucket(lake, bucket, monkeypatch):
    monkeypatch.setenv("ALLEN_BUCKET", bucket.url)
    lake.run(ROOT / "examples/allen.toml")
    # The 13 planted tags; and the 20 cells less, in each experiment, a silent and a sparse one.
    query = "SELECT model, count_if(held_out) FROM predictions GROUP BY ALL"
    assert dict(rows(lake, query)) == {
        f"{task}_{model}": count
        for task, count in [("neuropixels", 13), ("calcium", 16)]
        for model in ("logreg", "lolcat")
    }
    assert value(lake, "SELECT count(DISTINCT model) FROM model_scores") == 4
