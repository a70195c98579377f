"""Each feature against reading its input once: 200 simulated units, 10 million spikes, in memory."""

from collections.abc import Iterator
from functools import partial

from benchmarks.timing import best_time, duration, line, threads
from benchmarks.workload import feature_values, survey_session
from spikelake.featurestore.feature import FEATURES

HEADER = ("Feature", "Time", "A spike", "Times one reading")


def run() -> Iterator[str]:
    session = survey_session(200, 10_000_000, 7000)
    with threads(1):
        once = best_time(session.spike_times.max)
        times = {"Reading every spike, by NumPy's `max`": once}
        for name in sorted(FEATURES):
            compute = partial(feature_values, name, session)
            compute()
            times[f"`{name}`"] = best_time(compute)
    for name, seconds in times.items():
        each = 1e9 * seconds / len(session.spike_times)
        yield line(name, duration(seconds), f"{each:.2f} ns", f"{seconds / once:.1f}x")
