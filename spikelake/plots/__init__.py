"""Figures, as matplotlib functions of tables and arrays that take `ax`. They know no lake.

There is a module for each subject: `unit`, `celltype`, `manifold`, `population` and `encoding`.
The site and the reports call these same functions, inside `style.style()`.
"""

from importlib import import_module
from types import ModuleType

__all__ = ["celltype", "encoding", "manifold", "population", "style", "unit"]


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(f"module 'spikelake.plots' has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
