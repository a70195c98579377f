"""The linear-nonlinear model: by maximum likelihood, or from an average and a histogram."""

from dataclasses import dataclass

import numpy as np

from spikelake.models.encoding.cascade import Cascade
from spikelake.models.encoding.estimator import Encoder
from spikelake.models.encoding.parameters import HistogramSettings, LNSettings
from spikelake.models.encoding.scores import rate_by_drive


@dataclass(eq=False, repr=False, kw_only=True)
class LN(Encoder):
    """Rate = `gain_ * F(intercept_ + filtered stimulus)`, fitted by Poisson likelihood.

    Parameters
    ----------
    link
        F: "exp", or "softplus", which is `log(1 + exp(drive))` and has its gain fitted too.
    """

    link: str = "softplus"

    _settings = LNSettings


@dataclass(eq=False, repr=False, kw_only=True)
class HistogramLN(Encoder):
    """The whitened spike-triggered average, with a nonlinearity read off the data.

    Parameters
    ----------
    n_groups
        How many groups of bins are made, by quantile of the filtered stimulus.

    Attributes
    ----------
    drives_, rates_
        Each group's mean drive, and its spikes over its time. Lines join them.
    """

    n_groups: int = 40

    _settings = HistogramSettings

    def nonlinearity(self, drive: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(drive), np.nan, np.interp(drive, self.drives_, self.rates_))

    def _keep(self, cascade: Cascade, counts: np.ndarray, mask: np.ndarray) -> None:
        super()._keep(cascade, counts, mask)
        drive, _ = cascade.drive(self.weights_)
        drives, means = rate_by_drive(drive[mask], counts[mask], self.n_groups)
        # A group without spikes is given half of one, so that no rate is zero.
        floor, filled = 0.5 * self.n_groups / mask.sum(), ~np.isnan(drives)
        self.drives_, self.rates_ = drives[filled], means[filled].clip(floor) / self.bin_size
