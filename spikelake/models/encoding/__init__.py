"""Encoding models on arrays, and the job that fits them to every unit of a session."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spikelake.models.encoding.glm import GLM
    from spikelake.models.encoding.ln import LN, HistogramLN
    from spikelake.models.encoding.nim import NIM
    from spikelake.models.encoding.signals import Inputs
    from spikelake.models.encoding.sta import STA

__all__ = ["GLM", "LN", "NIM", "STA", "HistogramLN", "Inputs"]

# Loaded on first use, so that `status` does not wait for scikit-learn and SciPy.
_HOMES = {"HistogramLN": "ln", "Inputs": "signals"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, name.lower())}"), name)
