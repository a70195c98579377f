"""Where and how fast a network trains: threads, devices, the optimiser and its rate."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor
from torch.optim.adamw import adamw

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


class AdamW:
    """Torch's fused step. `torch.optim.AdamW` would first import its compiler, which takes seconds."""

    def __init__(self, parameters: list[Tensor], weight_decay: float) -> None:
        self._parameters, self._weight_decay = parameters, weight_decay
        self._means, self._squares = ([torch.zeros_like(p) for p in parameters] for _ in range(2))
        self._counts = [p.new_zeros(()) for p in parameters]

    def descend(self, loss: Tensor, rate: float) -> None:
        slopes = [slope.contiguous() for slope in torch.autograd.grad(loss, self._parameters)]
        with torch.no_grad():
            adamw(
                self._parameters, slopes, self._means, self._squares, [], self._counts,
                lr=rate, weight_decay=self._weight_decay, beta1=0.9, beta2=0.999, eps=1e-8,
                fused=True, amsgrad=False, maximize=False,
            )  # fmt: skip


def one_cycle(steps: int) -> np.ndarray:
    """Return each step's share of the rate: a tenth of warming up, on a falling cosine."""
    done = np.arange(steps)
    return np.minimum(1, 10 * (done + 1) / steps) * (1 + np.cos(np.pi * done / steps)) / 2
