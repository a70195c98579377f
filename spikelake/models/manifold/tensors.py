"""Response tensors across sessions, from the stored PSTHs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from spikelake.catalog.arrays import open_dataset
from spikelake.catalog.snapshot import Output
from spikelake.catalog.storage import Storage
from spikelake.catalog.tables import read_table
from spikelake.errors import NotApplicable
from spikelake.featurestore.stimuli import labels_along
from spikelake.models.manifold.design import Design, Layout, levels, period_of
from spikelake.models.manifold.responses import Responses


@dataclass(frozen=True)
class Tensors:
    """The usable `units` in order of their ids, with `mean_rate`, and the others' `reason`s."""

    units: pd.DataFrame
    responses: list[Responses]
    times: list[np.ndarray]
    excluded: pd.DataFrame

    def of(self, positions: np.ndarray) -> list[Responses]:
        return [own[positions] for own in self.responses]


def read_tensors(
    storage: Storage,
    design: Design,
    units: pd.DataFrame,
    features: Mapping[str, Sequence[Output]],
    lengths: Mapping[str, Mapping[str, float]],
) -> Tensors:
    """Read units with `unit_id` and `session_id`.

    For each session, `features` has the outputs of `design.steps`, and `lengths` its `trial_lengths`.
    """
    units = units.sort_values("unit_id", ignore_index=True)
    reasons = np.full(len(units), None, dtype=object)
    rows, parts = [], []
    times: list[np.ndarray] = []
    for session_id, own in units.groupby("session_id"):
        try:
            _check_lengths(design, lengths[str(session_id)])
            responses, times, reasons[own.index] = _read_session(
                storage, design, own["unit_id"].to_numpy(), features[str(session_id)]
            )
        except NotApplicable as reason:
            reasons[own.index] = str(reason)
            continue
        usable = pd.isna(reasons[own.index])
        rows.append(own.index[usable])
        parts.append([tensor[usable] for tensor in responses])
    usable = pd.isna(reasons)
    excluded = units.assign(reason=reasons)[~usable]
    if not usable.any():
        return Tensors(units[usable], [], times, excluded)
    order = np.argsort(np.concatenate(rows))
    joined = [
        Responses(
            np.concatenate([own.rates for own in tensor])[order],
            np.concatenate([own.significant for own in tensor])[order],
        )
        for tensor in zip(*parts, strict=True)
    ]
    mean_rate = joined[0].rates[..., times[0] > 0].mean(axis=(1, 2, 3))
    kept = units[usable].reset_index(drop=True).assign(mean_rate=mean_rate)
    return Tensors(kept, joined, times, excluded)


def _check_lengths(design: Design, lengths: Mapping[str, float]) -> None:
    for layout in design.layouts:
        if layout.stimulus not in lengths:
            raise NotApplicable(f"its session lacks {layout}")
        if not layout.has_length(length := lengths[layout.stimulus]):
            raise NotApplicable(
                f"its trials of {layout.stimulus} last {length:g} s, not {layout.length:g} s"
            )


def _read_session(
    storage: Storage, design: Design, unit_ids: np.ndarray, outputs: Sequence[Output]
) -> tuple[list[Responses], list[np.ndarray], np.ndarray]:
    def table(output: Output) -> pd.DataFrame:
        if "skipped" in output.info:
            raise NotApplicable(
                f"its session has no {output.info['step']}: {output.info['skipped']}"
            )
        frame = read_table(storage, output.tables[output.slot.name]).to_pandas()
        return frame.set_index("unit_id").loc[unit_ids]

    reasons, responses, times = np.full(len(unit_ids), None, dtype=object), [], []
    for layout, output in zip(design.layouts, outputs[1:], strict=False):
        if "skipped" in output.info:
            raise NotApplicable(f"its session lacks {layout}")
        psth = open_dataset(storage, output.arrays[layout.stimulus])[output.slot.name]
        phases = table(outputs[0])["pref_phase"].to_numpy() if layout.phase else None
        rates = _arrange(psth.sel(unit=unit_ids), layout, phases)
        reasons[np.isnan(rates).any(axis=(1, 2, 3))] = (
            f"it was not observed from {layout.start:g} to {layout.stop:g} s in any trial of some "
            f"condition of {layout.stimulus}"
        )
        responses.append(Responses(rates, np.ones(rates.shape[:2], bool)))
        times.append(psth["time"].to_numpy())

    first, significant = design.layouts[0], responses[0].significant
    reasons[~responses[0].rates.any(axis=(1, 2, 3))] = f"it is silent in {first.stimulus}"
    if design.responsiveness is not None:
        tests = table(outputs[-1])
        responsive = tests["responsive"].fillna(False).to_numpy(bool)
        reasons[pd.isna(reasons) & ~responsive] = f"it does not respond to {first.stimulus}"
        if first.frequency == design.tested:
            for unit in np.flatnonzero(responsive):
                passing = levels(tests["responsive_frequencies"].iloc[unit])
                significant[unit] = np.isin(first.frequencies, passing)
    return responses, times, reasons


def _arrange(psth: xr.DataArray, layout: Layout, phases: np.ndarray | None) -> np.ndarray:
    """Turn (unit, condition, time) into (unit, frequency, direction, time)."""

    def along(column: str | None) -> np.ndarray:
        if column is None:
            return np.zeros(psth.sizes["condition"])
        [name] = labels_along("condition", pd.DataFrame({column: []}))
        return pd.to_numeric(psth[name].to_numpy(), errors="coerce").astype(float).round(6)

    columns = np.array([along(name) for name in (layout.phase, layout.frequency, layout.circular)])
    blank = along("is_blank" if layout.flags_blanks else None) == 1
    shown = np.flatnonzero(np.isfinite(columns).all(axis=0) & ~blank)
    values = [levels(column[shown]) for column in columns]
    shape = [len(own) for own in values]
    if (
        shape[2] != layout.n_directions
        or tuple(values[1]) != (layout.frequencies or (0,))
        or len(shown) != np.prod(shape)
    ):
        raise NotApplicable(f"its session lacks {layout}")
    if not layout.has_period(period := period_of(values[2], layout.circular)):
        raise NotApplicable(
            f"its values of {layout.circular} in {layout.stimulus} have a period of {period:g}, "
            f"not {layout.period:g}"
        )
    grid = shown[np.lexsort(columns[::-1, shown])].reshape(shape)
    # A unit with no preferred phase is silent, so any phase will do.
    wanted = np.nan_to_num(np.zeros(len(psth)) if phases is None else phases)
    phase = np.abs(wanted[:, None] - values[0]).argmin(axis=1)
    return psth.to_numpy()[np.arange(len(psth))[:, None, None], grid[phase]].astype(float)
