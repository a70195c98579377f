import numpy as np
import pytest
from scipy import fft, signal

from spikelake import Session
from spikelake.featurestore.band_power import BANDS, band_powers


def binned_rate(train, start, stop, rate=1000.0):
    n_bins = int((stop - start) * rate + 1e-6)
    bins = np.floor((train[train >= start] - start) * rate + 1e-7).astype(int)
    return np.bincount(bins[bins < n_bins], minlength=n_bins) * rate


def band_means(frequencies, power):
    frequencies = frequencies + 1e-12
    return np.array(
        [power[(frequencies >= a) & (frequencies < b)].mean() for a, b in BANDS.values()]
    )


def periodogram_bands(train, start, stop):
    return band_means(*signal.periodogram(binned_rate(train, start, stop), 1000.0))


def ours(train, **details):
    session = Session("s", [train], **details)
    found = band_powers(session.trains, sample_rate=session.frame_rate or 1000.0)
    return np.array([values[0] for values in found.values()])


def test_every_alm_unit_is_within_a_thousandth_of_the_periodogram(alm):
    lake, _ = alm
    table = lake.sql("FROM band_power JOIN units USING (unit_id)")
    assert len(table) == 132
    for number, (session_id, units) in enumerate(table.groupby("session_id")):
        session = lake.session(session_id)
        [span] = session.observed[0]
        rates = np.array([binned_rate(session[u], *span) for u in units["source_unit_id"]], "f4")
        # The periodogram's formula, in a third of the time. The first session shows it the same.
        spectra = fft.rfft(rates - rates.mean(axis=1, keepdims=True), workers=2)
        powers = 2 * np.abs(spectra) ** 2 / (1000 * rates.shape[1])
        expected = [band_means(fft.rfftfreq(rates.shape[1], 0.001), power) for power in powers]
        if number == 0:
            direct = periodogram_bands(session[units["source_unit_id"].iloc[0]], *span)
            np.testing.assert_allclose(expected[0], direct, rtol=1e-4)
        np.testing.assert_allclose(units[list(BANDS)], expected, rtol=1e-3)


def test_a_rhythm_on_a_band_edge_falls_in_the_upper_band():
    train = np.arange(800) / 8 + np.random.default_rng(0).uniform(0, 0.01, 800)
    found = ours(train, observed=[(0, 100)])
    np.testing.assert_allclose(found, periodogram_bands(train, 0, 100), rtol=1e-3)
    assert found[2] > 100 * found[1]


def test_observed_blocks_are_averaged_by_length():
    train = np.sort(np.random.default_rng(0).uniform(0, 100, 2000))
    expected = (10 * periodogram_bands(train, 0, 10) + 30 * periodogram_bands(train, 50, 80)) / 40
    np.testing.assert_allclose(ours(train, observed=[(0, 10), (50, 80)]), expected, rtol=1e-3)


def test_a_poisson_train_has_twice_its_rate_in_every_band():
    train = np.sort(np.random.default_rng(0).uniform(0, 2000, 20_000))
    assert ours(train, observed=[(0, 2000)]) == pytest.approx(20, rel=0.05)


def test_bands_that_cannot_be_measured_are_undefined():
    imaged = ours(np.arange(0, 300, 7) / 30, observed=[(0, 10)], frame_rate=30.0)
    assert np.isnan(imaged).tolist() == [False, False, False, True, True]
    brief = ours(np.array([0.01, 0.05]), observed=[(0, 0.1)])  # Frequencies 10, 20, 30, ... Hz.
    assert np.isnan(brief).tolist() == [True, True, False, False, False]


@pytest.mark.parametrize("rate", [0.02, 1, 30, 3000])
@pytest.mark.parametrize("duration", [0.26, 2.003, 311.07])
def test_any_rate_and_length_gives_the_periodogram(rate, duration):
    rng = np.random.default_rng(0)
    train = np.sort(rng.uniform(5, 5 + duration, 2 + int(rate * duration)))
    found = ours(train, observed=[(5, 5 + duration)])
    np.testing.assert_allclose(found, periodogram_bands(train, 5, 5 + duration), rtol=1e-3)


def test_a_weak_band_keeps_its_digits_beside_a_strong_rhythm():
    train = np.arange(8000) / 8 + np.random.default_rng(0).uniform(0, 0.002, 8000)
    found = ours(train, observed=[(0, 1000)])
    assert found.max() > 30_000 * found.min()
    np.testing.assert_allclose(found, periodogram_bands(train, 0, 1000), rtol=1e-3)


@pytest.mark.parametrize(("frequency", "jitter", "duration"), [(40, 0.001, 10), (130, 0.0003, 100)])
def test_a_train_locked_to_a_fast_rhythm_keeps_its_faint_low_bands(frequency, jitter, duration):
    beats = (np.arange(frequency * duration) + 0.5) / frequency
    train = np.sort(beats + np.random.default_rng(0).normal(0, jitter, len(beats)))
    found = ours(train, observed=[(0, duration)])
    np.testing.assert_allclose(found, periodogram_bands(train, 0, duration), rtol=1e-3)
