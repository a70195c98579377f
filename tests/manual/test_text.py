"""What can be checked by reading the manual: its links, and the pages that come from the code."""

import re
import runpy
from itertools import pairwise
from urllib.parse import urlsplit

import pytest

from spikelake.models.jobs import find_job
from tests.manual.runner import PAGES, tokens
from tests.support import ROOT

LINKS = ("link_open", "image")


def anchors(page):
    """Return the name that GitHub gives each heading."""
    titles = [own.content for above, own in pairwise(tokens(page)) if above.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    """Return the file and the anchor of each relative link."""
    parts = [part for token in tokens(page) for part in token.children or ()]
    addresses = [urlsplit(p.attrs.get("href") or p.attrs["src"]) for p in parts if p.type in LINKS]
    folder = (ROOT / page).parent
    return [
        ((folder / address.path if address.path else ROOT / page).resolve(), address.fragment)
        for address in addresses
        if not address.scheme
    ]


@pytest.mark.parametrize("page", PAGES)
def test_links_and_their_anchors_resolve(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{target.name} has no #{anchor}"


def test_the_readme_leads_to_every_page():
    reached = {target for target, _ in links("README.md")}
    assert [p for p in PAGES if p.startswith("docs/") and (ROOT / p).resolve() not in reached] == []


def test_pages_that_other_files_name_exist():
    folders = ("spikelake", "deploy", "examples", "benchmarks")
    files = [path for folder in folders for path in (ROOT / folder).rglob("*") if path.is_file()]
    texts = b"".join(path.read_bytes() for path in files if "__pycache__" not in path.parts)
    named = {name.decode() for name in re.findall(rb"docs/[\w/-]+\.md", texts)}
    assert named
    assert named <= set(PAGES)


def test_the_generated_pages_are_current():
    for name, write in runpy.run_path(ROOT / "docs/reference.py")["PAGES"].items():
        page = ROOT / "docs/reference" / name
        assert page.read_text(encoding="utf-8") == write(), "run `make docs`"


@pytest.mark.parametrize(
    ("heading", "models"),
    [
        ("Manifold", ["manifold"]),
        ("PCA", ["pca"]),
        ("Encoding models", ["sta", "ln", "glm", "nim"]),
    ],
)
def test_the_reference_lists_just_the_settings_that_a_model_has(heading, models):
    page = (ROOT / "docs/reference/settings.md").read_text(encoding="utf-8")
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    tables = "".join(re.findall(r"\| Default \|.*?\n\n", section, re.DOTALL))
    listed = re.findall(r"`(\w+)`", "".join(re.findall(r"^\|[^|]*", tables, re.MULTILINE)))
    assert set(listed) == {name for own in models for name in find_job(own).parameters.model_fields}
