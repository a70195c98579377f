"""A report: one HTML file that needs nothing else, and says which version it describes."""

from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path

from spikelake.errors import InputError
from spikelake.lake import Lake, PathLike
from spikelake.report import Report, progress
from spikelake.sources.exports.files import staged
from spikelake.web.edition import Edition
from spikelake.web.pages import model as model_page
from spikelake.web.pages import overview
from spikelake.web.rendering import render


def write_report(lake: Lake, model: str | None = None, output: PathLike = "report.html") -> Report:
    """Describe one fitted model, or else the lake and all of its models."""
    edition, output = Edition(lake.database()), Path(output)
    if output.is_file() and not _is_report(output):
        raise InputError(f"{output} is there, and is not a report. Name another with --output.")
    names = [model] if model else sorted(fit.slot.name for fit in edition.snapshot.find("fit"))
    with staged(output, overwrite=True) as path:
        sections = []
        with progress("Drawing models", len(names)) as advance:
            for name in names:
                page = model_page.page(edition, name)
                drawn = {key: model_page.picture(edition, name, key) for key in page["figures"]}
                sections.append({**page, "pictures": drawn})
                advance()
        html = render(
            "report",
            standalone=True,
            version=edition.version,
            written=datetime.now(UTC),
            style=files("spikelake.web").joinpath("static/site.css").read_text(encoding="utf-8"),
            lake=None if model else overview.page(edition),
            sections=sections,
        )
        path.write_text(html, encoding="utf-8")
    return Report([f"wrote a report on version {edition.version} to {output}"])


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b'<meta name="generator" content="spikelake">' in file.read(1000)
