"""Natural scenes against static gratings (Dyballa et al.)."""

from functools import partial

import numpy as np

from spikelake.errors import NotApplicable
from spikelake.featurestore.feature import TablePlan, register
from spikelake.featurestore.gratings import find_gratings, numbers, shown
from spikelake.featurestore.responses import Design, known_mean, ratio
from spikelake.featurestore.stimuli import TrialParameters, stimuli
from spikelake.session import Session
from spikelake.trains import SpikeTrains

COLUMNS = """
    mean_scene_rate    DOUBLE  The mean over scenes of the rate for each [Hz]
    mean_grating_rate  DOUBLE  The mean over static gratings of the rate for each [Hz]
    mean_log_ratio     DOUBLE  ln(mean_scene_rate / mean_grating_rate); NULL if either is 0
    max_scene_rate     DOUBLE  The rate for the best scene [Hz]
    max_grating_rate   DOUBLE  The rate for the best static grating [Hz]
    max_log_ratio      DOUBLE  ln(max_scene_rate / max_grating_rate); NULL if either is 0
"""


class SceneParameters(TrialParameters):
    """`scenes` names the stimulus, and `image` the column that tells its scenes apart."""

    scenes: str = "natural_scenes"
    image: str = "frame"


@register(version=1, columns=COLUMNS)
def scene_ratio(session: Session, parameters: SceneParameters) -> TablePlan:
    """How much more a unit fires for natural scenes than for static gratings."""
    found = stimuli(session, parameters)
    _, gratings = find_gratings(found)
    scenes = next((stimulus for stimulus in found if stimulus.name == parameters.scenes), None)
    if not gratings or not scenes:
        raise NotApplicable(f"no {parameters.scenes if gratings else 'static gratings'}")
    # The Allen Institute numbers a blank -1.
    scenes = scenes.only(shown(scenes.trials) & (numbers(scenes.trials, parameters.image) != -1))
    designs = {
        "scene": Design.of(scenes, scenes.conditions([parameters.image]).groups),
        "grating": Design.of(gratings.stimulus, gratings.conditions.groups),
    }
    return TablePlan(partial(_compare, designs))


def _compare(designs: dict[str, Design], trains: SpikeTrains) -> dict[str, np.ndarray]:
    columns = {}
    for kind, design in designs.items():
        rates = design.respond(trains).rates
        columns[f"mean_{kind}_rate"] = known_mean(rates)
        columns[f"max_{kind}_rate"] = np.fmax.reduce(rates, axis=1)
    for summary in ("mean", "max"):
        quotient = ratio(columns[f"{summary}_scene_rate"], columns[f"{summary}_grating_rate"])
        columns[f"{summary}_log_ratio"] = np.log(np.where(quotient > 0, quotient, np.nan))
    return columns
