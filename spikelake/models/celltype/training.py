"""Training and evaluating a LOLCAT network."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from threadpoolctl import ThreadpoolController
from torch import Tensor
from torch.nn.functional import cross_entropy, linear

from spikelake.models.celltype.network import LolcatNetwork

EVALUATION_SNIPPETS = 8192
CHECKS = 12


_POOLS = ThreadpoolController()


@contextmanager
def _one_thread() -> Iterator[None]:
    """Keep torch on the calling thread.

    These matrices are too small to gain from more, splits already run side by side, and a seed
    then gives the same weights on any number of cores.
    """
    torch.get_num_threads()  # Torch sets up each thread on first use, undoing any limit.
    with _POOLS.limit(limits=1, user_api="openmp"):
        yield


class Snippets:
    """The observed snippets of some units, with padding and missing ones squeezed out."""

    def __init__(self, histograms: np.ndarray) -> None:
        present = histograms[:, :, 0] >= 0
        self.counts = present.sum(axis=1)
        self.starts = np.cumsum(self.counts) - self.counts
        self.rows = torch.from_numpy(histograms[present])

    def __len__(self) -> int:
        return len(self.counts)

    def standardisation(self, smoothing: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the matrix and shift that smooth histograms and then z-score each bin.

        A bin that is constant becomes 0.
        """
        n_bins = self.rows.shape[1]
        total, products = np.zeros(n_bins), np.zeros((n_bins, n_bins))
        for rows in self.rows.split(EVALUATION_SNIPPETS):
            block = rows.double()
            total += block.sum(0).numpy()
            products += (block.T @ block).numpy()
        blur = gaussian_filter(np.eye(n_bins), (0, smoothing), mode="constant")
        mean = total / len(self.rows) @ blur
        variance = np.sum(blur * (products / len(self.rows) @ blur), axis=0) - mean**2
        scale = np.where(variance > 1e-12, np.maximum(variance, 1e-12) ** -0.5, 0)
        return (blur * scale).astype(np.float32), (-mean * scale).astype(np.float32)

    def take(self, units: np.ndarray, positions: np.ndarray) -> Tensor:
        """Return snippets (unit, position, bin). A unit with too few repeats its own."""
        rows = self.starts[units, None] + positions % self.counts[units, None]
        return self.rows.index_select(0, torch.from_numpy(rows.ravel())).unflatten(0, rows.shape)

    def sample(self, units: np.ndarray, size: int, rng: np.random.Generator) -> Tensor:
        """Keep `size` random snippets of each unit: trial dropout that leaves the batch dense."""
        order = rng.random((len(units), max(size, self.counts[units].max())))
        order[np.arange(order.shape[1]) >= np.maximum(self.counts[units, None], size)] = 2
        return self.take(units, order.argpartition(size - 1, axis=1)[:, :size])


@dataclass
class Trainer:
    """A network with the scaling of its inputs."""

    network: LolcatNetwork
    mixing: np.ndarray
    shift: np.ndarray

    def logits(self, histograms: Tensor, present: Tensor | None = None) -> Tensor:
        mixing, shift = torch.from_numpy(self.mixing), torch.from_numpy(self.shift)
        return self.network(linear(histograms.float(), mixing.T, shift), present)

    @_one_thread()
    @torch.inference_mode()
    def evaluate(self, snippets: Snippets) -> Tensor:
        """Return each unit's logits from all of its snippets."""
        self.network.eval()
        step = max(1, EVALUATION_SNIPPETS // int(snippets.counts.max()))
        logits = []
        for start in range(0, len(snippets), step):
            units = np.arange(start, min(start + step, len(snippets)))
            positions = np.arange(snippets.counts[units].max())
            present = torch.from_numpy(positions < snippets.counts[units, None])
            logits.append(self.logits(snippets.take(units, positions), present))
        return torch.cat(logits)

    @_one_thread()
    def train(
        self,
        batches: Iterator[tuple[Tensor, Tensor]],
        *,
        steps: int,
        learning_rate: float,
        weight_decay: float,
        score: Callable[[], float] | None,
    ) -> None:
        """Run AdamW on one cycle of the rate, and keep the weights with the best `score`."""
        optimiser = torch.optim.AdamW(
            self.network.parameters(), learning_rate, weight_decay=weight_decay, fused=True
        )
        best_score, best_state = -math.inf, None
        for step in range(1, steps + 1):
            warm_up = min(1.0, 10 * step / steps)
            decay = (1 + math.cos(math.pi * (step - 1) / steps)) / 2
            optimiser.param_groups[0]["lr"] = learning_rate * warm_up * decay
            histograms, targets = next(batches)
            if not self.network.training:
                self.network.train()
            optimiser.zero_grad()
            cross_entropy(self.logits(histograms), targets).backward()
            optimiser.step()
            due = (steps - step) % max(1, steps // CHECKS) == 0
            if score and due and (value := score()) >= best_score:
                best_score = value
                best_state = {name: v.clone() for name, v in self.network.state_dict().items()}
        if best_state:
            self.network.load_state_dict(best_state)


def balanced_batches(
    snippets: Snippets, targets: np.ndarray, units: int, kept: int, rng: np.random.Generator
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield batches for ever, drawing every class equally often."""
    weights = 1 / np.bincount(targets)[targets]
    while True:
        chosen = rng.choice(len(targets), size=units, p=weights / weights.sum())
        yield snippets.sample(chosen, kept, rng), torch.from_numpy(targets[chosen])
