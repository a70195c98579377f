"""The one in-memory form of a recording, validated and repaired as it is made."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from spikelake import interop, repair
from spikelake.errors import NotFoundError, counted
from spikelake.series import TimeSeries
from spikelake.trains import SpikeTrains, offsets_of

if TYPE_CHECKING:
    import xarray as xr

MODALITIES = ("ecephys", "calcium", "simulation")


class Session:
    """Units recorded together, with their spike times, observed time and trials.

    All times are seconds on one clock. What was repaired or assumed is listed in `notes`.

    Parameters
    ----------
    name
        The session's name within its data set.
    spike_times
        A mapping from unit id to times, a sequence with one array a unit, or one flat array
        that `offsets` divides.
    offsets
        Where each unit starts in a flat `spike_times`, and then its length.
    units
        A table with a row for each unit, in the same order. `source_unit_id`, `probe`,
        `population`, `cell_id`, `area`, `layer` and `quality` are understood; other columns
        are kept in `extra`.
    trials
        A table with `start_time`, and optionally `stop_time`, `stimulus_name` and conditions.
    observed
        `(start, stop)` pairs in which spikes could be seen: one list for all units, or a list
        for each. If absent, the span of the spikes and of the trials that overlap it.
    gaps
        Time to take out of `observed`, in either of the same forms.
    excluded
        Periods, such as light stimulation, that are stored but stay out of features.
    labels
        Known labels, as a table of `unit` (a position), `scheme`, `label` and `evidence`.
    amplitudes
        The size of each event, in the same form as `spike_times`.
    waveforms, waveform_rate
        Each unit's mean waveform on its peak channel (unit, sample), with NaN where there is
        none, and their sample rate in hertz.
    series
        Stimulus and behaviour signals, by name.
    frame_rate
        The imaging rate in hertz, for events that lie on frames.
    bin_size
        Marks events that only stand for counts in bins of this width; see `from_counts`.

    Examples
    --------
    >>> session = Session("day1", {"a": [0.7, 0.2], "b": []}, observed=[(0, 8)])
    >>> session["a"].tolist(), session.notes
    ([0.2, 0.7], ['sorted the spike times of 1 unit (1 backward step)'])
    """

    def __init__(
        self,
        name: str,
        spike_times: Mapping[Any, ArrayLike] | Sequence[ArrayLike] | np.ndarray,
        *,
        offsets: ArrayLike | None = None,
        units: Any = None,
        trials: Any = None,
        observed: Any = None,
        gaps: Any = None,
        excluded: Any = None,
        labels: pd.DataFrame | None = None,
        amplitudes: Any = None,
        waveforms: ArrayLike | None = None,
        waveform_rate: float | None = None,
        series: Mapping[str, TimeSeries] | None = None,
        subject_id: str | None = None,
        start_time: str | None = None,
        modality: str = "ecephys",
        frame_rate: float | None = None,
        bin_size: float | None = None,
        extra: Mapping[str, Any] | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        if modality not in MODALITIES:
            raise NotFoundError("modality", modality, MODALITIES)
        self.name = name
        self.subject_id = None if subject_id in (None, "") else str(subject_id)
        self.start_time = str(start_time) if start_time else None
        self.modality, self.series = modality, dict(series or {})
        self.frame_rate, self.waveform_rate, self.bin_size = (
            repair.positive(what, number)
            for what, number in [
                ("frame_rate", frame_rate),
                ("waveform_rate", waveform_rate),
                ("bin_size", bin_size),
            ]
        )
        self.extra, self.labels, self.notes = dict(extra or {}), labels, list(notes)

        times, bounds = repair.flatten(spike_times, offsets)
        ids = list(spike_times) if isinstance(spike_times, Mapping) else range(len(bounds) - 1)
        self.units = repair.unit_table(units, ids, keyed=isinstance(spike_times, Mapping))
        self.unit_names = repair.unit_names(self.units)
        if isinstance(amplitudes, Mapping):
            amplitudes = [amplitudes[unit] for unit in ids]
        sizes = None if amplitudes is None else repair.flatten(amplitudes, offsets)[0]
        self.spike_times, self.offsets, self.amplitudes = repair.repair_spikes(
            times, bounds, sizes, self.notes if bin_size is None else []
        )
        self.waveforms = repair.waveform_rows(waveforms, waveform_rate, len(self))
        span = repair.spike_span(self.spike_times, self.offsets)
        self.trials = repair.repair_trials(trials, span, self.notes)

        if not (was_declared := observed is not None):
            observed = repair.assume_observed(span, self.trials, self.notes)
        declared = repair.by_unit(observed, len(self), "observed")
        missing = repair.by_unit([] if gaps is None else gaps, len(self), "gaps")
        self.observed = repair.subtract_each(declared, missing)
        self.excluded = repair.interval_pairs([] if excluded is None else excluded, "excluded")
        repair.check_clock(self.spike_times, span, self.observed, self.notes)
        if was_declared:
            repair.note_unobserved(self._with_observation(declared), self.notes)

    @classmethod
    def from_counts(
        cls, name: str, counts: ArrayLike, bin_size: float, starts: ArrayLike = 0.0, **details: Any
    ) -> Self:
        """Make events at bin centres from counts: (unit, bin), or (unit, trial, bin).

        `starts` holds the left edge of the first bin, of each trial if there are trials. Only
        the bins are observed time, less any that are NaN. Features of intervals skip the session.
        """
        repair.positive("bin_size", bin_size)
        return cls(name, **interop.from_counts(counts, bin_size, starts) | details)

    @classmethod
    def from_pynapple(cls, name: str, group: Any, **details: Any) -> Self:
        """Take a `TsGroup`, with its metadata, and its time support as observed time."""
        return cls(name, **interop.from_pynapple(group) | details)

    @classmethod
    def from_neo(cls, name: str, trains: Iterable[Any], **details: Any) -> Self:
        """Take neo `SpikeTrain`s in any time unit, each observed from `t_start` to `t_stop`."""
        return cls(name, **interop.from_neo(trains) | details)

    @classmethod
    def from_spikeinterface(
        cls, name: str, sorting: Any, *, segment: int | None = None, **details: Any
    ) -> Self:
        """Take one segment of a SpikeInterface sorting, with its unit properties."""
        return cls(name, **interop.from_spikeinterface(sorting, segment) | details)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, unit: object) -> np.ndarray:
        """Return the spike times of the unit with this id in the source."""
        if str(unit) not in self.unit_names:
            raise NotFoundError("unit", str(unit), self.unit_names)
        index = self.unit_names.index(str(unit))
        return self.spike_times[self.offsets[index] : self.offsets[index + 1]]

    def __repr__(self) -> str:
        sizes = {"unit": len(self), "spike": len(self.spike_times), "trial": len(self.trials)}
        contents = ", ".join(counted(size, noun) for noun, size in sizes.items())
        return f"<Session {self.name!r} ({self.modality}): {contents}>"

    def _repr_html_(self) -> str:
        from spikelake.display import session_html

        return session_html(self)

    @cached_property
    def in_population(self) -> np.ndarray:
        """Which units count as their neighbours' population: all but noise."""
        quality = self.units.get("quality", pd.Series("", index=self.units.index))
        return (quality.astype("str").str.lower() != "noise").to_numpy(copy=True)

    @cached_property
    def recorded(self) -> SpikeTrains:
        """The spikes with all observed time, excluded periods too."""
        return self._with_observation(self.observed)

    @cached_property
    def trains(self) -> SpikeTrains:
        """The spikes as features see them: observed time less the excluded periods."""
        return self._with_observation(
            repair.subtract_each(self.observed, [self.excluded] * len(self))
        )

    def _with_observation(self, observed: list[np.ndarray]) -> SpikeTrains:
        flat = np.concatenate(observed)
        return SpikeTrains(self.spike_times, self.offsets, flat, offsets_of(observed))

    def variables(self) -> dict[str, tuple[Any, ...]]:
        """Return the dimensions, values and attributes of each array, under NWB's names.

        Arrays are ragged: each `_index` holds the position at which a unit's values end.
        """
        seconds = {"units": "s"}
        optional = {
            "spike_amplitudes": ("spike", self.amplitudes),
            "waveform_mean": (("unit", "sample"), self.waveforms, {"rate": self.waveform_rate}),
        }
        return {
            **{name: variable for name, variable in optional.items() if variable[1] is not None},
            "unit": ("unit", np.array(self.unit_names, dtype=object)),
            "spike_times": ("spike", self.spike_times, seconds),
            "spike_times_index": ("unit", self.offsets[1:]),
            "obs_intervals": (("interval", "bound"), np.concatenate(self.observed), seconds),
            "obs_intervals_index": ("unit", offsets_of(self.observed)[1:]),
            "excluded": (("period", "bound"), self.excluded, seconds),
        }

    def to_pynapple(self) -> Any:
        """Return the spikes that features see as a `TsGroup`, keyed by whole-number ids if it can."""
        return interop.to_pynapple(self)

    def to_neo(self) -> list[Any]:
        """Return the spikes that features see as a list of `SpikeTrain`s."""
        return [interop.neo_train(self.trains, *pair) for pair in enumerate(self.unit_names)]

    def to_xarray(self) -> "xr.Dataset":
        """Return the arrays as they are stored in Zarr."""
        import xarray as xr

        return xr.Dataset(self.variables())
