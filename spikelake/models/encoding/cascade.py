"""The form that every model shares: linear filters, less rectified ones, then a nonlinearity."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spikelake.models.encoding.design import Design
from spikelake.trains import split

# Beyond this drive the exponential is held, and softplus is a straight line to rounding.
LARGEST_EXPONENT = 40.0


@dataclass(frozen=True)
class Cascade:
    """Expected count = `scale * F(linear - sum of max(0, suppressive))`.

    F is the `link`: exp, softplus, or linear (1 + drive). The weights are those of the linear
    design, then of each suppressive one, and for softplus the logarithm of a gain on `scale`.
    """

    linear: Design
    suppressive: Sequence[Design]
    link: str
    scale: float

    @property
    def designs(self) -> list[Design]:
        return [self.linear, *self.suppressive]

    @property
    def has_gain(self) -> bool:
        return self.link == "softplus"

    @property
    def size(self) -> int:
        return sum(design.size for design in self.designs) + self.has_gain

    def by_design(self, weights: np.ndarray) -> list[np.ndarray]:
        """Return a view of each design's weights."""
        return split(weights, np.cumsum([0, *(design.size for design in self.designs)]))

    def filters(self, weights: np.ndarray, role: str) -> list[np.ndarray]:
        """Return the filters (lag, ...) of the terms with this role."""
        return [
            term.filter(part).reshape(-1, *term.signal.shape)
            for design, own in zip(self.designs, self.by_design(weights), strict=True)
            for term, part in design.parts(own)
            if term.role == role
        ]

    def drive(self, weights: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the input to F in each bin, and where each suppressive filter is active."""
        linear, *others = self.by_design(weights)
        drive, active = self.linear.apply(linear), []
        for design, own in zip(self.suppressive, others, strict=True):
            output = design.apply(own)
            active.append(output > 0)
            drive -= np.maximum(output, 0, out=output)
        return drive, active

    def gain(self, weights: np.ndarray) -> float:
        return self.scale * (float(np.exp(weights[-1])) if self.has_gain else 1.0)


def apply_link(link: str, gain: float, drive: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the expected count in each bin, and its slope with respect to the drive.

    `drive` may be overwritten, since fresh arrays of this size cost more than the arithmetic.
    """
    if link == "linear":
        return gain * (1 + drive), np.full(len(drive), gain)
    power = np.clip(drive, -500, LARGEST_EXPONENT, out=drive if link == "exp" else None)
    np.exp(power, out=power)
    if link == "exp":
        power *= gain
        return power, power
    expected = np.log1p(power)
    np.maximum(expected, drive, out=expected)
    expected *= gain
    power /= power + 1
    power *= gain
    return expected, power
