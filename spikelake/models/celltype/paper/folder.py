"""A folder of tables and figures for a person to read."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from spikelake.errors import InputError
from spikelake.plots.style import save_png, style, titled
from spikelake.sources.exports.files import inert


def insist_on_new(path: Path) -> None:
    """Refuse a folder whose files could be replaced, or be taken for part of the new results."""
    if path.is_file() or any(own.suffix in (".csv", ".png", ".txt") for own in path.glob("*")):
        raise InputError(f"{path} already holds files. Name a new folder, or delete that one.")


@dataclass(frozen=True)
class Folder:
    """Writes `name.csv` and `name.png`. Figures of a simulation say so."""

    path: Path
    modality: str

    def __post_init__(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)

    def table(self, name: str, table: pd.DataFrame) -> None:
        safe = table.map(lambda cell: inert(cell) if isinstance(cell, str) else cell)
        safe.to_csv(self.path / f"{name}.csv", index=False)

    def figure(
        self, name: str, title: str, draw: Callable[..., None], *data: Any, **options: Any
    ) -> None:
        with style():
            figure = titled(title, 7, 5, simulated=self.modality == "simulation")
            draw(*data, ax=figure.subplots(), **options)
            save_png(figure, self.path / f"{name}.png")
