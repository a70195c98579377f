"""The evidence behind opto-tags: whether, how soon and how reliably light drives each unit."""

import numpy as np
from pydantic import Field

from spikelake.featurestore.context import Context
from spikelake.featurestore.feature import NotApplicable, TablePlan, register
from spikelake.light_response import MARGIN, PULSE_DURATION, Rule, light_responses, pulse_onsets
from spikelake.session import Session
from spikelake.trains import SpikeTrains

COLUMNS = """
    n_pulses       BIGINT   The pulses during which the unit was observed
    baseline_rate  DOUBLE   Its rate before them [Hz]
    evoked_rate    DOUBLE   Its rate during them, less a millisecond at each end [Hz]
    reliability    DOUBLE   The fraction of pulses with a spike in that window
    latency        DOUBLE   The median time from onset to the first such spike [s]
    p_value        DOUBLE   The chance of as many spikes from a Poisson train at the baseline rate
    responds       BOOLEAN  Whether it meets the rule; a label also needs cortex and a Cre mouse
"""


class OptotaggingParameters(Context):
    """`strict` wants spikes on 30% of pulses, twice the rate of a 500 ms baseline and p < 0.001.

    `tutorial` is the Allen Institute's: evoked / (baseline + 1 Hz) > 2, in equal windows.
    """

    rule: Rule = "strict"
    pulse_duration: float = Field(PULSE_DURATION, gt=2 * MARGIN)

    @property
    def by_trial(self) -> bool:
        return True


@register(version=1, columns=COLUMNS)
def optotagging(session: Session, parameters: OptotaggingParameters) -> TablePlan:
    """Responses to the light pulses of an opto-tagging protocol: trials named `pulse`."""
    duration = parameters.pulse_duration
    onsets = pulse_onsets(session.trials, duration)
    if not len(onsets):
        raise NotApplicable(f"no light pulses of {duration * 1000:g} ms")

    def compute(trains: SpikeTrains) -> dict[str, np.ndarray]:
        # The periods of light are excluded from the trains that features are given.
        lit = session.recorded.block(trains.rows.start, trains.rows.stop)
        return light_responses(lit, onsets, duration=duration, rule=parameters.rule)

    return TablePlan(compute)
