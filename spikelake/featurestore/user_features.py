"""`@spikelake.feature`: a user's function of one unit, as a feature like any other."""

import inspect
import logging
import runpy
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import create_model

from spikelake.catalog.schema import check_name
from spikelake.errors import InputError, NotApplicable, some
from spikelake.featurestore.context import Context
from spikelake.featurestore.feature import (
    FEATURES,
    ArrayPlan,
    Feature,
    Plan,
    TablePlan,
    first_line,
)
from spikelake.session import Session
from spikelake.steps.code import hash_code
from spikelake.steps.execution import run_all
from spikelake.steps.step import Several
from spikelake.trains import SpikeTrains

INPUTS = ("spike_times", "spike_train", "obs_intervals", "observed_time", "trial_table", "waveform")
BLOCK_UNITS = 16
# A function may fill a cache or a log of its own, which changes its hash but not what it does.
_AFTER_RUNNING: dict[str, int | str] = {}


@dataclass(frozen=True)
class UserFeature(Feature):
    function: Any = None

    def ran_as(self, version: int | str) -> None:
        _AFTER_RUNNING.setdefault(hash_code(self.function), version)

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker has not run the user's module, so the function travels by value.
        return define, (self.function, self.name, self.version)

    @property
    def current_version(self) -> int | str:
        # A notebook may redefine a helper or constant after the feature that reads it.
        now = hash_code(self.function)
        return _AFTER_RUNNING.get(now, now)


def feature(function: Callable[..., Any] | None = None, *, name: str | None = None) -> Any:
    """Make a function of one unit a feature: cached, parallel, and in SQL under its name.

    The function asks for its inputs by name: `spike_times` (observed spikes, in seconds),
    `spike_train` (the same as a `neo.SpikeTrain`), `obs_intervals`, `observed_time`,
    `trial_table` and `waveform`. Arguments with defaults are its parameters. It returns a
    value, a dict of values for several columns, or an array; None or NaN where undefined.
    """
    if function is None:
        return partial(feature, name=name)
    name = check_name(name or function.__name__)
    if name in FEATURES and not isinstance(FEATURES[name], UserFeature):
        raise InputError(f"{name!r} is a built-in feature. Give yours another name.")
    FEATURES[name] = define(function, name, hash_code(function))
    return function


def load_modules(paths: Iterable[str | PathLike[str]]) -> None:
    """Run the user's own Python files, so that their features exist."""
    for path in paths:
        if (folder := str(Path(path).absolute().parent)) not in sys.path:
            sys.path.append(folder)  # So that it can import its neighbours.
        try:
            runpy.run_path(str(path), run_name="spikelake_features")
        except Exception as error:
            raise InputError(f"{path} could not be loaded: {_describe(error)}") from error


def define(function: Callable[..., Any], name: str, version: int | str) -> UserFeature:
    inputs: dict[str, str] = {}
    fields: dict[str, Any] = {}
    for argument in inspect.signature(function).parameters.values():
        if "SpikeTrain" in str(argument.annotation):
            inputs[argument.name] = "spike_train"
        elif argument.name in INPUTS:
            inputs[argument.name] = argument.name
        elif argument.default is argument.empty or argument.name in Context.model_fields:
            raise InputError(
                f"{name} cannot take {argument.name!r}. Ask for {some(INPUTS, 9)}, or give a "
                f"default under a name other than {some(Context.model_fields, 9)}."
            )
        elif isinstance(argument.default, bool | int | float | str | None):
            # A float may well be set where the default happens to be whole.
            kinds: dict[type, Any] = {int: int | float, type(None): int | float | str | None}
            kind = type(argument.default)
            fields[argument.name] = (kinds.get(kind, kind), argument.default)
        elif isinstance(argument.default, tuple | list) and all(
            isinstance(item, int | float | str) for item in argument.default
        ):
            item: Any = (
                str if any(isinstance(item, str) for item in argument.default) else int | float
            )
            fields[argument.name] = (Several[item], tuple(argument.default))
    return UserFeature(
        name,
        version,
        first_line(function.__doc__),
        create_model(name, __base__=Context, **fields),
        partial(_plan, function, name, inputs),
        function=function,
    )


