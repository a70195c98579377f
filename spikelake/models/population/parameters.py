"""The settings of `fit pca`. Times are in seconds."""

from typing import Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from spikelake.steps.step import Parameters, Several

WIDEST_SMOOTHING_BINS = 5000


class PcaParameters(Parameters):
    """See docs/reference/settings.md. The binning and smoothing are the paper's."""

    method: Literal["pca", "nmf", "ica"] = "pca"
    n_components: PositiveInt = 10
    scaling: Literal["center", "zscore"] = "center"
    bin_size: float = Field(0.001, ge=1e-5)
    smoothing: NonNegativeFloat = 0.015
    start: float | None = None
    stop: float | None = None
    max_bins: PositiveInt | None = None
    coverage: float = Field(0.8, gt=0, le=1)
    every: PositiveInt | None = None
    reconstruct: NonNegativeInt = 1000
    stimulus: str | None = None
    by: Several[str] | None = None
    align: str | None = None
    trial_start: float = 0.0
    trial_stop: float | None = None
    trial_bin_size: PositiveFloat | None = None
    tensor_rank: PositiveInt | None = None
    random_state: int = Field(0, ge=0, lt=2**30)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.start is not None and self.stop is not None and self.stop <= self.start:
            raise ValueError("stop must be after start")
        if self.smoothing > WIDEST_SMOOTHING_BINS * self.bin_size:
            raise ValueError(
                f"smoothing is over {WIDEST_SMOOTHING_BINS:,} bins; give it in seconds, or widen "
                "bin_size"
            )
        return self

    @property
    def averages_trials(self) -> bool:
        return self.stimulus is not None or self.by is not None
