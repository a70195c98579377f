"""The settings of each estimator, and those that the job adds. Times are in seconds."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from spikelake.steps.step import Parameters, Several

WINDOW = 0.2
HISTORY = 0.1
TOLERANCE = 1e-3
MAX_ITER = 500
COUPLING_WINDOW = 0.05
MAX_RATE = 2000.0
MOST_LAGS = 5000
Link = Literal["exp", "softplus"]


class Settings(Parameters):
    bin_size: PositiveFloat | None = None
    window: PositiveFloat = WINDOW
    lag_step: PositiveFloat | None = None
    interpolate: bool = True
    ridge: NonNegativeFloat | None = None
    smoothness: NonNegativeFloat | None = None
    tol: PositiveFloat = TOLERANCE
    max_iter: PositiveInt = MAX_ITER

    @property
    def reach(self) -> float:
        """How far back any filter looks."""
        return max(self.window, getattr(self, "history", 0))

    @model_validator(mode="after")
    def _few_enough_lags(self) -> Self:
        if self.bin_size and self.reach / self.bin_size > MOST_LAGS:
            raise ValueError(
                f"a filter of {self.reach:g} s has over {MOST_LAGS:,} bins of {self.bin_size:g} s; "
                "shorten window and history, which are in seconds, or raise bin_size"
            )
        return self


class STASettings(Settings):
    n_shuffles: NonNegativeInt = 99
    random_state: NonNegativeInt = 0


class HistogramSettings(Settings):
    n_groups: Annotated[int, Field(ge=2)] = 40


class LNSettings(Settings):
    link: Link = "softplus"


class GLMSettings(LNSettings):
    history: NonNegativeFloat = HISTORY
    history_step: PositiveFloat | None = None
    history_ridge: NonNegativeFloat | None = 1.0
    coupling_ridge: NonNegativeFloat | None = None


class NIMSettings(GLMSettings):
    n_suppressive: Annotated[int, Field(ge=1, le=4)] = 1
    n_random_starts: NonNegativeInt = 1
    tol: PositiveFloat = 0.01
    random_state: NonNegativeInt = 0


class SessionSettings(Settings):
    """What a job takes from each session. Without a `bin_size` it suits one to the stimulus."""

    stimulus: str | None = None
    covariates: Several[str] = ()
    by: Several[str] | None = None
    repeats: str | None = None
    min_spikes: PositiveInt = 100
    max_rate: PositiveFloat = MAX_RATE
    random_state: NonNegativeInt = 0
