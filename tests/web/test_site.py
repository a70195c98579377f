import html
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE

import httpx
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import spikelake
from spikelake import Session
from spikelake.catalog.log import Catalog
from spikelake.display import lake_html, session_html
from spikelake.errors import InputError
from spikelake.web.access import Access
from spikelake.web.edition import Edition
from spikelake.web.pages import overview, units
from spikelake.web.pages.unit_figures import panels
from spikelake.web.report import write_report
from spikelake.web.server import Server
from tests.support import COMMAND, planted_session, rows, value, visual_session
from tests.web.running import NASTY, ask, serving

TOKEN = "a-token-for-this-test"


def unit_links(text):
    return [html.unescape(name) for name in re.findall(r'href="/unit\?id=[^"]*">([^<]+)<', text)]


def assert_shown_with_figures(client, path, **given):
    page = client.get(path, params=given)
    assert page.status_code == 200, page.text
    figures = re.findall(r'<img src="(/\w+\.png[^"]*)"', page.text)
    assert figures
    for address in figures:
        assert client.get(html.unescape(address)).content.startswith(b"\x89PNG"), address
    return page.text


def test_an_empty_lake_says_what_to_do_and_a_commit_shows_on_the_next_load(lake):
    Catalog(lake.path).create()
    with serving(lake) as client:
        assert "spikelake ingest" in client.get("/").text
        for path in ("/units", "/units.csv", "/models", "/sql"):
            assert client.get(path).status_code == 200
        assert ask(client, "FROM units").json()["rows"] == []

        spikelake.open(lake.path).add(planted_session(0), dataset="fresh")
        assert "dataset=fresh" in client.get("/").text
        assert len(unit_links(client.get("/units").text)) == 8
        assert len(ask(client, "FROM units").json()["rows"]) == 8
        assert client.get("/health").json() == {"status": "ok", "version": 1}
        assert "no known label" in client.get("/unit?id=fresh/day0/0").text

        spikelake.open(lake.path).label("kind", sql="SELECT unit_id, 'odd' AS label FROM units")
        assert "no known label" not in client.get("/unit?id=fresh/day0/0").text

        lake.tag("paper")
        lake.add(planted_session(1), dataset="fresh")
        assert len(ask(client, "FROM units", at="paper").json()["rows"]) == 8
        assert "paper (version 2)" in client.get("/sql").text


def test_pages_of_units_hold_each_once_and_the_selection_opens_as_sql(site, shown_lake):
    sort = {"sort": "n_spikes", "order": "desc"}
    pages = [unit_links(site.get("/units", params={**sort, "page": n}).text) for n in (1, 2)]
    expected = "SELECT unit_id FROM units ORDER BY n_spikes DESC, unit_id"
    assert [(name,) for page in pages for name in page] == rows(shown_lake, expected)

    page = site.get(
        "/units", params={"dataset": "sim", "min_rate": 10, "max_rate": "", **sort}
    ).text
    wanted = "SELECT count(*) FROM spike_stats WHERE unit_id LIKE 'sim/%' AND firing_rate >= 10"
    assert 0 < len(unit_links(page)) == value(shown_lake, wanted) < 32
    [address] = re.findall(r'href="([^"]+)">Open as SQL', page)
    assert unit_links(site.get(html.unescape(address)).text) == unit_links(page)


@pytest.mark.parametrize(
    "given",
    [
        {"sort": "label", "order": "desc", "page": 2},
        {"sort": "cv2", "page": 99},
        {"label": "PV", "sort": "firing_rate"},
        {"evidence": "prediction", "max_rate": 10},
        {"search": "DAY1/", "sort": "probability"},
        {"dataset": "sim", "label": "E", "min_rate": 1, "order": "desc"},
    ],
    ids=str,
)
def test_a_page_of_units_has_the_rows_and_the_count_of_the_plain_join(shown_lake, given):
    edition, selection = Edition(shown_lake.database()), units.Selection(**given)
    page, whole = units.page(edition, selection), edition.read(units.bare_query(edition, selection))
    expected = whole.records[(page["page"] - 1) * units.PAGE_ROWS :][: units.PAGE_ROWS]
    shown, wanted = (
        [[row[n] for n in units.HEADINGS] for row in r] for r in (page["units"], expected)
    )
    assert shown == wanted != []
    assert (page["total"], page["page"]) == (len(whole.rows), min(selection.page, 2))


def test_the_overview_counts_known_and_predicted_cell_types(shown_lake):
    [census] = overview.page(Edition(shown_lake.database()))["censuses"]
    counts = np.sum([counts for *_, counts in census["places"]], axis=0).tolist()
    query = "SELECT label, [count(*), count_if(evidence = 'prediction')] FROM cell_types GROUP BY 1 ORDER BY 1"
    assert list(zip(census["labels"], counts, strict=True)) == rows(shown_lake, query)
    scores = "SELECT DISTINCT model, balanced_accuracy, chance FROM {} WHERE model = 'logreg'"
    assert rows(shown_lake, scores.format("cell_types")) == rows(
        shown_lake, scores.format("models")
    )


