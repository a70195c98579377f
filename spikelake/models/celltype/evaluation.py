"""Training a classifier on each split, and scoring it on the units that it has not seen."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from spikelake.models.celltype.estimator import Classifier, balanced_accuracy
from spikelake.models.celltype.splits import Split
from spikelake.report import progress
from spikelake.steps.execution import run_all


@dataclass(frozen=True)
class Evaluation:
    """
    Attributes
    ----------
    members
        The estimators of the first round of folds.
    probabilities
        Each unit's mean over the splits that tested it; NaN if none did.
    folds
        The fold of the first round that tested each unit, or NaN.
    balanced_accuracy
        Over all the test predictions together, so that it counts every class even when a
        fold lacks one.
    """

    members: list[Classifier]
    probabilities: np.ndarray
    folds: np.ndarray
    scores: pd.DataFrame
    balanced_accuracy: float | None


def evaluate(
    build: Callable[[int], Classifier],
    rows: np.ndarray,
    labels: np.ndarray,
    splits: Sequence[Split],
    description: str,
) -> Evaluation:
    """Cross-validate. Without splits, train one unscored estimator on every unit."""
    classes = np.unique(labels)
    totals, tests = np.zeros((len(labels), len(classes))), np.zeros((len(labels), 1))
    folds = np.full(len(labels), np.nan)
    if not splits:
        return Evaluation(
            [build(0).fit(rows, labels)], totals * np.nan, folds, pd.DataFrame(), None
        )

    with progress(description, len(splits)) as advance:

        def run(index: int) -> tuple[Classifier, np.ndarray]:
            split = splits[index]
            validation = (rows[split.validation], labels[split.validation])
            estimator = build(index).fit(
                rows[split.train],
                labels[split.train],
                validation=validation if len(split.validation) else None,
            )
            advance()
            return estimator, estimator.predict_proba(rows[split.test])

        results = run_all(run, range(len(splits)))

    scores, guesses = [], []
    for index, (split, (_, probabilities)) in enumerate(zip(splits, results, strict=True)):
        totals[split.test] += probabilities
        tests[split.test] += 1
        if split.repeat == 0:
            folds[split.test] = index
        guesses.append(classes[probabilities.argmax(axis=1)])
        scores += [(index, *score) for score in _scores(guesses[-1], labels[split.test])]
    truth = np.concatenate([labels[split.test] for split in splits])
    return Evaluation(
        [
            estimator
            for split, (estimator, _) in zip(splits, results, strict=True)
            if not split.repeat
        ],
        totals / np.where(tests > 0, tests, np.nan),
        folds,
        pd.DataFrame(scores, columns=["split", "metric", "label", "value"]),
        balanced_accuracy(np.concatenate(guesses), truth),
    )


def _scores(guesses: np.ndarray, truth: np.ndarray) -> Iterator[tuple[str, str | None, float]]:
    from sklearn.metrics import f1_score

    yield "balanced_accuracy", None, balanced_accuracy(guesses, truth)
    yield "macro_f1", None, float(f1_score(truth, guesses, average="macro", zero_division=0))
    yield "accuracy", None, float(np.mean(guesses == truth))
    for label in np.unique(truth):
        yield "recall", label, float(np.mean(guesses[truth == label] == label))
