"""A hash of what a user's function does, so that editing it makes its results stale."""

import inspect
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from spikelake.hashing import hash_bytes, hash_values

INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def hash_code(function: Any) -> str:
    """Hash a function with the user's helpers, modules and constants that it reads.

    Comments, line numbers and file names do not count. Installed libraries count by name.
    """
    return hash_values(_describe(function, set()))


def _describe(value: Any, seen: set[int]) -> Any:
    if isinstance(value, bool | int | float | complex | str | bytes | Path | np.generic | None):
        return repr(value)
    if isinstance(value, pd.DataFrame | pd.Series):
        return hash_bytes(value.to_csv().encode())
    if isinstance(value, np.ndarray):
        return hash_bytes(repr(value.tolist()).encode()), str(getattr(value, "units", ""))
    if isinstance(value, CodeType):
        return value.co_code.hex(), value.co_names, [_describe(c, seen) for c in value.co_consts]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if id(value) in seen:
        return "again"
    seen = seen | {id(value)}
    if isinstance(value, list | tuple):
        return [_describe(item, seen) for item in value]
    if isinstance(value, Mapping):
        return [_describe(item, seen) for item in value.items()]
    if isinstance(value, ModuleType):
        file = getattr(value, "__file__", None)
        return hash_bytes(Path(file).read_bytes()) if file and _is_users(file) else value.__name__
    if callable(value) and hasattr(value, "__wrapped__"):
        return _describe(inspect.unwrap(value), seen)
    if isinstance(value, FunctionType) and _is_users(value.__code__.co_filename):
        read = {n: value.__globals__[n] for n in _names(value.__code__) if n in value.__globals__}
        enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
        parts = (value.__code__, value.__defaults__, value.__kwdefaults__, read, enclosed)
        return _describe(parts, seen)
    if isinstance(value, type) and _is_users(
        getattr(sys.modules.get(value.__module__), "__file__", "<")
    ):
        return _describe(
            {n: v for n, v in vars(value).items() if n[:2] != "__" or callable(v)}, seen
        )
    if hasattr(value, "func"):  # A partial.
        return _describe(
            (value.func, getattr(value, "args", 0), getattr(value, "keywords", 0)), seen
        )
    return getattr(value, "__qualname__", type(value).__qualname__)


def _names(code: CodeType) -> list[str]:
    inner = (n for c in code.co_consts if isinstance(c, CodeType) for n in _names(c))
    return sorted({*code.co_names, *inner})


def _is_users(file: str | None) -> bool:
    own = str(Path(__file__).parent.parent)
    return file is not None and not file.startswith((*INSTALLED, own, "<frozen"))
