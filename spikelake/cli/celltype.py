"""The commands for classifiers, beyond `fit` and `predict`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from spikelake.cli.commands import LakePath, Name, Scheduler, Settings, Where, _parse, app
from spikelake.cli.terminal import perform
from spikelake.lake import open


@app.command(sort_key=6)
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
    options: dict = {"labels": labels, "where": where, "against": against, "scheduler": scheduler}
    perform(lambda: open(lake).compare(output, *models or (), **options, **_parse(settings)))


@app.command(sort_key=6)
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
    perform(lambda: open(lake).explain(name, output, umap=umap))


@app.command(sort_key=6)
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
    perform(lambda: open(lake).export_model(name, file, overwrite=overwrite))


@app.command(sort_key=6)
def import_model(file: Path, /, *, name: Name = None, lake: LakePath = None) -> None:
    """Add a classifier that was fitted in another lake.

    Parameters
    ----------
    file
        What `export-model` wrote.
    """
    perform(lambda: open(lake).import_model(file, name=name))
