"""LOLCAT: attention over a unit's interval histograms (Schneider et al., 2023)."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from spikelake.errors import InputError
from spikelake.models.celltype.estimators import sampling
from spikelake.models.celltype.estimators.base import Classifier, Validation, balanced_accuracy
from spikelake.models.celltype.estimators.presets import SWEEP
from spikelake.steps.step import Several

if TYPE_CHECKING:
    from spikelake.models.celltype.estimators.network import LolcatNetwork
    from spikelake.models.celltype.estimators.training import Batch, Snippets

Share = Annotated[float, Field(ge=0, lt=1)]
CHECKS = 12


@dataclass(eq=False)
class Lolcat(Classifier):
    """Classifies units from `iei_histograms`: counts of shape (unit, snippet, bin).

    A snippet that holds -1 or NaN is missing, so units may have different numbers of them.

    Parameters
    ----------
    hidden_sizes
        The widths of the encoder's layers.
    heads, head_size
        The number of attention heads, and the width of what each one sums.
    attention
        False puts the mean of the encoded snippets in place of the heads.
    epochs
        Passes over the training units.
    milestones
        Epochs after which the rate is cut tenfold. Without any it follows one cosine cycle.
    oversampling
        "balanced" draws classes equally often; "adaptive" follows their losses.
    trial_dropout
        The share of a typical unit's snippets that each training step leaves out.
    trial_dropout_form
        "fixed" keeps as many snippets of every unit, and at most `max_snippets`, which is
        quickest. "uniform" drops each by chance, and "adaptive" spares those with many spikes.
    smoothing
        The SD, in bins, of a Gaussian blur before each bin is z-scored; 0 for none. It could
        be folded into the first layer, so it changes what is learned but not the architecture.
    merge_bins
        The number of neighbouring bins to sum: 2 makes 64 of 128.
    search
        How many settings of the paper's sweep to try, keeping the best on the validation units.
    """

    hidden_sizes: Annotated[Several[PositiveInt], Field(min_length=1)] = (64, 32)
    heads: PositiveInt = 4
    head_size: PositiveInt = 16
    attention: bool = True
    epochs: PositiveInt = 100
    batch_size: Annotated[int, Field(ge=2)] = 64
    learning_rate: PositiveFloat = 0.01
    milestones: Several[PositiveInt] = ()
    weight_decay: NonNegativeFloat = 0.1
    initialisation: Literal["uniform", "he"] = "uniform"
    oversampling: Literal["balanced", "adaptive"] = "balanced"
    dropout: Share = 0.0
    trial_dropout: Share = 0.75
    trial_dropout_form: Literal["fixed", "uniform", "adaptive"] = "fixed"
    smoothing: NonNegativeFloat = 3.0
    merge_bins: PositiveInt = 1
    max_snippets: PositiveInt = 64
    search: NonNegativeInt = 0
    device: Literal["auto", "cpu", "cuda"] = "auto"
    random_state: NonNegativeInt = 0

    def fit(self, X: Any, y: Any, *, validation: Validation | None = None) -> Self:
        import torch

        from spikelake.models.celltype.estimators.runtime import find_device
        from spikelake.models.celltype.estimators.training import Trainer

        if self.search and validation is not None:
            return self._sweep(X, y, validation)
        targets, snippets = self._learn_classes(y), _snippets(X)
        mixing, shift = snippets.standardisation(self.smoothing, self.merge_bins)
        network = self._network(len(shift), self.hidden_sizes)
        if self.oversampling == "adaptive":
            shares = sampling.first_factors(targets) * np.bincount(targets) / len(targets)
            network.state_dict()["classifier.3.bias"].copy_(torch.from_numpy(np.log(shares)))
        self.trainer_ = Trainer(network.to(find_device(self.device)), mixing, shift)
        held = None if validation is None else (_snippets(validation[0]), np.asarray(validation[1]))

        def score() -> float:
            assert held is not None
            chosen = self.trainer_.evaluate(held[0]).argmax(dim=1).numpy()
            return balanced_accuracy(self.classes_[chosen], held[1])

        self.trainer_.train(
            self._batches(snippets, targets, held),
            self._rates(math.ceil(len(targets) / self.batch_size)),
            weight_decay=self.weight_decay,
            score=score if held else None,
            checks=self.epochs if self.milestones else CHECKS,
        )
        network.cpu()
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        snippets = self._checked(X)
        return self.trainer_.evaluate(snippets).double().softmax(dim=1).numpy()

    def transform(self, X: Any) -> np.ndarray:
        """Return each unit's embedding: what the heads sum, side by side."""
        snippets = self._checked(X)
        return self.trainer_.pooled(snippets).numpy()

    def attention_weights(self, X: Any) -> np.ndarray:
        """Return each head's weights (unit, head, snippet), with NaN for a missing snippet."""
        snippets = self._checked(X)
        found = self.trainer_.attention(snippets).numpy()
        weights = np.full((*snippets.present.shape, found.shape[1]), np.nan)
        weights[snippets.present] = found
        return weights.transpose(0, 2, 1)

    def weights(self) -> dict[str, np.ndarray]:
        state = self.trainer_.network.state_dict()
        layers = {name: value.numpy() for name, value in state.items()}
        return {"mixing": self.trainer_.mixing, "shift": self.trainer_.shift, **layers}

    def restore(self, classes: Any, weights: Mapping[str, np.ndarray]) -> Self:
        import torch

        from spikelake.models.celltype.estimators.training import Trainer

        self.classes_ = np.asarray(classes)
        # A sweep may have chosen other widths than `hidden_sizes`.
        widths = [len(w) for n, w in weights.items() if n.startswith("encoder") and w.ndim == 2]
        network = self._network(len(weights["shift"]), widths)
        network.load_state_dict(
            {name: torch.tensor(weights[name]) for name in network.state_dict()}
        )
        self.trainer_ = Trainer(network, weights["mixing"], weights["shift"])
        return self

    def _sweep(self, X: Any, y: Any, validation: Validation) -> Self:
        from sklearn.model_selection import ParameterGrid

        grid, (held, truth) = ParameterGrid(SWEEP), validation
        order = np.random.default_rng(self.random_state).permutation(len(grid))
        tried = (
            replace(self, search=0, **grid[index]).fit(X, y, validation=validation)
            for index in order[: self.search]
        )
        best = max(tried, key=lambda model: balanced_accuracy(model.predict(held), truth))
        return self.restore(best.classes_, best.weights())

    def _rates(self, steps_an_epoch: int) -> np.ndarray:
        from spikelake.models.celltype.estimators.runtime import one_cycle

        if not self.milestones:
            return self.learning_rate * one_cycle(self.epochs * steps_an_epoch)
        cuts = np.searchsorted(sorted(self.milestones), np.arange(self.epochs), "right")
        return np.repeat(self.learning_rate * 0.1**cuts, steps_an_epoch)

    def _batches(
        self, snippets: "Snippets", targets: np.ndarray, held: tuple["Snippets", np.ndarray] | None
    ) -> Iterator["Batch"]:
        import torch

        from spikelake.models.celltype.estimators.training import Batch

        def loss(units: "Snippets", truth: np.ndarray) -> np.ndarray:
            logs = self.trainer_.evaluate(units).log_softmax(dim=1).numpy()
            return -logs[np.arange(len(truth)), truth]

        def losses() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            if held is None:
                return loss(snippets, targets), np.empty(0), np.empty(0)
            truth = (held[1][:, None] == self.classes_).argmax(axis=1)
            return loss(snippets, targets), loss(held[0], truth), truth

        rng = np.random.default_rng(self.random_state)
        typical = float(np.median(snippets.counts)) * (1 - self.trial_dropout)
        kept = min(self.max_snippets, math.ceil(typical))
        if self.oversampling == "adaptive":
            draws = sampling.adaptive_draws(targets, self.batch_size, losses, rng)
        else:
            draws = sampling.balanced_draws(targets, self.batch_size, rng)
        for units in draws:
            if self.trial_dropout_form == "fixed":
                histograms, present = snippets.sample(units, kept, rng), None
            else:
                histograms, padding = snippets.padded(units)
                stay = sampling.drop_trials(
                    histograms.sum(dim=2).numpy(),
                    padding.numpy(),
                    self.trial_dropout,
                    adaptive=self.trial_dropout_form == "adaptive",
                    rng=rng,
                )
                present = torch.from_numpy(stay)
            yield Batch(histograms, present, torch.from_numpy(targets[units]))

    def _checked(self, X: Any) -> "Snippets":
        self._check_fitted()
        snippets = _snippets(X)
        if snippets.rows.shape[1] != len(self.trainer_.mixing):
            raise InputError(
                f"The model was trained on {len(self.trainer_.mixing)} bins, but these histograms "
                f"have {snippets.rows.shape[1]}."
            )
        return snippets

    def _network(self, n_bins: int, widths: Sequence[int]) -> "LolcatNetwork":
        import torch

        from spikelake.models.celltype.estimators.network import LolcatNetwork

        return LolcatNetwork(
            n_bins,
            len(self.classes_),
            hidden_sizes=widths,
            heads=self.heads,
            head_size=self.head_size,
            dropout=self.dropout,
            attention=self.attention,
            he=self.initialisation == "he",
            generator=torch.Generator().manual_seed(self.random_state),
        )


def spread(attention: np.ndarray) -> np.ndarray:
    """Return exp(entropy) over the number of snippets: 1 for a global head, near 0 for a local.

    >>> spread(np.array([[0.5, 0.5, np.nan], [1, 0, 0]])).round(2)
    array([1.  , 0.33])
    """
    from scipy.special import entr

    return np.exp(np.nansum(entr(attention), axis=-1)) / np.isfinite(attention).sum(axis=-1)


def _snippets(X: Any) -> "Snippets":
    from spikelake.models.celltype.estimators.training import Snippets

    histograms = np.asarray(X)
    if histograms.ndim != 3:
        raise InputError(f"LOLCAT reads (unit, snippet, bin), not the shape {histograms.shape}.")
    snippets = Snippets(histograms)
    if not snippets.counts.all():
        raise InputError(f"Unit {np.argmin(snippets.counts)} has no observed snippet.")
    return snippets
