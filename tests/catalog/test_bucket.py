import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import spikelake
from spikelake import SpikelakeError
from spikelake.catalog.storage import open_storage
from tests.s3_server import KEY, SECRET
from tests.support import command, label_with_truth, planted_session, rows, value, write_nwb

TABLES = ("units", "spike_stats", "cell_types", "psd")


def test_a_lake_on_s3_behaves_as_one_on_disk(s3_lake, lake, tmp_path):
    remote, path = spikelake.open(s3_lake), write_nwb(tmp_path / "a.nwb", [[1, 2, 4, 5]])
    with pytest.raises(SpikelakeError, match="There is no lake"):
        remote.sql("FROM units")
    for own in (lake, remote):
        own.add([planted_session(seed) for seed in range(4)])
        own.ingest(path)
        own.compute("psd")
        label_with_truth(own, where="session_id < 'local/day3'")
        own.fit("logreg")
        own.tag("kept")
        own.compact()
        own.remove("local/a")
        own.restore("kept")
        own.add(planted_session(7), replace="local/day0")
        own.add(planted_session(8), replace="local/day0")
        assert "deleted" in str(own.gc(keep_days=0, apply=True))
        own.verify(at="kept")
    for table in TABLES:
        assert rows(remote, f"FROM {table} ORDER BY unit_id") == rows(
            lake, f"FROM {table} ORDER BY unit_id"
        )
    np.testing.assert_array_equal(remote.array("psd"), lake.array("psd"))
    assert remote.diff("kept").equals(lake.diff("kept"))
    assert remote.status().equals(lake.status())
    assert (
        "33" in command("sql", "SELECT count(*) FROM units", "--lake", s3_lake, cwd=tmp_path).stdout
    )

    storage = open_storage(s3_lake)
    stored = b"".join(
        storage.read(name) for folder in ("_log", "_checkpoints") for name in storage.walk(folder)
    )
    assert KEY.encode() not in stored
    assert SECRET.encode() not in stored
    shard = value(remote, "SELECT path FROM files WHERE name = 'psd' AND session_id = 'local/day1'")
    storage.delete([shard.removeprefix(f"{s3_lake}/") + "/psd/c/0/0"])
    with pytest.raises(SpikelakeError, match="missing from the lake"):
        remote.array("psd", "local/day1").load()


class Careless(BaseHTTPRequestHandler):
    """A store that accepts every write, and quotes the caller's key when it refuses a read."""

    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("ETag", '"1"')
        self.end_headers()

    def do_GET(self):
        self.send_response(403)
        self.end_headers()
        self.wfile.write(f"<Error>{self.headers['Authorization']}</Error>".encode())

    do_DELETE = do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def careless(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Careless) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        yield spikelake.open("s3://lakes/one")
        server.shutdown()


def test_a_store_without_exclusive_create_is_refused_for_writing(careless):
    with pytest.raises(SpikelakeError, match="cannot create a file exclusively"):
        careless.add(planted_session(0))


def test_no_message_holds_a_credential(careless, monkeypatch):
    with pytest.raises(SpikelakeError, match="Cannot list") as refused:
        careless.sql("FROM units")
    assert KEY not in str(refused.value)
    with pytest.raises(SpikelakeError, match="AWS_ACCESS_KEY_ID") as refused:
        spikelake.open(f"s3://{KEY}:{SECRET}@lakes/one")
    assert SECRET not in str(refused.value)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(SpikelakeError, match="set AWS_ACCESS_KEY_ID"):
        spikelake.open("s3://lakes/one").sql("FROM units")
