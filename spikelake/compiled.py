"""Inner loops that numba compiles on first use and then keeps on disk."""

from collections.abc import Callable
from functools import cached_property, update_wrapper
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


class _Kernel:
    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._function, self._options = function, options
        update_wrapper(self, function)

    @cached_property
    def _dispatcher(self) -> Any:
        import numba

        options = {"nogil": True, "cache": True, "error_model": "numpy", **self._options}
        return numba.njit(**options)(self._function)

    @property
    def _numba_type_(self) -> Any:
        # Numba asks for this when one kernel calls another.
        return self._dispatcher._numba_type_

    def __call__(self, *arguments: Any) -> Any:
        return self._dispatcher(*arguments)


def kernel(function: Function) -> Function:
    """Compile a function without the GIL. Numba is not imported until it is called."""
    return cast(Function, _Kernel(function, {}))


def inlined(function: Function) -> Function:
    """Like `kernel`, for a helper so small that calling it would cost more than it does.

    It may not make arrays, and so is spared counting references to those that it is given.
    """
    return cast(Function, _Kernel(function, {"forceinline": True, "_nrt": False}))


def reduction(function: Function) -> Function:
    """Like `kernel`, for finite numbers that may be summed in any order, and so with SIMD."""
    return cast(Function, _Kernel(function, {"fastmath": {"reassoc", "nnan", "nsz", "contract"}}))
