"""A manifold of real recordings."""

from tests.manual.runner import run_script
from tests.support import rows


def test_selectivity_and_rate_are_organised_in_macaque_v1(lake, shared, monkeypatch):
    monkeypatch.setenv("SPIKELAKE_LAKE", lake.path)
    run_script("examples/macaque.py")
    lake.fit("manifold", where="session_id LIKE '%moving%'", rank=8, starts=1)
    found = "SELECT name, p_value, p_within_sessions FROM manifold_smoothness ORDER BY name"
    assert rows(lake, found) == [("g_osi", 0.001, 0.001), ("mean_rate", 0.001, 0.001)]
    listed = (
        "SELECT unit_id FROM manifold_coordinates UNION ALL SELECT unit_id FROM manifold_excluded"
    )
    assert rows(lake, f"SELECT count(*), count(DISTINCT unit_id) FROM ({listed})") == [(577, 577)]
