"""Training a classifier on each split, and scoring it on the units that it has not seen."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from spikelake.models.celltype.estimators.base import Assessment, Classifier, balanced_accuracy
from spikelake.models.celltype.scoring.splits import (
    Grouping,
    Split,
    label_grouping,
    make_splits,
    permuted,
)
from spikelake.report import progress
from spikelake.steps.execution import run_tasks

Build = Callable[[int], Classifier]
"""Gives the unfitted estimator for a split. It may be sent to a cluster."""


@dataclass(frozen=True)
class Sample:
    """Labelled units, and their rows (unit, stimulus, ...).

    The first `n_trained` of the `stimuli` are trained on, each as an example of its own; the
    rest are only tested. `merged` may give a coarser class for each class.
    """

    units: pd.DataFrame
    rows: np.ndarray
    stimuli: Sequence[str | None] = (None,)
    n_trained: int = 1
    merged: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def labels(self) -> np.ndarray:
        return self.units["label"].to_numpy(dtype=str)

    @cached_property
    def classes(self) -> np.ndarray:
        return np.unique(self.labels)

    def only(self, keep: np.ndarray) -> "Sample":
        return replace(self, units=self.units[keep].reset_index(drop=True), rows=self.rows[keep])

    def relabelled(self, labels: np.ndarray) -> "Sample":
        return replace(self, units=self.units.assign(label=labels))

    def examples(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = self.rows[units, : self.n_trained]
        return rows.reshape(-1, *rows.shape[2:]), np.repeat(self.labels[units], self.n_trained)


class Tested(NamedTuple):
    """What one split's estimator learned, and what it says of its test units by stimulus."""

    weights: dict[str, np.ndarray]
    by_stimulus: list[Assessment]


@dataclass(frozen=True)
class Evaluation:
    """The results of all splits. A unit is in `tested` once for each split that tests it."""

    sample: Sample
    splits: Sequence[Split]
    results: Sequence[Tested]

    @cached_property
    def tested(self) -> np.ndarray:
        return np.concatenate([split.test for split in self.splits])

    @cached_property
    def assessment(self) -> Assessment:
        """What was said of each of `tested`."""
        return Assessment(*map(np.concatenate, zip(*self._assessments, strict=True)))

    @cached_property
    def guesses(self) -> np.ndarray:
        return self.sample.classes[self.assessment.probabilities.argmax(axis=1)]

    @cached_property
    def balanced_accuracy(self) -> float:
        """Over all test predictions together, so every class counts even if a fold lacks one."""
        return balanced_accuracy(self.guesses, self.sample.labels[self.tested])

    def held_out(self) -> pd.DataFrame:
        """Return each tested unit's mean probabilities and `cutoff`, and its first `fold`."""
        folds = np.repeat(range(len(self.splits)), [len(split.test) for split in self.splits])
        table = pd.DataFrame(self.assessment.probabilities)
        table = table.assign(cutoff=self.assessment.cutoff).groupby(self.tested).mean()
        return table.assign(fold=pd.Series(folds).groupby(self.tested).min())

    def scores(self) -> pd.DataFrame:
        rows = [
            {"split": index, **score}
            for index in range(len(self.splits))
            for score in self._scores(index)
        ]
        return pd.DataFrame(rows, columns=["split", "metric", "label", "stimulus", "value"])

    @cached_property
    def _assessments(self) -> list[Assessment]:
        trained = self.sample.n_trained
        return [Assessment.mean(result.by_stimulus[:trained]) for result in self.results]

    def _scores(self, index: int) -> Iterator[dict[str, Any]]:
        sample, probabilities = self.sample, self._assessments[index].probabilities
        truth = sample.labels[self.splits[index].test]
        guesses = sample.classes[probabilities.argmax(axis=1)]
        yield {"metric": "balanced_accuracy", "value": balanced_accuracy(guesses, truth)}
        known, given = (own[:, None] == np.union1d(truth, guesses) for own in (truth, guesses))
        f1 = 2 * (known & given).sum(axis=0) / (known.sum(axis=0) + given.sum(axis=0))
        yield {"metric": "macro_f1", "value": f1.mean()}
        yield {"metric": "accuracy", "value": np.mean(guesses == truth)}
        for label in np.unique(truth):
            recall = np.mean(guesses[truth == label] == label)
            yield {"metric": "recall", "label": label, "value": recall}
        if sample.merged:
            coarse = np.array([sample.merged[label] for label in sample.classes])
            summed = probabilities @ (coarse[:, None] == coarse)
            value = balanced_accuracy(
                coarse[summed.argmax(axis=1)], [sample.merged[label] for label in truth]
            )
            yield {"metric": "merged_balanced_accuracy", "value": value}
        for stimulus, own in zip(sample.stimuli, self.results[index].by_stimulus, strict=True):
            if stimulus is not None:
                value = balanced_accuracy(sample.classes[own.probabilities.argmax(axis=1)], truth)
                yield {"metric": "stimulus_balanced_accuracy", "stimulus": stimulus, "value": value}