def test_every_example_query_runs(site):
    examples = re.findall(r'<li><a href="(/sql[^"]+)"', site.get("/sql").text)
    assert len(examples) == 5
    for address in examples:
        assert "Download CSV" in site.get(html.unescape(address)).text


def nearest(points, unit_id):
    distances = np.linalg.norm(points - points.loc[unit_id], axis=1)
    return points.index[np.argsort(distances)][1:9].tolist()


def test_a_unit_that_lolcat_saw_has_its_snippets_and_neighbours_by_embedding(site, shown_lake):
    vectors = shown_lake.sql("FROM unit_embeddings").set_index("unit_id")["embedding"]
    page = assert_shown_with_figures(site, "/unit", id="sim/day3/1")
    assert unit_links(page) == nearest(vectors.apply(pd.Series), "sim/day3/1")
    assert "Snippets that lolcat attended to" in page


def test_a_classifier_shows_its_card_and_calibration(site, shown_lake):
    page = assert_shown_with_figures(site, "/model", name="logreg")
    low = "SELECT low FROM model_cards WHERE model = 'logreg' AND metric = 'balanced_accuracy'"
    assert f"{value(shown_lake, low):.3f} to " in page
    assert "figure=calibration" in page


def test_similar_units_are_the_nearest_of_their_modality_by_statistics(site, shown_lake):
    stats = shown_lake.features(["firing_rate", "isi_median", "cv", "cv2", "lv"]).dropna()
    stats[["firing_rate", "isi_median"]] = np.log(stats[["firing_rate", "isi_median"]])
    scores = ((stats - stats.mean()) / stats.std()).filter(regex="^(visual|odd)/", axis=0)
    found = unit_links(site.get("/unit?id=visual/visual/0").text)
    assert found == nearest(scores, "visual/visual/0")


def test_a_units_figures_show_the_values_of_its_stored_features(shown_lake):
    def drawn(name):
        found[name].draw(ax=(ax := Figure().subplots()))
        return ax

    # This unit is not its session's first, and has a gap of its own in its observed time.
    found, _ = panels(Edition(shown_lake.database()), "visual/visual/1", "", "")
    stored = shown_lake.array("autocorrelogram", "visual/visual")[1]
    np.testing.assert_allclose(drawn("autocorrelogram").patches[0].get_data()[0][100:], stored)
    tuning = drawn("tuning")
    best = tuning.get_xticklabels()[tuning.lines[0].get_ydata().argmax()].get_text()
    preferred = "SELECT pref_direction FROM tuning WHERE unit_id = 'visual/visual/1'"
    assert float(best) == value(shown_lake, preferred) == 90


def test_silent_unobserved_calcium_and_binned_units_have_pages(lake):
    trials = {"start_time": [0.0, 4.0, 8.0, 12.0], "side": ["l", "r", "l", "r"]}
    frames = np.arange(0, 600, 7) / 30
    sessions = [
        Session("quiet", [[], []], trials=trials, observed=[[(0, 20)], []]),
        Session("imaged", [frames], modality="calcium", frame_rate=30),
        Session.from_counts("binned", np.ones((1, 40), int), 0.5, trials=trials),
    ]
    lake.add(sessions, dataset="x")
    with serving(lake) as client:
        for (unit_id,) in rows(lake, "SELECT unit_id FROM units"):
            assert_shown_with_figures(client, "/unit", id=unit_id)


def test_population_and_encoding_models_have_pages(lake):
    lake.add(visual_session(3), dataset="x")
    lake.fit("pca", bin_size=0.1)
    lake.fit("sta", stimulus="natural_scenes", where="unit_index = 1")
    with serving(lake) as client:
        assert "figure=filters" in assert_shown_with_figures(client, "/model", name="sta")
        assert "trajectory" in assert_shown_with_figures(client, "/model", name="pca")


def test_twenty_users_at_once_get_no_errors(shown_lake):
    def visit(user):
        unit = f"id=sim/day{user % 4}/{user % 8}"
        paths = ["/", "/units?sort=cv2", f"/unit?{unit}", f"/unit.png?{unit}&figure=psd"]
        paths += ["/model?name=logreg", "/sql?sql=FROM+units", "/units.csv"]
        statuses = {client.get(paths[(user + n) % 7]).status_code for n in range(7)}
        return statuses, ask(client, f"SELECT {user} AS me").json()["rows"]

    with serving(shown_lake) as client, ThreadPoolExecutor(20) as users:
        assert list(users.map(visit, range(20))) == [({200}, [{"me": n}]) for n in range(20)]


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/unit?id=sim/day0/99", 404, "There is no unit"),
        ("/unit?id=visual/visual/0&stimulus=gabor", 404, "gabors"),
        ("/model?name=logrge", 404, "Did you mean"),
        ("/model?name=manifold&x=1;", 400, "x: "),
        ("/units?sort=1;DROP", 404, "column to sort by"),
        ("/units?min_rate=nan", 400, "min_rate"),
        ("/docs", 404, "Not Found"),
    ],
)
def test_a_bad_address_is_explained(site, path, status, cause):
    answer = site.get(path)
    assert (answer.status_code, cause in answer.text) == (status, True)


