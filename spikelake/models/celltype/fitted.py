"""A fitted model, in memory and as the lake's tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from spikelake.catalog.snapshot import Output
from spikelake.catalog.storage import Storage
from spikelake.catalog.tables import read_table
from spikelake.errors import InputError
from spikelake.models.celltype.estimators.base import Assessment, Classifier
from spikelake.models.celltype.job import find_classifier, step_of


@dataclass(frozen=True)
class Fitted:
    """The estimators of one round of folds, which predict by their mean.

    `labelled` units are known by id and spike hash. Those that a split tested have out-of-fold
    probabilities and a cutoff in `held_out`.
    """

    classes: list[str]
    members: list[Classifier]
    labelled: set[tuple[str, str]]
    held_out: dict[tuple[str, str], tuple[list[float], float | None]]

    def predict(self, units: pd.DataFrame, rows: np.ndarray) -> tuple[Assessment, dict[str, Any]]:
        """Assess each unit, and give the columns that say what the fit knew of it."""
        keys = list(zip(units["unit_id"], units["spike_hash"], strict=True))
        held = np.array([key in self.held_out for key in keys])
        said = Assessment(
            np.empty((len(keys), len(self.classes))), *np.full((2, len(keys)), np.nan)
        )
        if held.any():
            found = [self.held_out[key] for key in keys if key in self.held_out]
            said.probabilities[held], said.cutoff[held] = zip(*found, strict=True)
        if not held.all():
            views = rows[~held].swapaxes(0, 1)
            mean = Assessment.mean([m.assess(view) for m in self.members for view in views])
            for field, values in zip(said, mean, strict=True):
                field[~held] = values
        return said, {"held_out": held, "in_training": [key in self.labelled for key in keys]}


def as_maps(classes: Sequence[str], probabilities: np.ndarray) -> list[Any]:
    """Return a SQL map for each row, or None for a row of NaN."""
    return [
        None if np.isnan(row[0]) else list(zip(classes, row, strict=True))
        for row in probabilities.tolist()
    ]


def weight_columns(weights: Sequence[Mapping[str, np.ndarray]]) -> dict[str, Any]:
    members, names, arrays = zip(
        *((member, *pair) for member, own in enumerate(weights) for pair in own.items()),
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
    job, classes = find_classifier(fit.info["step"]), fit.info["classes"]
    parameters = step_of(fit.info).parameters
    versions = [fit.info["step_version"], *fit.info["feature_versions"]]
    if versions != [job.version, *job.feature_versions(parameters)]:
        raise InputError(
            f"{fit.slot.name} was fitted by a release with another {fit.info['step']} or other "
            "features. Fit it again."
        )
    weights: dict[int, dict[str, np.ndarray]] = {}
    for row in read_table(storage, fit.tables["model_weights"]).to_pandas().itertuples():
        weights.setdefault(row.member, {})[row.name] = row.weights.astype(row.dtype).reshape(
            row.shape
        )
    members = [
        job.build(parameters, member).restore(classes, arrays) for member, arrays in weights.items()
    ]
    units = read_table(storage, fit.tables["model_units"]).to_pylist()
    labelled = {(row["unit_id"], row["spike_hash"]): row for row in units}
    held_out = {
        key: ([p for _, p in pairs], row.get("held_out_cutoff"))
        for key, row in labelled.items()
        if (pairs := row["held_out_probabilities"])
    }
    return Fitted(classes, members, set(labelled), held_out)
