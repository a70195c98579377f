import os
import shutil
import sys
from contextlib import contextmanager
from itertools import pairwise

import httpx
import pytest

import spikelake
from tests.archive_server import ArchiveServer
from tests.processes import answers, free_ports, interrupt, started, wait_until
from tests.support import COMMAND, command, label_with_truth, planted_session, rows, value

pytestmark = pytest.mark.skipif(os.name == "nt", reason="ends process groups")
BEHAVIOR = "visual-behavior-neuropixels"
PIPELINE = """
schedule = "* * * * * */2"
features = ["spike_stats"]

[[pull]]
source = "allen-visual-behavior"
from = "{origin}"

[models.logreg]
labels = "cell_class"
predict = "dataset = 'allen-visual-behavior'"
"""


@contextmanager
def prefect_server(folder):
    [port] = free_ports(1)
    variables = {"PREFECT_SERVER_ANALYTICS_ENABLED": "false", "DO_NOT_TRACK": "1"}
    variables |= {"PREFECT_HOME": str(folder / "prefect"), "PREFECT_UI_ENABLED": "false"}
    variables |= {"PREFECT_API_URL": f"http://127.0.0.1:{port}/api"}
    variables |= {"PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "1"}
    start = [sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1"]
    with started([*start, "--port", port], folder / "prefect.log", **variables) as server:
        wait_until(lambda: answers(f"{variables['PREFECT_API_URL']}/health"), server)
        yield variables


def test_a_new_release_is_pulled_featurised_and_predicted_unattended(lake, shared, tmp_path):
    archive = shutil.copytree(shared / "samples/allen-bucket", tmp_path / "archive")
    manifest = archive / BEHAVIOR / f"manifests/{BEHAVIOR}_project_manifest_v0.10.0.json"
    manifest.parent.chmod(0o755)
    manifest.rename(tmp_path / "unreleased")
    (tmp_path / "corrupt").write_bytes(b"\x89HDF" * 30_000)
    lake.add([planted_session(seed) for seed in range(4)])
    label_with_truth(lake)
    everything = "FROM units LEFT JOIN predictions USING (unit_id) ORDER BY unit_id"

    with ArchiveServer(archive) as bucket, prefect_server(tmp_path) as variables:
        (tmp_path / "spikelake.toml").write_text(PIPELINE.format(origin=bucket.url))
        lake.run(tmp_path / "spikelake.toml")
        lake.tag("before")
        before = rows(lake, everything)
        with started(
            [*COMMAND, "schedule"],
            tmp_path / "schedule.log",
            PREFECT_RUNNER_POLL_FREQUENCY="1",
            **variables,
        ) as schedule:
            key = f"{BEHAVIOR}/behavior_ecephys_sessions/300000002/ecephys_session_300000002.nwb"
            bucket.replaced[key] = tmp_path / "corrupt"
            (tmp_path / "unreleased").rename(manifest)
            wait_until(lambda: "schedule" in set(lake.log()["step"]), schedule, pause=1)
            assert interrupt(schedule) == 130

        def ask(what):
            address = f"{variables['PREFECT_API_URL']}/{what}/filter"
            return httpx.post(address, trust_env=False).json()

        [(summary, [failure])] = rows(lake, "SELECT summary, failures FROM run_summaries")
        assert "300000002" in failure
        assert summary in [artifact["data"] for artifact in ask("artifacts")]
        runs = [run for run in ask("flow_runs") if run["deployment_id"] and run["start_time"]]
    spans = sorted((run["start_time"], run["end_time"] or "~") for run in runs if run["run_count"])
    assert all(one[1] <= other[0] for one, other in pairwise(spans)), "runs overlapped"
    assert len(runs) > len(spans) > 0, "no run came due while another was at work"

    log = schedule.log.read_text()
    assert "Ctrl-C stops" in log and "Error: 1 input failed" in log and "Traceback" not in log
    new = "unit_id LIKE '%/300000003/%'"
    count = value(lake, f"SELECT count(*) FROM units WHERE {new}")
    assert 0 < count == value(lake, f"SELECT count(*) FROM spike_stats WHERE {new}")
    assert value(lake, f"SELECT count(*) FROM predictions WHERE {new} AND label IS NOT NULL") > 0
    assert f"{count} units added" in summary
    assert "300000003" in command("diff", "before", "--all", cwd=tmp_path).stdout
    assert rows(spikelake.open(lake.path, at="before"), everything) == before


def test_a_file_without_a_sound_schedule_is_refused(lake, tmp_path):
    for text, message in {"": "has no schedule", 'schedule = "nightly"': "nightly"}.items():
        (tmp_path / "spikelake.toml").write_text(text)
        with pytest.raises(spikelake.SpikelakeError, match=message):
            lake.schedule(tmp_path / "spikelake.toml")
