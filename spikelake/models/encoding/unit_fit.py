"""Fitting one unit of a recording, and measuring the fit in every way that the tables hold."""

import math
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

from spikelake.errors import InputError, counted
from spikelake.models.encoding import scores
from spikelake.models.encoding.estimator import Encoder
from spikelake.models.encoding.nim import NIM
from spikelake.models.encoding.parameters import SessionSettings
from spikelake.models.encoding.recording import Part, Recording
from spikelake.models.encoding.regressors import Regressor
from spikelake.models.encoding.search import held_out_blocks
from spikelake.models.encoding.sta import STA

SIMULATED_REPEATS = 250
RASTER_REPEATS = 20
N_GROUPS = 40
N_INTERVALS = 50
SOURCES = {"source": ("source", np.array(["data", "model"], dtype=object))}


class Labelled(NamedTuple):
    """One unit's part of an array."""

    dims: list[str]
    values: np.ndarray
    coords: dict[str, Any]
    units: str = ""


class UnitFit:
    """A unit's `row` of `encoding_scores`, and its `arrays`. A unit that fails has a `reason`."""

    def __init__(
        self, recording: Recording, estimator: type[Encoder], settings: SessionSettings, unit: int
    ) -> None:
        self.row: dict[str, Any] = {}
        self.arrays: dict[str, Labelled] = {}
        self._recording, self._settings, self._unit = recording, settings, unit
        self._bin_size = recording.bin_size
        given = {field.name: getattr(settings, field.name) for field in fields(estimator)}
        given["bin_size"] = self._bin_size
        try:
            self._fit(estimator(**given))
        except (InputError, np.linalg.LinAlgError) as error:
            self.row["reason"] = str(error)

    def _fit(self, model: Encoder) -> None:
        part, least = self._recording.fitted, self._settings.min_spikes
        inputs, counts = part.inputs(self._unit), self._counts(part)
        usable = inputs.usable(counts)
        n_spikes, tested = int(counts[usable].sum()), held_out_blocks(usable)
        self.row |= {"n_spikes": n_spikes, "duration": usable.sum() * self._bin_size}
        if n_spikes < least:
            raise InputError(f"Only {counted(n_spikes, 'spike')}, and min_spikes is {least}.")

        self._insist_on_convergence(model.fit(inputs, counts, usable & ~tested))
        held_out = counts[tested], model.predict(inputs, counts)[tested] * self._bin_size
        self._insist_on_convergence(model.refit(inputs, counts))
        distance, p_value = scores.time_rescaling(*held_out, self._settings.random_state)
        self.row |= {
            "bits_per_spike": scores.bits_per_spike(*held_out),
            "reason": None if held_out[0].any() else "No spike fell in the held-out time.",
            "ks_distance": distance,
            "ks_p_value": p_value,
            "latency": model.latency_,
            **{name: model.penalties_.get(name) for name in ("ridge", "smoothness")},
        }
        self._keep_filters(model)
        self._keep_response(model, np.where(usable, counts, np.nan))
        if self._recording.repeats:
            self._test_on_repeats(model, self._recording.repeats)

    def _counts(self, part: Part) -> np.ndarray:
        return part.timeline.counts(self._recording.trains, self._unit)

    def _insist_on_convergence(self, model: Encoder) -> None:
        self.row |= {"converged": model.converged_, "n_iter": model.n_iter_}
        if not model.converged_:
            raise InputError(
                f"No convergence in {counted(model.n_iter_, 'iteration')}. Raise max_iter or ridge."
            )

    def _along(self, name: str, size: int, shift: float = 0.0) -> dict[str, Any]:
        seconds = ((np.arange(size) + shift) * self._bin_size).round(12)
        return {name: (name, seconds, {"units": "s"})}

    def _filter(self, values: np.ndarray, regressor: Regressor, *leading: str) -> Labelled:
        dims, coords = regressor.axes
        lags = self._along("lag", values.shape[len(leading)])
        return Labelled([*leading, "lag", *dims], values, coords | lags)

    def _keep_filters(self, model: Encoder) -> None:
        (stimulus, *covariates), arrays = self._recording.regressors, self.arrays
        arrays["filter"] = self._filter(model.filter_, stimulus)
        for own in covariates:
            arrays[f"filter_{own.name}"] = self._filter(model.covariate_filters_[own.name], own)
        if n_lags := len(model.history_filter_):
            arrays["history"] = Labelled(["lag"], model.history_filter_, self._along("lag", n_lags))
        if model.coupling_filters_.size:
            population, n_lags = self._recording.population, model.coupling_filters_.shape[1]
            values = np.full((len(population), n_lags), np.nan)
            values[np.array(population) != self._unit] = model.coupling_filters_
            arrays["coupling"] = Labelled(["neighbour", "lag"], values, self._along("lag", n_lags))
        if isinstance(model, NIM):
            arrays["suppression"] = self._filter(model.suppressive_filters_, stimulus, "subunit")
            self.row["suppression_delay"] = model.suppression_delay_
        if isinstance(model, STA):
            average = self._filter(model.average_, stimulus)
            arrays["sta"] = average._replace(units=stimulus.series.unit)
            arrays["sta_z"] = self._filter(model.z_scores_, stimulus)
            self.row["p_value"] = model.p_value_
            if model.spatial_.size > 1:
                lags, (dims, coords) = self._along("lag", len(model.lags_)), stimulus.axes
                arrays["sta_temporal"] = Labelled(["lag"], model.temporal_, lags)
                arrays["sta_spatial"] = Labelled(dims, model.spatial_, coords)
                self.row["separability"] = model.separability_

    def _keep_response(self, model: Encoder, counts: np.ndarray) -> None:
        part = self._recording.fitted
        drive = model.decision_function(part.inputs(self._unit), counts)
        rates = model.nonlinearity(drive)
        self.arrays["predicted_rate"] = Labelled(
            ["time"], rates[part.timeline.real].astype(np.float32), {}, "Hz"
        )
        drives, seen = scores.rate_by_drive(drive, counts / self._bin_size, N_GROUPS)
        curves = np.array([drives, seen, scores.rate_by_drive(drive, rates, N_GROUPS)[1]])
        quantities = {"quantity": ("quantity", np.array(["drive", "data", "model"], dtype=object))}
        self.arrays["nonlinearity"] = Labelled(["quantity", "quantile"], curves, quantities)

        [simulated] = self._simulate(model, part, 1)[0]
        shares = [_interval_shares(own + 0 * counts) for own in (counts, simulated)]
        coords = SOURCES | self._along("interval", N_INTERVALS)
        self.arrays["intervals"] = Labelled(["source", "interval"], np.array(shares), coords)

    def _simulate(self, model: Encoder, part: Part, rounds: int) -> tuple[np.ndarray, np.ndarray]:
        counts, expected, capped = model.simulate(
            part.inputs(self._unit),
            rounds,
            max_rate=self._settings.max_rate,
            random_state=self._settings.random_state,
        )
        self.row["capped_fraction"] = max(capped, self.row.get("capped_fraction", 0.0))
        return counts, expected

    def _test_on_repeats(self, model: Encoder, part: Part) -> None:
        counts, n_repeats, n_bins = (
            self._counts(part),
            len(part.timeline.sizes),
            part.timeline.sizes[0],
        )

        def by_repeat(values: np.ndarray) -> np.ndarray:
            return values[..., part.timeline.real].reshape(-1, n_bins)

        observed = by_repeat(counts)
        rounds = math.ceil(SIMULATED_REPEATS / n_repeats)
        simulated, expected = map(by_repeat, self._simulate(model, part, rounds))
        psths = np.array([scores.psth(observed), scores.psth(expected)]) / self._bin_size
        self.row |= {
            "n_repeats": int((~np.isnan(observed)).any(axis=1).sum()),
            "repeat_bits_per_spike": model.score(part.inputs(self._unit), counts),
            "psth_r2": scores.r_squared(*psths),
            "time_scale": scores.response_time_scale(observed, self._bin_size),
            "model_time_scale": scores.response_time_scale(simulated, self._bin_size),
        }
        coords, shown = SOURCES | self._along("time", n_bins, 0.5), min(n_repeats, RASTER_REPEATS)
        raster = np.array([observed[:shown], simulated[:shown]], dtype=np.float32)
        self.arrays["psth"] = Labelled(["source", "time"], psths, coords, "Hz")
        self.arrays["raster"] = Labelled(["source", "repeat", "time"], raster, coords, "count")


def _interval_shares(counts: np.ndarray) -> np.ndarray:
    """Return the share of intervals of each length in bins. None spans a missing bin."""
    bins = np.repeat(np.arange(len(counts)), np.nan_to_num(counts).astype(np.int64))
    lengths = np.diff(bins)[np.diff(np.isnan(counts).cumsum()[bins]) == 0]
    return np.bincount(lengths, minlength=N_INTERVALS)[:N_INTERVALS] / (len(lengths) or np.nan)
