"""The LOLCAT network (Schneider et al., 2023), on dense batches of snippets."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


class Dropout(nn.Module):
    """Dropout with its own generator, so that fits on several threads stay repeatable."""

    def __init__(self, rate: float, generator: torch.Generator | None) -> None:
        super().__init__()
        self.rate, self.generator = rate, generator

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return values
        kept = torch.rand(values.shape, generator=self.generator) >= self.rate
        return values * kept.to(values.device) / (1 - self.rate)


class AttentionPool(nn.Module):
    """Sums a unit's snippets, with a learned weighting for each head."""

    def __init__(self, width: int, heads: int, head_size: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            nn.Linear(width, heads * width, bias=False),
            nn.PReLU(),
            nn.Linear(heads * width, heads, bias=False),
        )
        self.hidden = nn.Linear(width, heads * head_size)
        self.values = nn.Linear(heads * head_size, heads * head_size)

    def attention(self, encoded: Tensor, present: Tensor | None = None) -> Tensor:
        """Return weights (unit, head, snippet) that sum to 1 over the snippets present."""
        scores = self.gate(encoded).transpose(1, 2)
        if present is not None:
            scores = scores.masked_fill(~present[:, None], -torch.inf)
        return scores.softmax(dim=2)

    def forward(self, encoded: Tensor, present: Tensor | None = None) -> Tensor:
        # The last layer is linear and the weights sum to 1, so it can follow the sum: it then
        # runs once a unit instead of once a snippet.
        pooled = self.attention(encoded, present) @ self.hidden(encoded).relu()
        by_head = self.values.weight.unflatten(0, (pooled.shape[1], -1))
        return torch.einsum("uhi,hoi->uho", pooled, by_head).flatten(1) + self.values.bias


class MeanPool(nn.Module):
    """The ablation: one head that weighs all of a unit's snippets alike."""

    def attention(self, encoded: Tensor, present: Tensor | None = None) -> Tensor:
        weights = torch.ones_like(encoded[:, :, 0]) if present is None else present.to(encoded)
        return (weights / weights.sum(dim=1, keepdim=True))[:, None]

    def forward(self, encoded: Tensor, present: Tensor | None = None) -> Tensor:
        return (self.attention(encoded, present) @ encoded)[:, 0]


class LolcatNetwork(nn.Module):
    """An encoder shared by all snippets, attention over them, and a classifier."""

    def __init__(
        self,
        n_bins: int,
        n_classes: int,
        *,
        hidden_sizes: Sequence[int],
        heads: int,
        head_size: int,
        dropout: float = 0.0,
        attention: bool = True,
        he: bool = False,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        *inner, width = n_bins, *hidden_sizes
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise(inner):
            layers += [nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs)]
            layers += [nn.ReLU(inplace=True), Dropout(dropout, generator)]
        self.encoder = nn.Sequential(*layers, nn.Linear(inner[-1], width))
        self.pool = AttentionPool(width, heads, head_size) if attention else MeanPool()
        self.classifier = nn.Sequential(
            nn.Linear(heads * head_size if attention else width, width),
            nn.ReLU(),
            Dropout(dropout, generator),
            nn.Linear(width, n_classes),
        )
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                for parameter in layer.parameters():
                    bound = layer.in_features**-0.5
                    nn.init.uniform_(parameter, -bound, bound, generator=generator)
                if he:
                    nn.init.kaiming_uniform_(layer.weight, generator=generator)

    def encode(self, snippets: Tensor, present: Tensor | None = None) -> Tensor:
        if present is not None and self.training:  # Batch normalisation must not see the rest.
            rows = self.encoder(snippets[present])
            return rows.new_zeros(*present.shape, rows.shape[1]).index_put((present,), rows)
        return self.encoder(snippets.flatten(0, 1)).unflatten(0, snippets.shape[:2])

    def forward(self, snippets: Tensor, present: Tensor | None = None) -> Tensor:
        """Return logits for standardised histograms (unit, snippet, bin).

        `present` marks the snippets that are neither padding nor dropped.
        """
        return self.classifier(self.pool(self.encode(snippets, present), present))
