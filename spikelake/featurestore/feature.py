"""What a feature is, and the list of those that exist.

A feature looks at a whole session once, to settle its axes, and returns a plan. The plan's
`compute` then gives the values for any block of units, so that blocks run side by side and a
large array is never whole in memory.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, get_type_hints

import numpy as np

from spikelake.catalog.schema import Table
from spikelake.catalog.snapshot import Slot
from spikelake.errors import InputError, NotApplicable, NotFoundError
from spikelake.session import Session
from spikelake.steps.step import Parameters, Step, parse
from spikelake.trains import SpikeTrains

__all__ = ["FEATURES", "ArrayPlan", "Feature", "NotApplicable", "TablePlan", "register"]

MAX_VALUES_PER_UNIT = 100_000_000


@dataclass(frozen=True)
class TablePlan:
    """Columns with one value a unit. NaN and None are stored as NULL."""

    compute: Callable[[SpikeTrains], Mapping[str, Any]]


class Annotated(NamedTuple):
    """A block of an array, with coordinates that have one value for each of its units."""

    values: np.ndarray
    by_unit: Mapping[str, np.ndarray]


@dataclass(frozen=True)
class ArrayPlan:
    """An array whose first axis is the unit. In an integer array, -1 is stored as missing.

    `sizes` holds the other axes in order, and `coords` labels them as xarray does.
    """

    compute: Callable[[SpikeTrains], np.ndarray | Annotated]
    sizes: Mapping[str, int]
    coords: Mapping[str, Any]
    attrs: Mapping[str, Any] = field(default_factory=dict)


Plan = TablePlan | ArrayPlan | Mapping[str, ArrayPlan]
"""A table, an array, or an array for each stimulus."""


@dataclass(frozen=True)
class Feature:
    """
    Attributes
    ----------
    table
        The columns of a table, if they are known before it is computed.
    unit
        The physical unit of an array's values.
    fixed_name
        Whether its own name always means its default parameters.
    reads_population
        Whether a unit's values depend on which other units are noise.
    """

    name: str
    version: int | str
    description: str
    parameters: type[Parameters]
    plan: Callable[[Session, Any], Plan]
    table: Table | None = None
    unit: str = ""
    fixed_name: bool = True
    default: bool = True
    reads_population: bool = False

    @property
    def current_version(self) -> int | str:
        return self.version

    def ran_as(self, version: int | str) -> None:
        """Hear that this version has just been computed."""

    def step(self, settings: Mapping[str, Any] | None = None) -> Step:
        """Return the step for these settings, with the defaults filled in."""
        parameters = parse(self.parameters, settings or {}, self.name)
        # Without the unset ones, so that a new option leaves the stored keys as they are.
        values = parameters.model_dump(mode="json", exclude_none=True)
        return Step(self.name, self.current_version, values)

    def __reduce__(self) -> tuple[Any, ...]:
        return find_feature, (self.name,)


@dataclass(frozen=True)
class Order:
    """One feature of one session, with all that a worker needs to make its output."""

    feature: Feature
    slot: Slot
    key: str
    info: Mapping[str, Any]


FEATURES: dict[str, Feature] = {}
Planner = TypeVar("Planner", bound=Callable[[Session, Any], Plan])


def register(*, version: int, columns: str = "", **options: Any) -> Callable[[Planner], Planner]:
    """Make `plan(session, parameters)` a feature. Raise `version` when its values change.

    A table declares its `columns`, as `Table` takes them. `options` are fields of `Feature`.
    """

    def add(plan: Planner) -> Planner:
        lines = f"unit_id  VARCHAR  The unit\n{columns.strip()}"
        FEATURES[plan.__name__] = Feature(
            plan.__name__,
            version,
            first_line(plan.__doc__),
            get_type_hints(plan)["parameters"],
            plan,
            table=Table("a unit", lines) if columns else None,
            fixed_name=bool(columns),
            **options,
        )
        return plan

    return add


def first_line(docstring: str | None) -> str:
    return (docstring or "").strip().partition("\n")[0]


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


def need_intervals(session: Session) -> None:
    if session.bin_size:
        raise NotApplicable("only binned counts, which have no intervals")


def need_milliseconds(session: Session) -> None:
    need_intervals(session)
    if session.frame_rate:
        raise NotApplicable("events on imaging frames, which do not resolve milliseconds")


def finest_bin(session: Session, wanted: float = 0.001) -> float:
    """Return `wanted`, or the session's own frames or bins if it has them and they are wider."""
    return max(wanted, session.bin_size or 0, 1 / (session.frame_rate or np.inf))
