"""Getting a classifier its inputs, computing the features that are missing."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from spikelake.catalog.log import Catalog
from spikelake.catalog.snapshot import Snapshot
from spikelake.catalog.sql import Database
from spikelake.errors import LakeError
from spikelake.featurestore.binning import MISSING
from spikelake.featurestore.compute import request_for_model, update_features
from spikelake.models.celltype.kinds import find_kind, stimuli_of
from spikelake.models.celltype.readers import Stored, meets_paper_rules
from spikelake.report import Report
from spikelake.steps.step import Step

UNIT_COLUMNS = "unit_id, session_id, spike_hash, cell_id, dataset, subject_id, modality"
POPULATIONS = """SELECT session_id, count_if(lower(quality) IS DISTINCT FROM 'noise')
                 FROM units GROUP BY ALL"""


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
        self.storage, self.step, self.kind = catalog.storage, step, find_kind(step.name)
        self.stimuli, self.n_trained = stimuli_of(step, testing=testing), len(stimuli_of(step))
        self._populations = dict(Database(self.storage, snapshot).rows(POPULATIONS))
        sessions = [snapshot.session(session_id) for session_id in sorted(set(session_ids))]
        self._requests = [
            {
                name: request_for_model(snapshot, feature)
                for name, feature in self.kind.feature_steps(step.parameters, stimulus).items()
            }
            for stimulus in self.stimuli
        ]
        requests = [request for named in self._requests for request in named.values()]
        stale = [s for s in sessions if any(r.is_stale(snapshot, s) for r in requests)]
        if stale:
            report.include(update_features(catalog, requests, [s.slot.session_id for s in stale]))
            snapshot = catalog.snapshot()
        self._snapshot = snapshot
        self._sessions = {
            session.slot.session_id: session
            for session in sessions
            if not any(wanted.is_stale(snapshot, session) for wanted in requests)
        }
        if len(self._sessions) < len(sessions) and not report.failures:
            raise LakeError("A session was replaced while its features were computed. Try again.")

    def __contains__(self, session_id: str) -> bool:
        return session_id in self._sessions

    def stored(self, units: pd.DataFrame) -> list[Stored]:
        """Return the features of one session's units, for each stimulus."""
        session_id = units["session_id"].iloc[0]
        session, outputs = self._sessions[session_id], self._snapshot.outputs
        return [
            Stored(
                self.storage,
                {name: outputs[request.slot(session)] for name, request in named.items()},
                units["unit_id"].tolist(),
                self._populations[session_id],
            )
            for named in self._requests
        ]

    def read(
        self, units: pd.DataFrame, *, testing: bool = False
    ) -> tuple[pd.DataFrame, np.ndarray]:
        """Return those of one session's units that can be classified, and their rows.

        The rows have the axes (unit, stimulus, ...), and a unit needs an interval in each.
        Stimuli that are only tested on come last, and only with `testing`.
        """
        stored = self.stored(units)[: None if testing else self.n_trained]
        views = [self.kind.read(features) for features in stored]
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
