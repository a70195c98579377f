"""A fitted model, in memory and as the lake's tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from spikelake.catalog.snapshot import Output
from spikelake.catalog.storage import Storage
from spikelake.catalog.tables import read_table
from spikelake.errors import InputError
from spikelake.models.celltype.estimator import Classifier
from spikelake.models.celltype.kinds import find_kind


@dataclass(frozen=True)
class Fitted:
    """The estimators of one round of folds, which predict by their mean.

    `held_out` has the out-of-fold probabilities of labelled units, by id and spike hash.
    """

    classes: list[str]
    members: list[Classifier]
    held_out: dict[tuple[str, str], np.ndarray]

    def predict(self, units: pd.DataFrame, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each unit's probabilities, and whether they are from a fold that left it out."""
        keys = list(zip(units["unit_id"], units["spike_hash"], strict=True))
        held = np.array([key in self.held_out for key in keys])
        probabilities = np.empty((len(units), len(self.classes)))
        if held.any():
            probabilities[held] = [self.held_out[key] for key in keys if key in self.held_out]
        if not held.all():
            votes = [member.predict_proba(rows[~held]) for member in self.members]
            probabilities[~held] = np.mean(votes, axis=0)
        return probabilities, held

    def as_map(self, probabilities: np.ndarray | None) -> list[tuple[str, float]] | None:
        if probabilities is None:
            return None
        return list(zip(self.classes, probabilities.tolist(), strict=True))

    def weight_columns(self) -> dict[str, Any]:
        members, names, arrays = zip(
            *(
                (number, name, array)
                for number, member in enumerate(self.members)
                for name, array in member.weights().items()
            ),
            strict=True,
        )
        return {
            "member": members,
            "name": names,
            "dtype": [array.dtype.name for array in arrays],
            "shape": [array.shape for array in arrays],
            "weights": [array.astype(float).ravel() for array in arrays],
        }


def load_fitted(storage: Storage, fit: Output) -> Fitted:
    kind, classes = find_kind(fit.info["step"]), fit.info["classes"]
    if _versions(fit) != [kind.version, *(step.version for step in kind.feature_steps())]:
        raise InputError(
            f"{fit.slot.name} was fitted by a release with another {kind.name} or other "
            "features. Fit it again."
        )
    weights: dict[int, dict[str, np.ndarray]] = {}
    for row in read_table(storage, fit.tables["model_weights"]).to_pylist():
        array = np.array(row["weights"], row["dtype"]).reshape(row["shape"])
        weights.setdefault(row["member"], {})[row["name"]] = array
    members = [
        kind.build(fit.info["parameters"], member).restore(classes, arrays)
        for member, arrays in weights.items()
    ]
    held_out = {
        (row["unit_id"], row["spike_hash"]): np.array([value for _, value in pairs])
        for row in read_table(storage, fit.tables["model_units"]).to_pylist()
        if (pairs := row["held_out_probabilities"])
    }
    return Fitted(classes, members, held_out)


def _versions(fit: Output) -> list[int]:
    return [fit.info["step_version"], *fit.info["feature_versions"]]
