"""Real cells, against the figures that come with their data."""

import numpy as np
import pytest
from scipy.io import loadmat

from spikelake import Session, TimeSeries
from spikelake.models.encoding import GLM, LN
from spikelake.models.encoding.scores import bits_per_spike
from tests.support import rows, value


@pytest.mark.parametrize(
    ("split", "n_lags", "step", "n_history", "references"),
    [(1, 15, 1, 5, (1.078, 1.198)), (8, 120, 4, 40, (1.283, 1.749))],
)
def test_lgn_reference_fits_are_met(shared, split, n_lags, step, n_history, references):
    file = loadmat(shared / "data/lgn-butts/LGN_FFdata.mat", squeeze_me=True)
    size, marked = file["DTstim"] / split, file["FFspksR"]
    stimulus, repeated = np.repeat(file["FFstim"], split), np.repeat(file["FFstimR"], split)
    counts = np.bincount((file["FFspks"] / size).astype(int), minlength=len(stimulus))
    repeats = np.zeros((64, len(repeated)))
    np.add.at(
        repeats, ((marked < 0).cumsum()[marked >= 0], (marked[marked >= 0] / size).astype(int)), 1
    )

    plain = {"window": n_lags * size, "lag_step": step * size, "interpolate": False}
    plain |= {"link": "exp", "ridge": 1, "smoothness": 0}
    models = LN(size, **plain), GLM(size, history=n_history * size, history_step=size, **plain)
    for model, reference in zip(models, references, strict=True):
        model.fit(stimulus, counts)
        expected = np.array([model.predict(repeated, own) for own in repeats]) * size
        # The references are over the training mean, and `score` over the repeats' own.
        assert bits_per_spike(repeats, expected, counts.mean()) == pytest.approx(
            reference, abs=1e-3
        )
        assert model.score(repeated, repeats) == pytest.approx(bits_per_spike(repeats, expected))


def test_the_fly_h1_average_peaks_28_ms_before_a_spike(shared, lake):
    file = np.load(shared / "data/dayan-abbott-h1-lgn/h1_c1p8.npz")
    series = {"velocity": TimeSeries(file["stim"], rate=500)}
    lake.add(Session.from_counts("h1", file["rho"][None], 0.002, series=series))
    lake.fit("sta", n_shuffles=19, ridge=1, smoothness=1)
    assert rows(lake, "SELECT latency, p_value FROM encoding_scores") == [(0.028, 0.05)]
    # The stored average is less the stimulus's mean.
    peak = lake.array("sta", model="sta").max() + file["stim"].mean()
    assert float(peak) == pytest.approx(29.5, abs=0.05)


def test_the_cat_lgn_average_peaks_at_its_pixel(shared, lake, tmp_path):
    file = np.load(shared / "data/dayan-abbott-h1-lgn/lgn_c2p3.npz")
    series = {"checkerboard": TimeSeries(np.moveaxis(file["stim"], -1, 0), rate=1 / 0.0156)}
    lake.add(Session.from_counts("cat", file["counts"][None], 0.0156, series=series))
    lake.fit("sta", window=0.08, n_shuffles=9, ridge=1000, smoothness=0, figures=tmp_path)
    average, field = (
        lake.array(name, model="sta")[0].to_numpy() for name in ("sta", "sta_spatial")
    )
    assert np.unravel_index(np.abs(average).argmax(), average.shape) == (1, 7, 8)
    np.testing.assert_allclose(average[:4, 7, 8], [0.35, 0.62, -0.14, -0.21], atol=0.005)
    assert np.unravel_index(field.argmax(), field.shape) == (7, 8)


@pytest.mark.parametrize(("record", "peak"), [(1, 0.00605), (2, 0.00695)])
def test_the_grasshopper_average_peaks_where_it_should(shared, lake, record, peak):
    folder = shared / "data/grasshopper-nitime"
    times, sound = np.loadtxt(folder / f"grasshopper_stimulus{record}.txt.gz").T
    spikes = np.loadtxt(folder / f"grasshopper_spike_times{record}.txt.gz") / 1e6
    series = {"sound": TimeSeries(sound, times / 1e6)}
    lake.add(Session("receptor", [spikes], observed=[(0, 10)], series=series))
    lake.fit("sta", bin_size=50e-6, window=0.015, n_shuffles=0, ridge=1, smoothness=1)
    assert value(lake, "SELECT latency FROM encoding_scores") == pytest.approx(peak)
