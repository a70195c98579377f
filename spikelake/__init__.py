"""The data lake and feature store of a systems-neuroscience lab."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from spikelake.errors import SpikelakeError
from spikelake.version import __version__

if TYPE_CHECKING:
    from spikelake.featurestore.user_features import feature
    from spikelake.lake import Lake, open
    from spikelake.series import TimeSeries
    from spikelake.session import Session

__all__ = ["Lake", "Session", "SpikelakeError", "TimeSeries", "__version__", "feature", "open"]

# Loaded on first use, so that a quick command does not wait for NumPy and pandas.
_HOMES = {
    "Lake": "lake",
    "open": "lake",
    "Session": "session",
    "TimeSeries": "series",
    "feature": "featurestore.user_features",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'spikelake' has no attribute {name!r}")
    return getattr(import_module(f"spikelake.{_HOMES[name]}"), name)
