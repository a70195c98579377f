"""Selectivity for gratings, with the Allen Brain Observatory's conventions where it has them."""

from functools import partial

import numpy as np

from spikelake.errors import NotApplicable
from spikelake.featurestore.feature import TablePlan, finest_bin, register
from spikelake.featurestore.gratings import PARAMETERS, Gratings, find_gratings
from spikelake.featurestore.responses import Design, first_peak, known_mean, ratio
from spikelake.featurestore.stimuli import TrialParameters, stimuli
from spikelake.featurestore.windows import mean_rates
from spikelake.session import Session
from spikelake.trains import SpikeTrains

BASELINE, LONGEST_LATENCY, LATENCY_BIN = 0.1, 0.3, 0.005
FEWEST_SDS = 4.0
EVEN_ENOUGH = 0.02
COLUMNS = """
    g_osi                    DOUBLE  |Σ r exp(2iθ)| / Σ r, at the preferred frequency, phase and contrast
    g_dsi                    DOUBLE  The same with exp(iθ); NULL unless directions go round the circle
    pref_direction           DOUBLE  The direction of drift with the highest mean rate [degrees]
    pref_orientation         DOUBLE  The same for static gratings, else pref_direction modulo 180 [degrees]
    pref_temporal_frequency  DOUBLE  The temporal frequency with the highest mean rate [Hz]
    pref_spatial_frequency   DOUBLE  The spatial frequency with the highest mean rate [cycles/degree]
    pref_phase               DOUBLE  The phase of static gratings with the highest mean rate [cycles]
    static_g_osi             DOUBLE  g_osi for static gratings, which g_osi repeats if none drift
    entropy_index            DOUBLE  2 to the entropy of the rates by temporal frequency: 1 is most selective
    peak_rate                DOUBLE  The mean rate in the best condition [Hz]
    fano_factor              DOUBLE  Variance (over n) by mean of the counts in the best condition
    lifetime_sparseness      DOUBLE  From 0, for equal rates in all conditions, to 1, for one alone
    latency                  DOUBLE  When the mean rate has risen half way to its peak in 0.3 s [s]
"""


@register(version=1, columns=COLUMNS)
def tuning(session: Session, parameters: TrialParameters) -> TablePlan:
    """Selectivity, preferences and reliability of the responses to gratings."""
    drifting, static = find_gratings(stimuli(session, parameters))
    if not drifting and not static:
        raise NotApplicable(
            "no gratings: trials with three or more values of direction or orientation"
        )
    return TablePlan(partial(grating_tuning, drifting, static, finest_bin(session, LATENCY_BIN)))


def grating_tuning(
    drifting: Gratings | None, static: Gratings | None, latency_bin: float, trains: SpikeTrains
) -> dict[str, np.ndarray]:
    main = drifting or static
    assert main
    curves = _Curves(main, trains)
    still = _Curves(static, trains) if drifting and static else curves
    nothing = np.full(len(trains), np.nan)
    best = (np.arange(len(trains)), first_peak(curves.rates))
    trials, mean, squares = (moment[best] for moment in curves.responses.moments)
    count = np.isfinite(curves.rates).sum(axis=1)
    evenness = ratio(known_mean(curves.rates) ** 2, known_mean(curves.rates**2))
    return {
        "g_osi": curves.selectivity(2),
        "g_dsi": curves.selectivity(1) if drifting else nothing,
        "pref_direction": curves.preferred("angle") if drifting else nothing,
        "pref_orientation": still.preferred("angle") % 180,
        "pref_temporal_frequency": curves.preferred("temporal_frequency"),
        "pref_spatial_frequency": still.preferred("spatial_frequency"),
        "pref_phase": still.preferred("phase"),
        "static_g_osi": still.selectivity(2) if static else nothing,
        "entropy_index": curves.entropy_index("temporal_frequency"),
        "peak_rate": curves.rates[best],
        "fano_factor": np.where(trials > 1, ratio(squares, trials * mean), np.nan),
        "lifetime_sparseness": ratio(count * (1 - evenness), count - 1.0),
        "latency": _latency(trains, main.stimulus.onsets, latency_bin),
    }


