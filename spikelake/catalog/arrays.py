"""Arrays as immutable, sharded Zarr v3 groups that xarray opens as they are."""

import asyncio
import threading
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr
from obstore.exceptions import BaseError
from zarr.buffer import cpu
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import MemoryStore, ObjectStore

from spikelake.catalog.storage import Storage, unique_name
from spikelake.errors import DamagedFileError, MissingFileError
from spikelake.hashing import hash_bytes

if TYPE_CHECKING:
    import xarray as xr

CHUNK_VALUES = 1 << 18
# Buffers of under 32 MB are reused by the allocator. Larger ones are fresh pages every time.
SHARD_VALUES = 1 << 21
COMPRESSORS = (BloscCodec(cname="zstd", clevel=1, shuffle="shuffle"), Crc32cCodec())


def shard_rows(n_rows: int, row_values: int) -> tuple[int, int]:
    """Return how many rows of an array go in a chunk, and how many in a shard."""
    chunk = max(1, min(n_rows, CHUNK_VALUES // max(1, row_values)))
    chunks = min(-(-n_rows // chunk), SHARD_VALUES // max(1, chunk * row_values))
    return chunk, chunk * max(1, chunks)


class ArrayWriter:
    """Writes one group. The shards of an array may come in any order, from any thread."""

    def __init__(self, storage: Storage, name: str) -> None:
        self._store = _WritingStore(storage, f"arrays/{name}/{unique_name()}.zarr")
        self._group = zarr.create_group(self._store)
        self._arrays: dict[str, zarr.Array] = {}
        self._lock = threading.Lock()

    def add(self, name: str, dims: Any, values: np.ndarray, attrs: Any = None) -> None:
        """Write a whole array, given as xarray takes a variable."""
        sizes = dict(zip([dims] if isinstance(dims, str) else dims, values.shape, strict=True))
        self.add_rows(name, sizes, 0, values, attrs)

    def add_rows(
        self, name: str, sizes: Mapping[str, int], start: int, rows: np.ndarray, attrs: Any = None
    ) -> None:
        """Write rows that begin and end on the edges of shards; see `shard_rows`."""
        with self._lock:
            if name not in self._arrays:
                self._arrays[name] = self._declare(name, sizes, rows.dtype, attrs)
        array = self._arrays[name]
        for part in _few_shards(array, len(rows) if rows.size else 0):
            array[start + part.start : start + part.stop] = rows[part]

    def describe(self, name: str, attrs: Mapping[str, Any]) -> None:
        self._arrays[name].update_attributes(dict(attrs))

    def label(self, name: str, coords: Mapping[str, tuple[Any, ...]]) -> None:
        self.describe(name, {"coordinates": " ".join(coords)})
        for coordinate, variable in coords.items():
            self.add(coordinate, *variable)

    def finish(self) -> dict[str, Any]:
        """Write the metadata, and return the record that a commit publishes."""
        # Readers that do not know consolidated metadata ignore it, and xarray warns without it.
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        zarr.consolidate_metadata(self._store)
        for key, document in self._store.metadata.items():
            self._store.save(key, document.to_bytes())
        return {"path": self._store.path, "files": dict(sorted(self._store.files.items()))}

    def _declare(self, name: str, sizes: Mapping[str, int], dtype: Any, attrs: Any) -> zarr.Array:
        n_rows, *rest = (max(1, size) for size in sizes.values())
        chunk, shard = shard_rows(n_rows, int(np.prod(rest)))
        return self._group.create_array(
            name,
            shape=tuple(sizes.values()),
            dtype=str if dtype.kind in "OU" else dtype,
            chunks=(chunk, *rest),
            shards=(shard, *rest) if shard > chunk else None,
            compressors=COMPRESSORS,
            dimension_names=tuple(sizes),
            attributes=attrs,
            config={"write_empty_chunks": True},
        )


def write_array(
    storage: Storage,
    name: str,
    dims: Sequence[str],
    values: np.ndarray,
    coords: Mapping[str, tuple[Any, ...]],
    attrs: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Store one labelled array. Each coordinate is `(dimension, values)`, as in xarray."""
    writer = ArrayWriter(storage, name)
    writer.add(name, dims, values, attrs)
    writer.label(name, coords)
    return writer.finish()


def open_group(storage: Storage, record: Mapping[str, Any]) -> zarr.Group:
    return zarr.open_group(_ReadingStore(storage, record), mode="r", zarr_format=3)


def read_whole(array: zarr.Array) -> np.ndarray:
    """Read an array of numbers into memory, and need little more than it takes."""
    values = np.empty(array.shape, array.dtype)
    for part in _few_shards(array, len(values)):
        array.get_basic_selection(part, out=cpu.NDBuffer.from_numpy_array(values[part]))
    return values


def _few_shards(array: zarr.Array, n_rows: int) -> list[slice]:
    """Divide rows into turns. Given them all, Zarr would copy ten shards at once."""
    step = 3 * (array.shards or array.chunks)[0]
    return [slice(first, min(first + step, n_rows)) for first in range(0, n_rows, step)]


def open_dataset(storage: Storage, record: Mapping[str, Any]) -> "xr.Dataset":
    """Open a group lazily: values are read when they are selected and used."""
    import xarray as xr

    return xr.open_zarr(_ReadingStore(storage, record), chunks=None, zarr_format=3)


class _WritingStore(MemoryStore):
    """Sends chunks to storage at once, and holds metadata back until it is final."""

    def __init__(self, storage: Storage, path: str) -> None:
        self.storage, self.path = storage, path
        self.files: dict[str, str] = {}
        self.metadata: dict[str, Any] = {}
        super().__init__(self.metadata)

    async def set(self, key: str, value: Any, byte_range: Any = None) -> None:
        if key.endswith("zarr.json"):
            self.metadata[key] = value
        else:
            await asyncio.to_thread(self.save, key, value.as_numpy_array().data)

    def save(self, key: str, data: bytes | memoryview) -> None:
        self.storage.write(f"{self.path}/{key}", data)
        self.files[key] = hash_bytes(data)


class _ReadingStore(ObjectStore):
    """Insists on the files that the log lists: Zarr would read a lost shard as silence."""

    def __init__(self, storage: Storage, record: Mapping[str, Any]) -> None:
        super().__init__(storage.objects, read_only=True)
        self.storage, self.record = storage, record

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        if key not in self.record["files"]:
            return None
        path = f"{self.record['path']}/{key}"
        try:
            found = await super().get(path, prototype, byte_range)
        except (OSError, BaseError) as error:
            raise self.storage.failure("read", path, error) from None
        if found is None:
            raise MissingFileError(self.storage.location(path))
        # Part of a shard cannot be checked here, but each of its chunks carries a checksum.
        if byte_range is None:
            own = await asyncio.to_thread(hash_bytes, found.as_numpy_array())
            if own != self.record["files"][key]:
                raise DamagedFileError(self.storage.location(path))
        return found
