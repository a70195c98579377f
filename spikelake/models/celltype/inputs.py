"""Getting a classifier its inputs, computing the features that are missing."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from spikelake.catalog.log import Catalog
from spikelake.catalog.snapshot import Snapshot
from spikelake.catalog.sql import Database
from spikelake.featurestore.binning import MISSING
from spikelake.models.celltype.job import find_classifier, stimuli_of
from spikelake.models.celltype.readers import Stored, meets_paper_rules
from spikelake.models.inputs import NOT_NOISE, current_features, within
from spikelake.report import Report
from spikelake.steps.step import Step

UNIT_COLUMNS = "unit_id, session_id, spike_hash, cell_id, dataset, subject_id, modality"


class Inputs:
    """The features of some sessions, as they were in `snapshot`, for each of a step's stimuli."""

    def __init__(
        self,
        catalog: Catalog,
        snapshot: Snapshot,
        step: Step,
        session_ids: Iterable[str],
        report: Report,
        *,
        testing: bool = False,
    ) -> None:
        self.storage, self.step, self.job = catalog.storage, step, find_classifier(step.name)
        self.stimuli, self.n_trained = stimuli_of(step, testing=testing), len(stimuli_of(step))
        self._steps = [self.job.feature_steps(step.parameters, own) for own in self.stimuli]
        steps = [feature for named in self._steps for feature in named.values()]
        self._outputs = current_features(catalog, snapshot, steps, session_ids, report)
        counting = f"""SELECT session_id, count_if({NOT_NOISE}) FROM units
                       WHERE {within(self._outputs)} GROUP BY ALL"""
        self._populations = dict(Database(self.storage, snapshot).rows(counting))

    def __contains__(self, session_id: str) -> bool:
        return session_id in self._outputs

    def stored(self, units: pd.DataFrame) -> list[Stored]:
        """Return the features of one session's units, for each stimulus."""
        session_id = units["session_id"].iloc[0]
        outputs = iter(self._outputs[session_id])
        return [
            Stored(
                self.storage,
                {name: next(outputs) for name in named},
                units["unit_id"].tolist(),
                self._populations[session_id],
            )
            for named in self._steps
        ]

    def read(
        self, units: pd.DataFrame, *, testing: bool = False
    ) -> tuple[pd.DataFrame, np.ndarray]:
        """Return those of one session's units that can be classified, and their rows.

        The rows have the axes (unit, stimulus, ...), and a unit needs an interval in each.
        Stimuli that are only tested on come last, and only with `testing`.
        """
        stored = self.stored(units)[: None if testing else self.n_trained]
        views = [self.job.read(features) for features in stored]
        keep = np.all([_usable(rows) for rows in views], axis=0)
        if self.step.parameters["inclusion"] == "paper":
            for features in stored:
                keep &= meets_paper_rules(features, units["modality"].iloc[0])
        rows = stack([rows[None] for rows in views]).swapaxes(0, 1)
        return (units, rows) if keep.all() else (units[keep], rows[keep])


def stack(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Join arrays on their first axis, marking as missing the snippets that some lack."""
    if len(parts) == 1:
        return parts[0]
    shape = np.max([part.shape[1:] for part in parts], axis=0)
    joined = np.full((sum(map(len, parts)), *shape), MISSING, parts[0].dtype)
    start = 0
    for part in parts:
        joined[start : start + len(part), *map(slice, part.shape[1:])] = part
        start += len(part)
    return joined


def _usable(rows: np.ndarray) -> np.ndarray:
    """Say which units give a classifier anything to go on: at least one interval."""
    if rows.ndim == 3:
        return rows.max(axis=(1, 2), initial=MISSING) > 0
    return ~np.isnan(rows[:, 0])
