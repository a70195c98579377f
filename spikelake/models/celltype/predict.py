"""The job that writes predictions. Each depends only on the fit and on its own session."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from spikelake.catalog.log import Catalog
from spikelake.catalog.snapshot import Draft, Output, Slot, Snapshot
from spikelake.catalog.sql import Database
from spikelake.catalog.tables import write_table
from spikelake.catalog.views import literal
from spikelake.errors import InputError, counted, some
from spikelake.hashing import hash_values
from spikelake.models.celltype import Celltype, Lolcat
from spikelake.models.celltype.estimators.base import Assessment
from spikelake.models.celltype.estimators.lolcat import spread
from spikelake.models.celltype.fitted import Fitted, as_maps, load_fitted
from spikelake.models.celltype.inputs import UNIT_COLUMNS, Inputs
from spikelake.models.celltype.kinds import step_of
from spikelake.models.celltype.readers import snippet_times
from spikelake.models.serving import scope_note
from spikelake.report import Report, progress

ATTENDED_SNIPPETS = 3


def predict(catalog: Catalog, name: str, *, where: str | None = None) -> Report:
    """Add predictions for the units of the model's modality that meet `where`."""
    snapshot = catalog.snapshot()
    fit = snapshot.fit(name)
    units = Database(catalog.storage, snapshot).units(where, UNIT_COLUMNS)
    if units.empty:
        raise InputError(f"No unit meets `{where}`.")
    other = units["modality"] != fit.info["modality"]
    mismatch = (
        f"{name} was trained on {fit.info['modality']}, so it cannot judge "
        f"{counted(other.sum(), 'unit')} of {some(units['modality'][other].unique())}"
    )
    if other.all():
        raise InputError(f"{mismatch}. Fit a model to labelled units of that modality.")
    report = predict_units(catalog, snapshot, fit, units[~other])
    if other.any():
        report.notes.append(mismatch)
    report.notes += scope_note(catalog, name)
    return report


def predicted_units(database: Database, name: str) -> pd.DataFrame:
    condition = f"unit_id IN (SELECT unit_id FROM predictions WHERE model = {literal(name)})"
    return database.units(condition, UNIT_COLUMNS)


def is_due(snapshot: Snapshot, fit: Output, session_id: str) -> bool:
    """Say whether a session lacks predictions, or has them from another population of units."""
    made = snapshot.get(Slot("predictions", fit.slot.name, session_id))
    return not made or made.info["population"] != _population(fit, snapshot.session(session_id))


def _population(fit: Output, session: Output) -> str | None:
    reads_it = "population" in fit.info["parameters"].get("inputs", ())
    return session.info["population"] if reads_it else None


def predict_units(catalog: Catalog, snapshot: Snapshot, fit: Output, units: pd.DataFrame) -> Report:
    """Publish the predictions that these units lack, keeping those of their neighbours."""
    name, report = fit.slot.name, Report()
    outputs = list(snapshot.find("predictions", name))
    earlier = predicted_units(Database(catalog.storage, snapshot), name)
    settled = {*earlier["unit_id"], *(u for output in outputs for u in output.info["unusable"])}
    outdated = [
        own.slot.session_id for own in outputs if is_due(snapshot, fit, own.slot.session_id)
    ]
    stale = units["session_id"][
        ~units["unit_id"].isin(settled) | units["session_id"].isin(outdated)
    ]
    if stale.empty:
        report.results.append(f"{name}: predictions up to date")
        return report
    units = pd.concat([units, earlier]).drop_duplicates("unit_id")
    fitted = load_fitted(catalog.storage, fit)
    inputs = Inputs(catalog, snapshot, step_of(fit.info), stale, report)
    predictor = Predictor(catalog, fit, fitted, inputs)
    predictions = predictor.outputs(snapshot, units[units["session_id"].isin(stale)])
    catalog.commit("predict", {"model": name}, lambda draft: predictor.publish(predictions, draft))
    report.include(predictor.report())
    return report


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
        rows = sum(o.tables["predictions"]["rows"] for o in self._published if o.tables)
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

    def _results(self, units: pd.DataFrame, rows: np.ndarray) -> dict[str, dict[str, Any]]:
        said, held_out = self.fitted.predict(units, rows)
        unit_ids = units["unit_id"].to_numpy(dtype=object)
        columns = {"unit_id": unit_ids, "scheme": self.fit.info["scheme"], "held_out": held_out}
        results = {"predictions": {**columns, **_labels(self.fitted.classes, said)}}
        self._unknown += unit_ids[said.unknown].tolist()
        # One estimator and stimulus give these, since the axes of different ones do not agree.
        first, view = self.fitted.members[0], rows[:, 0]
        if isinstance(first, Celltype | Lolcat):
            vectors = list(first.transform(view).astype(float))
            results["unit_embeddings"] = {"unit_id": unit_ids, "embedding": vectors}
        if isinstance(first, Lolcat) and first.attention:
            times = snippet_times(self.inputs.stored(units)[0])
            results["attended_snippets"] = _attended(
                unit_ids, first.attention_weights(view), *times
            )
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


def _attended(
    unit_ids: np.ndarray, weights: np.ndarray, starts: np.ndarray, duration: float
) -> dict[str, Any]:
    best = np.argsort(-weights, kind="stable")[:, :, :ATTENDED_SNIPPETS]
    unit, head, rank = np.nonzero(~np.isnan(np.take_along_axis(weights, best, axis=2)))
    snippet = best[unit, head, rank]
    return {
        "unit_id": unit_ids[unit],
        "head": head,
        "start_time": starts[snippet],
        "stop_time": starts[snippet] + duration,
        "attention": weights[unit, head, snippet],
        "spread": spread(weights)[unit, head],
    }