def _plan(
    function: Callable[..., Any],
    name: str,
    inputs: Mapping[str, str],
    session: Session,
    parameters: Context,
) -> Plan:
    """Call the function for every unit now, since only its results show what it makes."""
    if "waveform" in inputs.values() and session.waveforms is None:
        raise NotApplicable("no waveforms")
    if session.bin_size and "spike_train" in inputs.values():
        raise NotApplicable("only binned counts, which make no spike train")
    if "spike_train" in inputs.values() and np.diff(session.trains.observed_offsets).max() > 1:
        logging.getLogger("spikelake").warning(
            f"{session.name} has unobserved gaps, which {name} will take for silence: a "
            "neo.SpikeTrain has none. Its annotation obs_intervals says where they are."
        )
    own = {key: value for key, value in parameters if key not in Context.model_fields}

    def call(unit: int) -> Any:
        arguments = {key: _input(session, unit, wanted) for key, wanted in inputs.items()}
        try:
            return _plain(function(**arguments, **own))
        except Exception as error:
            raise InputError(f"unit {session.unit_names[unit]}: {_describe(error)}") from error

    starts = range(0, len(session), BLOCK_UNITS)
    blocks = [range(start, min(start + BLOCK_UNITS, len(session))) for start in starts]
    results = [r for block in run_all(lambda units: list(map(call, units)), blocks) for r in block]
    first = next((result for result in results if result is not None), None)
    if first is None:
        raise NotApplicable("no unit gave a value")
    for unit, result in zip(session.unit_names, results, strict=True):
        if result is not None and _form(result) != _form(first):
            raise InputError(f"unit {unit} gave {_form(result)}, but another gave {_form(first)}.")
    return _array(results, first.shape) if isinstance(first, np.ndarray) else _table(name, results)


def _input(session: Session, unit: int, wanted: str) -> Any:
    trains = session.trains.block(unit, unit + 1)
    if wanted == "spike_times":
        return trains.observed_spikes(0)
    if wanted == "spike_train":
        from spikelake.interop import neo_train

        return neo_train(trains, 0, session.unit_names[unit])
    if wanted == "obs_intervals":
        return next(trains.observations()).copy()
    if wanted == "observed_time":
        return float(trains.observed_time()[0])
    if wanted == "trial_table":
        return session.trials.copy(deep=False)
    return np.array(session.waveforms[unit])  # type: ignore[index]


def _plain(result: Any) -> Any:
    """Return None, a value, a dict of values or an array of floats. Quantities become SI."""
    if isinstance(result, Mapping | pd.Series):
        values = {str(column): _plain(value) for column, value in result.items()}
        if "unit_id" in values or any(np.ndim(v) or isinstance(v, dict) for v in values.values()):
            raise TypeError("a dict must hold single values, under names other than unit_id")
        return values
    if result is None or isinstance(result, str):
        return result
    array = np.asarray(getattr(result, "simplified", result))
    if array.dtype.kind not in "biuf":
        raise TypeError(f"a feature cannot be a {type(result).__name__} of {array.dtype}")
    if array.ndim:
        return array.astype(float) if array.size else None
    return array.item() if np.isfinite(array) else None


def _form(result: Any) -> str:
    if isinstance(result, np.ndarray):
        return f"an array of shape {result.shape}"
    return "a dict" if isinstance(result, dict) else "a single value"


def _table(name: str, results: list[Any]) -> TablePlan:
    rows = [r if isinstance(r, dict) else {} if r is None else {name: r} for r in results]
    columns = {}
    for column in dict.fromkeys(column for row in rows for column in row):
        cells = [row.get(column) for row in rows]
        if len({isinstance(cell, str) for cell in cells if cell is not None}) > 1:
            raise InputError(f"{column} is text for some units and a number for others.")
        numeric = any(type(cell) in (int, float) for cell in cells)
        columns[column] = np.array(cells, dtype=float if numeric else object)
    return TablePlan(lambda trains: {key: cells[trains.rows] for key, cells in columns.items()})


def _array(results: list[Any], shape: tuple[int, ...]) -> ArrayPlan:
    def rows(trains: SpikeTrains) -> np.ndarray:
        return np.array([np.full(shape, np.nan) if r is None else r for r in results[trains.rows]])

    return ArrayPlan(rows, {f"axis{n}": size for n, size in enumerate(shape, 1)}, coords={})


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
