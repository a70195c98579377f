"""What a feature is, and the list of those that exist.

A feature looks at a whole session once, to settle its axes, and returns a plan. The plan's
`compute` then gives the values for any block of units, so that blocks run side by side and a
large array is never whole in memory.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar, get_type_hints

import numpy as np

from spikelake.catalog.schema import Table
from spikelake.errors import InputError, NotFoundError
from spikelake.session import Session
from spikelake.steps.step import Parameters, Step, parse
from spikelake.trains import SpikeTrains

MAX_VALUES_PER_UNIT = 100_000_000


class NotApplicable(Exception):
    """The session lacks what the feature needs. The reason is stored, and it is not retried."""


@dataclass(frozen=True)
class TablePlan:
    """Columns with one value a unit. NaN is stored as NULL."""

    compute: Callable[[SpikeTrains], Mapping[str, np.ndarray]]


@dataclass(frozen=True)
class ArrayPlan:
    """An array whose first axis is the unit. In an integer array, -1 is stored as missing.

    `sizes` holds the other axes in order, and `coords` labels them as xarray does.
    """

    compute: Callable[[SpikeTrains], np.ndarray]
    sizes: Mapping[str, int]
    coords: Mapping[str, Any]
    attrs: Mapping[str, Any] = field(default_factory=dict)


Plan = TablePlan | ArrayPlan | Mapping[str, ArrayPlan]
"""A table, an array, or an array for each stimulus."""


@dataclass(frozen=True)
class Feature:
    name: str
    version: int
    kind: Literal["table", "array"]
    parameters: type[Parameters]
    plan: Callable[[Session, Any], Plan]
    table: Table | None = None
    default: bool = True

    def step(self, settings: Mapping[str, Any] | None = None) -> Step:
        """Return the step for these settings, with the defaults filled in."""
        parameters = parse(self.parameters, settings or {}, self.name)
        return Step(self.name, self.version, parameters.model_dump(mode="json"))


FEATURES: dict[str, Feature] = {}
Planner = TypeVar("Planner", bound=Callable[[Session, Any], Plan])


def register(
    *, version: int, columns: str = "", default: bool = True
) -> Callable[[Planner], Planner]:
    """Make `plan(session, parameters)` a feature. Raise `version` when its values change.

    A table declares its `columns`, as `Table` takes them. A `default` feature is computed when
    none is named.
    """

    def add(plan: Planner) -> Planner:
        hints = get_type_hints(plan)
        kind: Literal["table", "array"] = "table" if hints["return"] is TablePlan else "array"
        table = (
            Table("a unit", f"unit_id  VARCHAR  The unit\n{columns.strip()}") if columns else None
        )
        name = plan.__name__
        FEATURES[name] = Feature(name, version, kind, hints["parameters"], plan, table, default)
        return plan

    return add


def find_feature(name: str) -> Feature:
    if name not in FEATURES:
        raise NotFoundError("feature", name, FEATURES)
    return FEATURES[name]


def check_size(values_per_unit: float) -> None:
    """Refuse an array that could not be held, before any of it is made."""
    if values_per_unit > MAX_VALUES_PER_UNIT:
        raise InputError(
            f"That would be {values_per_unit:,.0f} values for each unit, past the limit of "
            f"{MAX_VALUES_PER_UNIT:,}. Check that bin sizes and durations are in seconds."
        )
