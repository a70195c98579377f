"""Scores mean what they say: nothing leaks, and random labels score at chance."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

from spikelake.models.celltype.estimators.descriptors import FAMILY_OF
from spikelake.models.celltype.job import find_classifier
from spikelake.models.celltype.scoring.evaluation import Sample, evaluate
from spikelake.models.celltype.scoring.splits import choose_grouping, make_splits
from spikelake.steps.execution import on_cluster
from tests.support import label_with_truth, planted_session, rows, value


def builder(model, **settings):
    return partial(
        find_classifier(model).build, find_classifier(model).step(model, settings).parameters
    )


@pytest.mark.parametrize(
    ("model", "shape", "settings"),
    [
        ("logreg", (17,), {}),
        ("mlp", (16,), {"epochs": 2, "search": 3}),
        ("lolcat", (6, 16), {"epochs": 2, "preset": "v1_4"}),
        ("celltype", (len(FAMILY_OF) + 1,), {"epochs": 1, "width": 8}),
    ],
)
def test_no_test_row_or_label_reaches_the_weights(model, shape, settings):
    rng, labels = np.random.default_rng(0), np.array(["a", "b"] * 20)
    sample = Sample(pd.DataFrame({"label": labels}), rng.poisson(3.0, (40, 1, *shape)))
    [split] = make_splits(labels, np.arange(40), 1, 0)

    def weights_after_changing(units):
        values, changed = sample.rows.copy(), labels.copy()
        values[units], changed[units] = (
            9 * values[units] + 1,
            np.where(labels[units] == "a", "b", "a"),
        )
        spoiled = replace(sample.relabelled(changed), rows=values)
        result = evaluate(builder(model, **settings), spoiled, np.arange(40), [split], "")
        return np.concatenate([array.ravel() for array in result.results[0].weights.values()])

    before = weights_after_changing([])
    assert np.array_equal(weights_after_changing(split.test), before)
    assert not np.array_equal(weights_after_changing(split.train), before)


@pytest.mark.parametrize("owner", ["unit_id", "subject_id"])
def test_random_labels_of_real_units_or_animals_score_at_chance(alm, owner):
    lake, scores = alm[0], []
    units = lake.sql("FROM labels JOIN units USING (unit_id) JOIN sessions USING (session_id)")
    units = units.sort_values("unit_id", ignore_index=True)
    table = lake.features(["spike_stats", "band_power"]).loc[units["unit_id"]].to_numpy(float)
    owners, names = pd.factorize(units[owner])
    for seed in range(20):
        labels = np.random.default_rng(seed).permutation(np.resize(["a", "b"], len(names)))[owners]
        sample = Sample(units.assign(label=labels), table[:, None])
        groups = choose_grouping(sample.units).groups
        splits = make_splits(labels, groups, None, 0)
        scores.append(evaluate(builder("logreg"), sample, groups, splits, "").balanced_accuracy)
    assert np.mean(scores) == pytest.approx(0.5, abs=0.05)


def test_the_card_shows_that_the_animal_gives_the_label_away(alm):
    lake = alm[0]
    card = lake.sql("FROM model_cards WHERE model = 'logreg' AND label IS NULL").set_index("metric")
    counts = """SELECT label, count(*), sum(n_units) FROM model_counts WHERE model = 'logreg'
                GROUP BY 1 ORDER BY 1"""
    assert rows(lake, counts) == [("PTlower", 4, 34), ("PTupper", 8, 33)]
    assert card["value"]["subject_alone"] > 0.95
    assert card["value"]["dataset_alone"] == 0.5
    assert "among subjects" in card["meaning"]["p_value"]
    low, score, high = card.loc["balanced_accuracy", ["low", "value", "high"]]
    assert low < score < high


def test_intervals_and_p_values_count_animals_and_not_their_units(lake):
    """Of each class, three mice fire as it should and one fires as the other does."""
    kinds = ["E", "E", "E", "VIP", "VIP", "VIP", "VIP", "E"]
    lake.add([planted_session(seed, [kind] * 12) for seed, kind in enumerate(kinds)])
    lake.label("half", sql="SELECT unit_id, session_id < 'local/day4' AS label FROM units")
    lake.fit("logreg", c=0.01, permutations=9)
    card = lake.sql("FROM model_cards WHERE label IS NULL").set_index("metric")
    # 96 independent units would give an interval about 0.18 wide, and every permutation a loss.
    assert card["high"]["balanced_accuracy"] - card["low"]["balanced_accuracy"] > 0.4
    assert card["value"]["p_value"] > 0.1
    assert "9 permutations of the labels among subjects, refitting" in card["meaning"]["p_value"]


def test_one_held_out_animal_gives_no_interval(lake):
    lake.add([planted_session(seed) for seed in range(3)])
    label_with_truth(lake)
    assert "too few for an interval" in str(lake.fit("logreg", splits=1))
    assert value(lake, "SELECT count(low) + count(high) FROM model_cards") == 0


def test_a_cluster_gives_the_same_fit(lake, cluster):
    lake.add([planted_session(seed) for seed in range(3)])
    label_with_truth(lake)
    lake.fit("logreg", name="here")
    with on_cluster(cluster):
        lake.fit("logreg", name="there")
    assert value(lake, "SELECT count(*) FROM predictions") == 48
    assert (
        value(lake, "SELECT count(DISTINCT (unit_id, round(probability, 9))) FROM predictions")
        == 24
    )
