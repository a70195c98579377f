import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from spikelake.models.celltype import Logreg, Lolcat
from spikelake.models.celltype.estimators.network import LolcatNetwork
from spikelake.steps.execution import run_all


def planted_histograms():
    rng = np.random.default_rng(0)
    labels = np.array(["early", "late"] * 20)
    means = np.where((labels == "early")[:, None], np.arange(16) < 8, np.arange(16) >= 8) + 0.3
    return rng.poisson(means[:, None], (40, 12, 16)), labels


def test_the_forward_pass_equals_the_authors(shared):
    key = np.load(shared / "keys/lolcat_forward.npz")
    network = LolcatNetwork(128, 4, hidden_sizes=(32, 16, 16, 16), heads=4, head_size=8)
    theirs = {
        "pool.gate.": "pool.gate_nn.",
        "pool.hidden.": "pool.nn.0.",
        "pool.values.": "pool.nn.2.",
    }
    state = network.double().eval().state_dict()
    for name in [name for name in state if "num_batches" not in name]:
        found = next((name.replace(a, b) for a, b in theirs.items() if a in name), name)
        state[name].copy_(torch.from_numpy(key[found]))
    counts = np.bincount(key["unit"])
    present = torch.from_numpy(np.arange(counts.max()) < counts[:, None])
    padded = torch.full((*present.shape, 128), 7.0, dtype=torch.float64)
    padded[present] = torch.from_numpy(key["x"])
    with torch.no_grad():
        encoded = network.encode(padded)
        attention = network.pool.attention(encoded, present).transpose(1, 2)[present]
        np.testing.assert_allclose(attention, key["attention"], atol=1e-9)
        np.testing.assert_allclose(network.pool(encoded, present), key["pooled"], atol=1e-9)
        np.testing.assert_allclose(network(padded, present), key["logits"], atol=1e-9)


def test_unsmoothed_inputs_are_z_scored_as_the_authors_do(shared):
    key = np.load(shared / "keys/lolcat_forward.npz")
    counts = key["hist_log128"]
    weights = Lolcat(smoothing=0, epochs=1).fit(counts[:, None], key["unit"]).weights()
    np.testing.assert_allclose(counts @ weights["mixing"] + weights["shift"], key["x"], atol=1e-5)


def test_lolcat_works_in_scikit_learn_and_a_seed_repeats_it():
    histograms, labels = planted_histograms()
    model = Lolcat(epochs=15, dropout=0.1)
    assert cross_val_score(model, histograms, labels, cv=2).min() > 0.9
    runs = run_all(
        lambda m: m.fit(histograms, labels).predict_proba(histograms), [model, clone(model)]
    )
    np.testing.assert_array_equal(*runs)


def test_missing_snippets_change_no_prediction():
    histograms, labels = planted_histograms()
    model = Lolcat(epochs=3).fit(histograms, labels)
    gappy = np.insert(histograms.astype(float), [0, 5, 12], np.nan, axis=1)
    gappy[0, 8:] = -1
    np.testing.assert_allclose(
        model.predict_proba(gappy)[1:], model.predict_proba(histograms)[1:], atol=1e-6
    )
    np.testing.assert_allclose(
        model.predict_proba(gappy)[:1], model.predict_proba(histograms[:1, :6]), atol=1e-6
    )


@pytest.mark.parametrize("n_classes", [2, 3])
def test_logreg_equals_scikit_learns_pipeline(n_classes):
    rng = np.random.default_rng(0)
    labels = rng.integers(n_classes, size=90)
    table = rng.normal(labels[:, None], [1, 10, 100], (90, 3))
    peer = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced", tol=1e-8))
    expected = peer.fit(table, labels).predict_proba(table)
    np.testing.assert_allclose(
        Logreg().fit(table, labels).predict_proba(table), expected, atol=1e-3
    )


@pytest.mark.parametrize(("scheme", "floor"), [("cell_class", 0.776), ("v1_type", 0.446)])
def test_default_lolcat_beats_the_reference_on_the_simulated_network(v1, scheme, floor):
    """The reference's first split. The defaults were chosen without its test units."""
    v1.compute("iei_histograms")
    units = v1.sql("""
        PIVOT (FROM units JOIN labels USING (unit_id) SELECT unit_id, source_unit_id, scheme, label
               WHERE n_spikes / observed_time > 0.1)
        ON scheme USING first(label) ORDER BY source_unit_id::INT""")
    histograms = v1.array("iei_histograms", "v1/v1-reduced").sel(unit=list(units["unit_id"])).values
    fine, labels = units["v1_type"].to_numpy(), units[scheme].to_numpy()
    train, rest = train_test_split(np.arange(3017), test_size=0.4, stratify=fine, random_state=0)
    check, test = train_test_split(rest, test_size=0.5, stratify=fine[rest], random_state=0)
    model = Lolcat().fit(
        histograms[train], labels[train], validation=(histograms[check], labels[check])
    )
    score = balanced_accuracy_score(labels[test], model.predict(histograms[test]))
    print(f"{scheme}: {score:.3f}")
    assert score >= floor
