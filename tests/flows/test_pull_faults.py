"""Pulls of simulated sessions from a server that misbehaves."""

import itertools

import h5py
import numpy as np
import pytest

from spikelake import SpikelakeError
from spikelake.sources.remote import files
from tests.allen_file import session_path, train, write_session, write_sessions_table
from tests.archive_server import ArchiveServer, Reply
from tests.support import rows, value


@pytest.fixture
def server(tmp_path):
    write_session(tmp_path / "bucket", 1)
    write_sessions_table(tmp_path / "bucket", [1])
    with ArchiveServer(tmp_path / "bucket") as server:
        yield server


def pull(lake, server, **options):
    return lake.pull("allen-neuropixels", origin=server.url, retry_delay=0, **options)


def assert_exact(lake, name, seed=None):
    session = lake.session(f"allen-neuropixels/{name}")
    for unit in range(8):
        np.testing.assert_array_equal(session[unit], train(seed or name, unit, 5000))
    assert session.waveforms[:, 0].tolist() == list(range(0, 40, 5))
    assert len(session.trials) == 40


def sessions(lake):
    return [name[-1] for (name,) in rows(lake, "SELECT session_id FROM sessions ORDER BY 1")]


def test_only_the_needed_bytes_move(lake, server):
    path, needed = write_session(server.root, 1, n_units=24, spikes_a_unit=20_000)
    pull(lake, server)
    assert needed * 0.9 < server.sent(".nwb") < needed * 1.2 < path.stat().st_size / 2
    with h5py.File(path) as file:
        amplitudes = file["units/spike_amplitudes"]
        middle = amplitudes.id.get_offset() + amplitudes.nbytes // 2
    assert not any(r.range and r.range[0] <= middle < r.range[1] for r in server.requests)


FAULTS = ["drop", "cut", "short", "stall", Reply(429, headers={"Retry-After": "0"}), Reply(503)]


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: str(getattr(fault, "status", fault)))
def test_a_pull_recovers_when_requests_fail_at_first(lake, server, fault):
    seen = set()

    def fail_once(request):
        # Resuming moves a range's start, so its end is what tells one request from another.
        key = request.method, request.path, request.range and request.range[1]
        if key not in seen and (fault != "stall" or len(seen) % 4 == 0):
            seen.add(key)
            return fault
        seen.add(key)

    server.intercept = fail_once
    # On a busy machine, sound answers too can take longer than this short timeout.
    pull(lake, server, **({"timeout": 0.3, "retries": 20} if fault == "stall" else {}))
    assert_exact(lake, 1)


def test_a_transfer_goes_on_from_the_byte_at_which_it_broke(lake, server):
    _, needed = write_session(server.root, 1, spikes_a_unit=40_000)
    server.intercept = lambda request: "cut" if request.range else None
    pull(lake, server, retries=0)
    assert value(lake, "SELECT sum(n_spikes) FROM units") == 320_000
    assert server.sent(".nwb") < 1.2 * needed


def test_a_server_that_ignores_ranges_gives_small_files_only(lake, server, monkeypatch):
    server.intercept = lambda request: "ignore range"
    pull(lake, server)
    assert_exact(lake, 1)

    monkeypatch.setattr(files, "LARGEST_FALLBACK", 1000)
    write_session(server.root, 1, seed=7)
    with pytest.raises(SpikelakeError, match=r"ignores byte ranges.*whole_files=true"):
        pull(lake, server)
    assert_exact(lake, 1)
    pull(lake, server, whole_files=True)
    assert_exact(lake, 1, seed=7)


@pytest.mark.parametrize(
    ("fault", "cause"), [(Reply(503), "503"), (Reply(404), "404"), ("drop", "broke off")]
)
def test_a_failed_session_is_left_out_whole_and_fetched_next_time(lake, server, fault, cause):
    write_session(server.root, 2)
    write_sessions_table(server.root, [1, 2])
    # The tables and the spikes arrive. Only the waveform of the fourth unit does not.
    with h5py.File(session_path(server.root, 1)) as file:
        row = file["units/waveform_mean"].id.get_offset() + (3 * 384 + 15) * 82 * 8
    server.intercept = lambda request: (
        fault if "session_1" in request.path and request.range and request.range[0] == row else None
    )
    with pytest.raises(SpikelakeError, match=rf"1 input failed:\s+1: .*session_1.nwb.*{cause}"):
        pull(lake, server)
    assert sessions(lake) == ["2"]

    server.intercept, server.requests = lambda request: None, []
    pull(lake, server)
    assert server.sent("session_2") == 0
    assert_exact(lake, 1)


def test_a_failed_read_of_metadata_is_not_taken_for_an_absent_table(lake, server):
    write_session(server.root, 1, stimuli={"drifting_gratings": 40, "natural_movie_one": 4000})
    pull(lake, server, dataset="whole")
    starts = {request.range[0] for request in server.requests if request.range}
    blocks = sorted(start for start in starts if start % 65536 == 0)
    assert len(blocks) > 3
    lake = type(lake)(server.root.parent / "other")
    for block in blocks[1:3]:
        server.intercept = lambda r, at=block: Reply(403) if r.range and r.range[0] == at else None
        with pytest.raises(SpikelakeError, match="403"):
            pull(lake, server)
    assert sessions(lake) == []


def test_a_file_that_changes_while_it_is_read_is_not_mixed(lake, server, tmp_path):
    newer, _ = write_session(tmp_path / "newer", 1, seed=7)
    count = itertools.count()

    def replace_midway(request):
        if request.range and next(count) == 2:
            server.replaced["session_1/session_1.nwb"] = newer

    server.intercept = replace_midway
    pull(lake, server)
    assert_exact(lake, 1, seed=7)


def test_a_changed_file_is_replaced_and_a_withdrawn_one_kept(lake, server):
    write_session(server.root, 2)
    write_sessions_table(server.root, [1, 2])
    pull(lake, server)
    write_session(server.root, 1, seed=7)
    write_sessions_table(server.root, [1])
    assert pull(lake, server, dry_run=True).results[0].startswith("changed  allen-neuropixels/1 ")
    with ArchiveServer(server.root) as mirror:
        report = pull(lake, mirror)
    assert "1 replaced" in report.results[-1]
    assert "withdrawn from the archive, and kept in the lake: allen-neuropixels/2" in repr(report)
    assert sessions(lake) == ["1", "2"]
    assert_exact(lake, 1, seed=7)


def test_a_dead_server_is_not_tried_for_every_session(lake, server):
    for name in range(2, 6):
        write_session(server.root, name, n_units=1)
    write_sessions_table(server.root, range(1, 6))
    server.intercept = lambda request: Reply(503) if request.range else None
    with pytest.raises(SpikelakeError, match="2 more sessions: not tried"):
        pull(lake, server, retries=0)


def test_a_truncated_file_and_another_sessions_file_are_refused(lake, server):
    path, _ = write_session(server.root, 2)
    server.replaced["session_3/session_3.nwb"] = session_path(server.root, 1)
    path.write_bytes(path.read_bytes()[:300_000])
    write_sessions_table(server.root, [2, 3])
    with pytest.raises(SpikelakeError, match=r"(?s)session_2.nwb: .*truncated.*not .* session 3"):
        pull(lake, server)
    assert sessions(lake) == []
