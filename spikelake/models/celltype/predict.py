"""The job that writes predictions. Each depends only on the fit and on its own session."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from spikelake.catalog.log import Catalog
from spikelake.catalog.snapshot import Draft, Output, Slot, Snapshot
from spikelake.catalog.sql import Database
from spikelake.catalog.tables import read_table, write_table
from spikelake.catalog.views import literal
from spikelake.errors import InputError, counted, some
from spikelake.hashing import hash_values
from spikelake.models.celltype.estimators.base import Assessment
from spikelake.models.celltype.fitted import Fitted, as_maps, load_fitted
from spikelake.models.celltype.inputs import UNIT_COLUMNS, Inputs
from spikelake.models.celltype.job import Tables, step_of
from spikelake.models.inputs import within
from spikelake.models.serving import scope_note
from spikelake.report import Report, progress


def predict(catalog: Catalog, name: str, *, where: str | None = None) -> Report:
    """Add predictions for the units of the model's modality that meet `where`."""
    snapshot = catalog.snapshot()
    fit, database = snapshot.fit(name), Database(catalog.storage, snapshot)
    sessions = sessions_meeting(database, where)
    if sessions.empty:
        raise database.no_unit_meets(where)
    others = sessions[sessions["modality"] != fit.info["modality"]]
    mismatch = (
        f"{name} was trained on {fit.info['modality']}, so it cannot judge "
        f"{counted(others['n_chosen'].sum(), 'unit')} of {some(others['modality'].unique())}"
    )
    if len(others) == len(sessions):
        raise InputError(f"{mismatch}. Fit a model to labelled units of that modality.")
    report = predict_sessions(catalog, database, fit, sessions.drop(others.index), where)
    if len(others):
        report.notes.append(mismatch)
    return report


def sessions_meeting(database: Database, where: str | None) -> pd.DataFrame:
    """Describe the sessions with units that meet a condition. Without one, no unit is read."""
    columns = "session_id, dataset, modality, n_units"
    if where is None:
        return database.frame(f"SELECT {columns}, n_units AS n_chosen FROM sessions WHERE n_units")
    chosen = "count(*) OVER (PARTITION BY session_id) AS n_chosen"
    return database.units(where, f"DISTINCT ON (session_id) {columns}, {chosen}")


def score_of(database: Database, name: str) -> str:
    [(score, chance, level)] = database.rows(
        f"SELECT balanced_accuracy, chance, split_by FROM models WHERE model = {literal(name)}"
    )
    return (
        f"balanced accuracy {score:.3f} by {level} (chance {chance:.3f})" if level else "unscored"
    )


def is_due(snapshot: Snapshot, fit: Output, session_id: str) -> bool:
    """Say whether a session lacks predictions, or has them from another population of units."""
    made = snapshot.get(Slot("predictions", fit.slot.name, session_id))
    return not made or made.info["population"] != _population(fit, snapshot.session(session_id))


def _population(fit: Output, session: Output) -> str | None:
    reads_it = "population" in fit.info["parameters"].get("inputs", ())
    return session.info["population"] if reads_it else None


def predict_sessions(
    catalog: Catalog,
    database: Database,
    fit: Output,
    sessions: pd.DataFrame,
    where: str | None,
) -> Report:
    """Publish the predictions that these sessions' chosen units lack, keeping the others'."""
    snapshot, name, report = database.snapshot, fit.slot.name, Report()
    units = _units_to_predict(database, fit, sessions, where)
    if units.empty:
        return Report(results=[f"{name}: predictions up to date"])
    fitted = load_fitted(catalog.storage, fit)
    inputs = Inputs(catalog, snapshot, step_of(fit.info), units["session_id"], report)
    predictor = Predictor(catalog, fit, fitted, inputs)
    predictions = predictor.outputs(snapshot, units)
    catalog.commit("predict", {"model": name}, lambda draft: predictor.publish(predictions, draft))
    report.include(predictor.report())
    report.results[-1] += f"; {score_of(database, name)}"
    unusable = [unit for output in predictions for unit in output.info["unusable"]]
    report.notes += scope_note(database, name, units[~units["unit_id"].isin(unusable)])
    return report


def _units_to_predict(
    database: Database,
    fit: Output,
    sessions: pd.DataFrame,
    where: str | None,
) -> pd.DataFrame:
    """A session's predictions are one output, so one new unit brings back those done before."""
    snapshot = database.snapshot
    earlier: dict[str, set[str]] = {}
    for session_id, n_units in zip(sessions["session_id"], sessions["n_units"], strict=True):
        made = snapshot.get(Slot("predictions", fit.slot.name, session_id))
        if made is None:
            earlier[session_id] = set()
        elif _n_predicted(made) + len(made.info["unusable"]) < n_units or is_due(
            snapshot, fit, session_id
        ):
            table = made.tables and read_table(database.storage, made.tables["predictions"])
            predicted = table["unit_id"].to_pylist() if table else []
            earlier[session_id] = {*predicted, *made.info["unusable"]}
    if not earlier:
        return pd.DataFrame()
    among = within(earlier)
    units = database.units(None, UNIT_COLUMNS, among=among)
    chosen = database.units(where, "unit_id", among=among) if where else units
    done, wanted = (
        units["unit_id"].isin(ids) for ids in (set().union(*earlier.values()), chosen["unit_id"])
    )
    stale = {
        *units["session_id"][wanted & ~done],
        *(s for s in earlier if is_due(snapshot, fit, s)),
    }
    return units[(wanted | done) & units["session_id"].isin(stale)]


