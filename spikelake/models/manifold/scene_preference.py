"""The paper's tests of preference for natural scenes over static gratings."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

PERMUTATIONS_AT_ONCE = 500
FALSE_DISCOVERY_RATE = 0.05


def u_shape(
    frequencies: np.ndarray,
    scene_rates: np.ndarray,
    grating_rates: np.ndarray,
    permutations: int,
    seed: int,
) -> dict[str, Any]:
    """Test whether units that prefer the lowest or highest spatial frequency favour scenes.

    With m(f) the mean of ln(scene rate / grating rate) among the units that prefer f, U is the
    mean of m over the two outer frequencies less its mean over the inner ones. Units with a zero
    or missing rate are left out, and U is NaN if a frequency is then preferred by none, or there
    are fewer than three.

    `p_value` shuffles the scene rates among the units, as the paper does. That also rejects when
    units at the outer frequencies fire more for everything. `p_ratios` shuffles the ratios, and
    does not.

    Parameters
    ----------
    frequencies
        Each unit's preferred frequency, as a categorical whose categories are all those shown.
    """
    preferred = pd.Categorical(frequencies)
    usable = (scene_rates > 0) & (grating_rates > 0) & (preferred.codes >= 0)
    codes, size = preferred.codes[usable], len(preferred.categories)
    scenes, gratings = np.log(scene_rates[usable]), np.log(grating_rates[usable])
    curve = pd.Series(scenes - gratings).groupby(codes).agg(["mean", "sem"]).reindex(range(size))
    counts = np.bincount(codes, minlength=size)
    result = {
        "n_units": len(codes),
        "frequencies": preferred.categories.to_list(),
        "counts": counts.tolist(),
        "means": curve["mean"].to_list(),
        "sems": curve["sem"].to_list(),
        "u": np.nan,
        "p_value": np.nan,
        "p_ratios": np.nan,
    }
    if size < 3 or not counts.all():
        return result
    contrast = (np.r_[0.5, np.full(size - 2, -1 / (size - 2)), 0.5] / counts)[codes]
    rng = np.random.default_rng(seed)

    def p_value(shuffled: np.ndarray) -> float:
        reached = 0
        for done in range(0, permutations, PERMUTATIONS_AT_ONCE):
            copies = np.tile(shuffled, (min(PERMUTATIONS_AT_ONCE, permutations - done), 1))
            reached += np.sum(
                rng.permuted(copies, axis=1) @ contrast >= shuffled @ contrast - 1e-12
            )
        return reached / permutations

    ratios = scenes - gratings
    return {
        **result,
        "u": ratios @ contrast,
        "p_value": p_value(scenes),
        "p_ratios": p_value(ratios),
    }


def layer_tests(ratios: pd.DataFrame) -> pd.DataFrame:
    """Test each area, layer and measure's log ratios against zero.

    `ratios` has the columns `area`, `layer`, `measure` and `ratio`. Benjamini-Hochberg corrects
    across all the tests. A group of one unit, or of equal ratios, is listed but not tested.
    """
    groups = ratios.dropna().groupby(["area", "layer", "measure"])["ratio"]
    tests = groups.agg(n_units="size", mean_ratio="mean", sd="std").reset_index()
    sd = tests.pop("sd")
    tests["cohens_d"] = tests["mean_ratio"] / sd.where(sd > 0)
    tests["t"] = tests["cohens_d"] * np.sqrt(tests["n_units"])
    tests["p_value"] = 2 * stats.t.sf(tests["t"].abs(), tests["n_units"] - 1)
    tested = tests["p_value"].dropna()
    tests["q_value"] = pd.Series(stats.false_discovery_control(tested), tested.index, float)
    tests["significant"] = tests["q_value"] < FALSE_DISCOVERY_RATE
    return tests
