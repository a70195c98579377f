"""What the encoding estimators share: fitting a cascade, and predicting and simulating with it."""

import logging
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from spikelake.errors import InputError
from spikelake.models.encoding.bases import box_basis, lag_basis
from spikelake.models.encoding.cascade import Cascade, apply_link
from spikelake.models.encoding.design import Design, Term
from spikelake.models.encoding.objective import Objective
from spikelake.models.encoding.parameters import (
    COUPLING_WINDOW,
    MAX_ITER,
    MAX_RATE,
    TOLERANCE,
    WINDOW,
    Settings,
)
from spikelake.models.encoding.scores import bits_per_spike
from spikelake.models.encoding.search import choose_penalties, minimize
from spikelake.models.encoding.signals import Inputs, Signal
from spikelake.models.encoding.simulation import Simulation, simulate
from spikelake.steps.step import parse

logger = logging.getLogger(__name__)

FULL_FIELD_KNOTS = 50
SPATIAL_KNOTS = 12


@dataclass(eq=False, repr=False)
class Encoder(BaseEstimator):
    """A model of one unit's spike counts.

    `X` is a stimulus whose first axis is bins, or `Inputs`. `y` has one count a bin. NaN in
    either marks a missing bin. Filters are (lag, ...), in the stimulus's own units.

    Parameters
    ----------
    bin_size, window
        The width of a bin and the length of the stimulus filter, in seconds.
    lag_step, interpolate
        The time between the filter's knots, and whether lines join them or the filter is zero
        between. By default there are about 50 knots, or 12 a channel if there are several.
    ridge, smoothness
        The loss gains half of these times the squared weights, and their squared second
        differences over lags, for a stimulus scaled to SD 1. None chooses on held-out blocks.
    tol, max_iter
        The search stops when a step gains less than `tol` nats of log-likelihood.

    Attributes
    ----------
    filter_, lags_
        The stimulus filter, and each of its lags in seconds.
    covariate_filters_
        The same for each covariate, by name.
    history_filter_, coupling_filters_
        What a spike adds to the drive at each lag: the unit's own, and (neighbour, lag).
    penalties_
        The penalties that were given, or chosen on held-out blocks of the training time.
    converged_, n_iter_
        How the last search ended.
    """

    bin_size: float
    _: KW_ONLY
    window: float = WINDOW
    lag_step: float | None = None
    interpolate: bool = True
    ridge: float | None = None
    smoothness: float | None = None
    tol: float = TOLERANCE
    max_iter: int = MAX_ITER

    _settings: ClassVar[type[Settings]]

    def fit(self, X: ArrayLike | Inputs, y: ArrayLike, mask: ArrayLike | None = None) -> Self:
        """Fit to the bins in `mask`. The others still lend their stimulus and spike history."""
        self.settings_: Any = parse(self._settings, self.get_params(), type(self).__name__)
        inputs, counts, used = self._training_data(X, y, mask)
        self._moments = [signal.moments(used) for signal in inputs.signals]
        if not self._moments[0][1]:
            raise InputError("The stimulus is constant in the bins to fit, so it has no filter.")
        self._layout, self._mean_count = _layout(inputs), float(counts[used].mean())
        cascade = self._cascade(inputs, counts)

        # A prior of equal total drive, however many channels share it.
        guesses = {"smoothness": 10.0, "ridge": float(len(self._moments[0][0]))}
        if inputs.neighbours:
            guesses["coupling_ridge"] = 100.0
        if self._history_lags:
            guesses["history_ridge"] = 1.0
        given: dict[str, Any] = {name: getattr(self.settings_, name, None) for name in guesses}
        free = [name for name, value in given.items() if value is None]
        self.penalties_ = {name: guesses[name] if name in free else given[name] for name in guesses}
        start = self._start(cascade, counts, used)
        if free:
            self.penalties_, start = choose_penalties(
                cascade, counts, used, start, self.penalties_, free, self.settings_.max_iter
            )
        return self._solve(cascade, counts, used, start)

    def refit(self, X: ArrayLike | Inputs, y: ArrayLike, mask: ArrayLike | None = None) -> Self:
        """Fit to other bins from the present weights, keeping the penalties and the scaling."""
        inputs, counts, used = self._training_data(self._matching(X), y, mask)
        return self._solve(self._cascade(inputs, counts), counts, used, self.weights_)

    def decision_function(self, X: ArrayLike | Inputs, y: ArrayLike | None = None) -> np.ndarray:
        """Return the drive: the input to the last nonlinearity in each bin."""
        inputs = self._matching(X)
        if y is None and self._history_lags:
            raise InputError(
                "With spike history the rate depends on the spikes. Pass them as y, or `simulate`."
            )
        counts = np.zeros(inputs.n_bins) if y is None else inputs.counts(y)
        drive, _ = self._cascade(inputs, counts).drive(self.weights_)
        return np.where(inputs.usable(counts), drive, np.nan)

    def nonlinearity(self, drive: np.ndarray) -> np.ndarray:
        """Return the rate in hertz at each value of the drive."""
        return apply_link(self._link, self.gain_, np.array(drive, dtype=np.float64))[0]

    def predict(self, X: ArrayLike | Inputs, y: ArrayLike | None = None) -> np.ndarray:
        """Return the rate in hertz in each bin, given the spikes `y` before it. NaN is missing."""
        return self.nonlinearity(self.decision_function(X, y))

    def score(self, X: ArrayLike | Inputs, y: ArrayLike, mask: ArrayLike | None = None) -> float:
        """Return bits per spike over a constant rate. `y` may be repeats, as (repeat, bin)."""
        inputs, repeats = Inputs.of(X), np.atleast_2d(np.asarray(y, dtype=np.float64))
        rates = np.array([self.predict(inputs, counts) for counts in repeats])
        used = np.array([inputs.usable(counts, mask) for counts in repeats])
        return bits_per_spike(repeats[used], rates[used] * self.bin_size)

    def simulate(
        self,
        X: ArrayLike | Inputs,
        n_repeats: int = 1,
        *,
        max_rate: float = MAX_RATE,
        random_state: int | None = None,
    ) -> Simulation:
        """Draw spikes bin by bin, each feeding the history. Neighbours keep their given spikes.

        If no fitted bin held two spikes then no simulated one does, since the history filter
        cannot act within a bin. The rate is capped at one spike a bin then.
        """
        inputs = self._matching(X)
        drive = self.decision_function(inputs, np.zeros(inputs.n_bins))
        if self._link == "linear":  # Such a model has no history, and a nonlinearity of its own.
            drive = self.nonlinearity(drive) / self.gain_
        return simulate(
            drive,
            self.history_filter_,
            link=self._link,
            gain=self.gain_ * self.bin_size,
            single=self._single_spikes,
            cap=max_rate * self.bin_size,
            n_repeats=n_repeats,
            random_state=random_state,
        )

    @property
    def latency_(self) -> float:
        """The lag at which the stimulus filter is strongest, in seconds."""
        return self._peak_lag(self.filter_)

    def _peak_lag(self, by_lag: np.ndarray) -> float:
        return float(self.lags_[np.abs(by_lag).reshape(len(by_lag), -1).max(axis=1).argmax()])

    @property
    def _link(self) -> str:
        return getattr(self, "link", "linear")

    @property
    def _history_lags(self) -> int:
        seconds = getattr(self.settings_, "history", 0)
        return self._bins(seconds) if seconds else 0

    def _bins(self, seconds: float) -> int:
        return max(1, round(seconds / self.bin_size))

    def _training_data(
        self, X: ArrayLike | Inputs, y: ArrayLike, mask: ArrayLike | None
    ) -> tuple[Inputs, np.ndarray, np.ndarray]:
        inputs = Inputs.of(X)
        counts = inputs.counts(y)
        used = inputs.usable(counts, mask)
        if not counts[used].any():
            raise InputError("There is no spike in the bins to fit.")
        return inputs, counts, used

    def _matching(self, X: ArrayLike | Inputs) -> Inputs:
        check_is_fitted(self, "weights_")
        inputs = Inputs.of(X)
        if _layout(inputs) != self._layout:
            raise InputError(f"The model was fitted to {self._layout}, not to {_layout(inputs)}.")
        return inputs

    def _terms(self, inputs: Inputs, counts: np.ndarray) -> list[Term]:
        """Return the stimulus's term, and then those of covariates, history and coupling."""
        terms: list[Term] = []
        settings, n_lags = self.settings_, self._bins(self.window)
        for signal, (mean, spread) in zip(inputs.signals, self._moments, strict=True):
            knots = FULL_FIELD_KNOTS if len(mean) == 1 else SPATIAL_KNOTS
            step = self._bins(settings.lag_step or settings.window / knots)
            basis = lag_basis(n_lags, step, interpolate=settings.interpolate)
            role = "covariate" if terms else "stimulus"
            terms.append(Term(role, signal, basis / spread if spread else 0 * basis, mean))
        if self._history_lags:
            width = settings.history_step and self._bins(settings.history_step)
            basis = box_basis(self._history_lags, width)
            terms.append(Term("history", Signal.of_spikes(counts), basis, np.zeros(1)))
        basis = box_basis(self._bins(COUPLING_WINDOW), per_width=1)
        return terms + [Term("coupling", other, basis, np.zeros(1)) for other in inputs.neighbours]

    def _cascade(self, inputs: Inputs, counts: np.ndarray) -> Cascade:
        design = Design(self._terms(inputs, counts), inputs.n_bins)
        return Cascade(design, [], self._link, self._mean_count)

    def _start(self, cascade: Cascade, counts: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return np.zeros(cascade.size)

    def _solve(
        self, cascade: Cascade, counts: np.ndarray, mask: np.ndarray, start: np.ndarray
    ) -> Self:
        objective = Objective(cascade, counts, mask, self.penalties_)
        solution = minimize(objective, start, self.settings_.tol, self.settings_.max_iter)
        self.weights_, _, self.n_iter_, self.converged_ = solution
        if not self.converged_:
            logger.info("%s stopped after %d iterations without converging", self, self.n_iter_)
        self._keep(cascade, counts, mask)
        return self

    def _keep(self, cascade: Cascade, counts: np.ndarray, mask: np.ndarray) -> None:
        """Set the fitted attributes from the weights."""
        filters = partial(cascade.filters, self.weights_)
        self.intercept_ = float(self.weights_[0])
        self.gain_ = cascade.gain(self.weights_) / self.bin_size
        [self.filter_] = filters("stimulus")
        self._single_spikes = bool(counts[mask].max() <= 1)
        self.lags_ = np.arange(len(self.filter_)) * self.bin_size
        names = self._layout["covariates"]
        self.covariate_filters_ = dict(zip(names, filters("covariate"), strict=True))
        [self.history_filter_] = filters("history") or [np.zeros(0)]
        self.coupling_filters_ = np.array(filters("coupling"))


def _layout(inputs: Inputs) -> dict[str, Any]:
    return {
        "stimulus shape": inputs.stimulus.shape,
        "covariates": list(inputs.covariates),
        "covariate shapes": [signal.shape for signal in inputs.covariates.values()],
        "neighbours": len(inputs.neighbours),
    }
