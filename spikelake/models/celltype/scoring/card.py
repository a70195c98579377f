"""A model's card: its scores with intervals, and what else could explain them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from spikelake.featurestore.responses import ratio
from spikelake.models.celltype.estimators.base import balanced_accuracy
from spikelake.models.celltype.scoring.evaluation import Evaluation
from spikelake.models.celltype.scoring.splits import Grouping, label_grouping, permuted

RESAMPLES, PERMUTATIONS, CALIBRATION_BINS = 1000, 999, 10
FEWEST_RESAMPLED = 3  # Resampling one or two groups would claim a certainty that is not there.
MEANINGS = {
    "balanced_accuracy": "Mean recall over the classes",
    "recall": "The share of this class that was given its label",
    "calibration_error": "The mean gap between stated probability and accuracy, in ten bins",
    "coverage": "The share of label sets that hold the known class",
    "set_size": "The mean number of labels in a set",
    "unknown": "The share of held-out units that would be called unknown",
    "chance": "The balanced accuracy of guessing",
    "subject_alone": "Balanced accuracy from the labels of the same animal's other units alone",
    "dataset_alone": "Balanced accuracy from the labels of the same data set's other units alone",
}


def card(result: Evaluation, grouping: Grouping, refitted: np.ndarray, seed: int) -> pd.DataFrame:
    """Return the rows of `model_cards`. `refitted` has any scores under permuted labels."""
    units, rng = result.sample.units, np.random.default_rng(seed)
    animals = units["subject_id"].fillna(units["session_id"])
    rows = [
        *_with_intervals(result, grouping.groups, rng),
        {"metric": "chance", "value": 1 / len(result.sample.classes)},
        *_against_chance(result, refitted, rng),
        {"metric": "subject_alone", "value": _alone(animals, units["label"])},
        {"metric": "dataset_alone", "value": _alone(units["dataset"], units["label"])},
    ]
    table = pd.DataFrame(rows, columns=["metric", "label", "value", "low", "high", "meaning"])
    return table.assign(meaning=table["meaning"].fillna(table["metric"].map(MEANINGS)))


def counts(units: pd.DataFrame) -> pd.DataFrame:
    sizes = units.groupby(["label", "dataset", "subject_id"], dropna=False).size()
    return sizes.reset_index(name="n_units")


def confusion(result: Evaluation) -> pd.DataFrame:
    classes = result.sample.classes
    pairs = pd.DataFrame(
        {"known": result.sample.labels[result.tested], "predicted": result.guesses}
    )
    every = pd.MultiIndex.from_product([classes, classes], names=list(pairs))
    table = pairs.value_counts().reindex(every, fill_value=0).reset_index(name="n_units")
    return table.assign(share=table["n_units"] / table.groupby("known")["n_units"].transform("sum"))


def calibration(result: Evaluation) -> pd.DataFrame:
    stated, right, bins = _stated(result)
    grouped = pd.DataFrame({"probability": stated, "accuracy": right}).groupby(bins)
    return grouped.mean().assign(n_units=grouped.size())


def _stated(result: Evaluation) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    stated = result.assessment.probabilities.max(axis=1)
    bins = np.minimum(stated * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    return stated, result.guesses == result.sample.labels[result.tested], bins


def _with_intervals(
    result: Evaluation, groups: np.ndarray, rng: np.random.Generator
) -> Iterator[dict[str, Any]]:
    """Resample whole held-out groups, since the units of one animal are not independent."""
    names, owners = np.unique(groups[result.tested], return_inverse=True)
    weights = np.empty((RESAMPLES, len(names)), np.float32)
    for row in weights:
        row[:] = np.bincount(rng.integers(len(names), size=len(names)), minlength=len(names))

    def total(values: np.ndarray) -> np.ndarray:
        """Sum over the test predictions: first as they are, then in each resample."""
        by_group = pd.DataFrame(values.astype(float)).groupby(owners).sum().to_numpy()
        return np.vstack([by_group.sum(axis=0), weights @ by_group.astype(np.float32)])

    def row_of(metric: str, values: np.ndarray, label: str | None = None) -> dict[str, Any]:
        # A resample that lacks a class has no balanced accuracy.
        resampled = values[1:].ravel() if len(names) >= FEWEST_RESAMPLED else [np.nan]
        low, high = pd.Series(resampled).quantile([0.025, 0.975])
        return {"metric": metric, "label": label, "value": values.flat[0], "low": low, "high": high}

    said, (stated, right, bins) = result.assessment, _stated(result)
    known = result.sample.labels[result.tested, None] == result.sample.classes
    sizes = total(known)
    recalls, n_tested = ratio(total(known * right[:, None]), sizes), sizes.sum(axis=1)
    yield row_of("balanced_accuracy", recalls[:, sizes[0] > 0].mean(axis=1))
    for label, values in zip(result.sample.classes, recalls.T, strict=True):
        yield row_of("recall", values, label)
    gaps = total(np.eye(CALIBRATION_BINS)[bins] * (stated - right)[:, None])
    yield row_of("calibration_error", np.abs(gaps).sum(axis=1) / n_tested)
    if not np.isnan(said.cutoff).all():
        sums = total(np.c_[said.plausible[known], said.plausible.sum(axis=1), said.unknown])
        for metric, values in zip(("coverage", "set_size", "unknown"), sums.T, strict=True):
            yield row_of(metric, values / n_tested)
        covered = ratio(total(known & said.plausible), sizes)
        for label, values in zip(result.sample.classes, covered.T, strict=True):
            yield row_of("coverage", values, label)


def _against_chance(
    result: Evaluation, refitted: np.ndarray, rng: np.random.Generator
) -> Iterator[dict[str, Any]]:
    given, scores, manner = label_grouping(result.sample.units), refitted, "refitting each time"
    if not len(refitted):
        manner = "against fixed predictions, which is approximate"
        targets = np.searchsorted(result.sample.classes, result.sample.labels)
        guesses = np.searchsorted(result.sample.classes, result.guesses)
        draws = (permuted(targets, given.groups, rng)[result.tested] for _ in range(PERMUTATIONS))
        scores = np.array([balanced_accuracy(guesses, truth) for truth in draws])
    method = f"{len(scores)} permutations of the labels among {given.level}s, {manner}"
    yield {"metric": "shuffled", "value": scores.mean(), "meaning": f"The mean score of {method}"}
    as_good = np.sum(scores >= result.balanced_accuracy - 1e-12)
    p_value = (1 + as_good) / (1 + len(scores))
    yield {"metric": "p_value", "value": p_value, "meaning": f"From {method}"}


def _alone(owners: pd.Series, labels: pd.Series) -> float:
    """Guess the class that has the largest share of its other units with the same owner."""
    known = pd.get_dummies(labels).astype(float)
    others = known.groupby(owners).transform("sum") - known
    shares = (others / (known.sum() - known).clip(lower=1)).to_numpy()
    best = shares == shares.max(axis=1, keepdims=True)
    credit = (best * known.to_numpy()).sum(axis=1) / best.sum(axis=1)  # A tie is a guess.
    return float(pd.Series(credit).groupby(labels).mean().mean())
