"""Spike counts in bins around every trial."""

from functools import partial

from spikelake.featurestore.feature import ArrayPlan, check_size, register
from spikelake.featurestore.stimuli import WindowParameters, labels_along, stimuli
from spikelake.featurestore.windows import count_in_windows
from spikelake.session import Session


@register(version=1)
def trial_counts(session: Session, parameters: WindowParameters) -> dict[str, ArrayPlan]:
    """Spike counts for each stimulus (unit, trial, time); missing where not observed."""
    plans = {}
    for stimulus in stimuli(session, parameters):
        trials = stimulus.trials
        check_size(len(trials) * stimulus.n_bins)
        columns = stimulus.conditions().assign(start_time=trials["start_time"])
        plans[stimulus.name] = ArrayPlan(
            partial(count_in_windows, **stimulus.window),
            sizes={"trial": len(trials), "time": stimulus.n_bins},
            coords={
                "trial": ("trial", trials["trial_id"].to_numpy()),
                **stimulus.time_coords,
                **labels_along("trial", columns),
            },
            attrs={"units": "spikes", "bin_size": stimulus.bin_size},
        )
    return plans
