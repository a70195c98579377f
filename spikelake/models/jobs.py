"""The families of models, and what each offers to commands and pipelines."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

from spikelake.catalog.log import Catalog
from spikelake.catalog.snapshot import Output, Slot, Snapshot
from spikelake.catalog.sql import Database
from spikelake.errors import InputError, NotFoundError
from spikelake.report import Report
from spikelake.steps.step import Step

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FAMILIES = {
    **dict.fromkeys(["logreg", "mlp", "lolcat", "celltype"], "celltype"),
    "manifold": "manifold",
    "pca": "population",
    **dict.fromkeys(["sta", "ln", "glm", "nim"], "encoding"),
}


class Job(Protocol):
    """The functions in a family's `job.py`.

    A fit is the output in `Slot("fit", name)`, with its step's lineage in `info`. Results for
    one session are outputs that need both the fit and that session, so they retire with either.
    """

    def step(self, model: str, settings: Mapping[str, Any]) -> Step:
        """Validate settings and fill in the defaults."""

    def fit(
        self, catalog: Catalog, step: Step, *, name: str, labels: str | None, where: str | None
    ) -> Report:
        """Do what is stale, and publish it under `name`."""

    def predict(self, catalog: Catalog, name: str, *, where: str | None) -> Report:
        """Apply a fit to more units."""

    def describe(self, database: Database, snapshot: Snapshot, fit: Output) -> tuple[bool, str]:
        """Say whether a fit is stale, with a line for `status`. Loads no torch, Dask or numba."""

    def figures(self, catalog: Catalog, name: str) -> Iterator[tuple[str, "Figure"]]:
        """Draw a fit's results, giving each figure a name that is safe for a file."""


def find_job(model: str) -> Job:
    if model not in FAMILIES:
        raise NotFoundError("model", model, FAMILIES)
    return cast(Job, import_module(f"spikelake.models.{FAMILIES[model]}.job"))


def job_of(snapshot: Snapshot, name: str) -> Job:
    return find_job(snapshot.fit(name).info["step"])


def fit_model(
    catalog: Catalog,
    model: str,
    settings: Mapping[str, Any],
    *,
    name: str | None,
    labels: str | None,
    where: str | None,
) -> Report:
    """Fit any model. A name stays with its family, whose tables and serving it may hold."""
    job, name = find_job(model), name or model
    taken = catalog.snapshot().get(Slot("fit", name))
    if taken and FAMILIES[taken.info["step"]] != FAMILIES[model]:
        raise InputError(f"{name!r} names a {taken.info['step']} model. Choose another with --as.")
    return job.fit(catalog, job.step(model, settings), name=name, labels=labels, where=where)


def save_figures(catalog: Catalog, name: str, folder: Path) -> str:
    """Write a fit's figures as PNG files, and say so."""
    from spikelake.plots.style import save_png

    folder.mkdir(parents=True, exist_ok=True)
    titles = []
    for title, figure in job_of(catalog.snapshot(), name).figures(catalog, name):
        save_png(figure, folder / f"{title}.png")
        titles.append(title)
    return f"{name}: drew {', '.join(titles) or 'nothing'} in {folder}"
