"""200 simulated units, 10 million spikes, 7,000 s with Allen's stimuli, in memory."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pynapple as nap
from scipy import fft, ndimage, signal, stats
from spikeinterface.metrics.quality import misc_metrics
from spikeinterface.metrics.template import metrics as template_metrics

from benchmarks.timing import Row, best_time, threads
from benchmarks.usual_script import BANDS
from benchmarks.workload import feature_values, survey_session
from spikelake import Session
from spikelake.trains import split

DURATION = 7000
GRATINGS = {"stimulus": "drifting_gratings"}
# Peers that take seconds are timed on every tenth unit, and their time multiplied by ten.
SAMPLED = 10


class Peers:
    """The fastest public way that we know to each feature. Each gives values to check ours by."""

    def __init__(self, session: Session) -> None:
        self.session, self.trains = session, split(session.spike_times, session.offsets)
        self.few = self.trains[::SAMPLED]
        support = nap.IntervalSet(0, DURATION)
        self.group = nap.TsGroup(dict(enumerate(map(nap.Ts, self.trains))), time_support=support)
        self.trials = dict(list(session.trials.groupby("stimulus_name")))
        self.gratings = self.trials["drifting_gratings"]
        self.onsets = self.gratings["start_time"].to_numpy()
        self.conditions = (
            self.gratings.groupby(["orientation", "temporal_frequency"]).ngroup().to_numpy()
        )

    def _binned(self, train: np.ndarray) -> np.ndarray:
        return np.bincount((train * 1000 + 1e-6).astype(int), minlength=DURATION * 1000).astype(
            "f4"
        )

    def _windows(self, edges: np.ndarray) -> np.ndarray:
        return np.array([np.diff(train.searchsorted(edges)) for train in self.trains])

    def _rates(self, stimulus: str, columns: list[str]) -> np.ndarray:
        trials = self.trials[stimulus]
        spans = trials[["start_time", "stop_time"]].to_numpy()
        members = np.eye(200)[trials.groupby(columns).ngroup()]
        members = members[:, members.any(axis=0)]
        return self._windows(spans)[:, :, 0] @ members / (np.diff(spans)[:, 0] @ members)

    def band_power(self) -> np.ndarray:
        """SciPy transforms four rows at once with SIMD."""
        fours = (list(map(self._binned, self.few[n : n + 4])) for n in range(0, len(self.few), 4))
        powers = (np.abs(fft.rfft(rows)[:, : 100 * DURATION]) ** 2 for rows in fours)
        spans = [slice(*(round(edge * DURATION) for edge in band)) for band in BANDS.values()]
        means = [[power[:, span].mean(axis=1) for span in spans] for power in powers]
        return 2 / DURATION * np.hstack(means)[-1]

    def psd(self) -> np.ndarray:
        return np.array(
            [signal.welch(self._binned(t) * 1000, 1000, nperseg=2000)[1][:201] for t in self.few]
        )

    def autocorrelogram(self) -> None:
        nap.compute_autocorrelogram(
            self.group, 0.001, 0.1, norm=False
        )  # Its bins are centred on 0.

    def isi_histogram(self) -> np.ndarray:
        return np.array(
            [np.histogram(np.diff(train) + 1e-11, 128, (0, 3))[0] for train in self.trains]
        )

    def psth(self) -> np.ndarray:
        counts = self.group.trial_count(nap.IntervalSet(self.onsets, self.onsets + 2), 0.01)
        return (
            np.stack([counts[:, self.conditions == c].mean(axis=1) for c in range(40)], axis=1)
            * 100
        )

    def smoothed_psth(self) -> None:
        ndimage.gaussian_filter1d(
            self.psth(), 2.5, mode="constant"
        )  # Ours is exact; this bins first.

    def condition_rates(self) -> np.ndarray:
        return self._rates("drifting_gratings", ["orientation", "temporal_frequency"])

    def scene_ratio(self) -> np.ndarray:
        scenes = self._rates("natural_scenes", ["frame"])[:, 1:]
        gratings = self._rates("static_gratings", ["orientation", "spatial_frequency", "phase"])
        return np.log(scenes.mean(axis=1) / gratings.mean(axis=1))

    def responsiveness(self) -> None:
        edges = self.onsets[:, None] + np.arange(-1, 9) / 4
        by_condition = np.argsort(self.conditions, kind="stable").reshape(40, 15)
        for train in self.few:
            counts = np.diff(train.searchsorted(edges)).astype("f4")
            turned = np.array([np.roll(counts, turn, axis=1) for turn in range(9)]).reshape(-1, 9)
            rng = np.random.default_rng(0)
            rows = rng.permuted(np.tile(np.arange(600), (999, 1)), axis=1) + 600 * rng.integers(
                9, size=(999, 600)
            )
            means = (
                turned[np.r_[by_condition.reshape(1, -1), rows]]
                .reshape(1000, 40, 15, 9)
                .mean(axis=2)
            )
            change = means[:, :, 1:] - means[:, :, :1].mean(axis=1, keepdims=True)
            brief = np.abs(change).max(axis=(1, 2)) / counts.std()
            lasting = np.abs(change.mean(axis=2)).max(axis=1) / counts.mean(axis=1).std()
            largest = np.maximum(brief, lasting)
            np.mean(largest >= largest[0])

    def spike_quality(self) -> np.ndarray:
        edges = np.linspace(0, DURATION, 101)
        for train in self.trains:
            misc_metrics.presence_ratio(train, bin_edges=edges)
        return np.array(
            [misc_metrics.isi_violations([t], DURATION, 0.0015 - 1e-11)[0] for t in self.trains]
        )

    def bursts(self) -> np.ndarray:
        shorts = (np.r_[False, np.diff(train) < 0.006 - 1e-11, False] for train in self.trains)
        found = [(np.mean(s[1:] | s[:-1]), np.count_nonzero(s[1:] > s[:-1])) for s in shorts]
        return np.array(found)[:, 0]

    def population_coupling(self) -> np.ndarray:
        """All 200 units, since the population has to be binned whichever are asked for."""
        bins = [(train * 1000 + 1e-6).astype(int) for train in self.trains]
        counts = np.bincount(np.concatenate(bins) + 50, minlength=DURATION * 1000 + 101).astype(
            "i2"
        )
        around, rates = np.lib.stride_tricks.sliding_window_view(counts, 101), []
        for own in bins:
            np.subtract.at(counts, own + 50, 1)
            rates.append(around[own].sum(axis=0, dtype="i4") / len(own) / 199 * 1000)
            np.add.at(counts, own + 50, 1)
        return np.array(rates)

    def waveforms(self) -> None:
        for wave in self.session.waveforms:
            peaks = template_metrics.get_trough_and_peak_idx(wave, 30_000)
            template_metrics.get_peak_to_trough_duration(peaks, 30_000)

    def optotagging(self) -> np.ndarray:
        onsets = self.trials["pulse"]["start_time"].to_numpy()
        edges = onsets[:, None] + [-0.501, -0.001, 0.001, 0.009]
        found = []
        for train in self.trains:
            places = train.searchsorted(edges)
            baseline, _, evoked = np.diff(places).T
            latencies = (train[places[:, 2]] - onsets)[evoked > 0]
            p_value = stats.poisson.sf(evoked.sum() - 1, baseline.sum() * 0.016)
            found.append(
                (np.mean(evoked > 0), np.median(latencies) if len(latencies) else 0, p_value)
            )
        return np.array(found)[:, 0]


def run() -> Iterator[Row]:
    session = survey_session(200, 10_000_000, DURATION)
    peers, tenth = Peers(session), f" (1 unit in {SAMPLED})"
    cases: list[tuple[str, dict, str | None, str, Callable]] = [
        ("band_power", {}, "psd_gamma", "SciPy's float32 FFT" + tenth, peers.band_power),
        ("psd", {}, None, "SciPy's `welch`" + tenth, peers.psd),
        ("autocorrelogram", {}, None, "pynapple", peers.autocorrelogram),
        ("isi_histogram", {}, None, "NumPy", peers.isi_histogram),
        ("psth", GRATINGS, None, "pynapple", peers.psth),
        ("psth", {**GRATINGS, "smoothing": 0.025}, None, "pynapple and SciPy", peers.smoothed_psth),
        ("condition_rates", GRATINGS, None, "NumPy", peers.condition_rates),
        ("scene_ratio", {}, "mean_log_ratio", "NumPy", peers.scene_ratio),
        ("responsiveness", {}, None, "NumPy" + tenth, peers.responsiveness),
        ("spike_quality", {}, "contamination", "SpikeInterface", peers.spike_quality),
        ("bursts", {}, "burst_index", "NumPy", peers.bursts),
        ("population_coupling", {}, None, "NumPy", peers.population_coupling),
        ("waveforms", {}, None, "SpikeInterface", peers.waveforms),
        ("optotagging", {}, "reliability", "NumPy and SciPy", peers.optotagging),
    ]
    for name, settings, column, peer, theirs in cases:
        ours, step = (
            partial(feature_values, name, session, **settings),
            SAMPLED if tenth in peer else 1,
        )
        with threads(1):
            found, expected = ours(), theirs()
            if expected is not None:
                np.testing.assert_allclose(
                    (found[column] if column else found)[::step], expected, rtol=1e-3, atol=1e-6
                )
            task = f"`{name}`" + (", smoothed" if "smoothing" in settings else "")
            yield Row(
                task, peer, 1, step * best_time(theirs), best_time(ours), 5 if "auto" in name else 2
            )
