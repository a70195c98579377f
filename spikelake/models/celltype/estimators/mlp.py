"""The second baseline: a perceptron on one histogram of all a unit's intervals."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from spikelake.errors import InputError
from spikelake.models.celltype.estimators.base import (
    Classifier,
    Validation,
    balanced_accuracy,
    softmax,
)

if TYPE_CHECKING:
    from optuna import Trial

ACTIVATIONS: dict[str, Any] = {
    "identity": np.asarray,
    "logistic": lambda values: (1 + np.tanh(values / 2)) / 2,
    "tanh": np.tanh,
    "relu": lambda values: np.maximum(values, 0),
}
SHAPES = (
    *("1028", "512", "256", "128", "64", "32", "1028 512 256 128 64 32", "512 256 128 64 32"),
    *("256 128 64 32", "128 64 32", "64 32 16", "32 16 8", "64 64 64", "32 32 32", "16 16 16"),
)
# Where the search starts. The rate and the penalty are powers of ten, and a penalty of -9 is none.
START = {
    "shape": "128 64 32",
    "activation": "relu",
    "rate": -3,
    "batch_size": 200,
    "penalty": -2,
    "scaling": "z_score",
}

NEEDS_OPTUNA = "The search of mlp needs Optuna: install spikelake[paper], or set its search to 0."


@dataclass(eq=False)
class Mlp(Classifier):
    """Classifies units from `isi_histogram`: counts of shape (unit, bin).

    A Bayesian search (Optuna's TPE) over the grid of Schneider et al. (2023) chooses the layers,
    activation, learning rate, batch size, L2 penalty, scaling and each class's share of the
    resampled training units, by balanced accuracy on the validation units.

    Parameters
    ----------
    search
        The number of settings to try. With 0, or no validation units, it takes the first: layers
        of 128, 64 and 32 on z-scored counts, with classes resampled to one size.
    max_width
        The widest layer to try. The paper's grid reaches 1028, which is far slower.
    """

    search: NonNegativeInt = 10
    max_width: Annotated[int, Field(ge=128)] = 256
    epochs: PositiveInt = 100
    random_state: NonNegativeInt = 0

    def fit(self, X: Any, y: Any, *, validation: Validation | None = None) -> Self:
        targets, counts = self._learn_classes(y), np.asarray(X, dtype=np.float32)
        start = {**START, **{f"share{target}": 0.5 for target in range(len(self.classes_))}}
        if not self.search or validation is None:
            self.weights_ = self._train(counts, targets, start)
            return self
        try:
            import optuna
        except ImportError:
            raise InputError(NEEDS_OPTUNA) from None

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(
            seed=self.random_state, n_startup_trials=min(10, self.search // 2)
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.enqueue_trial(start)
        best_score, (held, truth) = -1.0, validation
        for _ in range(self.search):
            trial = study.ask()
            self.weights_ = self._train(counts, targets, self._suggest(trial))
            study.tell(trial, score := balanced_accuracy(self.predict(held), truth))
            if score > best_score:
                best_score, best = score, self.weights_
        self.weights_ = best
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        self._check_fitted()
        fitted = self.weights_
        activate = list(ACTIVATIONS.values())[int(fitted["activation"])]
        values = (np.asarray(X, dtype=float) - fitted["centre"]) / fitted["scale"]
        for layer in range(sum(name.startswith("slopes") for name in fitted)):
            values = activate(values) if layer else values
            values = values @ fitted[f"slopes{layer}"] + fitted[f"intercepts{layer}"]
        # For two classes scikit-learn keeps only the second one's logit.
        return softmax(np.c_[0 * values, values] if values.shape[1] == 1 else values)

    def _suggest(self, trial: "Trial") -> dict[str, Any]:
        shapes = [shape for shape in SHAPES if int(shape.split()[0]) <= self.max_width]
        trial.suggest_categorical("shape", shapes)
        trial.suggest_categorical("activation", list(ACTIVATIONS))
        trial.suggest_int("rate", -7, -1)
        trial.suggest_int("batch_size", 25, 300, step=25)
        trial.suggest_int("penalty", -9, 0)
        trial.suggest_categorical("scaling", ["z_score", "min_max", "none"])
        for target in range(len(self.classes_)):
            trial.suggest_float(f"share{target}", 0.05, 0.95)
        return trial.params

    def _train(
        self, counts: np.ndarray, targets: np.ndarray, choice: Mapping[str, Any]
    ) -> dict[str, np.ndarray]:
        from sklearn.neural_network import MLPClassifier

        centre, scale = {
            "z_score": (counts.mean(axis=0), counts.std(axis=0)),
            "min_max": (counts.min(axis=0), np.ptp(counts, axis=0)),
            "none": (0 * counts[0], 1 + 0 * counts[0]),
        }[choice["scaling"]]
        scale = np.where(scale > 0, scale, 1)
        classes, rng = np.arange(len(self.classes_)), np.random.default_rng(self.random_state)
        shares = np.array([choice[f"share{target}"] for target in classes])
        sizes = np.ceil(len(targets) * shares / shares.sum()).astype(int)
        drawn = np.concatenate(
            [np.resize(rng.permutation(np.flatnonzero(targets == c)), sizes[c]) for c in classes]
        )
        model = MLPClassifier(
            tuple(map(int, choice["shape"].split())),
            choice["activation"],
            alpha=10.0 ** choice["penalty"] * (choice["penalty"] > -9),
            batch_size=min(choice["batch_size"], len(drawn)),
            learning_rate_init=10.0 ** choice["rate"],
            random_state=np.random.RandomState(self.random_state),
        )
        scaled = (counts[drawn] - centre) / scale
        for _ in range(self.epochs):  # `fit` would stop early, or warn that it had not.
            model.partial_fit(scaled, targets[drawn], classes=classes)
        return {
            "centre": centre,
            "scale": scale,
            "activation": np.array(list(ACTIVATIONS).index(choice["activation"])),
            **{f"slopes{layer}": slopes for layer, slopes in enumerate(model.coefs_)},
            **{f"intercepts{layer}": values for layer, values in enumerate(model.intercepts_)},
        }
