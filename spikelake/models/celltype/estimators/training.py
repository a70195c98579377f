"""Training and evaluating a LOLCAT network."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn.functional import cross_entropy, linear

from spikelake.models.celltype.estimators.network import LolcatNetwork
from spikelake.models.celltype.estimators.runtime import AdamW, one_thread

EVALUATION_SNIPPETS = 8192


class Snippets:
    """The observed snippets of some units, with padding and missing ones squeezed out."""

    def __init__(self, histograms: np.ndarray) -> None:
        self.present = present = histograms[:, :, 0] >= 0
        self.counts = present.sum(axis=1)
        self.starts = np.cumsum(self.counts) - self.counts
        self.rows = torch.from_numpy(histograms[present])

    def __len__(self) -> int:
        return len(self.counts)

    def standardisation(self, smoothing: float, merge: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the matrix and shift that blur histograms, sum each `merge` bins, and z-score.

        A bin that is constant becomes 0.
        """
        n_bins = self.rows.shape[1]
        total, products = np.zeros(n_bins), np.zeros((n_bins, n_bins))
        for rows in self.rows.split(EVALUATION_SNIPPETS):
            block = rows.double().numpy()
            total += np.ones(len(block)) @ block
            products += block.T @ block
        blur = gaussian_filter(np.eye(n_bins), (0, smoothing), mode="constant")
        blur = np.add.reduceat(blur, np.arange(0, n_bins, merge), axis=1)
        mean = total / len(self.rows) @ blur
        variance = np.sum(blur * (products / len(self.rows) @ blur), axis=0) - mean**2
        scale = np.where(variance > 1e-12, np.maximum(variance, 1e-12) ** -0.5, 0)
        return (blur * scale).astype(np.float32), (-mean * scale).astype(np.float32)

    def take(self, units: np.ndarray, positions: np.ndarray) -> Tensor:
        """Return snippets (unit, position, bin). A unit with too few repeats its own."""
        rows = self.starts[units, None] + positions % self.counts[units, None]
        return self.rows.index_select(0, torch.from_numpy(rows.ravel())).unflatten(0, rows.shape)

    def padded(self, units: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return all the snippets of some units, and which of them are not padding."""
        positions = np.arange(self.counts[units].max())
        return self.take(units, positions), torch.from_numpy(positions < self.counts[units, None])

    def sample(self, units: np.ndarray, size: int, rng: np.random.Generator) -> Tensor:
        """Keep `size` random snippets of each unit: trial dropout that leaves the batch dense."""
        order = rng.random((len(units), max(size, self.counts[units].max())))
        order[np.arange(order.shape[1]) >= np.maximum(self.counts[units, None], size)] = 2
        return self.take(units, order.argpartition(size - 1, axis=1)[:, :size])


class Batch(NamedTuple):
    histograms: Tensor
    present: Tensor | None
    targets: Tensor


@dataclass
class Trainer:
    """A network with the scaling of its inputs."""

    network: LolcatNetwork
    mixing: np.ndarray
    shift: np.ndarray

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def standardise(self, histograms: Tensor) -> Tensor:
        mixing, shift = self._scaling()
        return linear(histograms.to(shift.device).float(), mixing.T, shift)

    def _scaling(self) -> tuple[Tensor, Tensor]:
        device = self.device
        return torch.from_numpy(self.mixing).to(device), torch.from_numpy(self.shift).to(device)

    def evaluate(self, snippets: Snippets) -> Tensor:
        """Return each unit's logits from all of its snippets."""
        pool, classify = self.network.pool, self.network.classifier
        return self._over(snippets, lambda encoded, present: classify(pool(encoded, present)))

    def pooled(self, snippets: Snippets) -> Tensor:
        """Return what the heads sum for each unit, side by side."""
        return self._over(snippets, self.network.pool)

    def attention(self, snippets: Snippets) -> Tensor:
        """Return the weight (snippet, head) of each of `snippets.rows`."""

        def weights(encoded: Tensor, present: Tensor) -> Tensor:
            return self.network.pool.attention(encoded, present).transpose(1, 2)[present]

        return self._over(snippets, weights)

    @one_thread()
    @torch.inference_mode()
    def _over(self, snippets: Snippets, read: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """Read the encoded snippets of a few units at a time."""
        device, encoder = self.device, self.network.eval().encoder
        # Standardising is linear, so the first layer can take it on at no cost.
        first, later = encoder[0], encoder[1:]
        mixing, shift = self._scaling()
        slopes, bias = first.get_parameter("weight") @ mixing.T, first(shift)
        step, results = max(1, EVALUATION_SNIPPETS // int(snippets.counts.max())), []
        for start in range(0, len(snippets), step):
            histograms, present = snippets.padded(
                np.arange(start, min(start + step, len(snippets)))
            )
            encoded = later(linear(histograms.to(device).flatten(0, 1).float(), slopes, bias))
            results.append(read(encoded.unflatten(0, present.shape), present.to(device)).cpu())
        return torch.cat(results)

    @one_thread()
    def train(
        self,
        batches: Iterator[Batch],
        rates: np.ndarray,
        *,
        weight_decay: float,
        score: Callable[[], float] | None,
        checks: int,
    ) -> None:
        """Take a step of AdamW at each of the `rates`. Keep the weights with the best `score`."""
        optimiser = AdamW(list(self.network.parameters()), weight_decay)
        best_score, best_state, device = -math.inf, None, self.device
        for step, rate in enumerate(rates.tolist(), 1):
            histograms, present, targets = next(batches)
            if not self.network.training:
                self.network.train()
            present = None if present is None else present.to(device)
            logits = self.network(self.standardise(histograms), present)
            optimiser.descend(cross_entropy(logits, targets.to(device)), rate)
            due = (len(rates) - step) % max(1, len(rates) // checks) == 0
            if score and due and (value := score()) >= best_score:
                best_score = value
                best_state = {name: v.clone() for name, v in self.network.state_dict().items()}
        if best_state:
            self.network.load_state_dict(best_state)
