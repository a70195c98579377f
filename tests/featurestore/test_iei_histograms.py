import numpy as np
import pytest

from spikelake import Session, SpikelakeError


def histograms(lake, session, **settings):
    name = lake.add(session)
    lake.compute("iei_histograms", **settings)
    return lake.array("iei_histograms", name)


@pytest.mark.parametrize(
    ("answer", "settings"),
    [("hist_log128", {}), ("hist_linear90", {"bins": 90, "scale": "linear"})],
)
def test_histograms_equal_the_authors(lake, shared, answer, settings):
    key = np.load(shared / "keys/lolcat_forward.npz")
    session = Session("s", key["spike_s"], offsets=key["offsets"], observed=[(0, 3)])
    np.testing.assert_array_equal(histograms(lake, session, **settings)[:, 0], key[answer])


def test_only_intervals_inside_an_observed_snippet_count(lake):
    train = [0.5, 0.5, 1.5, 2.9, 3.0, 3.0001, 6.5, 6.6, 10.5, 11.0]
    observed = [[(0, 7), (10, 13)], [(0, 4)]]
    found = histograms(lake, Session("s", [train, train], observed=observed))
    assert found["start_time"].values.tolist() == [0, 3, 10]
    np.testing.assert_array_equal(found.sum("bin", skipna=False), [[2, 1, 1], [2, np.nan, np.nan]])
    assert found[0, 1, 0] == 1  # 0.1 ms is below the first edge, and goes in the first bin.


def test_a_session_too_short_for_a_snippet_is_skipped_once(lake):
    with pytest.raises(SpikelakeError, match="no 3 s of unbroken observed time"):
        histograms(lake, Session("s", [[0.1, 0.2]]))
    assert lake.sql("FROM skipped_features")["feature"].tolist() == ["iei_histograms"]
    assert lake.compute("iei_histograms").results == ["iei_histograms: 1 session up to date"]
