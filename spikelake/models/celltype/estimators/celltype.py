"""The recommended classifier: whatever a session knows of a unit, with calibrated doubt."""

from dataclasses import dataclass
from itertools import product
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from spikelake.errors import InputError
from spikelake.models.celltype.estimators import doubt
from spikelake.models.celltype.estimators.base import Assessment, Classifier, Validation, softmax
from spikelake.models.celltype.estimators.descriptors import FAMILY_OF, WIDTHS
from spikelake.models.celltype.scoring.splits import deal

NETWORKS = 4
LAYERS = ("hidden", "hidden_bias", "output", "output_bias")
EMBEDDING_SIZE = 32
CLIP, NOVELTY_CLIP = 4, 8
HIDDEN_SHARE = 0.05
OWN, RESPONSES = (np.equal(FAMILY_OF, list(WIDTHS).index(n)) for n in ("spikes", "responses"))
# Which families a unit may have. Its own spikes are always there.
PATTERNS = np.array(list(product([True], *[[False, True]] * (len(WIDTHS) - 1))))


@dataclass(eq=False)
class Celltype(Classifier):
    """Classifies units from rows of `descriptors.describe`, with NaN for what a session lacks.

    The units are dealt into four folds, and four networks each train on three. They predict by
    their mean. What each says of its fourth fold sets the temperature of the probabilities and
    the size of the label sets, for each combination of input families. Families are hidden at
    random in training, so that the networks also work without them.

    Parameters
    ----------
    coverage
        The share of units whose label set should hold their class.
    width
        The size of each network's one hidden layer.
    epochs
        Passes over the training units, of at least four steps each.
    noise
        The SD of the noise added to the standardised inputs in training. It is halved for a unit
        that has only its own spikes.
    """

    deals_own_folds: ClassVar[bool] = True

    coverage: Annotated[float, Field(gt=0, lt=1)] = 0.9
    width: PositiveInt = 256
    epochs: PositiveInt = 40
    noise: NonNegativeFloat = 0.5
    random_state: NonNegativeInt = 0

    def fit(
        self, X: Any, y: Any, *, validation: Validation | None = None, groups: Any = None
    ) -> Self:
        """Train on `X` and `y`, and any `validation` units too. `groups` stay in one fold."""
        from spikelake.models.celltype.estimators import committee

        if validation is not None:
            X, y = np.concatenate([X, validation[0]]), np.concatenate([y, validation[1]])
        targets, rows = self._learn_classes(y), _checked(X)
        rng = np.random.default_rng(self.random_state)
        groups = np.unique(range(len(rows)) if groups is None else groups, return_inverse=True)[1]
        folds = deal(targets, groups, min(NETWORKS, groups.max() + 1), rng)
        self.weights_ = _scaling(rows)
        standard, present = self._standardise(rows)
        inputs = _inputs(standard, present).astype(np.float32)
        family = np.r_[FAMILY_OF, range(len(WIDTHS))]
        noisy = np.r_[self.weights_["scale"] > 0, np.zeros(len(WIDTHS))].astype(np.float32)
        used = np.abs(inputs).max(axis=0) > 0  # The others would only cost time.

        def batch(units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            shown = present[units] & (rng.random((*units.shape, len(WIDTHS))) > HIDDEN_SHARE)
            shown &= rng.random((*units.shape, 1)) > HIDDEN_SHARE
            shown[..., 0] = True
            level = np.float32(self.noise) / (1 + ~shown[..., 1:].any(axis=2, keepdims=True))
            mask = shown[..., family[used]]
            return chosen[units] * mask, mask * noisy[used] * level.astype(np.float32)

        chosen = inputs[:, used]
        subsets = [np.flatnonzero(folds != fold) for fold in range(folds.max() + 1)]
        steps = self.epochs * max(4, -(-len(subsets[0]) // committee.BATCH_SIZE))
        layers = committee.train(batch, targets, subsets, width=self.width, steps=steps, rng=rng)
        self.weights_ |= zip(LAYERS, layers, strict=True)
        self.weights_["used"] = used
        self._learn_doubt(standard, present, targets, folds)
        [hidden], _ = self._respond(standard, present, networks=1)
        axes = np.linalg.eigh(np.atleast_2d(np.cov(hidden.T)))[1][:, ::-1][:, :EMBEDDING_SIZE]
        self.weights_ |= {"embedding": axes, "embedding_centre": hidden.mean(axis=0)}
        return self

    def assess(self, X: Any) -> Assessment:
        self._check_fitted()
        standard, present = self._standardise(_checked(X))
        pattern = (present[:, None] == PATTERNS).all(axis=2).argmax(axis=1)
        logits, fitted = self._respond(standard, present)[1].mean(axis=0), self.weights_
        return Assessment(
            softmax(logits / fitted["temperatures"][pattern, None]),
            fitted["cutoffs"][pattern],
            np.linalg.norm(standard[:, OWN] @ fitted["whitening"], axis=1),
        )

    def predict_proba(self, X: Any) -> np.ndarray:
        return self.assess(X).probabilities

    def transform(self, X: Any) -> np.ndarray:
        """Return each unit's embedding: the main axes of the first network's hidden layer."""
        self._check_fitted()
        [hidden], _ = self._respond(*self._standardise(_checked(X)), networks=1)
        return (hidden - self.weights_["embedding_centre"]) @ self.weights_["embedding"]

    def _standardise(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return z-scores, with 0 for what is missing, and the families that each unit has."""
        fitted, values = self.weights_, rows[:, :-1]
        known = ~np.isnan(values) & (fitted["scale"] > 0)
        # A time course means nothing under a stimulus that the model has not met.
        known[:, RESPONSES] &= np.isin(rows[:, -1:], fitted["stimuli"])
        standard = np.where(known, (values - fitted["mean"]) * fitted["scale"], 0)
        present = known @ (FAMILY_OF[:, None] == np.arange(len(WIDTHS)))
        present[:, 0] = True
        return standard.clip(-NOVELTY_CLIP, NOVELTY_CLIP), present

    def _respond(
        self, standard: np.ndarray, present: np.ndarray, networks: int = NETWORKS
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the hidden layers (network, unit, width) and the logits (network, unit, class)."""
        from scipy.special import ndtr

        inputs = _inputs(standard, present)[:, self.weights_["used"]]
        first, first_bias, last, last_bias = (self.weights_[name][:networks] for name in LAYERS)
        hidden = inputs @ first + first_bias
        hidden *= ndtr(hidden)  # GELU, as in `committee`, but without the wait for torch.
        return hidden, hidden @ last + last_bias

    def _learn_doubt(
        self, standard: np.ndarray, present: np.ndarray, targets: np.ndarray, folds: np.ndarray
    ) -> None:
        units, temperatures, cutoffs = np.arange(len(targets)), [], []
        for pattern in PATTERNS:
            logits = self._respond(standard, present & pattern)[1][folds, units]
            temperatures.append(doubt.temperature(logits, targets))
            known = softmax(logits / temperatures[-1])[units, targets]
            cutoffs.append(doubt.cutoff(known, self.coverage))
        own = standard[:, OWN]
        self.weights_ |= {
            "temperatures": np.array(temperatures),
            "cutoffs": np.array(cutoffs),
            "whitening": doubt.whitening(own) / doubt.distance_limit(own, folds),
        }


def _checked(X: Any) -> np.ndarray:
    rows = np.asarray(X, dtype=float)
    if rows.shape[1:] != (len(FAMILY_OF) + 1,):
        raise InputError(
            f"celltype reads (unit, {len(FAMILY_OF) + 1}), not the shape {rows.shape}."
        )
    return rows


def _scaling(rows: np.ndarray) -> dict[str, np.ndarray]:
    values = np.ma.masked_invalid(rows[:, :-1])
    spread = values.std(axis=0).filled(0)
    return {
        "mean": values.mean(axis=0).filled(0),
        "scale": (spread > 1e-9) / np.maximum(spread, 1e-9),
        "stimuli": np.unique(rows[:, -1]),
    }


def _inputs(standard: np.ndarray, present: np.ndarray) -> np.ndarray:
    return np.c_[standard.clip(-CLIP, CLIP) * present[:, FAMILY_OF], present]
