"""Spike counts in bins around every trial."""

from functools import partial

from spikelake.featurestore.feature import ArrayPlan, check_size, register
from spikelake.featurestore.stimuli import WindowParameters, binned_stimuli, labels_along
from spikelake.featurestore.windows import count_in_windows
from spikelake.session import Session


@register(version=1, unit="spikes")
def trial_counts(session: Session, parameters: WindowParameters) -> dict[str, ArrayPlan]:
    """Spike counts for each stimulus (unit, trial, time); missing where not observed."""
    plans = {}
    for stimulus, bins in binned_stimuli(session, parameters, valid_only=False):
        trials = stimulus.trials
        check_size(len(trials) * bins.count)
        columns = stimulus.columns().join(trials.filter(["start_time", "is_invalid"]).astype(float))
        plans[stimulus.name] = ArrayPlan(
            partial(count_in_windows, **bins.around(stimulus)),
            sizes={"trial": len(trials), "time": bins.count},
            coords={
                "trial": ("trial", trials["trial_id"].to_numpy()),
                **bins.coords,
                **labels_along("trial", columns),
            },
            attrs={"units": "spikes", "bin_size": bins.size},
        )
    return plans
