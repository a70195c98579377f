"""Other people's SQL. Every file and server that is named here is the test's own."""

import csv
import io
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import spikelake
from spikelake.catalog.views import literal
from spikelake.web.queries import Limits
from tests.support import value
from tests.web.running import NASTY, ask, serving

ENDLESS = "SELECT count(*) FROM range(1000000000000000) WHERE hash(range) = 1"
SECRET = "not-for-visitors"
# {own} is a file of the lake that the query may read, {secret} is outside it, and {new} is absent.
REFUSED = [
    "WITH w AS (COPY (SELECT 1) TO {own} (USE_TMP_FILE false)) FROM w",
    "WITH w AS (COPY (SELECT 1) TO {own} (USE_TMP_FILE false)) FROM w, units",
    "FROM units, (WITH w AS (COPY (SELECT 1) TO {own} (USE_TMP_FILE false)) FROM w)",
    "SELECT (WITH w AS (COPY units TO {own} (USE_TMP_FILE false)) FROM w)",
    "DESCRIBE WITH w AS (COPY units TO {own} (USE_TMP_FILE false)) FROM w",
    "SUMMARIZE WITH w AS (COPY units TO {own} (USE_TMP_FILE false)) FROM w",
    "FROM units, query('WITH w AS (COPY units TO ' || $$'$$ || {own} || $$') FROM w$$)",
    "SELECT 1; COPY units TO {own} (USE_TMP_FILE false)",
    "SELECT 1\0; COPY units TO {own} (USE_TMP_FILE false)",
    "EXPLAIN ANALYZE COPY units TO {own} (USE_TMP_FILE false)",
    "WITH w AS (DELETE FROM units RETURNING *) FROM w",
    "COPY units TO {new}",
    "EXPORT DATABASE {new}",
    "ATTACH {new} AS other",
    "CREATE TABLE copied AS FROM units",
    "DROP VIEW units",
    "SET enable_external_access = true",
    "RESET memory_limit",
    "PRAGMA enable_profiling",
    "CALL enable_logging(storage = 'file', storage_path = {new})",
    "FROM enable_logging(storage = 'file', storage_path = {new})",
    "LOAD {new}",
    "FROM {secret}",
    "DESCRIBE {secret}",
    "FROM read_csv({secret})",
    "FROM units, read_text({secret})",
    "FROM range((SELECT count(*) FROM read_blob({secret})))",
    "FROM units, read_blob({own})",
    "FROM glob({secret})",
    "FROM query_table({secret})",
    "SELECT json_serialize_plan('FROM ' || $$'$$ || {secret} || $$'$$)",
    "SELECT current_setting('allowed_paths')",
    "FROM duckdb_settings()",
    "FROM pg_settings",
    "FROM (WITH pg_settings AS (SELECT 1) SELECT 1), (SELECT name, setting FROM pg_settings)",
    "",
]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def workers():
    children = psutil.Process().children()
    return {c for c in children if c.status() != "zombie" and "spikelake.web.worker" in c.cmdline()}


def test_a_query_gives_rows_as_objects(site, shown_lake):
    answer = ask(site, "SELECT count(*) AS n, 'nan'::DOUBLE AS x, [1, 2] AS y FROM units; -- all")
    assert answer.json() == {
        "version": shown_lake.version,
        "columns": ["n", "x", "y"],
        "rows": [{"n": value(shown_lake, "SELECT count(*) FROM units"), "x": None, "y": [1, 2]}],
    }
    plain = site.post("/api/sql", content='{"sql": "SELECT count(*) AS n FROM sessions", "at": 1}')
    assert plain.json()["rows"] == [{"n": 4}]


@pytest.mark.parametrize(
    "query",
    [
        "WITH RECURSIVE a(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM a WHERE x < 3) FROM a",
        "SELECT unit_id, rank() OVER (ORDER BY n_spikes) AS r FROM main.Units QUALIFY r < 3",
        "SELECT label FROM cell_types UNION SELECT * FROM (VALUES ('x')) ORDER BY ALL",
        "PIVOT cell_types ON label IN ('E', 'PV') USING count(*) GROUP BY scheme",
        "SELECT unit_id, list_sum(autocorrelogram) FROM autocorrelogram",
        "SELECT DISTINCT key FROM units, json_each(extra), unnest([1]), range(2)",
        "SELECT list_transform([1], lambda x: x + 1), CASE WHEN 1 IN (1) THEN now()::DATE END",
        "DESCRIBE units",
        "SUMMARIZE spike_stats",
        "SHOW TABLES",
        "FROM information_schema.columns",
        "FROM runs",
    ],
)
def test_ordinary_queries_pass(site, query):
    assert ask(site, query).json().get("rows"), ask(site, query).text


