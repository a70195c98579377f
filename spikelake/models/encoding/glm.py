"""The Poisson generalized linear model (Paninski, 2004)."""

from dataclasses import dataclass

from spikelake.models.encoding.ln import LN
from spikelake.models.encoding.parameters import HISTORY, GLMSettings


@dataclass(eq=False, repr=False, kw_only=True)
class GLM(LN):
    """The LN model with the unit's own recent spikes added to the drive.

    Parameters
    ----------
    history
        How long a spike has an effect, in seconds. Its own bin is never included.
    history_step
        The width of the boxes that make the history filter. By default it starts at one bin and
        doubles every four boxes.
    history_ridge, coupling_ridge
        The ridge penalties of those filters. None chooses one on held-out blocks.
    """

    history: float = HISTORY
    history_step: float | None = None
    history_ridge: float | None = 1.0
    coupling_ridge: float | None = None

    _settings = GLMSettings
