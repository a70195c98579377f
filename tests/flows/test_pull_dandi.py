"""Pulls from a stand-in for the DANDI API, which serves real files of dandiset 000006."""

import hashlib
import itertools
import shutil

import h5py
import pytest

import spikelake
from spikelake import SpikelakeError
from tests.archive_server import ArchiveServer, Reply
from tests.support import rows, value

PUBLISHED = "0.220126.1855"
USES_OF_A_LINK = 3


class Dandi:
    """Pages of one asset, whose links name another host, and signed links that soon lapse."""

    def __init__(self, server, releases):
        self.server, self.releases, self.digests = server, releases, {}
        self.tokens, self.uses = itertools.count(), {}
        server.intercept = self.answer
        for path in releases["draft"].values():
            server.replaced[f"blobs/{path.stem}"] = path

    def answer(self, request):
        match request.path.strip("/").split("/"):
            case ["api", "dandisets", "000006"]:
                return Reply.json({"most_recent_published_version": {"version": PUBLISHED}})
            case ["api", "dandisets", "000006", "versions", version] if version in self.releases:
                return Reply.json({"license": ["spdx:CC-BY-4.0"], "citation": "Economo, Svoboda"})
            case [*_, "versions", version, "assets"] if version in self.releases:
                return self.page(self.releases[version], int(request.query.get("page", 0)))
            case ["api", "assets", asset]:
                known = {"dandi:sha2-256": self.digests[asset]} if asset in self.digests else {}
                return Reply.json({"digest": known})
            case ["api", "assets", asset, "download"]:
                link = f"{self.server.url}/blobs/{asset}?signature={next(self.tokens)}"
                return Reply(302, headers={"Location": link})
            case ["blobs", _]:
                used = self.uses.setdefault(request.query["signature"], itertools.count())
                lapsed = request.method == "HEAD" or next(used) >= USES_OF_A_LINK
                return Reply(403) if lapsed else None
        return Reply(404)

    def page(self, assets, number):
        name, path = list(assets.items())[number]
        asset = {
            "asset_id": path.stem,
            "blob": path.stem,
            "path": name,
            "size": path.stat().st_size,
        }
        more = f"http://archive.invalid/assets/?page={number + 1}"
        return Reply.json({"results": [asset], "next": more if number + 1 < len(assets) else None})


@pytest.fixture
def recordings(shared):
    return sorted((shared / "data/dandi-000006-alm").glob("sub-anm372904/*.nwb"))[:2]


@pytest.fixture
def dandi(recordings, tmp_path):
    with h5py.File(tmp_path / "video.nwb", "w") as file:
        file.attrs["nwb_version"] = "2.7.0"
    first, second = ({f"sub-anm372904/{path.name}": path} for path in recordings)
    published = {
        **first,
        "sub-x/video.nwb": tmp_path / "video.nwb",
        "a.mp4": tmp_path / "video.nwb",
    }
    with ArchiveServer(tmp_path) as server:
        yield Dandi(server, {PUBLISHED: published, "draft": published | second})


def test_a_dandiset_gives_the_rows_of_its_files(lake, dandi, recordings, tmp_path):
    report = lake.pull("dandi:000006", origin=dandi.server.url)
    assert "skipped 1 file without sorted units: video" in report.results
    assert next(dandi.tokens) > 3, "no link lapsed"
    assert rows(lake, "SELECT dataset, version, terms, citation FROM datasets") == [
        ("dandi-000006", PUBLISHED, "spdx:CC-BY-4.0", "Economo, Svoboda")
    ]

    dandi.server.requests.clear()
    lake.pull("dandi:6@draft", origin=f"{dandi.server.url}/api")
    assert dandi.server.sent("blobs/") == dandi.server.sent(recordings[1].stem) > 0
    local = spikelake.open(tmp_path / "local")
    local.ingest(recordings, dataset="dandi-000006")
    for table in ("units", "trials"):
        query = f"FROM {table} ORDER BY ALL"
        assert rows(lake, query) == rows(local, query)
    assert value(lake, "SELECT count(*) FROM sessions WHERE source_uri LIKE '%signature%'") == 0


