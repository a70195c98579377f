"""The spike-triggered average, and the linear model that it implies."""

from dataclasses import dataclass

import numpy as np

from spikelake.models.encoding.cascade import Cascade
from spikelake.models.encoding.design import Design, Term
from spikelake.models.encoding.estimator import Encoder
from spikelake.models.encoding.parameters import STASettings

# As a share of the mean rate. One spike where the rate is zero would have no likelihood.
RATE_FLOOR = 0.05


@dataclass(eq=False, repr=False, kw_only=True)
class STA(Encoder):
    """The mean stimulus before a spike, raw and whitened.

    `filter_` is the whitened average: the penalised least-squares filter, which undoes the
    stimulus's correlations. The rate is `gain_ * (1 + intercept_ + filtered stimulus)`, but at
    least a twentieth of the mean rate.

    Parameters
    ----------
    n_shuffles
        How many times the spikes are rotated in time, to see what chance would give.

    Attributes
    ----------
    average_
        (lag, ...), less the stimulus's mean. `latency_` is the lag of its peak.
    z_scores_, p_value_
        Each value in SDs of the shuffles, and how often a shuffle's largest is as large.
    temporal_, spatial_, separability_
        The best product of a time course and a map (norm 1, largest value positive), and the
        share of the average's energy that it holds.
    """

    n_shuffles: int = 99
    random_state: int = 0

    _settings = STASettings

    @property
    def latency_(self) -> float:
        return self._peak_lag(self.average_)

    def nonlinearity(self, drive: np.ndarray) -> np.ndarray:
        return np.maximum(super().nonlinearity(drive), RATE_FLOOR * self.gain_)

    def _keep(self, cascade: Cascade, counts: np.ndarray, mask: np.ndarray) -> None:
        super()._keep(cascade, counts, mask)
        stimulus = cascade.linear.terms[0].signal
        term = Term("stimulus", stimulus, np.eye(len(self.lags_)), stimulus.moments(mask)[0])
        design = Design([term], len(counts))

        def average(shift: int) -> np.ndarray:
            spikes = np.zeros(len(counts))
            spikes[mask] = np.roll(counts[mask], shift)
            sums = design.transposed(spikes)
            return sums[1:].reshape(-1, len(self.lags_)).T / sums[0]

        observed = average(0)
        self.average_ = observed.reshape(self.filter_.shape)
        self.temporal_, spatial, self.separability_ = _separate(observed)
        self.spatial_ = spatial.reshape(self.filter_.shape[1:])

        self.z_scores_, self.p_value_ = np.full_like(self.average_, np.nan), np.nan
        n_bins, margin = int(mask.sum()), 2 * len(self.lags_)
        if self.n_shuffles and n_bins > 2 * margin:
            generator = np.random.default_rng(self.random_state)
            shifts = generator.integers(margin, n_bins - margin, self.n_shuffles)
            self._compare(np.array([observed, *map(average, shifts)]))

    def _compare(self, averages: np.ndarray) -> None:
        """Test the first average against the others, at all lags and channels at once."""
        # One SD a channel, shared by its lags, is steady enough to standardise extremes by.
        spread = np.sqrt(np.mean(averages[1:] ** 2, axis=(0, 1)))
        scores = averages / np.where(spread > 0, spread, np.inf)
        peaks = np.abs(scores).max(axis=(1, 2))
        self.z_scores_ = scores[0].reshape(self.average_.shape)
        self.p_value_ = float(np.mean(peaks >= peaks[0]))


def _separate(average: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    courses, sizes, maps = np.linalg.svd(average, full_matrices=False)
    sign = np.sign(maps[0, np.abs(maps[0]).argmax()])
    share = sizes[0] ** 2 / (sizes @ sizes) if sizes[0] else np.nan
    return sign * sizes[0] * courses[:, 0], sign * maps[0], float(share)
