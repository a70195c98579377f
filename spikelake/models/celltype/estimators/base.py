"""What every cell-type classifier offers, beyond scikit-learn's own conventions."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from spikelake.errors import InputError

Validation = tuple[Any, Any]


class Assessment(NamedTuple):
    """What a classifier says of each unit. One that does not measure its doubt gives NaN.

    Attributes
    ----------
    cutoff
        The least probability of a plausible label.
    novelty
        The distance from the training units, over the most at which a label is given.
    """

    probabilities: np.ndarray
    cutoff: np.ndarray
    novelty: np.ndarray

    @classmethod
    def mean(cls, parts: Sequence["Assessment"]) -> "Assessment":
        return cls(*(np.mean(field, axis=0) for field in zip(*parts, strict=True)))

    @property
    def plausible(self) -> np.ndarray:
        """Whether each class is in each unit's label set. The most probable always is."""
        best = self.probabilities.max(axis=1)
        return self.probabilities >= np.fmin(self.cutoff, best)[:, None]

    @property
    def unknown(self) -> np.ndarray:
        return self.novelty > 1


class Classifier(ABC):
    """A dataclass that scikit-learn can use, and that is saved as plain arrays, never as a pickle.

    It does not extend `BaseEstimator`, whose import takes longer than a session's predictions.
    One with a `transform` also fills `unit_embeddings`.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    classes_: np.ndarray
    weights_: dict[str, np.ndarray]
    deals_own_folds: ClassVar[bool] = False  # If so, `fit` takes `groups` for `validation`.

    @abstractmethod
    def fit(self, X: Any, y: Any, *, validation: Validation | None = None) -> Self:
        """Train on `X` and `y`. `validation` is another such pair, used only to choose."""

    @abstractmethod
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return a probability for each unit and each of `classes_`."""

    def weights(self) -> dict[str, np.ndarray]:
        """Return all that was learned, except `classes_`."""
        return self.weights_

    def restore(self, classes: Any, weights: Mapping[str, np.ndarray]) -> Self:
        """Become the fitted model that gave these `weights`."""
        self.classes_, self.weights_ = np.asarray(classes), dict(weights)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return each unit's most probable class."""
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def assess(self, X: Any) -> Assessment:
        """Return probabilities, with whatever else the classifier knows of its doubt."""
        probabilities = self.predict_proba(X)
        return Assessment(probabilities, *np.full((2, len(probabilities)), np.nan))

    def score(self, X: Any, y: Any) -> float:
        """Return the share of units that are given their class."""
        return float(np.mean(self.predict(X) == np.asarray(y)))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **parameters: Any) -> Self:
        vars(self).update(vars(replace(self, **parameters)))
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, Tags, TargetTags

        return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags())

    def _check_fitted(self) -> None:
        if not hasattr(self, "classes_"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"Call {type(self).__name__}.fit first.")

    def _learn_classes(self, y: Any) -> np.ndarray:
        self.classes_, targets = np.unique(np.asarray(y), return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("A classifier needs at least two classes.")
        return targets


def softmax(logits: np.ndarray) -> np.ndarray:
    """Return probabilities (unit, class), without the wait for SciPy."""
    raised = np.exp(logits - logits.max(axis=1, keepdims=True))
    return raised / raised.sum(axis=1, keepdims=True)


def balanced_accuracy(predicted: np.ndarray, y: Any) -> float:
    """Return the mean recall of the classes in `y`.

    >>> balanced_accuracy(np.array(["a", "a", "a"]), ["a", "a", "b"])
    0.5
    """
    y = np.asarray(y)
    targets = np.searchsorted(np.unique(y), y)
    return float(np.mean(np.bincount(targets, predicted == y) / np.bincount(targets)))
