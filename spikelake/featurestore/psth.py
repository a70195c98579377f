"""Peristimulus time histograms: the mean rate around the trials of each condition."""

from functools import partial
from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat

from spikelake.featurestore.feature import Annotated, ArrayPlan, check_size, register
from spikelake.featurestore.smoothing import isj_bandwidths, smoothed_rates
from spikelake.featurestore.stimuli import Grouped, WindowParameters, binned_stimuli
from spikelake.featurestore.windows import mean_rates
from spikelake.session import Session
from spikelake.trains import SpikeTrains

NARROWEST, WIDEST = 0.01, 0.05


class PsthParameters(WindowParameters, Grouped):
    """`smoothing` is a Gaussian's SD in seconds, or "isj" to choose one for each unit."""

    smoothing: PositiveFloat | Literal["isj"] | None = None


@register(version=1, unit="Hz")
def psth(session: Session, parameters: PsthParameters) -> dict[str, ArrayPlan]:
    """Mean rate for each stimulus (unit, condition, time), over observed time."""
    plans = {}
    for stimulus, bins in binned_stimuli(session, parameters):
        conditions = stimulus.conditions(parameters.by)
        check_size(len(conditions) * bins.count)
        window = {"groups": conditions.groups, **bins.around(stimulus)}
        plans[stimulus.name] = ArrayPlan(
            partial(_rates, parameters.smoothing, window),
            sizes={"condition": len(conditions), "time": bins.count},
            coords={**conditions.coords, **bins.coords},
            attrs={"units": "Hz", "bin_size": bins.size},
        )
    return plans


def _rates(smoothing: float | str | None, window: dict[str, Any], trains: SpikeTrains) -> Annotated:
    if smoothing is None:
        return Annotated(mean_rates(trains, **window), {})
    if not isinstance(smoothing, str):
        return Annotated(smoothed_rates(trains, widths=smoothing, **window), {})
    automatic = isj_bandwidths(trains, **window)
    widths = automatic.clip(NARROWEST, WIDEST)
    widths[np.isnan(automatic)] = WIDEST
    rates = smoothed_rates(trains, widths=widths, **window)
    return Annotated(rates, {"smoothing": widths, "isj_bandwidth": automatic})
