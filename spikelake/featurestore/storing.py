"""Running one feature's plan over a session, block by block, into files."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from spikelake.catalog.arrays import ArrayWriter, shard_rows
from spikelake.catalog.sessions import unit_ids_of
from spikelake.catalog.snapshot import Output, Slot
from spikelake.catalog.storage import Storage
from spikelake.catalog.tables import write_table
from spikelake.featurestore.binning import MISSING
from spikelake.featurestore.feature import ArrayPlan, NotApplicable, TablePlan, find_feature
from spikelake.session import Session
from spikelake.steps.execution import run_all
from spikelake.steps.step import Step
from spikelake.trains import SpikeTrains

BLOCK_UNITS = 32
BLOCK_SPIKES = 250_000


def store_feature(
    storage: Storage, slot: Slot, step: Step, stored: Output, session: Session
) -> Output:
    """Compute a feature of a session and write its files, ready to be committed."""
    feature = find_feature(step.name)
    unit_ids = unit_ids_of(slot.session_id, session)
    tables, arrays, info = {}, {}, step.lineage
    try:
        plan = feature.plan(session, feature.parameters(**step.parameters))
    except NotApplicable as reason:
        info["skipped"] = str(reason)
    else:
        if isinstance(plan, TablePlan):
            columns = {"unit_id": unit_ids, **compute_columns(plan, session.trains)}
            tables[slot.name] = write_table(storage, slot.name, columns, schema=feature.table)
        else:
            parts = {"": plan} if isinstance(plan, ArrayPlan) else plan
            written = run_all(
                lambda part: _write_array(storage, slot.name, part, unit_ids, session.trains),
                list(parts.values()),
            )
            arrays = dict(zip(parts, written, strict=True))
    return Output(slot, step.key(stored.key), tables, arrays, (stored.as_need,), info)


def compute_columns(plan: TablePlan, trains: SpikeTrains) -> Mapping[str, np.ndarray]:
    """Compute a table's columns for blocks of units side by side."""
    spikes_a_unit = max(1, trains.offsets[-1] // len(trains))
    size = max(BLOCK_UNITS, BLOCK_SPIKES // spikes_a_unit)
    blocks = [trains.block(start, start + size) for start in range(0, len(trains), size)]
    parts = run_all(plan.compute, blocks)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _write_array(
    storage: Storage, name: str, plan: ArrayPlan, unit_ids: np.ndarray, trains: SpikeTrains
) -> dict[str, Any]:
    writer = ArrayWriter(storage, name)
    sizes = {"unit": len(trains), **plan.sizes}
    _, size = shard_rows(len(trains), math.prod(plan.sizes.values()))

    def write_shard(start: int) -> bool:
        values = plan.compute(trains.block(start, start + size))
        writer.add_rows(name, sizes, start, values)
        return values.dtype.kind == "i" and bool(values.min() == MISSING)

    has_gaps = any(run_all(write_shard, range(0, len(trains), size)))
    # Declaring a fill value makes xarray read floats, so whole data stay integers without one.
    fill = {"_FillValue": MISSING} if has_gaps else {}
    writer.describe(name, {**plan.attrs, **fill})
    writer.label(name, {"unit": ("unit", unit_ids), **plan.coords})
    return writer.finish()
