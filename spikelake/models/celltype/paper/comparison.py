"""The paper's comparison: every model and chance on the same units and splits."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from spikelake.catalog.log import Catalog
from spikelake.catalog.sql import Database
from spikelake.errors import InputError, counted, some
from spikelake.models.celltype.estimators.mlp import NEEDS_OPTUNA
from spikelake.models.celltype.inputs import Inputs
from spikelake.models.celltype.job import JobParameters, classifiers, find_classifier
from spikelake.models.celltype.labelled import Training, choose_scheme
from spikelake.models.celltype.paper.folder import Folder, insist_on_new
from spikelake.models.celltype.readers import STATISTICS
from spikelake.models.celltype.scoring import card
from spikelake.models.celltype.scoring.evaluation import Evaluation, Sample, evaluate
from spikelake.models.celltype.scoring.splits import choose_grouping, make_splits
from spikelake.plots import celltype as plots
from spikelake.plots.style import marked
from spikelake.report import Report, progress
from spikelake.steps.step import Step

PAPER_SPLITS = 20
NO_INTERVAL = "Fewer than three groups were held out, so there is no interval. Raise splits."
CAUTION = (
    "The interval resamples the held-out groups, and is the one to quote. SEM, ANOVA and Tukey "
    "over splits are the paper's protocol: splits share their units, so these overstate certainty."
)


def compare(
    catalog: Catalog,
    output: Path,
    *,
    labels: str | None = None,
    where: str | None = None,
    models: Sequence[str] = (),
    against: Path | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Report:
    """Write the comparison to a folder. The lake gains features, but no fitted model."""
    steps, report = _steps(models or classifiers(), settings or {}), Report()
    insist_on_new(output)
    if "mlp" in steps and steps["mlp"].parameters["search"] and not find_spec("optuna"):
        if models:  # Say so now, not after the others have trained.
            raise InputError(NEEDS_OPTUNA)
        report.notes.append(f"mlp is left out. {NEEDS_OPTUNA}")
        del steps["mlp"]
    other = _earlier_ranking(against) if against else None
    samples, scheme = _shared_samples(catalog, steps, labels, where, report)
    sample, shared = samples["logreg"], steps["logreg"].parameters
    grouping, seed = choose_grouping(sample.units, shared["split_by"]), shared["random_state"]
    if grouping.level is None:
        raise InputError(f"Nothing can be compared, because {grouping.reason}. Add labels.")
    splits = make_splits(sample.labels, grouping.groups, shared["splits"], seed)
    folder = Folder(output, sample.units["modality"].iloc[0])

    def run(title: str | None, model: str, own: Sample, *, shuffle: bool = False) -> Evaluation:
        build = partial(find_classifier(model).build, steps[model].parameters)
        return evaluate(build, own, grouping.groups, splits, title, shuffle=shuffle)

    results = {name: run(f"Fitting {name}", name, own) for name, own in samples.items()}
    results["shuffled"] = run("Fitting shuffled labels", "logreg", sample, shuffle=True)
    alone = {}
    with progress("Fitting each statistic alone", len(STATISTICS)) as advance:
        for index, name in enumerate(STATISTICS):
            if not np.isnan(values := sample.rows[..., [index]]).all():
                alone[name] = run(None, "logreg", replace(sample, rows=values))
            advance()
    scores = _joined({name: result.scores() for name, result in results.items()})
    cards = _joined({n: card.card(r, grouping, np.empty(0), seed) for n, r in results.items()})
    pooled = cards[cards["metric"] == "balanced_accuracy"][["model", "value", "low", "high"]]
    summary = pooled.rename(columns={"value": "balanced_accuracy"}).merge(_over_splits(scores))
    ranking = _over_splits(_joined({name: result.scores() for name, result in alone.items()}))
    ranking = ranking.rename(columns={"model": "statistic"}).sort_values("mean", ascending=False)
    tables = {
        "summary": summary,
        "scores": scores,
        "cards": cards,
        "counts": card.counts(sample.units),
        "confusion": _joined({name: card.confusion(result) for name, result in results.items()}),
        "statistics": ranking,
        "tests": _tests(scores),
    }
    if other is not None:
        both = ranking.merge(other, on="statistic")
        rho, p_value = stats.spearmanr(both["mean_x"], both["mean_y"])
        tables["spearman"] = pd.DataFrame([{"n_statistics": len(both), "rho": rho, "p": p_value}])
    _write(folder, tables, 1 / len(sample.classes))

    heading = marked(
        f"{scheme}: {counted(len(sample.units), 'unit')} in {len(sample.classes)} classes, "
        f"{counted(len(splits), 'split')} with {grouping.level}s held out",
        folder.modality == "simulation",
    )
    table = summary.to_string(index=False, float_format="%.3f", na_rep="")
    text = "\n\n".join([heading, table, CAUTION if summary["low"].notna().any() else NO_INTERVAL])
    (output / "summary.txt").write_text(f"{text}\n", encoding="utf-8")
    report.results += [text, f"Tables and figures are in {output}"]
    return report


def _steps(models: Sequence[str], settings: Mapping[str, Any]) -> dict[str, Step]:
    """Give every model the plain settings, and one model those spelt `model.name`."""
    names = list(dict.fromkeys(["logreg", *models]))  # It also gives chance and the ranking.
    shared: dict[str, Any] = {"splits": PAPER_SPLITS}
    own: dict[str, dict[str, Any]] = {name: {} for name in names}
    for key, value in settings.items():
        model, _, name = key.rpartition(".")
        if name == "permutations":
            raise InputError("permutations is a parameter of `fit`. Here, see the row `shuffled`.")
        if not model and name in JobParameters.model_fields:
            shared[name] = value
        elif model in own and name not in JobParameters.model_fields:
            own[model][name] = value
        else:
            raise InputError(
                f"Cannot set {key}. All models share {some(JobParameters.model_fields, 20)}; "
                f"spell the others MODEL.NAME, for one of {some(names)}."
            )
    return {name: find_classifier(name).step(name, {**shared, **own[name]}) for name in names}


def _shared_samples(
    catalog: Catalog,
    steps: Mapping[str, Step],
    labels: str | None,
    where: str | None,
    report: Report,
) -> tuple[dict[str, Sample], str]:
    """Read each model's rows, for the units that all the models can use."""
    samples, computing = {}, Report()
    for name, step in steps.items():
        snapshot = catalog.snapshot()
        database = Database(catalog.storage, snapshot)
        training = Training(database, step, choose_scheme(database, labels), where)
        training.check(training.units)
        sessions = training.units["session_id"]
        inputs = Inputs(catalog, snapshot, step, sessions, computing, testing=True)
        samples[name] = training.sample(inputs, computing)
    common = set.intersection(*(set(sample.units["unit_id"]) for sample in samples.values()))
    if left_out := sorted(set(training.units["unit_id"]) - common):
        units = counted(len(left_out), "labelled unit")
        report.notes.append(f"Left out {units} with too few spikes: {some(left_out, 3)}")
    shared = {n: s.only(s.units["unit_id"].isin(common).to_numpy()) for n, s in samples.items()}
    training.check(shared["logreg"].units)
    return shared, training.scheme


