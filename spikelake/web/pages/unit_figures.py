"""A unit's figures, from its stored spikes, so that they need no feature to have been computed."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from spikelake.catalog.arrays import open_group
from spikelake.catalog.tables import unpack_extra
from spikelake.catalog.views import literal
from spikelake.errors import NotApplicable, NotFoundError
from spikelake.featurestore.feature import ArrayPlan, find_feature
from spikelake.featurestore.gratings import ANGLES, find_gratings
from spikelake.featurestore.responses import Design
from spikelake.featurestore.stimuli import Stimulus, TrialParameters, stimuli
from spikelake.featurestore.windows import mean_rates
from spikelake.plots import unit as plots
from spikelake.session import Session
from spikelake.web.edition import Edition, kept
from spikelake.web.rendering import easel, png

PANEL_INCHES = (3.4, 2.6)
PSTH_BINS, RATE_BINS, MOST_LEVELS = 40, 100, 24
UNITS = {
    **dict.fromkeys(ANGLES, " (degrees)"),
    "temporal_frequency": " (Hz)",
    "spatial_frequency": " (cycles/degree)",
}


class Panel(NamedTuple):
    title: str
    draw: Callable[..., object]


@dataclass(frozen=True)
class Trials:
    """The trials that are drawn, and the other choices."""

    stimulus: Stimulus
    by: str
    stimuli: list[str]
    columns: list[str]


@kept
def unit_row(edition: Edition, unit_id: str) -> dict[str, Any]:
    """Return a unit's row, joined to its session's."""
    this = literal(unit_id.replace("\0", ""))
    if found := edition.read(f"FROM units JOIN sessions USING (session_id) WHERE unit_id = {this}"):
        return found.records[0]
    raise NotFoundError("unit", unit_id, (), f"The lake is at version {edition.version}.")


@kept
def picture(edition: Edition, unit_id: str, name: str, stimulus: str, by: str) -> bytes:
    found, _ = panels(edition, unit_id, stimulus, by)
    if name not in found:
        raise NotFoundError("figure", name, found)
    with easel():
        figure = Figure(PANEL_INCHES, layout="constrained")
        found[name].draw(ax=figure.subplots())
        return png(figure)


@kept
def panels(
    edition: Edition, unit_id: str, stimulus: str, by: str
) -> tuple[dict[str, Panel], Trials | None]:
    """Return the figures that apply to a unit, by name."""
    row = unit_row(edition, unit_id)
    session = _alone(edition, row)
    trials = _choose_trials(edition, row["session_id"], stimulus, by)
    spikes = session.trains.observed_spikes(0)
    if trials:
        found = _trial_panels(session, spikes, trials)
    else:
        found = {"raster": Panel("Raster", partial(plots.folded_raster, spikes))}
    for name, title, draw, settings in (
        ("isi_histogram", "Intervals", plots.interval_histogram, {"scale": "log", "bins": 60}),
        ("autocorrelogram", "Autocorrelogram", plots.autocorrelogram, {}),
        ("psd", "Spectrum", plots.spectrum, {}),
    ):
        if name == "isi_histogram" and session.modality == "calcium":
            settings = {}  # Frames would leave most logarithmic bins empty.
        with suppress(NotApplicable):
            found[name] = Panel(title, partial(draw, _feature(session, name, settings)))
    if session.waveforms is not None and np.isfinite(session.waveforms).any():
        wave = partial(plots.waveform, session.waveforms[0], float(session.waveform_rate or 0))
        found["waveform"] = Panel("Waveform", wave)
    if len(observed := session.trains.observed):
        start, length = observed[0, 0], observed[-1, 1] - observed[0, 0]
        rate = _rates(session, np.array([start]), np.zeros(1, np.int64), length, RATE_BINS)[0]
        rate = rate.assign_coords(time=rate["time"] + start)
        found["rate"] = Panel("Rate through the session", partial(plots.rate_over_time, rate))
    attended = edition.read(f"FROM attended_snippets WHERE unit_id = {literal(unit_id)}")
    for model, own in pd.DataFrame(attended.rows, columns=attended.columns).groupby("model"):
        draw = partial(plots.attended_snippets, spikes, own)
        found[f"attention-{model}"] = Panel(f"Snippets that {model} attended to", draw)
    return found, trials


def _alone(edition: Edition, row: dict[str, Any]) -> Session:
    """Load one unit as a session of its own, reading none of its neighbours' spikes."""
    stored = edition.snapshot.session(row["session_id"]).arrays["spikes"]
    group: Any = open_group(edition.storage, stored)
    index = row["unit_index"]

    def part(name: str) -> np.ndarray:
        bounds = np.r_[0, group[f"{name}_index"][...]]
        return group[name][bounds[index] : bounds[index + 1]]

    waves = group.get("waveform_mean")
    return Session(
        "unit",
        [part("spike_times")],
        observed=[part("obs_intervals")],
        excluded=group["excluded"][...],
        waveforms=None if waves is None else waves[index : index + 1],
        waveform_rate=None if waves is None else waves.attrs["rate"],
        **{name: row[name] for name in ("modality", "frame_rate", "bin_size")},
    )


