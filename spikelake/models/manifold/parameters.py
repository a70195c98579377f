"""The settings of `fit manifold`. Times are in seconds."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from spikelake.steps.step import Parameters, Several

FEWEST_UNITS = 10
STATISTICS = frozenset({"columns", "groups", "shuffles", "permutations", "scenes"})
"""The settings that leave the manifold itself as it is."""


class ManifoldParameters(Parameters):
    """See docs/reference/settings.md. What is unset follows from the trials."""

    by: str | None = None
    sample: int | None = Field(None, ge=FEWEST_UNITS)

    stimulus: str | None = None
    circular: str | None = None
    frequency: str | None = None
    start: float | None = None
    stop: PositiveFloat | None = None
    bin_size: PositiveFloat | None = None
    smoothing: PositiveFloat | Literal["isj"] | None = None
    test: Literal["permutation", "mann_whitney", "none"] = "permutation"
    baseline: PositiveFloat | None = None

    rank: Several[PositiveInt] | None = Field(None, min_length=1, max_length=2)
    max_rank: int = Field(40, ge=2)
    starts: PositiveInt = 20
    variance: float = Field(0.8, gt=0, lt=1)
    random_state: NonNegativeInt = 0

    columns: str | None = None
    groups: str | None = None
    shuffles: int = Field(999, ge=19, le=1_000_000)
    permutations: int = Field(10_000, ge=20, le=1_000_000)
    scenes: str | None = Field(None, coerce_numbers_to_str=True)

    @model_validator(mode="after")
    def _has_a_window(self) -> Self:
        if self.start is not None and self.stop is not None and self.stop <= self.start:
            raise ValueError("stop must be after start")
        return self
