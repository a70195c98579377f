"""A hash of what a user's function does, so that editing it makes its results stale."""

import dis
import importlib.machinery
import logging
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from spikelake.hashing import hash_bytes, hash_values

INSTALLED = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    site.getusersitepackages(),
    str(Path(__file__).parent.parent) + "/",
    "<frozen",
)


def hash_code(function: Any) -> str:
    """Hash a function with the user's helpers, modules and objects that it reads.

    Comments, line numbers and file names do not count. Installed libraries count by name.
    """
    return hash_values(_describe(function, frozenset()))


def _describe(value: Any, seen: frozenset[Any]) -> Any:
    if isinstance(
        value, bool | int | float | complex | str | bytes | Path | range | np.generic | None
    ):
        return repr(value)
    if isinstance(value, pd.DataFrame | pd.Series):
        return hash_bytes(value.to_csv().encode())
    if isinstance(value, np.ndarray) and value.dtype != object:
        return hash_bytes(value.tobytes()), value.shape, str(getattr(value, "units", value.dtype))
    if isinstance(value, CodeType):
        return value.co_code.hex(), value.co_names, [_describe(c, seen) for c in value.co_consts]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if id(value) in seen or isinstance(value, logging.Logger):
        return "nothing more"
    seen |= {id(value)}
    if isinstance(value, ModuleType):
        return _module(value.__name__, getattr(value, "__file__", None), seen)
    return [_describe(part, seen) for part in _parts(value, seen)]


def _parts(value: Any, seen: frozenset[Any]) -> list[Any]:
    if isinstance(value, list | tuple | np.ndarray):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, FunctionType) and _is_users(value.__code__.co_filename):
        code, space = value.__code__, value.__globals__
        names = sorted({name for inner in _nested(code) for name in inner.co_names})
        enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
        read = {name: space[name] for name in names if name in space}
        return [
            code,
            value.__defaults__,
            value.__kwdefaults__,
            read,
            enclosed,
            _imports(code, seen),
        ]
    if isinstance(value, type):
        if not _is_users(getattr(sys.modules.get(value.__module__), "__file__", "<unsaved>")):
            return [value.__qualname__]
        own = {n: v for n, v in vars(value).items() if n[:1] != "_" or isinstance(v, FunctionType)}
        return [own, value.__bases__]
    # A partial, a compiled or cached function, or a property holds what it really calls.
    held = [
        getattr(value, n)
        for n in ("func", "args", "keywords", "__wrapped__", "fget")
        if hasattr(value, n)
    ]
    if held or hasattr(value, "__qualname__"):
        return [getattr(value, "__qualname__", ""), *held]
    slots = [getattr(value, name, None) for name in getattr(value, "__slots__", ())]
    text = repr(value)
    return [type(value), getattr(value, "__dict__", None), slots, "" if " at 0x" in text else text]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _imports(code: CodeType, seen: frozenset[Any]) -> list[Any]:
    """Describe the user's modules that some code imports, without importing them."""
    steps = (step for inner in _nested(code) for step in dis.get_instructions(inner))
    names = sorted(
        {step.argval.partition(".")[0] for step in steps if step.opname == "IMPORT_NAME"} - {""}
    )
    specs = (importlib.machinery.PathFinder.find_spec(name) for name in names)
    return [_module(spec.name, spec.origin, seen) for spec in specs if spec]


def _module(name: str, file: str | None, seen: frozenset[Any]) -> Any:
    if not file or not _is_users(file) or not file.endswith(".py") or name in seen:
        return name
    path = Path(file)
    files = sorted(path.parent.rglob("*.py")) if path.name == "__init__.py" else [path]
    modules = [compile(own.read_bytes(), "", "exec") for own in files]
    return [(_describe(code, seen), _imports(code, seen | {name})) for code in modules]


def _is_users(file: str | None) -> bool:
    return file is not None and not file.replace("\\", "/").startswith(
        tuple(p.replace("\\", "/") for p in INSTALLED)
    )
