"""Peristimulus time histograms: the mean rate around the trials of each condition."""

from functools import partial

import numpy as np

from spikelake.featurestore.feature import ArrayPlan, check_size, register
from spikelake.featurestore.stimuli import WindowParameters, labels_along, stimuli
from spikelake.featurestore.windows import mean_rates
from spikelake.session import Session
from spikelake.steps.step import Several


class PsthParameters(WindowParameters):
    """`by` names the trial columns that define a condition."""

    by: Several[str] | None = None


@register(version=1)
def psth(session: Session, parameters: PsthParameters) -> dict[str, ArrayPlan]:
    """Mean rate in hertz for each stimulus (unit, condition, time), over observed time."""
    plans = {}
    for stimulus in stimuli(session, parameters):
        columns = stimulus.conditions(parameters.by)
        groups = np.zeros(len(stimulus.trials), np.int64)
        if not columns.columns.empty:
            # A blank sweep has no value in these columns, and is a condition of its own.
            groups += columns.groupby(list(columns), dropna=False).ngroup().to_numpy()
        _, firsts, n_trials = np.unique(groups, return_index=True, return_counts=True)
        check_size(len(firsts) * stimulus.n_bins)
        plans[stimulus.name] = ArrayPlan(
            partial(mean_rates, groups=groups, **stimulus.window),
            sizes={"condition": len(firsts), "time": stimulus.n_bins},
            coords={
                "n_trials": ("condition", n_trials),
                **stimulus.time_coords,
                **labels_along("condition", columns.iloc[firsts]),
            },
            attrs={"units": "Hz", "bin_size": stimulus.bin_size},
        )
    return plans
