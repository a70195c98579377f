"""Which tensors a set of sessions gives: their stimuli, conditions and windows."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from spikelake.errors import InputError, NotApplicable, some
from spikelake.featurestore.context import within
from spikelake.featurestore.feature import find_feature, finest_bin
from spikelake.featurestore.gratings import ANGLES, FEWEST_ANGLES, find_gratings, numbers, shown
from spikelake.featurestore.stimuli import Stimulus, TrialParameters, stimuli
from spikelake.models.manifold.parameters import ManifoldParameters
from spikelake.session import Session
from spikelake.steps.step import Step

LONGEST_FLASH = 0.3
LONGEST_BASELINE = 0.25
FLASH_MARGIN = 0.05
SPACING_TOLERANCE = 0.15
RELATIVE_TOLERANCE = 0.05
FRAME_JITTER = 0.02  # Trial lengths may differ by a frame of a 60 Hz display.


@dataclass(frozen=True)
class Layout:
    """One tensor. `circular`, `frequency` and `phase` name trial columns.

    Of several phases, each unit's preferred one is used. `period` is the whole circle in the
    units of `circular`, and `length` is the median trial's, in seconds.
    """

    stimulus: str
    circular: str
    n_directions: int
    period: float
    length: float
    frequency: str | None
    frequencies: tuple[float, ...]
    phase: str | None
    flags_blanks: bool
    start: float
    stop: float
    bin_size: float
    smoothing: float | str

    @property
    def psth(self) -> Step:
        by = [self.circular, self.frequency, self.phase, "is_blank" if self.flags_blanks else None]
        window = {
            n: getattr(self, n) for n in ("stimulus", "start", "stop", "bin_size", "smoothing")
        }
        return find_feature("psth").step({**window, "by": list(filter(None, by))})

    def has_length(self, length: float) -> bool:
        return math.isclose(length, self.length, rel_tol=RELATIVE_TOLERANCE, abs_tol=FRAME_JITTER)

    def has_period(self, period: float) -> bool:
        return math.isclose(period, self.period, rel_tol=RELATIVE_TOLERANCE)

    def admits(self, other: "Layout") -> bool:
        """Say whether the two are one stimulus set, but for jitter."""
        exact = ("stimulus", "circular", "n_directions", "frequency", "frequencies", "phase")
        return (
            all(getattr(self, name) == getattr(other, name) for name in exact)
            and self.has_length(other.length)
            and self.has_period(other.period)
        )

    def __str__(self) -> str:
        levels = f" at {self.frequency} {some(self.frequencies)}" if self.frequency else ""
        return f"{self.stimulus} with {self.n_directions} values of {self.circular}{levels}"


@dataclass(frozen=True)
class Design:
    """The tensors, and the features that choose their units and phases.

    `tested` names the column whose values the responsiveness test judges one by one.
    """

    layouts: tuple[Layout, ...]
    responsiveness: Mapping[str, Any] | None
    tested: str | None
    tuning: Mapping[str, Any]

    @property
    def steps(self) -> list[Step]:
        """`tuning`, then each tensor's PSTH, then `responsiveness` if there is a test."""
        steps = [find_feature("tuning").step(self.tuning), *(own.psth for own in self.layouts)]
        if self.responsiveness is not None:
            steps.append(find_feature("responsiveness").step(self.responsiveness))
        return steps

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        layouts = [Layout(**own) for own in record["layouts"]]
        whole = tuple(replace(own, frequencies=tuple(own.frequencies)) for own in layouts)
        return cls(**{**record, "layouts": whole})


def choose_design(sessions: Iterable[tuple[Session, int]], p: ManifoldParameters) -> Design:
    """Return the design that the most units share, given each session and its chosen units."""
    votes: Counter[tuple[tuple[Layout, ...], str | None, float]] = Counter()
    reasons = set()
    for session, n_units in sessions:
        try:
            found, tested = _stimuli(session, p)
            layouts = tuple(_layout(session, own, p, column) for own, column in found)
        except NotApplicable as reason:
            reasons.add(str(reason))
        else:
            votes[layouts, tested, p.baseline or _baseline(found[0][0])] += n_units
    if not votes:
        raise InputError(
            f"No session has a stimulus for a manifold: {some(sorted(reasons), 3)}. It needs trials "
            "with a direction or orientation, or another column named by --set circular=."
        )

    def support(layouts: tuple[Layout, ...]) -> int:
        return sum(
            n_units
            for (others, _, _), n_units in votes.items()
            if len(others) == len(layouts) and all(map(Layout.admits, layouts, others))
        )

    layouts, tested, baseline = max(votes, key=lambda own: (support(own[0]), votes[own]))
    tuning = {"stimulus": p.stimulus}
    test = {**tuning, "test": p.test, "window": baseline} if tested and p.test != "none" else None
    return Design(layouts, test, tested, tuning)


