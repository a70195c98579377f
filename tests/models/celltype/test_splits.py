import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spikelake import SpikelakeError
from spikelake.models.celltype.scoring.splits import choose_grouping, make_splits


def units(subjects, sessions, cells=None):
    return pd.DataFrame(
        {
            "unit_id": [f"u{n}" for n in range(12)],
            "label": list("ab" * 6),
            "dataset": "d",
            "subject_id": subjects and list(subjects),
            "session_id": list(sessions),
            "cell_id": cells,
        }
    )


@pytest.mark.parametrize(
    ("subjects", "sessions", "level"),
    [
        ("111122223333", "112233445566", "subject"),
        ("111111222222", "112233445566", "session"),
        (None, "112233445566", "session"),
        ("111111222222", "111111222222", "unit"),
    ],
)
def test_the_coarsest_level_with_three_groups_a_class_is_chosen(subjects, sessions, level):
    assert choose_grouping(units(subjects, sessions)).level == level


def test_recordings_of_one_cell_stay_together():
    table = units("1" * 12, "1" * 12, ["c", None, "c", *[None] * 9])
    groups = choose_grouping(table).groups
    assert groups[0] == groups[2]
    assert len(set(groups)) == 11


def test_a_level_that_was_asked_for_is_never_swapped():
    with pytest.raises(SpikelakeError, match="Cannot split by subject: a has 1 subject"):
        choose_grouping(units("1" * 12, "112233445566"), "subject")


def test_twenty_splits_are_four_different_rounds_of_60_20_20():
    labels = np.repeat(["a", "b"], [80, 20])
    splits = make_splits(labels, np.arange(100), 20, 0)
    assert len({tuple(split.test) for split in splits}) == 20
    for split in splits:
        parts = (split.train, split.validation, split.test)
        assert [(len(part), sum(labels[part] == "b")) for part in parts] == [
            (60, 12),
            (20, 4),
            (20, 4),
        ]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(st.integers(0, 7), min_size=3, unique=True), min_size=2, max_size=4))
def test_no_group_is_on_two_sides_and_training_has_every_class(groups_by_class):
    labels = np.repeat(range(len(groups_by_class)), list(map(len, groups_by_class)))
    groups = pd.factorize(np.concatenate(groups_by_class))[0]
    splits = make_splits(labels, groups, None, 0)
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(len(labels)))
    for split in splits:
        parts = [set(groups[part]) for part in (split.train, split.validation, split.test)]
        assert sum(map(len, parts)) == len(set(groups))
        assert len(split.test)
        assert set(labels[split.train]) == set(labels)
