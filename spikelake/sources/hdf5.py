"""HDF5 as NWB and SONATA use it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from spikelake.errors import InputError


@contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    """Open a file to read, and explain the ways in which it can be broken."""
    with path.open("rb") as raw:
        if not raw.read(1):
            raise InputError("the file is empty. Copy or download it again.")
    if not h5py.is_hdf5(path):
        raise InputError("this is not an HDF5 file, as NWB and SONATA files are. Check its origin.")
    # Without a lock, a colleague's open file and a read-only share can both be read.
    with explaining_damage(), h5py.File(path, "r", locking=False) as file:
        yield file


@contextmanager
def explaining_damage() -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, RuntimeError) as error:
        cause = (
            "truncated" if "truncated file" in str(error) else f"damaged or incomplete ({error})"
        )
        raise InputError(f"the file is {cause}. Copy or download it again.") from None


def holds(path: Path, test: Callable[[h5py.File], bool], *, if_broken: bool = False) -> bool:
    """Say whether a path is an HDF5 file that passes a test."""
    if not path.is_file():
        return False
    try:
        with open_hdf5(path) as file:
            return test(file)
    except (InputError, OSError):
        return if_broken


class Arrays:
    """Reads large datasets. Ask early and call the result late: a remote file fetches meanwhile."""

    def whole(self, dataset: h5py.Dataset) -> Callable[[], np.ndarray]:
        return lambda: dataset[()]

    def rows(self, dataset: h5py.Dataset, rows: np.ndarray) -> Callable[[], np.ndarray]:
        """Read only these rows, which must rise."""
        return lambda: dataset[rows]


def children(group: Any) -> dict[str, Any]:
    """Return what a group holds, by name. Never loop over its own `items` or `values`.

    Those hold h5py's one lock until they end, so an error in the loop could stop every other thread.
    """
    return dict(group.items())


def text(value: Any) -> str:
    """Return a string attribute or value, which some writers store as a one-element array."""
    if isinstance(value, np.ndarray):
        return " ".join(map(text, value.ravel()))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def values(dataset: h5py.Dataset) -> Any:
    """Read a dataset, with text as str."""
    if h5py.check_string_dtype(dataset.dtype):
        return dataset.asstr("utf-8", "replace")[()]
    return dataset[()]
