"""Which units, and which of their snippets, each of LOLCAT's training steps sees."""

from collections.abc import Callable, Iterator

import numpy as np

Losses = Callable[[], tuple[np.ndarray, np.ndarray, np.ndarray]]
"""Gives each training unit's loss, then each validation unit's loss and class."""


def balanced_draws(
    targets: np.ndarray, size: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield batches of units for ever, drawing every class equally often."""
    weights = 1 / np.bincount(targets)[targets]
    bounds = np.cumsum(weights / weights.sum())  # `rng.choice` would sum them at every step.
    bounds /= bounds[-1]
    while True:
        yield bounds.searchsorted(rng.random(size), side="right")


def first_factors(targets: np.ndarray) -> np.ndarray:
    """Return the copies of each class's units that would balance the classes, up to 200."""
    sizes = np.bincount(targets)
    return np.minimum(sizes.max() / sizes, 200)


def adaptive_draws(
    targets: np.ndarray, size: int, losses: Losses, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield batches for ever from a pool of copies, which is rebalanced after each epoch."""
    factors = first_factors(targets)
    while True:
        pool = []
        for target, factor in enumerate(factors):
            members = rng.permutation(np.flatnonzero(targets == target))
            pool.append(np.resize(members, max(1, round(factor * len(members)))))
        epoch = np.resize(rng.permutation(np.concatenate(pool)), len(targets))
        yield from np.array_split(epoch, -(-len(targets) // size))
        factors = adapt(factors, targets, *losses())


def adapt(
    factors: np.ndarray,
    targets: np.ndarray,
    losses: np.ndarray,
    held_losses: np.ndarray,
    held_targets: np.ndarray,
) -> np.ndarray:
    """Draw more of a class that is hard but not overfitted, and less of an easy one.

    This is the rule of the authors' code. Their text reverses both directions.
    """
    adapted = factors.astype(float)
    for target in range(len(factors)):
        own, held = losses[targets == target].mean(), held_losses[held_targets == target]
        overfitted = len(held) and held.mean() - own >= 2 * losses.std()
        if own < losses.mean():
            adapted[target] /= 1.01
        elif own > losses.mean() and not overfitted:
            adapted[target] /= 0.99
    return adapted.clip(0.8, 100)


def drop_trials(
    n_intervals: np.ndarray,
    present: np.ndarray,
    rate: float,
    *,
    adaptive: bool,
    rng: np.random.Generator,
) -> np.ndarray:
    """Say which snippets (unit, snippet) stay: at least one of each unit.

    The adaptive form drops a snippet less often the more intervals it has, and none above `rate`.
    """
    chance = np.full(present.shape, rate)
    if adaptive:
        sparseness = 1 / (1 + n_intervals)
        chance *= np.minimum(1, sparseness / sparseness.mean(axis=1, keepdims=True, where=present))
    margin = np.where(present, rng.random(present.shape) - chance, -np.inf)
    return margin >= np.minimum(0, margin.max(axis=1, keepdims=True))