def test_other_host_names_and_other_sites_pages_are_refused(site):
    port = site.base_url.port
    for host, status in {f"localhost:{port}": 200, "lab.example": 400, "x@localhost": 400}.items():
        assert site.get("/health", headers={"Host": host}).status_code == status
    embedded = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}
    assert site.get("/sql?sql=SELECT+1", headers=embedded).status_code == 403
    assert site.get("/sql", headers=embedded | {"Sec-Fetch-Dest": "document"}).status_code == 200


def test_any_other_address_needs_a_token(shown_lake):
    for options in ({"host": "0.0.0.0"}, {"host": ""}, {"names": ["lab.example"]}):
        with pytest.raises(InputError, match="needs a token"):
            Access(**options)
    with pytest.raises(InputError, match="16 or more"):
        Access(token="short")

    with serving(shown_lake, token=TOKEN, allow_hosts=["lab.example"]) as client:
        for path in ("/", "/units.csv", "/sql?sql=FROM+units", "/?token=wrong"):
            assert client.get(path).status_code == 401
        assert ask(client, "SELECT 1").status_code == 401
        assert client.get("/health").status_code == 200
        bearer = {"Authorization": f"Bearer {TOKEN}"}
        assert client.get("/units", headers={**bearer, "Host": "lab.example"}).status_code == 200
        assert client.get("/units", headers={**bearer, "Host": "else.example"}).status_code == 400
        entered = client.get(f"/units?token={TOKEN}&area=VISp", follow_redirects=True)
        assert (entered.status_code, entered.url.query) == (200, b"area=VISp")
        assert client.get("/sql").status_code == 200  # By the cookie.


def test_the_command_serves_on_loopback_until_it_is_stopped(shown_lake):
    arguments = [*COMMAND, "serve", "--port", "0", "--max-rows", "2", "--lake", shown_lake.path]
    with subprocess.Popen(arguments, stdout=PIPE, stderr=PIPE, text=True) as server:
        try:
            [url] = re.findall(r"http://127\.0\.0\.1:\d+", server.stdout.readline())
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                assert "limit of 2 rows" in ask(client, "FROM units").text
        finally:
            server.send_signal(signal.SIGTERM if sys.platform == "win32" else signal.SIGINT)
        assert server.stderr.read().strip() == "Interrupted. The lake keeps what was finished."


def test_a_taken_port_is_explained(site, shown_lake):
    with pytest.raises(InputError, match="Try --port 0"):
        Server(shown_lake, port=site.base_url.port)


def test_a_notebook_shows_a_lake_and_a_session_with_their_text_as_text(shown_lake, lake):
    assert "<td>sim</td><td>simulation</td><td>4</td><td>4</td><td>32</td>" in lake_html(shown_lake)
    assert "There is no lake" in lake_html(lake)
    odd = value(shown_lake, "SELECT session_id FROM sessions WHERE dataset = 'odd'")
    shown = session_html(shown_lake.session(odd))
    assert html.escape(NASTY) in shown
    assert "<img" not in shown


def test_a_report_on_the_whole_lake_describes_the_version_that_is_asked_for(shown_lake, tmp_path):
    version = value(shown_lake, "SELECT max(version) FROM runs WHERE step = 'logreg'")
    write_report(spikelake.open(shown_lake.path, at=version), output=tmp_path / "then.html")
    text = (tmp_path / "then.html").read_text(encoding="utf-8")
    assert "Cell types by area and layer" in text
    assert text.count("<h2>Methods</h2>") == 1  # The other models came later.


def test_a_report_replaces_only_an_earlier_report(lake, tmp_path):
    Catalog(lake.path).create()
    (tmp_path / "thesis.html").write_text("mine")
    with pytest.raises(InputError, match="is not a report"):
        lake.report(output=tmp_path / "thesis.html")
    assert (tmp_path / "thesis.html").read_text() == "mine"
    lake.report(output=tmp_path / "report.html")
    lake.tag("later")
    lake.report(output=tmp_path / "report.html")
    assert "Version 1 of" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_each_count_of_the_overview_links_to_just_those_units(lake):
    units = {"area": ["CA1", None, None], "layer": ["1", "1", None]}
    lake.add(Session("s", [[1.0], [2.0], [3.0]], units=units))
    lake.label("kind", sql="SELECT unit_id, 'odd' AS label FROM units")
    with serving(lake) as client:
        links = re.findall(r'href="(/units\?scheme[^"]+)">1<', client.get("/").text)
        found = [unit_links(client.get(html.unescape(link)).text) for link in links]
    assert found == [["local/s/0"], ["local/s/1"], ["local/s/2"]]


def test_a_lake_on_s3_is_served_and_guarded_alike(s3_lake):
    lake = spikelake.open(s3_lake)
    lake.add(planted_session(0), dataset="far")
    with serving(lake) as client:
        assert len(unit_links(client.get("/units").text)) == 8
        assert client.get("/unit.png?id=far/day0/1&figure=psd").status_code == 200
        assert len(ask(client, "FROM units").json()["rows"]) == 8
        assert ask(client, "DROP VIEW units").status_code == 400
