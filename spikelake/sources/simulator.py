"""A toy visual cortex, written as NWB, for trying spikelake without data.

Each unit is a gamma renewal process whose rate follows the gratings and a slow shared state,
with bursts added. The classes differ on average but overlap, and mice differ too. The numbers
are plausible, not fitted to any recording.
"""

from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

UNITS = 80
TAGGED_SHARE = 0.7
TRIALS, TRIAL_PERIOD, GRATING_DURATION = 120, 3.0, 2.0
DURATION = TRIALS * TRIAL_PERIOD
LAYERS = ("2/3", "4", "5", "6")
STEP = 0.005
DEAD_TIME = 0.002


class Traits(NamedTuple):
    """The typical unit of a class."""

    share: float
    rate: float
    regularity: float
    burst_chance: float
    tuning: float
    drive: float


CLASSES = {
    "E": Traits(share=0.4, rate=3.0, regularity=1.0, burst_chance=0.18, tuning=2.0, drive=2.5),
    "PV": Traits(share=0.2, rate=13.0, regularity=1.5, burst_chance=0.03, tuning=0.3, drive=1.8),
    "SST": Traits(share=0.2, rate=6.0, regularity=2.3, burst_chance=0.06, tuning=0.9, drive=2.2),
    "VIP": Traits(share=0.2, rate=5.0, regularity=0.8, burst_chance=0.06, tuning=0.4, drive=0.7),
}


def write_simulated_session(path: Path, mouse: int) -> None:
    """Write one mouse's session. The same number gives the same spikes."""
    from pynwb import NWBHDF5IO, NWBFile
    from pynwb.file import Subject

    rng = np.random.default_rng(mouse)
    file = NWBFile(
        session_description="Simulated by spikelake; not a recording.",
        identifier=f"spikelake-simulated-{mouse}",
        session_start_time=datetime(2000, 1, 1, tzinfo=UTC),
        keywords=["simulated"],
        subject=Subject(subject_id=f"simulated-mouse{mouse}"),
    )
    directions = rng.permutation(np.arange(TRIALS) % 8 * 45.0)
    file.add_trial_column("stimulus_name", "What was shown")
    file.add_trial_column("direction", "Direction of motion in degrees")
    for trial, direction in enumerate(directions):
        start = trial * TRIAL_PERIOD
        file.add_trial(
            start, start + GRATING_DURATION, stimulus_name="drifting_gratings", direction=direction
        )

    file.add_unit_column("true_class", "The class that was simulated")
    file.add_unit_column("tagged_as", "The class, for the units that a pretend tagging found")
    for column in ("area", "layer", "quality"):
        file.add_unit_column(column, f"A pretend {column}, which has no bearing on the spikes")
    knots = np.arange(0, DURATION + 5, 5.0)
    state = np.exp(np.interp(np.arange(0, DURATION, STEP), knots, rng.normal(0, 0.2, len(knots))))
    state *= rng.lognormal(0, 0.15)
    shares = [traits.share for traits in CLASSES.values()]
    for unit, name in enumerate(rng.choice(list(CLASSES), UNITS, p=shares)):
        file.add_unit(
            spike_times=_spike_train(CLASSES[name], directions, state, rng),
            obs_intervals=[[0.0, DURATION]],
            true_class=str(name),
            tagged_as=str(name) if rng.random() < TAGGED_SHARE else "",
            area="VISp" if unit < 0.75 * UNITS else "VISl",
            layer=LAYERS[unit % len(LAYERS)],
            quality="mua" if unit % 9 == 8 else "good",
        )
    staged = path.with_name(f".{path.name}")
    with NWBHDF5IO(staged, "w") as writer:
        writer.write(file)
    staged.replace(path)


def _spike_train(
    traits: Traits, directions: np.ndarray, state: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    times = np.arange(len(state)) * STEP
    angle = np.deg2rad(directions) - rng.uniform(0, np.pi)
    tuning = np.exp(traits.tuning * rng.lognormal(0, 0.4) * np.cos(2 * angle))
    response = traits.drive * rng.lognormal(0, 0.3) * tuning / tuning.mean()
    shown = times % TRIAL_PERIOD < GRATING_DURATION
    rate = state * np.where(shown, response[(times // TRIAL_PERIOD).astype(int)], 1.0)
    rate *= traits.rate * rng.lognormal(0, 0.5) / rate.mean()

    # Draw a steady train in units of expected spikes, then map it back to time.
    expected = np.cumsum(rate) * STEP
    shape = traits.regularity * rng.lognormal(0, 0.3)
    steady = np.cumsum(rng.gamma(shape, 1 / shape, int(1.5 * expected[-1]) + 100))
    spikes = np.interp(steady[steady < expected[-1]], expected, times)
    bursts = spikes[rng.random(len(spikes)) < traits.burst_chance * rng.lognormal(0, 0.6)]
    spikes = np.sort(np.r_[spikes, bursts + rng.uniform(0.003, 0.009, len(bursts))])
    return spikes[(np.diff(spikes, prepend=-1) > DEAD_TIME) & (spikes < DURATION)]
