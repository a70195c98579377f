"""A simulated lake of any number of sessions of 500 units, with a long history."""

import atexit
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import spikelake
from spikelake import Session
from spikelake.catalog.log import Catalog
from spikelake.catalog.snapshot import Output, Slot
from spikelake.catalog.tables import write_table
from spikelake.featurestore.compute import request
from spikelake.featurestore.spike_stats import interval_statistics

UNITS, SPIKES, DURATION = 500, 20, 10.0
CLASSES = np.array(["E", "PV", "SST", "VIP"])


def simulated_session(number: int) -> Session:
    rng = np.random.default_rng(number)
    return Session(
        f"day{number}",
        np.sort(rng.uniform(0, DURATION, (UNITS, SPIKES))).ravel(),
        offsets=np.arange(UNITS + 1) * SPIKES,
        units={
            "area": rng.choice(["VISp", "VISl", "CA1"], UNITS),
            "depth": rng.uniform(0, 900, UNITS),
        },
        observed=[(0, DURATION)],
        subject_id=f"mouse{number // 2}",
        modality="simulation",
    )


def build(folder: Path, n_sessions: int) -> spikelake.Lake:
    """Give every unit `spike_stats` and a `cell_class`, in about 2.5 commits a session.

    One unit in twenty has a label. The others' predictions are random: a real fit to four sessions
    stands behind them, but running it a million times would only slow the build.
    """
    lake, catalog = spikelake.open(folder), Catalog(folder)
    first = lake.add([simulated_session(number) for number in range(4)], dataset="simulated")
    lake.label("cell_class", sql=_labels("true"))
    lake.fit("logreg")
    fit, wanted = catalog.snapshot().fit("logreg"), request("spike_stats")
    for number in range(len(first), n_sessions):
        session, rng = simulated_session(number), np.random.default_rng(number)
        session_id = lake.add(session, dataset="simulated")
        stored = catalog.snapshot().session(session_id)
        unit_ids = [f"{session_id}/{name}" for name in session.unit_names]
        order, columns = (
            wanted.order(stored),
            {"unit_id": unit_ids, **interval_statistics(session.trains)},
        )
        tables = {"spike_stats": write_table(catalog.storage, "spike_stats", columns)}
        outputs = [Output(order.slot, order.key, tables, needs=(stored.as_need,), info=order.info)]
        guesses = {"label": rng.choice(CLASSES, UNITS), "probability": rng.uniform(0.25, 1, UNITS)}
        columns = {
            "model": "logreg",
            "scheme": "cell_class",
            "unit_id": unit_ids,
            "held_out": False,
            **guesses,
        }
        tables = {"predictions": write_table(catalog.storage, "predictions", columns)}
        slot, needs = Slot("predictions", "logreg", session_id), (fit.as_need, stored.as_need)
        outputs.append(
            Output(slot, stored.key, tables, needs=needs, info={"unusable": [], "population": None})
        )
        for together in [outputs] if number % 2 else [outputs[:1], outputs[1:]]:
            catalog.commit("simulate", {}, lambda draft, own=together: list(map(draft.put, own)))
    lake.label("cell_class", sql=_labels("unit_index % 20 = 0"), replace=True)
    return lake


def _labels(condition: str) -> str:
    label = f"{CLASSES.tolist()}[1 + (hash(unit_id) % 4)::INT]"
    return (
        f"SELECT unit_id, {label} AS label, 'simulation' AS evidence FROM units WHERE {condition}"
    )


@cache
def million_units() -> str:
    """Build the large lake once a run. SPIKELAKE_LARGE_LAKE may name one to reuse and add to."""
    if kept := os.environ.get("SPIKELAKE_LARGE_LAKE"):
        return kept
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    return build(Path(folder, "large"), 2000).path
