"""A lake against a plain model of it, with a fault injected at each storage call in turn."""

import copy
import errno
import os
import random
import shutil
from contextlib import contextmanager, suppress

import pandas as pd
import pytest

import spikelake
from spikelake import SpikelakeError
from spikelake.catalog import checkpoints
from spikelake.catalog.log import Catalog
from spikelake.catalog.storage import Storage
from tests.support import rows

CALLS = ("names", "walk", "read", "write", "create", "delete")
OPERATIONS = ["ingest", "replace", "label", "compute", "remove", "restore", "compact", "gc", "tag"]


class Model:
    """Each session is its number of spikes, which no other content has."""

    def __init__(self):
        self.sessions, self.rates, self.labels = {}, {}, {}

    def state(self):
        known = {
            name: label
            for (name, spikes), label in self.labels.items()
            if self.sessions.get(name) == spikes
        }
        return self.sessions, self.rates, known


def state_of(lake):
    database = lake.database()
    computed = "spike_stats" in database.names
    queries = [
        "SELECT session_id, n_spikes FROM units",
        "SELECT unit_id[:-3], round(firing_rate * observed_time) FROM spike_stats LEFT JOIN units USING (unit_id)"
        if computed
        else "SELECT 1, 2 WHERE false",
        "SELECT unit_id[:-3], label FROM labels",
    ]
    found = [database.rows(query) for query in queries]
    assert all(len(dict(own)) == len(own) for own in found), "a row is there twice"
    return tuple(map(dict, found))


def choose(operation, rng, model, history, folder, step):
    """Return an action on a lake, and the model after it."""
    after, name = copy.deepcopy(model), rng.choice(sorted(model.sessions) or [None])
    if operation == "ingest" or name is None:
        operation, name = "replace", f"local/s{step}"
    if operation == "replace":
        path = folder / f"{name.removeprefix('local/')}.csv"
        path.write_text("unit,time\n" + "".join(f"0,{n / 2}\n" for n in range(step + 2)))
        after.sessions[name] = step + 2
        after.rates.pop(name, None)
        return lambda lake: lake.ingest(path), after
    if operation == "label":
        after.labels[name, model.sessions[name]] = f"c{step}"
        return lambda lake: lake.label(
            "k", pd.DataFrame({"unit_id": [f"{name}/0"], "label": [f"c{step}"]})
        ), after
    if operation == "compute":
        after.rates = dict(model.sessions)
        return lambda lake: lake.compute("spike_stats"), after
    if operation == "remove":
        del after.sessions[name]
        after.rates.pop(name, None)
        return lambda lake: lake.remove(name), after
    if operation == "restore":
        version = rng.choice(list(history))
        return lambda lake: lake.restore(version), copy.deepcopy(history[version])
    if operation == "tag":
        version = max(version for version in history if isinstance(version, int))
        return lambda lake: lake.tag(f"t{step}", at=version), after
    return (
        lambda lake: lake.gc(keep_days=0, apply=True)
    ) if operation == "gc" else spikelake.Lake.compact, after


@contextmanager
def failing(monkeypatch, number, *, after_effect):
    """Make the storage call of this number fail as on a full disk. Yields the calls so far."""
    calls = []

    def wrap(method):
        def call(storage, path, *arguments):
            calls.append(method.__name__)
            if len(calls) - 1 != number:
                return method(storage, path, *arguments)
            if after_effect:
                method(storage, path, *arguments)
            raise storage.failure(method.__name__, "a file", OSError(errno.ENOSPC, "No space left"))

        return call

    with monkeypatch.context() as patch:
        for name in CALLS:
            patch.setattr(Storage, name, wrap(getattr(Storage, name)))
        yield calls


@pytest.mark.parametrize("seed", range(2))
def test_the_lake_agrees_with_its_model_whatever_fails(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(checkpoints, "EVERY", 5)
    monkeypatch.setattr(checkpoints, "FEWEST_TO_PACK", 1)
    rng, model, path = random.Random(seed), Model(), tmp_path / "lake"
    Catalog(path).create()
    history, faults = {0: model}, 0
    plan = ["ingest", "ingest", *OPERATIONS, *rng.sample(OPERATIONS * 3, 3 * len(OPERATIONS))]
    # The seeds share the work of failing every call of every kind of operation.
    swept = {len(plan) - 1 - plan[::-1].index(name) for name in OPERATIONS[seed::2]}
    for step, operation in enumerate(plan):
        act, after = choose(operation, rng, model, history, tmp_path, step)
        for number in range(1000 if step in swept else 0):
            shutil.rmtree(tmp_path / "copy", ignore_errors=True)
            trial = shutil.copytree(path, tmp_path / "copy", copy_function=os.link)
            with (
                failing(monkeypatch, number, after_effect=rng.random() < 0.5) as calls,
                suppress(SpikelakeError),
            ):
                act(spikelake.open(trial))
            if len(calls) <= number:
                break
            faults += 1
            if {"write", "create", "delete"} & set(calls):
                assert state_of(spikelake.open(trial)) in (model.state(), after.state())
                spikelake.open(trial).verify()

        lake = spikelake.open(path)
        # A fault that a later attempt must get over.
        with (
            failing(monkeypatch, rng.randrange(25), after_effect=rng.random() < 0.5),
            suppress(SpikelakeError),
        ):
            act(lake)
        if operation != "remove" or state_of(lake) != after.state():
            act(lake)
        model = after
        assert state_of(lake) == state_of(spikelake.open(path)) == model.state()
        if operation == "gc":
            history = {key: old for key, old in history.items() if isinstance(key, str)}
        history[lake.version] = model
        if operation == "tag" and rows(lake, f"FROM tags WHERE tag = 't{step}'"):
            history[f"t{step}"] = model
    assert faults > 40
    for version, old in history.items():
        assert state_of(spikelake.open(path, at=version)) == old.state()
        spikelake.open(path).verify(at=version)
