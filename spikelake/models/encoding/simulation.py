"""Drawing spikes from a fitted model, whose history filter can make the rate run away."""

import math
from typing import NamedTuple

import numpy as np

from spikelake.compiled import kernel
from spikelake.errors import InputError
from spikelake.models.encoding.cascade import LARGEST_EXPONENT


class Simulation(NamedTuple):
    """Simulated `counts` (repeat, bin), with NaN where the inputs are missing.

    `expected` is the mean over repeats of each bin's expected count: a PSTH with less noise than
    the counts have. `capped` is the share of bins in which the rate was held at its cap.
    """

    counts: np.ndarray
    expected: np.ndarray
    capped: float


def simulate(
    drive: np.ndarray,
    history: np.ndarray,
    *,
    link: str,
    gain: float,
    cap: float,
    single: bool,
    n_repeats: int,
    random_state: int | None,
) -> Simulation:
    """Draw counts with the mean `min(cap, gain * link(drive + history))`.

    They are Poisson, or with `single` at most one a bin. A link other than exp and softplus
    leaves the drive as it is.
    """
    if n_repeats < 1 or not cap > 0:
        raise InputError("A simulation needs at least one repeat, and a max_rate above zero.")
    generator, cap = np.random.default_rng(random_state), min(cap, 1.0) if single else cap
    shape = link == "exp", link == "softplus", gain, cap, single
    counts, total = np.full((n_repeats, len(drive)), np.nan, np.float32), 0.0 * drive
    n_capped = sum(
        _draw(drive.copy(), history, *shape, generator.random(len(drive)), total, repeat)
        for repeat in counts
    )
    n_drawn = n_repeats * int(np.count_nonzero(~np.isnan(drive)))
    return Simulation(counts, total / n_repeats, n_capped / max(1, n_drawn))


@kernel
def _draw(
    drive: np.ndarray,
    history: np.ndarray,
    exponential: bool,
    softplus: bool,
    gain: float,
    cap: float,
    single: bool,
    uniform: np.ndarray,
    total: np.ndarray,
    counts: np.ndarray,
) -> int:
    n_capped = 0
    for now in range(len(drive)):
        level, count = drive[now], 0
        if math.isnan(level):
            continue
        if exponential or softplus:
            power = math.exp(min(level, LARGEST_EXPONENT))
            level = max(level, math.log1p(power)) if softplus else power
        mean = min(cap, gain * level)
        n_capped += mean == cap
        total[now] += mean
        if uniform[now] > 1 - mean:
            count = 1 if single else _poisson_quantile(mean, uniform[now])
        counts[now] = count
        if count:
            for lag in range(1, min(len(history), len(drive) - now)):
                drive[now + lag] += count * history[lag]
    return n_capped


@kernel
def _poisson_quantile(mean: float, share: float) -> int:
    # In logarithms, so that a wide bin's large mean cannot underflow.
    count, log_chance, left = 0, -mean, share - math.exp(-mean)
    while left > 0 and count < 10 * (mean + 10):
        count += 1
        log_chance += math.log(mean / count)
        left -= math.exp(log_chance)
    return count