def test_no_statement_writes_reads_outside_or_changes_a_setting(shown_lake, tmp_path):
    lake = spikelake.open(shutil.copytree(shown_lake.path, tmp_path / "lake"))
    (tmp_path / "secret.csv").write_text(f"word\n{SECRET}\n")
    files = {
        "own": value(lake, "SELECT max(path) FROM files WHERE name = 'units'"),
        "secret": tmp_path / "secret.csv",
        "new": tmp_path / "new",
    }
    statements = [text.format(**{k: literal(str(v)) for k, v in files.items()}) for text in REFUSED]
    before = contents(tmp_path)
    with serving(lake) as client:
        for statement in statements:
            answer = ask(client, statement)
            assert (answer.status_code, SECRET in answer.text) == (400, False), statement
            assert "ended its process" not in answer.text, statement
        assert client.get("/sql.csv", params={"sql": statements[1]}).status_code == 400
        assert "read-only" in client.get("/sql", params={"sql": statements[1]}).text
        assert ask(client, "FROM units").status_code == 200
    assert contents(tmp_path) == before

    # The statement is a real danger: a locked connection alone lets it through.
    database = lake.database()
    database.lock_down(statements[1])
    database.rows(statements[0])
    assert Path(files["own"]).read_bytes() != before[Path(files["own"])]


def test_a_runaway_query_is_killed_while_others_are_served(shown_lake):
    others = workers()
    with serving(shown_lake, limits=Limits(seconds=600)) as client, ThreadPoolExecutor() as pool:
        runaway = pool.submit(ask, client, ENDLESS)
        while not (started := workers() - others):
            assert client.get("/health").status_code == 200
        assert ask(client, "SELECT 1 AS one").json()["rows"] == [{"one": 1}]
        assert client.get("/units").status_code == 200
        assert not runaway.done()
        started.pop().kill()
        assert "ended its process" in runaway.result().text

    with serving(shown_lake, limits=Limits(seconds=0.3)) as client:
        assert "limit of 0.3 s" in ask(client, ENDLESS).json()["error"]
        assert workers() == others


def test_memory_and_rows_are_limited(shown_lake):
    with serving(shown_lake, limits=Limits(seconds=600, rows=3, memory_mb=300)) as client:
        for greedy in (
            "SELECT list(range) FROM range(300000000)",
            f"{ENDLESS} OR range::VARCHAR = repeat('x', 400000000)",  # Not counted by DuckDB.
        ):
            assert "300 MB" in ask(client, greedy).json()["error"]
        assert "limit of 3 rows" in ask(client, "FROM range(1000000000000)").json()["error"]
        assert len(ask(client, "FROM range(3)").json()["rows"]) == 3
        assert "The first 3 rows" in client.get("/sql?sql=FROM+range(4)").text
        assert "limit of 3 rows" in ask(client, "FROM range(4)", format="csv").json()["error"]


def test_a_download_holds_no_formula(site):
    for answer in (
        ask(site, 'SELECT label, -1.5 AS "=x" FROM labels', format="csv"),
        site.get("/units.csv", params={"label": NASTY}),
    ):
        cells = {cell for row in csv.reader(io.StringIO(answer.text)) for cell in row}
        assert f"'{NASTY}" in cells
        assert not [cell for cell in cells if cell.startswith("=")]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"sql": "SELEC 1"}, "syntax error"),
        ({"sql": "FROM unit"}, "Did you mean 'units'?"),
        ({"sql": "SELECT firing_rate FROM units"}, "JOIN spike_stats USING (unit_id)"),
        ({"sql": "FROM units WHERE dataset = 'sim'"}, "JOIN sessions USING (session_id)"),
        ({"sql": "FROM units WHERE area = VISp"}, "single quotes: 'VISp'"),
        ({"sql": "SELECT nothing FROM units"}, "nothing"),
        ({"sql": "SELECT 1", "at": 999}, "no version 999"),
        ({"query": "SELECT 1"}, "sql: Field required"),
    ],
)
def test_a_mistake_is_explained(site, body, cause):
    answer = site.post("/api/sql", json=body)
    assert answer.status_code == 400
    assert cause in answer.json()["error"]
