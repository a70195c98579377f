"""Where and how fast a network trains: threads, devices and the learning rate."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from spikelake.errors import InputError

_POOLS = ThreadpoolController()


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep torch on the calling thread.

    These matrices are too small to gain from more, splits already run side by side, and a seed
    then gives the same weights on any number of cores.
    """
    torch.get_num_threads()  # Torch sets up each thread on first use, undoing any limit.
    with _POOLS.limit(limits=1, user_api="openmp"):
        yield


def find_device(name: str) -> str:
    """Resolve "auto" to a CUDA GPU if there is one."""
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("PyTorch finds no CUDA GPU here. Leave device out to use the CPU.")
    return "cuda" if name != "cpu" and torch.cuda.is_available() else "cpu"


def one_cycle(steps: int) -> np.ndarray:
    """Return each step's share of the rate: a tenth of warming up, on a falling cosine."""
    done = np.arange(steps)
    return np.minimum(1, 10 * (done + 1) / steps) * (1 + np.cos(np.pi * done / steps)) / 2