def trial_lengths(session: Session) -> dict[str, float]:
    """Return the median length of each stimulus's valid trials."""
    try:
        return {own.name: own.stop for own in stimuli(session, TrialParameters())}
    except NotApplicable:
        return {}


def period_of(angles: np.ndarray, column: str) -> float:
    """Return the circle that sorted values divide evenly, so that a rotation maps them onto it."""
    gaps = np.diff(angles)
    if column in ANGLES:
        gaps = np.append(gaps, (360 if gaps.sum() >= 180 else 180) - gaps.sum())
    if np.ptp(gaps) > SPACING_TOLERANCE * gaps.mean():
        raise NotApplicable(f"its values of {column} are not evenly spaced around the circle")
    return round(float(gaps.mean() * len(angles)), 6)


def levels(values: Any) -> np.ndarray:
    """Return the distinct numbers of a column, rounded so that float32 and float64 agree."""
    values = np.asarray(values, float)
    return np.unique(values[np.isfinite(values)].round(6))


def _stimuli(
    session: Session, p: ManifoldParameters
) -> tuple[list[tuple[Stimulus, str | None]], str | None]:
    """Return each stimulus with its usual frequency column, and the first such column."""
    chosen = TrialParameters(stimulus=p.stimulus)
    found = stimuli(within(session, chosen), chosen)
    if p.circular not in (None, *ANGLES):
        having = [own for own in found if _varies(own, p.circular, FEWEST_ANGLES)]
        if not having:
            raise NotApplicable(f"no trials with three or more numbers in {p.circular}")
        return [(max(having, key=lambda own: len(own.trials)), None)], None
    by_name = {own.name: own for own in found}
    sets: list[tuple[Stimulus, str | None]] = [
        (by_name[own.stimulus.name], "temporal_frequency" if own.drifting else "spatial_frequency")
        for own in filter(None, find_gratings(found))
    ]
    if not sets:
        raise NotApplicable("no gratings")
    # One window or frequency column cannot suit two stimuli.
    overridden = any(value is not None for value in (p.frequency, p.start, p.stop))
    if overridden and len(sets) > 1:
        names = " or ".join(own.name for own, _ in sets)
        raise InputError(f"frequency, start and stop apply to one tensor. Set stimulus to {names}.")
    return sets, sets[0][1]


def _layout(
    session: Session, stimulus: Stimulus, p: ManifoldParameters, usual: str | None
) -> Layout:
    trials = stimulus.trials[shown(stimulus.trials)]
    circular = p.circular or next(n for n in ANGLES if _varies(stimulus, n, FEWEST_ANGLES))
    angles = levels(numbers(trials, circular))
    if len(angles) < FEWEST_ANGLES:
        raise NotApplicable(f"no trials with three or more numbers in {circular}")
    period = period_of(angles, circular)
    if p.frequency and not _varies(stimulus, p.frequency):
        raise NotApplicable(f"no trials with two or more numbers in {p.frequency}")
    frequency = p.frequency or (usual if _varies(stimulus, usual) else None)
    phased = usual == "spatial_frequency" and frequency != "phase" and _varies(stimulus, "phase")

    # For the Allen Institute's 2 s drifts and 250 ms flashes, these are the paper's windows.
    length = round(stimulus.stop, 2)
    flash = length <= LONGEST_FLASH
    start = -FLASH_MARGIN if flash else -(p.baseline or _baseline(stimulus))
    bin_size = p.bin_size or round(finest_bin(session, 0.005 if flash else 0.01), 3)
    return Layout(
        stimulus.name,
        circular,
        len(angles),
        period,
        stimulus.stop,
        frequency,
        tuple(levels(numbers(trials, frequency)).tolist()) if frequency else (),
        "phase" if phased else None,
        "is_blank" in stimulus.trials,
        start if p.start is None else p.start,
        p.stop or round(length + FLASH_MARGIN * flash, 2),
        bin_size,
        p.smoothing or max(0.01 if flash else 0.025, bin_size),
    )


def _baseline(stimulus: Stimulus) -> float:
    """Return a quarter of a trial in hundredths of a second, up to the paper's 250 ms."""
    return min(LONGEST_BASELINE, max(1, round(stimulus.stop * 100) // 4) / 100)


def _varies(stimulus: Stimulus, column: str | None, fewest: int = 2) -> bool:
    return column is not None and numbers(stimulus.trials, column).nunique() >= fewest
