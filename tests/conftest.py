import os
import shutil
import uuid
from pathlib import Path

import pytest

import spikelake
from spikelake.featurestore.feature import FEATURES
from tests.s3_server import s3_server
from tests.support import ROOT


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Count a skipped test as failed.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """Keep the tests away from the developer's own lake and Prefect server."""
    for name in [
        name for name in os.environ if name.startswith(("PREFECT_", "AWS_", "SPIKELAKE_LAKE"))
    ]:
        del os.environ[name]
    os.environ["PREFECT_HOME"] = str(tmp_path_factory.mktemp("prefect"))


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and answer keys, which is read in place."""
    folder = Path(os.environ.get("SPIKELAKE_TEST_DATA", ROOT.parent / "shared")).absolute()
    if not folder.is_dir():
        pytest.skip(f"no test data at {folder}; set SPIKELAKE_TEST_DATA")
    os.environ["SPIKELAKE_TEST_DATA"] = str(folder)
    return folder


@pytest.fixture
def lake(tmp_path):
    return spikelake.open(tmp_path / "lake")


@pytest.fixture(scope="session")
def alm(shared, tmp_path_factory):
    """The real ALM recordings after the example pipeline, and its report. Do not write to it."""
    lake = spikelake.open(tmp_path_factory.mktemp("alm") / "lake")
    return lake, lake.run(ROOT / "examples/alm.toml")


@pytest.fixture(scope="session")
def v1(shared, tmp_path_factory):
    """The simulated V1 network."""
    lake, folder = spikelake.open(tmp_path_factory.mktemp("v1")), shared / "data/v1-reduced"
    lake.ingest(folder, dataset="v1", trials=folder / "trials.csv")
    return lake


@pytest.fixture(autouse=True)
def only_built_in_features():
    """Forget the features that a test defines."""
    before = dict(FEATURES)
    yield
    FEATURES.clear()
    FEATURES.update(before)


@pytest.fixture(scope="session")
def cluster():
    """The address of a Dask scheduler on loopback, with a worker in another process."""
    from distributed import LocalCluster

    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as local:
        yield local.scheduler_address


@pytest.fixture(scope="session")
def s3_variables(tmp_path_factory):
    if not (program := shutil.which("weed")):
        pytest.skip("needs SeaweedFS's `weed` on PATH")
    with s3_server(program, tmp_path_factory.mktemp("s3")) as variables:
        yield variables


@pytest.fixture
def s3_lake(s3_variables, tmp_path, monkeypatch):
    """The address of a lake on a real S3 server, which this process and its children can reach."""
    for name, value in {**s3_variables, "XDG_CACHE_HOME": str(tmp_path / "cache")}.items():
        monkeypatch.setenv(name, value)
    return f"s3://lakes/{uuid.uuid4().hex}"
