"""The job that fits a classifier to known labels and publishes it with its scores."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from spikelake.catalog.log import Catalog
from spikelake.catalog.snapshot import Draft, Output, Slot, Snapshot
from spikelake.catalog.sql import Database
from spikelake.catalog.tables import to_json, write_table
from spikelake.catalog.views import literal
from spikelake.errors import InputError, NotFoundError, counted, some
from spikelake.models.celltype.evaluation import Evaluation, evaluate
from spikelake.models.celltype.fitted import Fitted
from spikelake.models.celltype.inputs import UNIT_COLUMNS, Inputs
from spikelake.models.celltype.kinds import find_kind, stack
from spikelake.models.celltype.predict import Predictor, predict_units, predicted_units
from spikelake.models.celltype.splits import Grouping, choose_grouping, make_splits
from spikelake.models.serving import CELL_CLASSES, serving_note, settle_serving
from spikelake.report import Report
from spikelake.steps.step import Step


@dataclass(frozen=True)
class Training:
    """What a fit would train on at one version of the lake."""

    database: Database
    snapshot: Snapshot
    step: Step
    scheme: str
    where: str | None

    @cached_property
    def known(self) -> pd.DataFrame:
        query = f"SELECT unit_id, label FROM labels WHERE scheme = {literal(self.scheme)}"
        return self.database.frame(query)

    @cached_property
    def candidates(self) -> pd.DataFrame:
        return self.database.units(self.where, UNIT_COLUMNS)

    @cached_property
    def units(self) -> pd.DataFrame:
        labelled = self.candidates.merge(self.known, on="unit_id")
        return labelled.sort_values(["session_id", "unit_id"], ignore_index=True)

    @cached_property
    def key(self) -> str:
        sessions = [self.snapshot.session(name).key for name in self.units["session_id"].unique()]
        features = [step.key(sessions) for step in find_kind(self.step.name).feature_steps()]
        rows = self.units.to_json(orient="values")
        return self.step.key(self.scheme, self.where, rows, features)


def is_stale(database: Database, snapshot: Snapshot, fit: Output) -> bool:
    """Say whether a fit's sessions, labels or code have changed since it was made."""
    step = find_kind(fit.info["step"]).step(fit.info["parameters"])
    return Training(database, snapshot, step, fit.info["scheme"], fit.info["where"]).key != fit.key


def fit(
    catalog: Catalog, step: Step, *, name: str, labels: str | None, where: str | None
) -> Report:
    """Fit unless the same fit is there, and predict the units that meet `where` in its scope."""
    snapshot = catalog.snapshot()
    database = Database(catalog.storage, snapshot)
    training = Training(database, snapshot, step, _choose_scheme(database, labels), where)
    _check(training.units, training)
    candidates = training.candidates
    in_scope = candidates["dataset"].isin(training.units["dataset"])
    same_modality = candidates["modality"].isin(training.units["modality"])
    targets = candidates[in_scope & same_modality]

    report = Report()
    if snapshot.holds(Slot("fit", name), training.key):
        report.results.append(f"{name}: fit up to date")
        report.include(predict_units(catalog, snapshot, snapshot.fit(name), targets))
        return report

    # A refit replaces the name's rows, so it also redoes those that `predict` had added.
    earlier = predicted_units(database, name)
    earlier = earlier[earlier["modality"].isin(training.units["modality"])]
    targets = pd.concat([targets, earlier]).drop_duplicates("unit_id")
    inputs = Inputs(catalog, snapshot, find_kind(step.name), targets["session_id"], report)
    output, fitted = _train(catalog, name, training, inputs, report)
    predictor = Predictor(catalog, output, fitted, inputs)
    predictions = predictor.outputs(snapshot, targets)

    def publish(draft: Draft) -> None:
        draft.put(output)
        predictor.publish(predictions, draft)
        settle_serving(draft)

    parameters = {"as": name, "labels": training.scheme, "where": where, **step.parameters}
    catalog.commit(step.name, parameters, publish)
    report.include(predictor.report())
    report.notes += serving_note(catalog.snapshot(), name)
    return report


def _choose_scheme(database: Database, scheme: str | None) -> str:
    schemes = [name for (name,) in database.rows("SELECT DISTINCT scheme FROM labels")]
    if not schemes:
        raise InputError("The lake has no labels to learn from. Add some with `spikelake label`.")
    if scheme is None and len(schemes) > 1 and "cell_class" not in schemes:
        raise InputError(f"Choose a scheme with --labels: {some(sorted(schemes), 20)}.")
    scheme = scheme or (schemes[0] if len(schemes) == 1 else "cell_class")
    if scheme not in schemes:
        raise NotFoundError("label scheme", scheme, schemes)
    return scheme


