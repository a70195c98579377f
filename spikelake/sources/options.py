"""What a user declares about recordings, beyond what their files say."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, PositiveFloat, model_validator

from spikelake.errors import InputError, counted
from spikelake.sources.discovery import Found, Naming
from spikelake.sources.format import Declared, Recording, naming
from spikelake.sources.nwb import NWB
from spikelake.sources.nwb_series import read_series
from spikelake.sources.phy import PHY, stated_sample_rate
from spikelake.sources.publishing import DEFAULT_DATASET
from spikelake.sources.side_tables import add_unit_table, read_intervals, read_trials
from spikelake.sources.spike_table import SPIKE_TABLE
from spikelake.steps.step import Parameters, Step

TABLES = ("trials", "observed", "exclude", "units")


class IngestOptions(Parameters):
    """The options of `spikelake ingest`, which are also the keys of a pipeline's source."""

    dataset: str = Field(DEFAULT_DATASET, min_length=1)
    subject: str | None = None
    session: str | None = None
    pattern: str | None = None
    trials: Path | None = None
    observed: Path | None = None
    exclude: Path | None = None
    units: Path | None = None
    series: list[str] | str | None = None
    sample_rate: PositiveFloat | None = None
    time_unit: Literal["s", "ms", "us"] | None = None
    trial_offset: float | None = None
    replace: str | None = None

    @model_validator(mode="after")
    def _offset_has_trials(self) -> Self:
        if self.trial_offset is not None and self.trials is None:
            raise ValueError("trial_offset moves the trials of --trials, so give those too")
        return self

    @property
    def files(self) -> dict[str, Path]:
        return {role: path.resolve() for role in TABLES if (path := getattr(self, role))}

    @property
    def names(self) -> Naming:
        return Naming(self.subject, self.session, self.pattern)

    @property
    def declared(self) -> Declared:
        return Declared(self.sample_rate, self.time_unit)

    def check_fit(self, recordings: Sequence[Found]) -> None:
        """Refuse options that can be true of only one of several recordings."""
        if len(recordings) < 2:
            return
        if own := [*self.files, *(name for name in ("session", "replace") if getattr(self, name))]:
            raise InputError(
                f"--{own[0]} describes one recording, but there are "
                f"{counted(len(recordings), 'recording')} here. Ingest them one at a time."
            )
        sortings = (found for found in recordings if self.sample_rate and found.format is PHY)
        for folder in (folder for found in sortings for folder in found.parts):
            if (stated := stated_sample_rate(folder)) not in (None, self.sample_rate):
                raise InputError(
                    f"{folder} states a sample rate of {stated} Hz. Give --sample-rate only with "
                    "the recordings that lack one, or with this one alone to overrule it."
                )

    def fingerprint(self, found: Found) -> str:
        """Return a key that changes whenever reading the recording might give another result."""
        marks = {}
        for file in (*found.files, *self.files.values()):
            with naming(file):
                stat = file.stat()
            marks[str(file)] = stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        given = self.model_dump(exclude={"dataset", "replace", *TABLES}, exclude_none=True)
        roles = {role: str(path) for role, path in self.files.items()}
        return Step(found.format.name, found.format.version, given).key(marks, roles)

    def amend(self, found: Found, recording: Recording) -> Recording:
        """Apply the options."""
        amended = dict(recording)
        if found.format.name == NWB.name:  # On a cluster, a format is a copy.
            with naming(found.path):
                amended |= self._for_nwb(found.path, recording)
        elif self.series:
            raise InputError(f"{found.path}: --series reads NWB files, and this is not one.")
        if self.units:
            only_spikes = found.format.name == SPIKE_TABLE.name
            amended = add_unit_table(amended, self.units, silent_units=only_spikes)
        if self.trials:
            given = read_trials(self.trials, self.declared, self.trial_offset)
            amended["trials"] = _with_other_stimuli(given, recording.get("trials"))
        if self.observed:
            amended["observed"] = read_intervals(self.observed, self.declared, amended["units"])
        if self.exclude:
            own = pd.DataFrame(
                recording.get("excluded"), columns=["start_time", "stop_time"], dtype=float
            )
            amended["excluded"] = pd.concat([read_intervals(self.exclude, self.declared), own])
        return amended

    def _for_nwb(self, path: Path, recording: Recording) -> Recording:
        changes: Recording = {}
        if self.time_unit and not self.files:
            changes["notes"] = [*recording["notes"], "ignored --time-unit, since NWB is in seconds"]
        if self.series:
            names = [self.series] if isinstance(self.series, str) else self.series
            changes["series"] = {**recording.get("series", {}), **read_series(path, names)}
        # The rate may be meant for a Phy folder nearby, so times with fractions are left alone.
        times = recording["spike_times"]
        if self.sample_rate and np.array_equal(times, np.floor(times), equal_nan=True):
            note = f"read the spike times as samples at {self.sample_rate:g} Hz"
            changes |= {
                "spike_times": times / self.sample_rate,
                "notes": [*recording["notes"], note],
            }
        return changes


def _with_other_stimuli(given: pd.DataFrame, own: pd.DataFrame | None) -> pd.DataFrame:
    """Given trials take the place of the file's own trials of the same stimulus."""
    if own is None:
        return given
    given, own = (t.assign(stimulus_name=t.get("stimulus_name", "trials")) for t in (given, own))
    others = own[~own["stimulus_name"].isin(given["stimulus_name"])]
    return pd.concat([given, others]) if len(others) else given
