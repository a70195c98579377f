"""Welch's power spectrum of the binned train, from pairs of spikes instead of from bins.

The mean of the segments' squared transforms is the transform of one table: each lag's sum, over
pairs of spikes in a segment, of the product of the window at the two. So a unit costs one FFT,
not one a segment. Taking out each segment's mean changes only the two lowest frequencies under a
Hann window, and those are summed directly.
"""

from functools import partial

import numpy as np
from pydantic import Field, PositiveFloat

from spikelake.compiled import kernel
from spikelake.errors import NotApplicable
from spikelake.featurestore.binning import slack, spikes_within
from spikelake.featurestore.context import Context
from spikelake.featurestore.feature import ArrayPlan, finest_bin, register
from spikelake.featurestore.responses import ratio
from spikelake.session import Session
from spikelake.trains import SpikeTrains


class SpectrumParameters(Context):
    """Segments last `duration` seconds, so frequencies are one over that apart."""

    duration: float = Field(2.0, gt=0, le=60)
    max_frequency: PositiveFloat = 100.0


@register(version=1, unit="Hz²/Hz")
def psd(session: Session, parameters: SpectrumParameters) -> ArrayPlan:
    """Welch's one-sided power spectrum of the rate in 1 ms bins (unit, frequency)."""
    rate = 1 / finest_bin(session)
    length = 2 * round(parameters.duration * rate / 2)
    if length < 4 or not (np.ptp(session.trains.observed, axis=1) * rate >= length - 1e-6).any():
        raise NotApplicable(f"no {parameters.duration:g} s of unbroken observed time; set duration")
    frequencies = np.fft.rfftfreq(length, 1 / rate).round(12)
    frequencies = frequencies[frequencies <= parameters.max_frequency]
    return ArrayPlan(
        partial(welch, sample_rate=rate, length=length, n_frequencies=len(frequencies)),
        sizes={"frequency": len(frequencies)},
        coords={"frequency": ("frequency", frequencies, {"units": "Hz"})},
        attrs={"units": "Hz²/Hz"},
    )


def welch(
    trains: SpikeTrains, *, sample_rate: float, length: int, n_frequencies: int
) -> np.ndarray:
    """Equal `scipy.signal.welch` with segments of an even `length`, pooled over intervals."""
    turn = np.exp(-2j * np.pi * np.arange(length) / length)
    window = (1 - turn.real) / 2
    # What one spike adds to each of the lowest frequencies, less its share of the segment's mean.
    lowest = np.array([window - 0.5, (window * turn).real + 0.25, (window * turn).imag])
    lags, sums = np.zeros((len(trains), length)), np.zeros((len(trains), 3))
    _accumulate(*trains.arrays, sample_rate, window, lowest, lags, sums)
    power = 2 * np.fft.rfft(lags).real
    power[:, :2] = sums[:, 1:]
    power[:, 1:-1] *= 2
    return ratio(power[:, :n_frequencies] * sample_rate, sums[:, :1] * (window**2).sum())


@kernel
def _accumulate(
    times: np.ndarray,
    offsets: np.ndarray,
    observed: np.ndarray,
    observed_offsets: np.ndarray,
    sample_rate: float,
    window: np.ndarray,
    lowest: np.ndarray,
    lags: np.ndarray,
    sums: np.ndarray,
) -> None:
    length, hop = len(window), len(window) // 2
    for unit in range(len(lags)):
        high, row = offsets[unit], lags[unit]
        bins = np.empty(offsets[unit + 1] - high, np.int64)
        weights = np.empty(len(bins))
        for piece in range(observed_offsets[unit], observed_offsets[unit + 1]):
            start, stop = observed[piece, 0], observed[piece, 1]
            low, high = spikes_within(times, high, offsets[unit + 1], start, stop)
            origin, count = start - slack(max(abs(start), abs(stop))), high - low
            for spike in range(count):
                bins[spike] = int((times[low + spike] - origin) * sample_rate)
            first = last = 0
            for edge in range(0, int((stop - origin) * sample_rate) - length + 1, hop):
                while first < count and bins[first] < edge:
                    first += 1
                while last < count and bins[last] < edge + length:
                    last += 1
                level = real = imaginary = 0.0
                for later in range(first, last):
                    here = bins[later]
                    place = np.uint64(here - edge)
                    weight = weights[later] = window[place]
                    level += lowest[0, place]
                    real, imaginary = real + lowest[1, place], imaginary + lowest[2, place]
                    row[0] += weight * weight / 2
                    for earlier in range(np.uint64(first), np.uint64(later)):
                        row[np.uint64(here - bins[earlier])] += weight * weights[earlier]
                sums[unit, 0] += 1
                sums[unit, 1] += level * level
                sums[unit, 2] += real * real + imaginary * imaginary
