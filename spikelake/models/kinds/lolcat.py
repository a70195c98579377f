"""LOLCAT, on a histogram of intervals for each short snippet."""

import numpy as np

from spikelake.models.celltype.estimators.lolcat import Lolcat, spread
from spikelake.models.celltype.estimators.presets import PRESETS
from spikelake.models.celltype.job import ClassifierJob, JobParameters, Tables
from spikelake.models.celltype.readers import Stored, snippet_features, snippet_times, snippets

ATTENDED_SNIPPETS = 3


class LolcatParameters(JobParameters):
    preset: str | None = None


def attended(model: Lolcat, histograms: np.ndarray, stored: Stored) -> Tables:
    """List the snippets that each head weighs most."""
    if not model.attention:
        return {}
    weights, (starts, duration) = model.attention_weights(histograms), snippet_times(stored)
    best = np.argsort(-weights, kind="stable")[:, :, :ATTENDED_SNIPPETS]
    unit, head, rank = np.nonzero(~np.isnan(np.take_along_axis(weights, best, axis=2)))
    snippet = best[unit, head, rank]
    columns = {
        "unit_id": np.array(stored.unit_ids, dtype=object)[unit],
        "head": head,
        "start_time": starts[snippet],
        "stop_time": starts[snippet] + duration,
        "attention": weights[unit, head, snippet],
        "spread": spread(weights)[unit, head],
    }
    return {"attended_snippets": columns}


JOB = ClassifierJob(
    version=1,
    estimator=Lolcat,
    features=snippet_features,
    read=snippets,
    parameters=LolcatParameters,
    presets=PRESETS,
    details=attended,
)
