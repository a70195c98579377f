"""Reading a sample Allen session, and pulling a simulated one of real size over a slow link."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import httpx

import spikelake
from benchmarks.timing import CORES, SPIKELAKE, Row, best_time, cost, size_row
from parity.environment import CACHE, ask_allensdk
from spikelake.sources.format import Declared
from spikelake.sources.nwb import read_nwb
from tests.allen_file import write_session, write_sessions_table
from tests.archive_server import ArchiveServer

N_UNITS, N_SPIKES = 2000, 100_000_000
LATENCY, BANDWIDTH = 0.05, 50e6
STIMULI = {"drifting_gratings": 630, "flashes": 150, "gabors": 3645, "static_gratings": 6000}
STIMULI |= {"natural_scenes": 5950, "natural_movie_one": 18_000, "natural_movie_three": 36_000}


def run() -> Iterator[Row | str]:
    yield from _pull()
    path = CACHE / "session_100000001/session_100000001.nwb"
    ours = best_time(lambda: spikelake.Session(**read_nwb(path, Declared())))
    peer = float(ask_allensdk("time", path))
    yield Row("Units, presentations and spikes of a sample file", "AllenSDK", 1, peer, ours, 20)


def _pull() -> Iterator[Row | str]:
    with tempfile.TemporaryDirectory() as name:
        bucket, lake = Path(name, "bucket"), Path(name, "lake")
        sizes = {"n_units": N_UNITS, "spikes_a_unit": N_SPIKES // N_UNITS, "stimuli": STIMULI}
        path, needed = write_session(bucket, 1, **sizes)
        write_sessions_table(bucket, [1])
        with ArchiveServer(bucket, latency=LATENCY, bandwidth=BANDWIDTH) as server:
            arguments = ["pull", "allen-neuropixels", "--from", server.url, "--lake", str(lake)]
            ours, memory, _ = cost(*SPIKELAKE, *arguments)
            moved = server.sent()
            address = f"{server.url}/{path.relative_to(bucket).as_posix()}"
            peer = best_time(lambda: _download(address))
        assert spikelake.open(lake).sql("SELECT sum(n_spikes) n FROM units")["n"][0] == N_SPIKES
        task = f"`spikelake pull` of a {path.stat().st_size / 1e9:.1f} GB file"
    yield Row(f"{task}, at 50 ms and 50 MB/s", "Downloading it", CORES, peer, ours, 1 / 0.6)
    yield size_row("Bytes that it moves", "Bytes that it needs", needed, moved, 1.2)
    yield size_row("Its peak memory", "The spike array", 8 * N_SPIKES, memory, 2)


def _download(address: str) -> None:
    with httpx.stream("GET", address) as response:
        for _ in response.raise_for_status().iter_raw():
            pass
