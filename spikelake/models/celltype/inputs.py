"""Getting a classifier its inputs, computing the features that are missing."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from spikelake.catalog.log import Catalog
from spikelake.catalog.snapshot import Snapshot
from spikelake.errors import LakeError
from spikelake.featurestore.compute import request_for_model, update_features
from spikelake.models.celltype.kinds import Kind, usable
from spikelake.report import Report

UNIT_COLUMNS = "unit_id, session_id, spike_hash, cell_id, dataset, subject_id, modality"


class Inputs:
    """The features of some sessions, as they were in `snapshot`."""

    def __init__(
        self,
        catalog: Catalog,
        snapshot: Snapshot,
        kind: Kind,
        session_ids: Iterable[str],
        report: Report,
    ) -> None:
        self.storage, self.kind = catalog.storage, kind
        sessions = [snapshot.session(session_id) for session_id in sorted(set(session_ids))]
        requests = [request_for_model(snapshot, step) for step in kind.feature_steps()]
        stale = [s for s in sessions if any(r.is_stale(snapshot, s) for r in requests)]
        if stale:
            report.include(update_features(catalog, requests, [s.slot.session_id for s in stale]))
            snapshot = catalog.snapshot()
        self._outputs = {
            session.slot.session_id: [snapshot.outputs[wanted.slot(session)] for wanted in requests]
            for session in sessions
            if not any(wanted.is_stale(snapshot, session) for wanted in requests)
        }
        if len(self._outputs) < len(sessions) and not report.failures:
            raise LakeError("A session was replaced while its features were computed. Try again.")

    def __contains__(self, session_id: str) -> bool:
        return session_id in self._outputs

    def read(self, units: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
        """Return those of one session's units that can be classified, and a row for each."""
        outputs: Sequence = self._outputs[units["session_id"].iloc[0]]
        rows = self.kind.read(self.storage, outputs, units["unit_id"].tolist())
        keep = usable(rows)
        return (units, rows) if keep.all() else (units[keep], rows[keep])
