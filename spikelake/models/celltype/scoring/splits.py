"""Stratified group folds, so that a score is on animals that the model has not met."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from spikelake.errors import InputError, counted

Level = Literal["subject", "session", "unit"]
LEVELS: tuple[Level, ...] = ("subject", "session", "unit")
FOLDS = 5
FEWEST_GROUPS = 3  # One each to train, validate and test.


@dataclass(frozen=True)
class Split:
    """Positions of the units in each part."""

    repeat: int
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


@dataclass(frozen=True)
class Grouping:
    """The level at which units are held out, or the reason why none will do."""

    level: Level | None
    groups: np.ndarray
    reason: str | None = None


def choose_grouping(units: pd.DataFrame, level: Level | None = None) -> Grouping:
    """Take the coarsest level that gives every class three groups, or insist on `level`."""
    if level and level not in _levels(units):
        raise InputError(
            "Cannot split by subject, since no session names one. Ingest with --subject."
        )
    for candidate in [level] if level else _levels(units):
        groups = _groups(units, candidate)
        spread = pd.Series(groups).groupby(units["label"].to_numpy()).nunique()
        if spread.min() >= FEWEST_GROUPS:
            return Grouping(candidate, groups)
    reason = (
        f"{spread.idxmin()} has {counted(spread.min(), candidate)}, and each class needs "
        f"{FEWEST_GROUPS} to train, validate and test"
    )
    if level:
        raise InputError(f"Cannot split by {level}: {reason}. Leave split_by out, or add labels.")
    return Grouping(None, groups, reason)


def label_grouping(units: pd.DataFrame) -> Grouping:
    """Return the level at which labels were given: the coarsest whose groups have one each."""
    for level in _levels(units):
        groups = _groups(units, level)
        if units["label"].groupby(groups).nunique().max() == 1:
            break
    return Grouping(level, groups)


def permuted(labels: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shuffle labels among whole groups."""
    _, firsts, owners = np.unique(groups, return_index=True, return_inverse=True)
    return rng.permutation(labels[firsts])[owners]


def _levels(units: pd.DataFrame) -> tuple[Level, ...]:
    """Sessions that name no subject could all be of one animal."""
    return LEVELS if units["subject_id"].notna().any() else LEVELS[1:]


def _groups(units: pd.DataFrame, level: Level) -> np.ndarray:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    session = "session " + units["session_id"]
    subject = ("subject " + units["subject_id"].astype("str")).fillna(session)
    own = {"subject": subject, "session": session, "unit": units["unit_id"]}[level]
    # Recordings of one cell join their groups into one.
    cell = ("cell " + units["dataset"] + "/" + units["cell_id"].astype("str")).fillna(own)
    nodes, names = pd.factorize(pd.concat([own, cell]))
    ends = nodes.reshape(2, -1)
    links = coo_array((np.ones(len(units)), tuple(ends)), shape=(len(names), len(names)))
    return pd.factorize(connected_components(links, directed=False)[1][ends[0]])[0]


def make_splits(
    labels: np.ndarray, groups: np.ndarray, count: int | None, seed: int
) -> list[Split]:
    """Return `count` splits, by default one for each fold. One fold tests; the next validates."""
    targets = np.unique(labels, return_inverse=True)[1]
    n_folds = min(FOLDS, groups.max() + 1)
    splits = []
    for index in range(count or n_folds):
        repeat, tested = divmod(index, n_folds)
        if tested == 0:
            folds = deal(targets, groups, n_folds, np.random.default_rng([seed, repeat]))
        test, validation = folds == tested, folds == (tested + 1) % n_folds
        if set(targets[~test & ~validation]) != set(targets):
            validation[:] = False  # Learning every class matters more than tuning.
        parts = (~test & ~validation, validation, test)
        splits.append(Split(repeat, *map(np.flatnonzero, parts)))
    return splits


def deal(
    targets: np.ndarray, groups: np.ndarray, n_folds: int, rng: np.random.Generator
) -> np.ndarray:
    """Give each group to the fold that has least of its classes.

    Unlike scikit-learn's StratifiedGroupKFold, this spreads a class of three animals over three
    folds, so that it is never missing from training.
    """
    shares = np.zeros((groups.max() + 1, targets.max() + 1))
    np.add.at(shares, (groups, targets), 1)
    rarity = np.where(shares > 0, (shares > 0).sum(axis=0), np.inf).min(axis=1)
    shares /= shares.sum(axis=0)
    held = np.zeros((n_folds, shares.shape[1]))
    fold_of_group = np.empty(len(shares), np.int64)
    for dealt, group in enumerate(np.lexsort((rng.random(len(shares)), rarity))):
        empty = ~held.any(axis=1)
        # The last groups must fill any fold that is still empty.
        closed = ~empty if empty.sum() == len(shares) - dealt else np.zeros(n_folds, bool)
        fold = np.argmin(np.where(closed, np.inf, held @ shares[group]))
        held[fold] += shares[group]
        fold_of_group[group] = fold
    return fold_of_group[groups]