def _check(units: pd.DataFrame, training: Training) -> None:
    if units["label"].nunique() < 2:
        among = f" among the units that meet `{training.where}`" if training.where else ""
        found = some(units["label"].unique()) or "none"
        raise InputError(
            f"A classifier needs two classes of {training.scheme} with spikes{among}, but "
            f"found {found}. Add labels, or widen --where."
        )
    if units["modality"].nunique() > 1:
        raise InputError(
            f"The labelled units mix {some(units['modality'].unique())}, which one model cannot "
            "compare. Choose one with --where \"modality = '...'\"."
        )


def _train(
    catalog: Catalog, name: str, training: Training, inputs: Inputs, report: Report
) -> tuple[Output, Fitted]:
    step, kind = training.step, inputs.kind
    if any(session_id not in inputs for session_id in training.units["session_id"].unique()):
        raise InputError(f"{name} lacks the features of labelled units. {report.failures[0]}")
    parts = [inputs.read(units) for _, units in training.units.groupby("session_id")]
    units = pd.concat([units for units, _ in parts], ignore_index=True)
    _check(units, training)
    rows, labels = stack([rows for _, rows in parts]), units["label"].to_numpy(dtype=str)

    grouping = choose_grouping(units, step.parameters["split_by"])
    count, seed = step.parameters["splits"], step.parameters["random_state"]
    splits = make_splits(labels, grouping.groups, count, seed) if grouping.level else []
    result = evaluate(partial(kind.build, step.parameters), rows, labels, splits, f"Fitting {name}")
    keys = list(zip(units["unit_id"], units["spike_hash"], strict=True))
    held_out = {k: p for k, p in zip(keys, result.probabilities, strict=True) if not np.isnan(p[0])}
    fitted = Fitted(np.unique(labels).tolist(), result.members, held_out)

    modality, datasets = units["modality"].iloc[0], sorted(training.units["dataset"].unique())
    in_scheme = CELL_CLASSES if training.scheme == "cell_class" else set(training.known["label"])
    info = {
        **step.lineage,
        "feature_versions": [feature.version for feature in kind.feature_steps()],
        "origin": f"{training.scheme} at version {training.snapshot.version}",
        "scheme": training.scheme,
        "where": training.where,
        "classes": fitted.classes,
        "lacks": sorted(in_scheme - set(fitted.classes)),
        "modality": modality,
        "scope": f"dataset IN ({', '.join(map(literal, datasets))}) AND modality = '{modality}'",
    }
    columns = {
        "models": {
            "kind": kind.name,
            "scheme": training.scheme,
            "classes": [fitted.classes],
            "n_units": len(units),
            "split_by": grouping.level,
            "balanced_accuracy": result.balanced_accuracy,
            "chance": 1 / len(fitted.classes),
            "unscored_reason": grouping.reason,
            "scope": info["scope"],
            "lake_version": training.snapshot.version,
            "parameters": to_json(step.parameters),
        },
        "model_units": {
            **units[["unit_id", "spike_hash", "label"]],
            "fold": pd.Series(result.folds),
            "held_out_probabilities": [fitted.as_map(held_out.get(key)) for key in keys],
        },
        "model_weights": fitted.weight_columns(),
    }
    if splits:
        columns["model_scores"] = {**result.scores, "split_by": grouping.level}
    tables = {
        table: write_table(catalog.storage, table, {**values, "model": name})
        for table, values in columns.items()
    }
    report.results.append(_summary(name, len(units), fitted, grouping, result))
    return Output(Slot("fit", name), training.key, tables, info=info), fitted


def _summary(
    name: str, n_units: int, fitted: Fitted, grouping: Grouping, result: Evaluation
) -> str:
    start = (
        f"{name}: fitted to {counted(n_units, 'labelled unit')} in {len(fitted.classes)} classes"
    )
    if result.balanced_accuracy is None:
        return f"{start}; unscored, because {grouping.reason}"
    return (
        f"{start}; balanced accuracy {result.balanced_accuracy:.3f} on held-out "
        f"{grouping.level}s (chance {1 / len(fitted.classes):.3f})"
    )
