import os
import re
import shlex
import sys

import pytest
import yaml

from spikelake.cli.commands import app
from tests.processes import started
from tests.support import ROOT, planted_session, value

COMPOSE = (ROOT / "deploy/compose.yaml").read_text()
SERVICES = yaml.safe_load(COMPOSE)["services"]


def test_the_stack_has_no_default_secret_and_no_port_beyond_loopback():
    ports = [port for service in SERVICES.values() for port in service.get("ports", ())]
    assert {port.split(":")[0] for port in ports} == {"127.0.0.1"}
    secrets = {
        setting
        for service in SERVICES.values()
        for name, setting in service["environment"].items()
        if re.search("PASSWORD|KEY|TOKEN|AUTH|CONNECTION", name)
    }
    assert len(secrets) >= 5
    assert all(re.search(r"\$\{\w+:\?", secret) for secret in secrets)
    manual = (ROOT / "docs/how-to/operations.md").read_text(encoding="utf-8")
    assert all(f"`{name}`" in manual for name in re.findall(r"\$\{(\w+)", COMPOSE))


def test_the_deployed_commands_exist():
    units = "".join(path.read_text() for path in (ROOT / "deploy/systemd").iterdir())
    lines = re.findall(r"(?:command: |bin/)spikelake (.+)", COMPOSE + units)
    assert len(lines) == 6
    for line in lines:
        app.parse_args(shlex.split(line), exit_on_error=False)


@pytest.mark.skipif(sys.platform != "linux", reason="uses the interface `lo`")
def test_the_slurm_recipe_runs_a_pipeline_on_its_jobs(lake, tmp_path):
    lake.add(planted_session(0))
    (tmp_path / "spikelake.toml").write_text('features = ["spike_stats"]')
    stand_ins = {"sbatch": 'sh -c "$(cat "$1")" >job.log 2>&1 & echo $!', "scancel": "true"}
    for name, script in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    options = ["spikelake.toml", "--queue", "short", "--interface", "lo", "--jobs", "1"]
    command = [sys.executable, ROOT / "deploy/slurm.py", *options]
    with started(command, tmp_path / "log", PATH=f"{tmp_path}:{os.environ['PATH']}") as recipe:
        assert recipe.wait(180) == 0, recipe.log.read_text()
    assert value(lake, "SELECT count(*) FROM spike_stats") == 8
    assert "tls://127.0.0.1" in (tmp_path / "job.log").read_text()
