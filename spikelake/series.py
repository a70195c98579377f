"""A stimulus or behaviour signal on a session's clock."""

import numpy as np
from numpy.typing import ArrayLike

from spikelake.errors import InputError


class TimeSeries:
    """Samples that each hold from their own time until the next one's.

    Parameters
    ----------
    values
        Numbers whose first axis is time. Further axes are space, such as a checkerboard's.
    times
        When each sample begins, in seconds. Or give a `rate` in hertz, and a `start`.
    unit
        The physical unit of the values.

    Examples
    --------
    >>> speed = TimeSeries([0.0, 2.0, 1.0], rate=2, unit="cm/s")
    >>> speed.times.tolist(), speed.stop_time
    ([0.0, 0.5, 1.0], 1.5)
    """

    def __init__(
        self,
        values: ArrayLike,
        times: ArrayLike | None = None,
        *,
        rate: float | None = None,
        start: float = 0.0,
        unit: str = "",
    ) -> None:
        self.values, self.unit = np.atleast_1d(values), unit
        if self.values.dtype.kind not in "biuf" or len(self.values) < 2:
            raise InputError("A time series needs at least two samples, and they must be numbers.")
        if (times is None) == (rate is None):
            raise InputError("Give a time series either its times or its rate.")
        regular = start + np.arange(len(self.values)) / rate if rate else times
        self.times = np.asarray(regular, dtype=np.float64)
        if self.times.shape != self.values.shape[:1]:
            raise InputError(
                f"A time series has {len(self.values):,} samples but {self.times.size:,} times."
            )
        if not (np.diff(self.times) >= 0).all() or not np.isfinite(self.times[[0, -1]]).all():
            raise InputError("The times of a time series must be finite and never go back.")

    @property
    def stop_time(self) -> float:
        """When the last sample ends, if it lasts as long as the median one."""
        return float(self.times[-1] + np.median(np.diff(self.times)))

    def __repr__(self) -> str:
        return f"<TimeSeries {self.values.shape}, {self.times[0]:g} to {self.stop_time:g} s>"
