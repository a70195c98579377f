"""The job that fits a classifier to known labels and publishes it with its card."""

from functools import partial

import numpy as np
import pandas as pd

from spikelake.catalog.log import Catalog
from spikelake.catalog.snapshot import Draft, Output, Slot
from spikelake.catalog.sql import Database
from spikelake.catalog.tables import to_json, write_table
from spikelake.catalog.views import literal
from spikelake.errors import counted
from spikelake.models.celltype.fitted import as_maps, load_fitted, weight_columns
from spikelake.models.celltype.inputs import UNIT_COLUMNS, Inputs
from spikelake.models.celltype.job import Tables, find_classifier
from spikelake.models.celltype.labelled import Training, choose_scheme
from spikelake.models.celltype.predict import Predictor, predict_sessions, sessions_meeting
from spikelake.models.celltype.scoring import card
from spikelake.models.celltype.scoring.evaluation import Sample, evaluate, permutation_scores, train
from spikelake.models.celltype.scoring.splits import Grouping, Split, choose_grouping, make_splits
from spikelake.models.inputs import within
from spikelake.models.serving import CELL_CLASSES, serving_note, settle_serving
from spikelake.report import Report
from spikelake.sources.labels import CELL_CLASS_SYNONYMS
from spikelake.steps.step import Step


def fit(
    catalog: Catalog, step: Step, *, name: str, labels: str | None, where: str | None
) -> Report:
    """Fit unless the same fit is there, and predict the units that meet `where` in its scope."""
    snapshot = catalog.snapshot()
    database = Database(catalog.storage, snapshot)
    training = Training(database, step, choose_scheme(database, labels), where)
    if training.units.empty and database.units(where, "unit_id").empty:
        raise database.no_unit_meets(where)
    training.check(training.units)
    sessions = sessions_meeting(database, where)
    sessions = sessions[sessions["modality"].isin(training.units["modality"])]
    sessions = sessions[sessions["dataset"].isin(training.units["dataset"])]

    report = Report()
    if snapshot.holds(Slot("fit", name), training.key):
        report.results.append(f"{name}: fit up to date")
        fitted = snapshot.fit(name)
        report.include(predict_sessions(catalog, database, fitted, sessions, where))
        return report

    # A refit replaces the name's rows, so it also redoes those that `predict` had added.
    predicted = f"unit_id IN (SELECT unit_id FROM predictions WHERE model = {literal(name)})"
    earlier = database.units(predicted, UNIT_COLUMNS)
    earlier = earlier[earlier["modality"].isin(training.units["modality"])]
    chosen = database.units(where, UNIT_COLUMNS, among=within(sessions["session_id"]))
    targets = pd.concat([chosen, earlier]).drop_duplicates("unit_id")
    inputs = Inputs(catalog, snapshot, step, targets["session_id"], report, testing=True)
    output = _train(catalog, name, training, training.sample(inputs, report), report)
    predictor = Predictor(catalog, output, load_fitted(catalog.storage, output), inputs)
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


def _train(
    catalog: Catalog, name: str, training: Training, sample: Sample, report: Report
) -> Output:
    step, units, classes = training.step, sample.units, sample.classes.tolist()
    grouping = choose_grouping(units, step.parameters["split_by"])
    columns, verdict = (_scored if grouping.level else _unscored)(name, step, sample, grouping)
    size = counted(len(units), "labelled unit")
    report.results.append(f"{name}: fitted to {size} in {len(classes)} classes; {verdict}")

    modality, datasets = units["modality"].iloc[0], sorted(training.units["dataset"].unique())
    info = {
        **step.lineage,
        "feature_versions": find_classifier(step.name).feature_versions(step.parameters),
        "origin": f"{training.scheme} at version {training.database.snapshot.version}",
        "scheme": training.scheme,
        "where": training.where,
        "classes": classes,
        "lacks": _lacking(training, classes),
        "modality": modality,
        "scope": f"dataset IN ({', '.join(map(literal, datasets))}) AND modality = '{modality}'",
    }
    columns["models"] |= {
        "kind": step.name,
        "scheme": training.scheme,
        "classes": [classes],
        "n_units": len(units),
        "chance": 1 / len(classes),
        "scope": info["scope"],
        "lake_version": training.database.snapshot.version,
        "parameters": to_json(step.parameters),
    }
    columns["model_units"] |= {**units[["unit_id", "spike_hash", "label"]]}
    columns["model_counts"] = {**card.counts(units)}
    tables = {
        table: write_table(catalog.storage, table, {**values, "model": name})
        for table, values in columns.items()
    }
    return Output(Slot("fit", name), training.key, tables, info=info)


def _lacking(training: Training, classes: list[str]) -> list[str]:
    """Return the kinds of unit that the model cannot name, under any scheme's spelling of them."""
    if training.scheme == "cell_class":
        return sorted(CELL_CLASSES - set(classes))
    broad = {CELL_CLASS_SYNONYMS.get(name.lower()) for name in classes}
    unnamed = CELL_CLASSES - broad if broad <= CELL_CLASSES else ()
    return sorted(set(training.known["label"]) - set(classes) or unnamed)


def _unscored(name: str, step: Step, sample: Sample, grouping: Grouping) -> tuple[Tables, str]:
    every = np.arange(len(sample.units))
    estimator = find_classifier(step.name).build(step.parameters, 0)
    train(estimator, sample, every, Split(0, every, every[:0], every[:0]))
    tables: Tables = {
        "models": {"unscored_reason": grouping.reason},
        "model_units": {},
        "model_weights": weight_columns([estimator.weights()]),
    }
    return tables, f"unscored, because {grouping.reason}"


def _scored(name: str, step: Step, sample: Sample, grouping: Grouping) -> tuple[Tables, str]:
    settings, seed = step.parameters, step.parameters["random_state"]
    build = partial(find_classifier(step.name).build, settings)
    splits = make_splits(sample.labels, grouping.groups, settings["splits"], seed)
    result = evaluate(build, sample, grouping.groups, splits, f"Fitting {name}")
    null = permutation_scores(build, sample, grouping, len(splits), settings["permutations"], seed)
    figures = card.card(result, grouping, null, seed)
    held_out = result.held_out().reindex(sample.units.index)
    probabilities = held_out.drop(columns=["cutoff", "fold"]).to_numpy()
    first_round = result.results[: sum(split.repeat == 0 for split in splits)]
    tables: Tables = {
        "models": {"split_by": grouping.level, "balanced_accuracy": result.balanced_accuracy},
        "model_units": {
            "fold": held_out["fold"],
            "held_out_probabilities": as_maps(sample.classes.tolist(), probabilities),
            "held_out_cutoff": held_out["cutoff"],
        },
        "model_weights": weight_columns([tested.weights for tested in first_round]),
        "model_scores": {**result.scores(), "split_by": grouping.level},
        "model_cards": {**figures},
        "model_confusion": {**card.confusion(result)},
        "model_calibration": {**card.calibration(result)},
    }
    low, high = figures.loc[0, ["low", "high"]]
    interval = (
        "too few for an interval" if np.isnan(low) else f"95% interval {low:.3f} to {high:.3f}"
    )
    return tables, (
        f"balanced accuracy {result.balanced_accuracy:.3f} on held-out {grouping.level}s "
        f"(chance {1 / len(sample.classes):.3f}; {interval})"
    )
