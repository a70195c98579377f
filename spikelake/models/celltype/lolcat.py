"""LOLCAT: attention over a unit's interval histograms (Schneider et al., 2023)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from sklearn.utils.validation import check_is_fitted

from spikelake.errors import InputError
from spikelake.models.celltype.estimator import Classifier, Validation, balanced_accuracy
from spikelake.steps.step import Several

if TYPE_CHECKING:
    from spikelake.models.celltype.network import LolcatNetwork
    from spikelake.models.celltype.training import Snippets

Share = Annotated[float, Field(ge=0, lt=1)]


@dataclass(eq=False, repr=False)
class Lolcat(Classifier):
    """Classifies units from `iei_histograms`: counts of shape (unit, snippet, bin).

    A snippet that holds -1 or NaN is missing, so units may have different numbers of them.

    Parameters
    ----------
    hidden_sizes
        The widths of the encoder's layers.
    heads, head_size
        The number of attention heads, and the width of what each one sums.
    epochs
        Passes over the training units. A pass draws classes equally often.
    trial_dropout
        The share of a typical unit's snippets that each training step leaves out.
    smoothing
        The SD, in bins, of a Gaussian blur before each bin is z-scored; 0 for none. It could
        be folded into the first layer, so it changes what is learned but not the architecture.
    max_snippets
        The most snippets of a unit that one step sees. Predictions use them all.
    """

    hidden_sizes: Annotated[Several[PositiveInt], Field(min_length=1)] = (64, 32)
    heads: PositiveInt = 4
    head_size: PositiveInt = 16
    epochs: PositiveInt = 100
    batch_size: Annotated[int, Field(ge=2)] = 64
    learning_rate: PositiveFloat = 0.01
    weight_decay: NonNegativeFloat = 0.1
    dropout: Share = 0.0
    trial_dropout: Share = 0.75
    smoothing: NonNegativeFloat = 3.0
    max_snippets: PositiveInt = 64
    random_state: NonNegativeInt = 0

    def fit(self, X: Any, y: Any, *, validation: Validation | None = None) -> Self:
        from spikelake.models.celltype.training import Trainer, balanced_batches

        targets, snippets = self._learn_classes(y), _snippets(X)
        rng = np.random.default_rng(self.random_state)
        mixing, shift = snippets.standardisation(self.smoothing)
        self.trainer_ = Trainer(self._network(len(shift)), mixing, shift)
        typical = float(np.median(snippets.counts)) * (1 - self.trial_dropout)
        kept = min(self.max_snippets, math.ceil(typical))
        score = None
        if validation is not None:
            held, truth = _snippets(validation[0]), validation[1]

            def score() -> float:
                chosen = self.trainer_.evaluate(held).argmax(dim=1).numpy()
                return balanced_accuracy(self.classes_[chosen], truth)

        self.trainer_.train(
            balanced_batches(snippets, targets, self.batch_size, kept, rng),
            steps=self.epochs * math.ceil(len(targets) / self.batch_size),
            learning_rate=self.learning_rate,
            weight_decay=self.weight_decay,
            score=score,
        )
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        snippets = _snippets(X)
        if snippets.rows.shape[1] != len(self.trainer_.shift):
            raise InputError(
                f"The model was trained on {len(self.trainer_.shift)} bins, but these histograms "
                f"have {snippets.rows.shape[1]}."
            )
        return self.trainer_.evaluate(snippets).double().softmax(dim=1).numpy()

    def weights(self) -> dict[str, np.ndarray]:
        state = self.trainer_.network.state_dict()
        layers = {name: value.numpy() for name, value in state.items()}
        return {"mixing": self.trainer_.mixing, "shift": self.trainer_.shift, **layers}

    def restore(self, classes: Any, weights: Mapping[str, np.ndarray]) -> Self:
        import torch

        from spikelake.models.celltype.training import Trainer

        self.classes_ = np.asarray(classes)
        network = self._network(len(weights["shift"]))
        network.load_state_dict(
            {name: torch.tensor(weights[name]) for name in network.state_dict()}
        )
        self.trainer_ = Trainer(network, weights["mixing"], weights["shift"])
        return self

    def _network(self, n_bins: int) -> "LolcatNetwork":
        import torch

        from spikelake.models.celltype.network import LolcatNetwork

        return LolcatNetwork(
            n_bins,
            len(self.classes_),
            hidden_sizes=self.hidden_sizes,
            heads=self.heads,
            head_size=self.head_size,
            dropout=self.dropout,
            generator=torch.Generator().manual_seed(self.random_state),
        )


def _snippets(X: Any) -> "Snippets":
    from spikelake.models.celltype.training import Snippets

    histograms = np.asarray(X)
    if histograms.ndim != 3:
        raise InputError(f"LOLCAT reads (unit, snippet, bin), not the shape {histograms.shape}.")
    snippets = Snippets(histograms)
    if not snippets.counts.all():
        raise InputError(f"Unit {np.argmin(snippets.counts)} has no observed snippet.")
    return snippets
