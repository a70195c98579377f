"""The shape of each unit's mean waveform, and whether it is broad or narrow."""

from typing import Literal

import numpy as np
from pydantic import PositiveFloat

from spikelake.errors import NotApplicable
from spikelake.featurestore.context import Context
from spikelake.featurestore.feature import TablePlan, register
from spikelake.featurestore.responses import ratio
from spikelake.session import Session

SLOPE_AT, SLOPE_REACH = 0.0005, 0.0001
FEWEST_FOR_MIXTURE = 20
COLUMNS = """
    trough_to_peak  DOUBLE   From the trough to the highest point after it [s]
    peak_ratio      DOUBLE   That point's height over the trough's depth
    end_slope       DOUBLE   The slope 0.5 ms after the trough, over the trough's depth [1/s]
    waveform_class  VARCHAR  broad or narrow; NULL if a peak before the trough is the larger
"""


class WaveformParameters(Context):
    """Narrow is under `threshold` seconds, or the shorter part of a Gaussian `mixture`.

    A mixture always finds two parts, even in a session with one kind of unit.
    """

    classify: Literal["threshold", "mixture"] = "threshold"
    threshold: PositiveFloat = 0.0004


@register(version=1, columns=COLUMNS)
def waveforms(session: Session, parameters: WaveformParameters) -> TablePlan:
    """Width, asymmetry and class of the mean waveform on the peak channel."""
    if session.waveforms is None or not session.waveform_rate:
        raise NotApplicable("no waveforms")
    shapes, regular = waveform_shapes(session.waveforms, session.waveform_rate)
    narrow = shapes["trough_to_peak"] < parameters.threshold * (1 - 1e-9)
    if parameters.classify == "mixture":
        table = np.column_stack(list(shapes.values()))
        regular &= np.isfinite(table).all(axis=1)
        narrow[regular] = _narrow_component(table[regular])
    classes = np.where(regular, np.where(narrow, "narrow", "broad").astype(object), np.array(None))
    columns = {**shapes, "waveform_class": classes}
    return TablePlan(lambda trains: {name: column[trains.rows] for name, column in columns.items()})


def waveform_shapes(waves: np.ndarray, rate: float) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Measure waveforms (unit, sample), and say which have a trough as their main deflection."""
    rows, known = np.arange(len(waves)), np.isfinite(waves)
    trough = np.where(known, waves, np.inf).argmin(axis=1)
    since = (np.arange(waves.shape[1]) - trough[:, None]) / rate
    peak = np.where(known & (since > 0), waves, -np.inf).argmax(axis=1)
    depth = np.where((waves[rows, trough] < 0) & (peak > trough), -waves[rows, trough], np.nan)
    near = known & (np.abs(since - SLOPE_AT) <= SLOPE_REACH * (1 + 1e-9))
    middle = ratio((since * near).sum(axis=1), near.sum(axis=1))
    centred = (since - middle[:, None]) * near
    slope = ratio((centred * np.nan_to_num(waves)).sum(axis=1), (centred**2).sum(axis=1).round(20))
    shapes = {
        "trough_to_peak": np.where(depth > 0, (peak - trough) / rate, np.nan),
        "peak_ratio": waves[rows, peak] / depth,
        "end_slope": slope / depth,
    }
    return shapes, np.where(known & (since < 0), waves, -np.inf).max(axis=1) <= depth


def _narrow_component(table: np.ndarray) -> np.ndarray:
    from sklearn.mixture import GaussianMixture
    from sklearn.preprocessing import scale

    if len(table) < FEWEST_FOR_MIXTURE:
        raise NotApplicable(f"under {FEWEST_FOR_MIXTURE} waveforms, too few for a mixture")
    standard = scale(table)
    # Sorted, so that the order of the units cannot change the starts.
    mixture = GaussianMixture(2, n_init=5, random_state=0).fit(standard[np.lexsort(table.T)])
    return mixture.predict(standard) == mixture.means_[:, 0].argmin()
