"""How a table is declared: its types and its documentation, in one place."""

import re
from functools import cached_property
from typing import NamedTuple


class Column(NamedTuple):
    type: str
    unit: str
    meaning: str


class Table:
    """What a row is, and a line for each column: `name  TYPE  Meaning [physical unit]`.

    >>> Table("a neuron", "rate  DOUBLE  Spikes over time [Hz]").columns
    {'rate': Column(type='DOUBLE', unit='Hz', meaning='Spikes over time')}
    """

    def __init__(self, row: str, lines: str) -> None:
        self.row, self._lines = row, lines

    @cached_property
    def columns(self) -> dict[str, Column]:
        columns = {}
        for line in self._lines.strip().splitlines():
            name, kind, text = re.split(r"\s{2,}", line.strip(), maxsplit=2)
            meaning, unit = text[:-1].rsplit(" [", 1) if text.endswith("]") else (text, "")
            columns[name] = Column(kind, unit, meaning)
        return columns