def _earlier_ranking(folder: Path) -> pd.DataFrame:
    if not (path := folder / "statistics.csv").is_file():
        raise InputError(f"{folder} has no {path.name}. Name the folder of an earlier comparison.")
    return pd.read_csv(path)


def _joined(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, names=["model"]).reset_index("model").reset_index(drop=True)


def _accuracies(scores: pd.DataFrame) -> Any:
    return scores[scores["metric"] == "balanced_accuracy"].groupby("model", sort=False)["value"]


def _over_splits(scores: pd.DataFrame) -> pd.DataFrame:
    return _accuracies(scores).agg(["mean", "sem"]).reset_index()


def _tests(scores: pd.DataFrame) -> pd.DataFrame:
    """One-way ANOVA over the splits, then Tukey's HSD for each pair of models."""
    names, values = zip(*((name, own.to_numpy()) for name, own in _accuracies(scores)), strict=True)
    rows: list[tuple] = []
    if any(np.ptp(own) for own in values):  # Both need some spread within a model.
        anova, tukey = stats.f_oneway(*values), stats.tukey_hsd(*values)
        rows.append(("anova", None, None, anova.statistic, anova.pvalue))
        p_values = tukey.pvalue
        for pair in combinations(range(len(names)), 2):
            rows.append(("tukey", *(names[i] for i in pair), tukey.statistic[pair], p_values[pair]))
    return pd.DataFrame(rows, columns=["test", "first", "second", "statistic", "p"])


def _write(folder: Folder, tables: Mapping[str, pd.DataFrame], chance: float) -> None:
    for name, table in tables.items():
        folder.table(name, table)
    for name, column, title in (
        ("summary", "model", "Models on shared splits"),
        ("statistics", "statistic", "Each statistic alone"),
    ):
        folder.figure(name, title, plots.ranking, tables[name], column, chance=chance)
    for model, table in tables["confusion"].groupby("model"):
        folder.figure(f"confusion_{model}", model, plots.confusion, table)
