"""What every cell-type classifier offers, beyond scikit-learn's own conventions."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from spikelake.errors import InputError

Validation = tuple[Any, Any]


class Classifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier that is saved as plain arrays, never as a pickle."""

    classes_: np.ndarray

    def fit(self, X: Any, y: Any, *, validation: Validation | None = None) -> Self:
        """Train on `X` and `y`. `validation` is another such pair, used only to choose."""
        raise NotImplementedError

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return a probability for each unit and each of `classes_`."""
        raise NotImplementedError

    def weights(self) -> dict[str, np.ndarray]:
        """Return all that was learned, except `classes_`."""
        raise NotImplementedError

    def restore(self, classes: Any, weights: Mapping[str, np.ndarray]) -> Self:
        """Become the fitted model that gave these `weights`."""
        raise NotImplementedError

    def predict(self, X: Any) -> np.ndarray:
        """Return each unit's most probable class."""
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def _learn_classes(self, y: Any) -> np.ndarray:
        self.classes_, targets = np.unique(np.asarray(y), return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("A classifier needs at least two classes.")
        return targets


def balanced_accuracy(predicted: np.ndarray, y: Any) -> float:
    """Return the mean recall of the classes in `y`.

    >>> balanced_accuracy(np.array(["a", "a", "a"]), ["a", "a", "b"])
    0.5
    """
    y = np.asarray(y)
    return float(np.mean([np.mean(predicted[y == label] == label) for label in np.unique(y)]))
