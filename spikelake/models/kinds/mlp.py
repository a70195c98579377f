"""A perceptron on one histogram of all a unit's intervals."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from spikelake.models.celltype.estimators.mlp import Mlp
from spikelake.models.celltype.job import ClassifierJob
from spikelake.models.celltype.readers import (
    Stored,
    Wanted,
)


def features(parameters: Mapping[str, Any]) -> Wanted:
    return {"intervals": ("isi_histogram", {})}


def read(stored: Stored) -> np.ndarray:
    if not stored.has("intervals"):
        return np.full((len(stored.unit_ids), 1), np.nan)
    counts = stored.array("intervals")
    return np.where(counts.any(axis=1, keepdims=True), counts, np.nan)


JOB = ClassifierJob(version=1, estimator=Mlp, features=features, read=read)