def test_a_small_file_is_checked_against_its_hash(lake, dandi, recordings):
    options = {"origin": dandi.server.url, "where": "subject_id = 'anm372904'"}
    dandi.digests[recordings[0].stem] = hashlib.sha256(b"another file").hexdigest()
    with pytest.raises(SpikelakeError, match="does not have the hash"):
        lake.pull("dandi:000006", **options)
    dandi.digests[recordings[0].stem] = hashlib.sha256(recordings[0].read_bytes()).hexdigest()
    lake.pull("dandi:000006", **options)
    assert value(lake, "SELECT count(*) FROM sessions") == 1


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("dandi", "as dandi:000006"),
        ("dandi:../x", "as dandi:000006"),
        ("dandi:000007", "404.*number and version"),
        ("dandi:000006@0.1", "404.*number and version"),
        ("dandy:000006", "Did you mean 'dandi'"),
    ],
)
def test_a_wrong_name_is_explained(lake, dandi, source, message):
    with pytest.raises(SpikelakeError, match=message):
        lake.pull(source, origin=dandi.server.url)


@pytest.fixture
def release(lake, dandi):
    """Pull a release that has these files at these paths."""

    def pull(version, assets, **options):
        dandi.releases[version] = assets
        dandi.server.replaced |= {f"blobs/{path.stem}": path for path in assets.values()}
        dandi.server.requests.clear()
        return lake.pull(f"dandi:6@{version}", origin=dandi.server.url, **options)

    return pull


def contents(lake):
    return dict(rows(lake, "SELECT session_id, content_hash FROM sessions"))


def test_a_pull_leaves_an_ingested_session_of_the_same_name(lake, release, recordings, tmp_path):
    lake.ingest(shutil.copyfile(recordings[0], tmp_path / "session.nwb"), dataset="alm")
    own = contents(lake)
    report = release("1", {"sub-m1/session.nwb": recordings[1]}, dataset="alm")
    assert report.results[0].startswith("sessions: 1 added")
    assert "withdrawn" not in repr(report)
    assert contents(lake).items() > own.items()
    query = "SELECT session_id, asset FROM archive_sessions"
    assert rows(lake, query) == [("alm/session-2", "sub-m1/session.nwb")]


def test_only_the_same_path_replaces_a_session(lake, release, recordings, shared):
    release("1", {"sub-m1/session.nwb": recordings[0]})
    first = contents(lake)
    report = release("2", {"sub-m2/session.nwb": recordings[1]})
    assert "withdrawn from the archive, and kept in the lake: dandi-000006/session." in repr(report)
    second = contents(lake)
    assert second.items() > first.items()

    third = sorted((shared / "data/dandi-000006-alm").glob("sub-anm372904/*.nwb"))[2]
    report = release("3", {"sub-m2/session.nwb": third}, dry_run=True)
    assert report.results[0].startswith("changed  dandi-000006/session-2 ")
    release("3", {"sub-m2/session.nwb": third})
    assert [name for name, content in contents(lake).items() if second.get(name) != content] == [
        "dandi-000006/session-2"
    ]
    assert value(lake, "SELECT version FROM datasets") == "1, 3"


@pytest.mark.parametrize("other", ["b/session.nwb", "a_session.nwb"])
def test_a_clashing_name_or_a_move_withdraws_nothing(lake, dandi, release, recordings, other):
    release("1", {"a/session.nwb": recordings[0]})
    report = release("2", {"a/session.nwb": recordings[0], other: recordings[1]})
    assert report.results[0].startswith("sessions: 1 unchanged, 1 added")
    assert dandi.server.sent(recordings[0].stem) == 0
    assert "withdrawn" not in repr(report)

    report = release("3", {"moved.nwb": recordings[0], other: recordings[1]})
    assert "withdrawn" not in repr(report)
    query = "SELECT asset FROM archive_sessions WHERE session_id = 'dandi-000006/session'"
    assert value(lake, query) == "moved.nwb"


def test_a_copy_is_fetched_once_while_the_lake_holds_its_content(lake, dandi, release, recordings):
    assets = dict.fromkeys(["a/s.nwb", "b/s.nwb", "a_s.nwb"], recordings[0])
    assert release("1", assets).results[0].startswith("sessions: 1 added, 2 duplicate")
    assert release("1", assets).results == ["sessions: 1 unchanged, 2 duplicate"]
    assert dandi.server.sent("blobs/") == 0

    [first] = contents(lake).values()
    report = release("2", assets | {"a/s.nwb": recordings[1]})
    assert report.results[0].startswith("sessions: 1 replaced, 1 added, 1 duplicate")
    assert contents(lake)["dandi-000006/b_s"] == first


def test_a_copy_of_an_ingested_file_is_fetched_once(lake, dandi, release, recordings):
    lake.ingest(recordings[0])
    for _ in range(2):
        assert release("1", {"s.nwb": recordings[0]}).results == ["sessions: 1 unchanged"]
    assert dandi.server.sent("blobs/") == 0
