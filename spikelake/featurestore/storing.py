"""Running features' plans over a session, block by block, into files."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from spikelake.catalog.array_views import axes_table, write_axes
from spikelake.catalog.arrays import ArrayWriter, shard_rows
from spikelake.catalog.sessions import read_session, unit_ids_of
from spikelake.catalog.snapshot import Output
from spikelake.catalog.storage import Storage
from spikelake.catalog.tables import write_table
from spikelake.errors import NotApplicable, SpikelakeError
from spikelake.featurestore.binning import MISSING
from spikelake.featurestore.context import Context, within
from spikelake.featurestore.feature import Annotated, ArrayPlan, Order, TablePlan
from spikelake.session import Session
from spikelake.steps.execution import run_all
from spikelake.trains import SpikeTrains

BLOCK_UNITS = 32
BLOCK_SPIKES = 250_000
Result = TypeVar("Result")


def store_features(
    storage: Storage, stored: Output, orders: Sequence[Order]
) -> tuple[list[Output], list[str]]:
    """Compute features of a session and write their files. Return the outputs and failures."""
    try:
        session = read_session(storage, stored, with_series=False)
    except SpikelakeError as error:
        return [], [f"{stored.slot.session_id}: {error}"]
    jobs = [_Job(storage, stored, order) for order in orders]
    plans = run_all(lambda job: job.attempt(partial(job.plan, session)) or [], jobs)
    # One list of all the blocks keeps every core busy to the end.
    blocks = [(job, block) for job, plan in zip(jobs, plans, strict=True) for block in plan]
    run_all(lambda pair: pair[0].attempt(pair[1]), blocks)
    outputs = run_all(lambda job: job.attempt(job.finish), jobs)
    return [output for output in outputs if output], [job.failure for job in jobs if job.failure]


def unit_blocks(trains: SpikeTrains) -> list[SpikeTrains]:
    """Divide units into blocks that are each worth a task."""
    spikes_a_unit = max(1, int(trains.offsets[-1]) // len(trains))
    size = max(BLOCK_UNITS, BLOCK_SPIKES // spikes_a_unit)
    return [trains.block(start, start + size) for start in range(0, len(trains), size)]


def join_columns(parts: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


class _Job:
    def __init__(self, storage: Storage, stored: Output, order: Order) -> None:
        self.storage, self.stored, self.order = storage, stored, order
        self.info = dict(order.info)
        self.failure: str | None = None
        self._columns: dict[int, Mapping[str, Any]] = {}
        self._arrays: dict[str, _Array] = {}

    def attempt(self, work: Callable[[], Result]) -> Result | None:
        try:
            return None if self.failure else work()
        except (SpikelakeError, OverflowError) as error:
            self.failure = f"{self.order.slot.name} of {self.order.slot.session_id}: {error}"
        except MemoryError:
            self.failure = (
                f"{self.order.slot.name} of {self.order.slot.session_id}: out of memory. Look for "
                "a stray spike time that stretches the session, or a bin size that is too small."
            )
        return None

    def plan(self, session: Session) -> list[Callable[[], None]]:
        """Return the blocks of work. Kept here, they would hold the spikes in a reference cycle."""
        feature, slot = self.order.feature, self.order.slot
        self._unit_ids = unit_ids_of(slot.session_id, session)
        parameters = feature.parameters(**self.info["parameters"])
        try:
            if isinstance(parameters, Context):
                session = within(session, parameters)
            plan = feature.plan(session, parameters)
        except NotApplicable as reason:
            self.info["skipped"] = str(reason)
            return []
        if isinstance(plan, TablePlan):
            return [partial(self._add, plan, block) for block in unit_blocks(session.trains)]
        for stimulus, part in ({"": plan} if isinstance(plan, ArrayPlan) else plan).items():
            self._arrays[stimulus] = _Array(self.storage, slot.name, part, session.trains)
        return [block for array in self._arrays.values() for block in array.blocks()]

    def _add(self, plan: TablePlan, block: SpikeTrains) -> None:
        self._columns[block.first] = plan.compute(block)

    def finish(self) -> Output:
        slot, tables = self.order.slot, {}
        arrays = {name: array.finish(self._unit_ids) for name, array in self._arrays.items()}
        if self._columns:
            columns = join_columns([self._columns[first] for first in sorted(self._columns)])
            tables[slot.name] = write_table(
                self.storage,
                slot.name,
                {"unit_id": self._unit_ids, **columns},
                schema=self.order.feature.table,
            )
        if arrays:
            axes = {name: (a.plan.sizes, a.plan.coords) for name, a in self._arrays.items()}
            tables[axes_table(slot.name)] = write_axes(self.storage, slot, axes)
        return Output(slot, self.order.key, tables, arrays, (self.stored.as_need,), self.info)


class _Array:
    def __init__(self, storage: Storage, name: str, plan: ArrayPlan, trains: SpikeTrains) -> None:
        self.name, self.plan, self.trains = name, plan, trains
        self._writer = ArrayWriter(storage, name)
        self._by_unit: dict[int, Mapping[str, np.ndarray]] = {}
        self._has_gaps = False

    def blocks(self) -> list[Callable[[], None]]:
        _, size = shard_rows(len(self.trains), math.prod(self.plan.sizes.values()))
        starts = range(0, len(self.trains), size)
        return [partial(self._write_shard, self.trains.block(n, n + size)) for n in starts]

    def _write_shard(self, block: SpikeTrains) -> None:
        result = self.plan.compute(block)
        values, by_unit = result if isinstance(result, Annotated) else (result, {})
        sizes = {"unit": len(self.trains), **self.plan.sizes}
        self._writer.add_rows(self.name, sizes, block.first, values)
        self._by_unit[block.first] = by_unit
        if values.dtype.kind == "i" and values.min() == MISSING:
            self._has_gaps = True

    def finish(self, unit_ids: np.ndarray) -> dict[str, Any]:
        # Declaring a fill value makes xarray read floats, so whole data stay integers without one.
        fill = {"_FillValue": MISSING} if self._has_gaps else {}
        self._writer.describe(self.name, {**self.plan.attrs, **fill})
        found = join_columns([self._by_unit[first] for first in sorted(self._by_unit)])
        by_unit = {name: ("unit", values) for name, values in {"unit": unit_ids, **found}.items()}
        self._writer.label(self.name, {**by_unit, **self.plan.coords})
        return self._writer.finish()
