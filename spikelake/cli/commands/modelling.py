"""Commands that fit models and apply them."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import spikelake
from spikelake.cli.options import LakePath, Name, Scheduler, Settings, Where, with_settings
from spikelake.cli.terminal import perform


def fit(
    model: str,
    /,
    *,
    name: Name = None,
    labels: str | None = None,
    where: Where = None,
    settings: Settings = None,
    figures: Path | None = None,
    scheduler: Scheduler = None,
    lake: LakePath = None,
) -> None:
    """Fit a model, and keep it with its scores and results as tables.

    Example: `spikelake fit lolcat --labels cell_class --set splits=20`

    Parameters
    ----------
    model
        A classifier (logreg, mlp, lolcat, celltype), manifold, pca, or an encoding model (sta, ln,
        glm, nim).
    labels
        The scheme that a classifier learns; by default the only one, or cell_class.
    figures
        A folder to draw the results in.
    """
    options = {
        "name": name,
        "labels": labels,
        "where": where,
        "figures": figures,
        "scheduler": scheduler,
    }
    perform(lambda: spikelake.open(lake).fit(model, **with_settings("fit", options, settings)))


def predict(name: str, /, *, where: Where = None, lake: LakePath = None) -> None:
    """Apply a fitted model to the units that it has not yet seen.

    Parameters
    ----------
    name
        The fitted model.
    """
    perform(lambda: spikelake.open(lake).predict(name, where=where))


def use(name: str, /, *, scope: str | None = None, lake: LakePath = None) -> None:
    """Choose the fitted model that fills cell_types for its scheme.

    Parameters
    ----------
    name
        The fitted model.
    scope
        A SQL condition for the units that it may label; by default its training data sets.
    """
    perform(lambda: spikelake.open(lake).use(name, scope=scope))


def compare(
    output: Path,
    /,
    *,
    labels: str | None = None,
    where: Where = None,
    models: Annotated[list[str] | None, Parameter(name="--model")] = None,
    against: Path | None = None,
    settings: Settings = None,
    scheduler: Scheduler = None,
    lake: LakePath = None,
) -> None:
    """Score the classifiers and chance on shared splits, and write tables and figures.

    Example: `spikelake compare results --set splits=5 --set lolcat.preset=v1_4`

    Parameters
    ----------
    output
        The folder to write.
    labels
        The scheme to learn; by default the only one, or cell_class.
    models
        A classifier to compare with logreg; by default all. May be repeated.
    against
        The folder of another comparison, to correlate the rankings of the statistics with.
    """
    options = {"labels": labels, "where": where, "against": against, "scheduler": scheduler}
    given = with_settings("compare", options, settings)
    perform(lambda: spikelake.open(lake).compare(output, *models or (), **given))


def explain(name: str, output: Path, /, *, umap: bool = False, lake: LakePath = None) -> None:
    """Write what a fitted lolcat attends to and relies on, as tables and figures.

    Parameters
    ----------
    name
        The fitted model.
    output
        The folder to write.
    umap
        Also draw a supervised UMAP of its embeddings, which needs the extra `paper`.
    """
    perform(lambda: spikelake.open(lake).explain(name, output, umap=umap))


def export_model(
    name: str, file: Path, /, *, overwrite: bool = False, lake: LakePath = None
) -> None:
    """Write a fitted classifier to a file, for another lake.

    Parameters
    ----------
    name
        The fitted model.
    file
        The zip file to write.
    overwrite
        Replace the file if it is there.
    """
    perform(lambda: spikelake.open(lake).export_model(name, file, overwrite=overwrite))


def import_model(file: Path, /, *, name: Name = None, lake: LakePath = None) -> None:
    """Add a classifier that was fitted in another lake.

    Parameters
    ----------
    file
        What `export-model` wrote.
    """
    perform(lambda: spikelake.open(lake).import_model(file, name=name))


COMMANDS = (fit, predict, use, compare, explain, export_model, import_model)