def _feature(session: Session, name: str, settings: dict[str, Any]) -> xr.DataArray:
    feature = find_feature(name)
    plan = feature.plan(session, feature.parameters(**settings))
    assert isinstance(plan, ArrayPlan)
    values = np.asarray(plan.compute(session.trains))[0]
    return xr.DataArray(values, plan.coords, list(plan.sizes), attrs=plan.attrs)


@kept
def _stimuli(edition: Edition, session_id: str) -> dict[str, Stimulus]:
    """Return a session's stimuli, with its gratings or else its longest one first."""
    table = edition.cursor().frame(f"""
        SELECT stimulus_name, start_time, stop_time, extra FROM trials
        WHERE session_id = {literal(session_id)} ORDER BY trial_id""")
    if table.empty:
        return {}
    table = pd.concat([table.drop(columns="extra"), unpack_extra(table["extra"])], axis=1)
    group: Any = open_group(edition.storage, edition.snapshot.session(session_id).arrays["spikes"])
    span = [(table["start_time"].min(), table["start_time"].max() + 1)]
    session = Session("trials", [[]], trials=table, observed=span, excluded=group["excluded"][...])
    try:
        found = stimuli(session, TrialParameters())
    except NotApplicable:
        return {}
    gratings = [kind.stimulus.name for kind in find_gratings(found) if kind][:1]
    found.sort(key=lambda s: (s.name not in gratings, len(s.trials) < 2, -len(s.trials) * s.stop))
    return {stimulus.name: stimulus for stimulus in found}


@kept
def _choose_trials(edition: Edition, session_id: str, name: str, by: str) -> Trials | None:
    if not (known := _stimuli(edition, session_id)):
        return None
    if name and name not in known:
        raise NotFoundError("stimulus", name, known)
    stimulus = known[name or next(iter(known))]
    table = stimulus.columns()
    columns = [str(column) for column in table if table[column].nunique() <= MOST_LEVELS]
    # A column that was chosen for another stimulus gives way to this one's default.
    even = sorted(columns, key=lambda c: -table[c].value_counts(dropna=False).min())
    usual = (column for column in (by, *ANGLES, *even) if column in columns)
    return Trials(stimulus, next(usual, ""), list(known), columns)


def _trial_panels(session: Session, spikes: np.ndarray, trials: Trials) -> dict[str, Panel]:
    stimulus, by = trials.stimulus, trials.by
    conditions = stimulus.conditions([by] if by else [])
    levels = conditions.table[by].tolist() if by else ["All trials"]
    names = ["none" if pd.isna(v) else f"{v:g}" if isinstance(v, float) else str(v) for v in levels]
    title = by + UNITS.get(by, "")

    psths = _rates(session, stimulus.onsets, conditions.groups, stimulus.stop, PSTH_BINS)
    psths = psths.assign_coords(condition=names)
    if len(names) > plots.MOST_LINES:  # Too many to tell apart: the strongest, and the mean.
        pooled = _rates(session, stimulus.onsets, 0 * conditions.groups, stimulus.stop, PSTH_BINS)
        best = psths[[int(psths.fillna(0).sum("time").argmax("condition"))]]
        psths = xr.concat([best, pooled.assign_coords(condition=["All trials"])], "condition")

    spans, observed = stimulus.spans, session.trains.observed
    # A trial that was never observed is left out: an empty row would read as silence.
    seen = observed[:, 1].searchsorted(spans["starts"], "right") < observed[:, 0].searchsorted(
        spans["stops"]
    )
    groups = pd.Categorical.from_codes(conditions.groups[seen], pd.Index(names).unique())
    raster = partial(plots.raster, spikes, stimulus.onsets[seen], stimulus.stop, groups, title)
    found = {
        "raster": Panel("Raster", raster),
        "psth": Panel("PSTH", partial(plots.psth, psths, title)),
    }
    if by:
        each = Design.of(stimulus, np.arange(len(stimulus.trials))).respond(session.trains).rates[0]
        summary = pd.Series(each).groupby(conditions.groups).agg(["mean", "sem"])
        summary.index = pd.Index(names, name=title)
        found["tuning"] = Panel(
            "Tuning", partial(plots.tuning, summary["mean"].to_xarray(), summary["sem"])
        )
    return found


def _rates(
    session: Session, starts: np.ndarray, groups: np.ndarray, length: float, most_bins: int
) -> xr.DataArray:
    """Return mean rates (condition, time), in bins that are whole frames or stored bins."""
    grain = session.bin_size or 1 / (session.frame_rate or 1000)
    size = float(grain * max(1, round(length / most_bins / grain)))
    count = max(1, int(length / size + 1e-9))
    rates = mean_rates(session.trains, starts=starts, groups=groups, bin_size=size, n_bins=count)
    times = {"time": size * (np.arange(count) + 0.5)}
    return xr.DataArray(rates[0], times, ("condition", "time"))
