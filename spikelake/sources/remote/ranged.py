"""HDF5 over byte ranges: metadata through a cache of blocks, large arrays straight to memory."""

import io
from collections import OrderedDict
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

from spikelake.sources.hdf5 import Arrays, explaining_damage
from spikelake.sources.remote.transfer import Transfer

BLOCK = 1 << 16
CACHED_BLOCKS = 512
MOST_AHEAD = 64
PIECE = 1 << 24
# A few streams fill a link. Rows are tiny, so their time is all latency and many go at once.
PIECE_THREADS, ROW_THREADS = 4, 16


@contextmanager
def open_ranged(transfer: Transfer) -> Iterator[tuple[h5py.File, Arrays]]:
    blocks = _Blocks(transfer)
    blocks.read(1)
    with ThreadPoolExecutor(PIECE_THREADS) as pieces, ThreadPoolExecutor(ROW_THREADS) as rows:
        try:
            with explaining_damage(), h5py.File(blocks, "r") as file:
                yield file, _RangedArrays(transfer, pieces, rows)
        finally:
            transfer.abandon()
            for pool in (pieces, rows):
                pool.shutdown(cancel_futures=True)
            # HDF5 may take a failed read for an absent object, and carry on without it.
            if blocks.failure:
                raise blocks.failure


class _Blocks(io.RawIOBase):
    """A file whose reads look further ahead the longer they run in sequence."""

    def __init__(self, transfer: Transfer) -> None:
        self._transfer, self._position = transfer, 0
        self._blocks: OrderedDict[int, memoryview] = OrderedDict()
        self.failure: Exception | None = None

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._transfer.size or 0)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self.failure:
            raise self.failure
        out, done = memoryview(buffer).cast("B"), 0
        last = (self._position + len(out) - 1) // BLOCK
        while done < len(out):
            number, skip = divmod(self._position, BLOCK)
            part = self._block(number, last)[skip : skip + len(out) - done]
            if not part:
                break
            out[done : done + len(part)] = part
            done, self._position = done + len(part), self._position + len(part)
        return done

    def _block(self, number: int, last: int) -> memoryview:
        if number not in self._blocks:
            try:
                self._fetch(number, last)
            except Exception as error:
                self.failure = error
                raise
        self._blocks.move_to_end(number)
        return self._blocks[number]

    def _fetch(self, first: int, last: int) -> None:
        behind = 0
        while behind < MOST_AHEAD and first - behind - 1 in self._blocks:
            behind += 1
        limit = min(max(last + 1, first + behind), first + CACHED_BLOCKS // 2)
        stop = next((n for n in range(first + 1, limit) if n in self._blocks), limit)
        data = memoryview(bytearray((stop - first) * BLOCK))
        data = data[: self._transfer.read_into(first * BLOCK, data)]
        for number in range(first, stop):
            self._blocks[number] = data[(number - first) * BLOCK :][:BLOCK]
        while len(self._blocks) > CACHED_BLOCKS:
            self._blocks.popitem(last=False)


class _RangedArrays(Arrays):
    """Fetches contiguous datasets in the background. Chunked ones are left to h5py."""

    def __init__(
        self, transfer: Transfer, pieces: ThreadPoolExecutor, rows: ThreadPoolExecutor
    ) -> None:
        self._transfer, self._pieces, self._rows = transfer, pieces, rows

    def whole(self, dataset: h5py.Dataset) -> Callable[[], np.ndarray]:
        if (offset := _offset(dataset)) is None:
            return super().whole(dataset)
        values = np.empty(dataset.shape, dataset.dtype)
        data = values.reshape(-1).view(np.uint8)
        parts = [(offset + at, data[at : at + PIECE]) for at in range(0, len(data), PIECE)]
        return self._fetch(self._pieces, parts, values)

    def rows(self, dataset: h5py.Dataset, rows: np.ndarray) -> Callable[[], np.ndarray]:
        if (offset := _offset(dataset)) is None:
            return super().rows(dataset, rows)
        values = np.empty((len(rows), *dataset.shape[1:]), dataset.dtype)
        parts = [
            (offset + row * out.nbytes, out.reshape(-1).view(np.uint8))
            for row, out in zip(rows.tolist(), values, strict=True)
        ]
        return self._fetch(self._rows, parts, values)

    def _fetch(
        self, pool: ThreadPoolExecutor, parts: list[tuple[int, np.ndarray]], values: np.ndarray
    ) -> Callable[[], np.ndarray]:
        futures: list[Future[int]] = [
            pool.submit(self._transfer.read_into, start, out.data) for start, out in parts
        ]

        def wait() -> np.ndarray:
            if sum(future.result() for future in futures) != values.nbytes:
                raise OSError("truncated file")
            return values

        return wait


def _offset(dataset: h5py.Dataset) -> int | None:
    """Return where a dataset's numbers begin, if they lie plainly in a run of several blocks."""
    plain = dataset.dtype.kind in "iuf" and dataset.nbytes > BLOCK
    return dataset.id.get_offset() if plain else None
