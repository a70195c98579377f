"""What every model offers to commands and pipelines, and how one is found by its name."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from spikelake.catalog.log import Catalog
from spikelake.catalog.snapshot import Output, Slot, Snapshot
from spikelake.catalog.sql import Database
from spikelake.errors import InputError, NotFoundError, some
from spikelake.models import kinds
from spikelake.report import Report
from spikelake.steps.step import Parameters, Step, parse

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    """A model as a step. Raise `version` when the same inputs would give another fit.

    A fit is the output in `Slot("fit", name)`, with its step's lineage in `info`. Results for
    one session are outputs that need both the fit and that session, so they retire with either.
    The models of one `family` share their tables.
    """

    family: ClassVar[str]
    version: int
    parameters: type[Parameters] = Parameters

    def step(self, model: str, settings: Mapping[str, Any]) -> Step:
        """Validate settings and fill in the defaults."""
        parameters = parse(self.parameters, settings, model)
        return Step(model, self.version, parameters.model_dump(mode="json"))

    @abstractmethod
    def fit(
        self, catalog: Catalog, step: Step, *, name: str, labels: str | None, where: str | None
    ) -> Report:
        """Do what is stale, and publish it under `name`."""

    @abstractmethod
    def predict(self, catalog: Catalog, name: str, *, where: str | None) -> Report:
        """Apply a fit to more units."""

    @abstractmethod
    def describe(self, database: Database, fit: Output) -> tuple[bool, str]:
        """Say whether a fit is stale, with a line for `status`. Loads no torch, Dask or numba."""

    def figures(self, database: Database, name: str) -> Iterator[tuple[str, "Figure"]]:
        """Draw a fit's results, giving each figure a name that is safe for a file."""
        return iter(())


def model_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(kinds.__path__)]


def find_job(model: str) -> Job:
    if model not in model_names():
        raise NotFoundError("model", model, model_names())
    return import_module(f"{kinds.__name__}.{model}").JOB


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
    before = catalog.snapshot()
    taken = before.get(Slot("fit", name))
    if taken and find_job(taken.info["step"]).family != job.family:
        raise InputError(f"{name!r} names a {taken.info['step']} model. Choose another with --as.")
    report = job.fit(catalog, job.step(model, settings), name=name, labels=labels, where=where)
    if taken and (lost := _lost_choices(taken, catalog.snapshot().fit(name))):
        report.notes.append(
            f"{name} replaces a fit with {some(lost)}. Version {before.version} still has that one; "
            "--as keeps both."
        )
    return report


def _lost_choices(old: Output, new: Output) -> list[str]:
    was, now = (
        {
            "model": info["step"],
            "labels": info.get("scheme"),
            "where": info["where"],
            **info["parameters"],
        }
        for info in (old.info, new.info)
    )
    return [f"{key}={was[key]!r}" for key in was if key in now and was[key] != now[key]]


def save_figures(catalog: Catalog, name: str, folder: Path) -> str:
    """Write a fit's figures as PNG files that begin with its name, and say so."""
    from spikelake.plots.style import save_png, style

    folder.mkdir(parents=True, exist_ok=True)
    database, titles = Database(catalog.storage, catalog.snapshot()), []
    with style():
        for title, figure in job_of(database.snapshot, name).figures(database, name):
            save_png(figure, folder / f"{name}-{title}.png")
            titles.append(title)
    return f"{name}: drew {', '.join(titles) or 'nothing'} in {folder}"