def evaluate(
    build: Build,
    sample: Sample,
    groups: np.ndarray,
    splits: Sequence[Split],
    description: str | None = None,
    *,
    shuffle: bool = False,
) -> Evaluation:
    """Cross-validate. With `shuffle`, each split learns labels permuted at their own level."""
    tasks = []
    blocks = label_grouping(sample.units).groups if shuffle else groups
    for index, split in enumerate(splits):
        labels = sample.labels.copy()
        for part in (split.train, split.validation) if shuffle else ():
            labels[part] = permuted(labels[part], blocks[part], np.random.default_rng(index))
        learned = sample.relabelled(labels) if shuffle else sample
        tasks.append(partial(_train_and_test, build(index), learned, groups, split))
    task = progress(description, len(splits)) if description else nullcontext(lambda: None)
    # One split a thread. Threads within BLAS would only contend, on matrices this small.
    with threadpool_limits(1, "blas"), task as advance:
        return Evaluation(sample, splits, run_tasks(tasks, advance))


def permutation_scores(
    build: Build, sample: Sample, grouping: Grouping, n_splits: int, count: int, seed: int
) -> np.ndarray:
    """Deal, fit and score afresh, for `count` permutations of the labels at their own level."""
    blocks, rng = label_grouping(sample.units).groups, np.random.default_rng(seed)
    scores = []
    with progress("Fitting permuted labels", count) as advance:
        for _ in range(count):
            shuffled = sample.relabelled(permuted(sample.labels, blocks, rng))
            splits = make_splits(shuffled.labels, grouping.groups, n_splits, seed)
            scores.append(evaluate(build, shuffled, grouping.groups, splits).balanced_accuracy)
            advance()
    return np.array(scores)


def train(estimator: Classifier, sample: Sample, groups: np.ndarray, split: Split) -> None:
    """Fit an estimator, which is shown nothing of the split's test units."""
    if estimator.deals_own_folds:
        units = np.r_[split.train, split.validation]
        options: dict[str, Any] = {"groups": np.repeat(groups[units], sample.n_trained)}
    else:
        units = split.train
        options = {"validation": sample.examples(split.validation)} if len(split.validation) else {}
    estimator.fit(*sample.examples(units), **options)


def _train_and_test(
    estimator: Classifier, sample: Sample, groups: np.ndarray, split: Split
) -> Tested:
    train(estimator, sample, groups, split)
    # Permuted labels can leave a class out of training.
    columns = estimator.classes_[:, None] == sample.classes
    said = [estimator.assess(rows) for rows in sample.rows[split.test].swapaxes(0, 1)]
    aligned = [own._replace(probabilities=own.probabilities @ columns) for own in said]
    return Tested(estimator.weights(), aligned)
