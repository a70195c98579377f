"""Properties of every built-in feature at once."""

import json
from pathlib import Path

import dask.config
import numpy as np
import pandas as pd
import pytest

import spikelake
from spikelake.catalog import arrays
from spikelake.featurestore import storing
from spikelake.featurestore.feature import FEATURES
from tests.support import rows, visual_session

VARIANTS = {
    "psth_fixed": ("psth", {"smoothing": 0.025}),
    "psth_isj": ("psth", {"smoothing": "isj"}),
    "authors_test": ("responsiveness", {"test": "mann_whitney"}),
    "by_trial": ("iei_histograms", {"snippets": "trials", "duration": 1}),
    "in_gratings": ("band_power", {"stimulus": "drifting_gratings"}),
}
BUILT_IN = set(FEATURES)
RECORD = Path(__file__).with_name("feature_values.json")


def all_values(folder, session, **options):
    """Return every number of every feature, with units in order of their ids."""
    lake = spikelake.open(folder)
    name = lake.add(session)
    lake.compute(**options)
    for variant, (feature, settings) in VARIANTS.items():
        lake.compute(feature, name=variant, **settings, **options)
    values = {}
    for table, stimulus, path in rows(lake, "SELECT name, stimulus, path FROM files ORDER BY ALL"):
        if table in BUILT_IN or table in VARIANTS:
            if path.endswith(".zarr"):
                found = lake.array(table, name, stimulus=stimulus).sortby("unit").values
            else:
                frame = lake.sql(f"FROM {table} ORDER BY unit_id").drop(columns="unit_id")
                found = frame.apply(as_numbers).to_numpy()
            values.setdefault(table, []).append(found.astype(float).ravel())
    return {table: np.concatenate(parts) for table, parts in values.items()}


def as_numbers(column):
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(float)
    return column.map(lambda cell: sum(str(cell).encode()))


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return all_values(tmp_path_factory.mktemp("reference"), visual_session())


def assert_same(found, reference):
    assert found.keys() == reference.keys()
    for name, values in reference.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-9, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("shift", [-1024.5, 86_400.125])
def test_shifting_the_clock_changes_nothing(tmp_path, reference, shift):
    assert_same(all_values(tmp_path, visual_session(shift=shift)), reference)


def test_reordering_units_changes_nothing(tmp_path, reference):
    assert_same(all_values(tmp_path, visual_session(order=[4, 1, 5, 0, 3, 2])), reference)


@pytest.mark.parametrize(("units", "threads"), [(1, 4), (4, 1)])
def test_blocks_and_threads_change_nothing(tmp_path, reference, monkeypatch, units, threads):
    monkeypatch.setattr(storing, "BLOCK_UNITS", units)
    monkeypatch.setattr(storing, "BLOCK_SPIKES", 1)
    monkeypatch.setattr(arrays, "CHUNK_VALUES", 1000 * units)
    monkeypatch.setattr(arrays, "SHARD_VALUES", 2000 * units)
    with dask.config.set(num_workers=threads):
        assert_same(all_values(tmp_path, visual_session()), reference)


def test_a_cluster_changes_nothing(tmp_path, reference, cluster):
    assert_same(all_values(tmp_path, visual_session(), scheduler=cluster), reference)


def test_values_change_only_with_a_features_version(reference):
    """After raising a version, add the entry that this test prints to feature_values.json."""
    recorded = json.loads(RECORD.read_text())
    # Opto-tagging needs light pulses, and its own tests pin its values.
    assert BUILT_IN - set(reference) <= {"optotagging"}
    missing = {}
    for name, values in reference.items():
        key = f"{name} {FEATURES[VARIANTS.get(name, [name])[0]].version}"
        # Every value counts, whatever its size, and so do its place and whether it is defined.
        weights = 1.5 + np.cos(np.arange(len(values)))
        digest = float(weights @ np.nan_to_num(np.arcsinh(1e6 * values), nan=-7))
        if key in recorded:
            assert digest == pytest.approx(recorded[key], abs=1e-3), f"raise the version of {name}"
        else:
            missing[key] = digest
    assert not missing, json.dumps(missing)