class _Curves:
    """Some units' rates in each condition of a set of gratings."""

    def __init__(self, gratings: Gratings, trains: SpikeTrains) -> None:
        self.table = {name: values.to_numpy() for name, values in gratings.conditions.table.items()}
        self.responses = Design.of(gratings.stimulus, gratings.conditions.groups).respond(trains)
        self.rates = self.responses.rates

    def marginal(self, column: str) -> tuple[np.ndarray, np.ndarray] | None:
        """Return a column's values and the mean rate at each, if it varies."""
        values = self.table.get(column, np.empty(0))
        levels = np.unique(values[~np.isnan(values)])
        if len(levels) < 2:
            return None
        return levels, np.column_stack([known_mean(self.rates[:, values == v]) for v in levels])

    def preferred(self, column: str) -> np.ndarray:
        if not (found := self.marginal(column)):
            return np.full(len(self.rates), np.nan)
        levels, rates = found
        return np.where(np.nansum(rates, axis=1) > 0, levels[first_peak(rates)], np.nan)

    def selectivity(self, harmonic: int) -> np.ndarray:
        """NaN if an angle was never observed, or the angles leave half of the circle empty."""
        chosen = np.ones(self.rates.shape, bool)
        for column in PARAMETERS:
            if self.marginal(column):
                chosen &= self.table[column] == self.preferred(column)[:, None]
        angles, members = np.unique(self.table["angle"], return_inverse=True)
        vectors = np.exp(1j * harmonic * np.deg2rad(angles))
        rates = np.where(chosen, self.rates, 0) * _balance(vectors)[members]
        return ratio(np.abs((rates * vectors[members]).sum(axis=1)), rates.sum(axis=1))

    def entropy_index(self, column: str) -> np.ndarray:
        if not (found := self.marginal(column)):
            return np.full(len(self.rates), np.nan)
        shares = ratio(found[1], found[1].sum(axis=1, keepdims=True))
        return 2 ** -(shares * np.log2(np.where(shares > 0, shares, 1))).sum(axis=1)


def _balance(vectors: np.ndarray) -> np.ndarray:
    """Weigh unevenly spaced angles as little as gives an untuned unit no selectivity."""
    weights = np.ones(len(vectors))
    if abs(vectors.mean()) > EVEN_ENOUGH:
        plane = np.column_stack([vectors.real, vectors.imag])
        weights -= plane @ np.linalg.lstsq(plane, weights)[0]
    return weights if (weights > 1e-9).all() else weights * np.nan


def _latency(trains: SpikeTrains, onsets: np.ndarray, bin_size: float) -> np.ndarray:
    """NaN unless the peak stands four Poisson SDs above the rate in the 0.1 s before onset."""
    before, after = max(1, round(BASELINE / bin_size)), max(2, round(LONGEST_LATENCY / bin_size))
    rates = mean_rates(
        trains,
        starts=onsets - before * bin_size,
        groups=np.zeros(len(onsets), np.int64),
        bin_size=bin_size,
        n_bins=before + after + 1,
    )[:, 0]
    baseline = known_mean(rates[:, :before])
    # A mean of three bins: symmetric, so it steadies the curve without delaying its rise.
    curve = (rates[:, before - 1 : -2] + rates[:, before:-1] + rates[:, before + 1 :]) / 3
    peak = curve.max(axis=1)
    half = (baseline + peak) / 2
    index = (curve >= half[:, None] * (1 - 1e-12)).argmax(axis=1)
    rows = np.arange(len(trains))
    earlier = np.where(index > 0, curve[rows, index - 1], baseline)
    crossing = index - 0.5 + ratio(half - earlier, curve[rows, index] - earlier)
    noise = np.sqrt(half / (3 * bin_size * len(onsets)))
    return np.where(
        peak - baseline > FEWEST_SDS * noise, np.maximum(crossing, 0) * bin_size, np.nan
    )
