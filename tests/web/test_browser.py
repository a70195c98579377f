"""The site and a report in headless Chromium."""

import csv
from urllib.parse import urlencode

import pytest

from spikelake.web.report import write_report
from tests.support import rows, value
from tests.web.running import NASTY


@pytest.fixture
def page(browser, site):
    """A tab that fails its test on any console error, dialog, or request for another site."""
    problems, home = [], str(site.base_url)
    with browser.new_context(base_url=home) as context:
        page = context.new_page()
        page.set_default_timeout(120_000)
        page.on("console", lambda m: m.type == "error" and problems.append(m.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        own = (f"{home}/", "data:", "file:")
        page.on("request", lambda r: r.url.startswith(own) or problems.append(r.url))
        yield page
    assert not problems


def follow(page, act):
    with page.expect_navigation():
        act()


def link(page, name):
    return page.get_by_role("link", name=name, exact=True).first


def pictures(page):
    """Return the description of each figure, all of which must have loaded."""
    found = page.eval_on_selector_all("figure img", "all => all.map(i => [i.alt, i.naturalWidth])")
    assert all(width for _, width in found)
    return [alt for alt, _ in found]


def downloaded(page):
    with page.expect_download() as download:
        link(page, "Download CSV").click()
    with download.value.path().open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_from_the_overview_to_a_unit_its_model_sql_and_a_download(page, shown_lake):
    page.goto("/")
    assert page.locator(".totals dd").first.inner_text() == str(
        value(shown_lake, "SELECT count(*) FROM units")
    )
    follow(page, link(page, "sim").click)
    page.get_by_label("Cell type").select_option("PV")
    follow(page, page.get_by_role("button", name="Filter").click)
    follow(page, link(page, "Rate (Hz)").click)
    expected = rows(
        shown_lake,
        """SELECT unit_id FROM cell_types JOIN spike_stats USING (unit_id)
           WHERE label = 'PV' ORDER BY firing_rate, unit_id""",
    )
    assert [(row["unit_id"],) for row in downloaded(page)] == expected

    follow(page, link(page, expected[0][0]).click)
    assert "simulated" in page.inner_text("h1")
    assert f"Autocorrelogram of {expected[0][0]}" in pictures(page)
    assert "on held-out subjects; chance is 0.25" in page.inner_text("main")

    follow(page, link(page, "logreg").click)
    score = value(shown_lake, "SELECT balanced_accuracy FROM models WHERE model = 'logreg'")
    assert f"{score:.3f}" in page.get_by_role("region", name="Scores").inner_text()
    assert any("Confusion" in alt for alt in pictures(page))

    follow(page, link(page, "SQL").click)
    page.get_by_label("Query").fill("SELECT count(*) AS n FROM sessions")
    page.get_by_label("Lake version").select_option("1")
    follow(page, lambda: page.get_by_label("Query").press("Control+Enter"))
    assert downloaded(page) == [{"n": "4"}]


def test_the_keyboard_alone_reaches_a_unit(page):
    def tab_to(selector):
        for _ in range(60):
            page.keyboard.press("Tab")
            if page.evaluate("s => document.activeElement.matches(s)", selector):
                return
        pytest.fail(f"Tab never reaches {selector}")

    page.goto("/")
    tab_to("nav a[href='/units']")
    follow(page, lambda: page.keyboard.press("Enter"))
    tab_to("[name=search]")
    page.keyboard.type("visual/3")
    follow(page, lambda: page.keyboard.press("Enter"))
    tab_to("tbody a")
    follow(page, lambda: page.keyboard.press("Enter"))
    titles = {alt.removesuffix(" of visual/visual/3") for alt in pictures(page)}
    assert titles > {"Raster", "PSTH", "Tuning", "Intervals", "Spectrum", "Waveform"}


def test_a_manifold_takes_any_colour_and_a_click_opens_the_unit_under_it(page, shown_lake):
    page.goto("/model?name=manifold")
    page.get_by_label("Colour by").select_option("extra.sharpness")
    follow(page, page.get_by_role("button", name="Draw").click)
    [(unit_id, sharpness)] = rows(
        shown_lake,
        """SELECT unit_id, (extra->>'sharpness')::DOUBLE FROM manifold_coordinates
           JOIN units USING (unit_id) ORDER BY dc1 DESC LIMIT 1""",
    )
    highest = min(page.locator(".map circle").all(), key=lambda c: float(c.get_attribute("cy")))
    assert highest.locator("../*").first.text_content() == f"{unit_id}: {sharpness:#.3g}"
    follow(page, highest.click)
    assert page.inner_text("h1").startswith(unit_id)


def test_users_text_stays_text_and_fits_a_phone(page, shown_lake):
    page.set_viewport_size({"width": 390, "height": 800})
    odd = value(shown_lake, "SELECT unit_id FROM units WHERE area LIKE '=%' AND n_spikes > 0")
    quoted = NASTY.replace('"', '""')
    for path, given in [
        ("/", {}),
        ("/units", {"label": NASTY}),
        ("/units", {"area": NASTY}),
        ("/unit", {"id": odd}),
        ("/unit", {"id": "sim/day0/3"}),
        ("/model", {"name": "logreg"}),
        ("/sql", {"sql": f'SELECT DISTINCT label AS "{quoted}" FROM labels -- </textarea>'}),
        ("/sql", {"sql": f'SELECT "{quoted}"'}),
    ]:
        page.goto(f"{path}?{urlencode(given)}")
        assert NASTY in page.inner_text("main"), path
        assert not page.locator("img[src=x]").count()
        assert page.evaluate("document.documentElement.scrollWidth") == 390, path
        pictures(page)


def test_a_report_is_one_file_with_figures_methods_and_the_version(page, shown_lake, tmp_path):
    write_report(shown_lake, "logreg", tmp_path / "report.html")
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]
    page.goto((tmp_path / "report.html").as_uri())
    text = page.inner_text("body")
    for part in (f"Version {shown_lake.version} of", "Schneider", "random_state=0", NASTY):
        assert part in text
    assert "24 units in 3 sessions of the data set sim (a simulation)" in text
    assert pictures(page)
    assert not page.locator("[href^='/'], [src^='/'], script, img[src=x]").count()