def _n_predicted(output: Output) -> int:
    return output.tables["predictions"]["rows"] if output.tables else 0


class Predictor:
    """Makes one fit's predictions, and counts those that were published."""

    def __init__(self, catalog: Catalog, fit: Output, fitted: Fitted, inputs: Inputs) -> None:
        self.storage, self.fit, self.fitted, self.inputs = catalog.storage, fit, fitted, inputs
        self._published: list[Output] = []
        self._overtaken: list[str] = []
        self._unknown: list[str] = []

    def outputs(self, snapshot: Snapshot, units: pd.DataFrame) -> list[Output]:
        sessions = [pair for pair in units.groupby("session_id") if pair[0] in self.inputs]
        outputs = []
        with progress(f"Predicting with {self.fit.slot.name}", len(sessions)) as advance:
            for session_id, own in sessions:
                outputs.append(
                    self._output(snapshot.session(session_id), own.sort_values("unit_id"))
                )
                advance()
        return outputs

    def publish(self, outputs: Iterable[Output], draft: Draft) -> None:
        self._published, self._overtaken = [], []
        for output in outputs:
            if draft.put(output):
                self._published.append(output)
            else:
                self._overtaken.append(output.slot.session_id)

    def report(self) -> Report:
        name, report = self.fit.slot.name, Report()
        rows = sum(map(_n_predicted, self._published))
        sessions = counted(len(self._published), "session")
        report.results.append(f"{name}: predicted {counted(rows, 'unit')} in {sessions}")
        if unusable := [u for output in self._published for u in output.info["unusable"]]:
            units = counted(len(unusable), "unit")
            rules = self.inputs.step.parameters["inclusion"] == "paper"
            reason = "under the paper's rules" if rules else "with no interval"
            report.notes.append(f"{name} leaves out {units} {reason}: {some(unusable, 3)}")
        if self._unknown:
            report.notes.append(
                f"{name} says unknown for {counted(len(self._unknown), 'unit')} unlike its "
                f"training data: {some(self._unknown, 3)}"
            )
        if self._overtaken:
            report.notes.append(
                f"{name} or {some(self._overtaken)} was replaced meanwhile, so those "
                "predictions were not published. Predict again."
            )
        return report

    def _output(self, session: Output, asked: pd.DataFrame) -> Output:
        name, (units, rows) = self.fit.slot.name, self.inputs.read(asked)
        results = self._results(units, rows) if len(units) else {}
        population = _population(self.fit, session)
        unusable = sorted(set(asked["unit_id"]) - set(units["unit_id"]))
        tables = {
            table: write_table(self.storage, table, {**columns, "model": name})
            for table, columns in results.items()
        }
        return Output(
            Slot("predictions", name, session.slot.session_id),
            hash_values(self.fit.key, session.key, population, asked["unit_id"].tolist()),
            tables,
            needs=(self.fit.as_need, session.as_need),
            info={"unusable": unusable, "population": population},
        )

    def _results(self, units: pd.DataFrame, rows: np.ndarray) -> Tables:
        said, labelled = self.fitted.predict(units, rows)
        unit_ids = units["unit_id"].to_numpy(dtype=object)
        columns = {"unit_id": unit_ids, "scheme": self.fit.info["scheme"], **labelled}
        results = {"predictions": {**columns, **_labels(self.fitted.classes, said)}}
        self._unknown += unit_ids[said.unknown].tolist()
        # One estimator and stimulus give these, since the axes of different ones do not agree.
        first, view = self.fitted.members[0], rows[:, 0]
        if hasattr(first, "transform"):
            vectors = list(first.transform(view).astype(float))
            results["unit_embeddings"] = {"unit_id": unit_ids, "embedding": vectors}
        if details := self.inputs.job.details:
            results |= details(first, view, self.inputs.stored(units)[0])
        return results


def _labels(classes: list[str], said: Assessment) -> dict[str, Any]:
    names, order = np.array(classes, dtype=object), np.argsort(-said.probabilities, kind="stable")
    sizes, has_set = said.plausible.sum(axis=1), ~np.isnan(said.cutoff) & ~said.unknown
    return {
        "label": np.where(said.unknown, "unknown", names[order[:, 0]]),
        "probability": np.where(said.unknown, np.nan, said.probabilities.max(axis=1)),
        "probabilities": as_maps(classes, said.probabilities),
        "label_set": [
            names[ranked[:size]].tolist() if wanted else None
            for ranked, size, wanted in zip(order, sizes, has_set, strict=True)
        ],
        "novelty": said.novelty,
    }
