"""Inner loops that numba compiles on first use and then keeps on disk.

The machine code lies beside the source, or in the user's cache folder if that is read-only.
"""

import inspect
import json
from collections.abc import Callable
from functools import cached_property, update_wrapper
from typing import Any, TypeVar, cast

from spikelake.errors import SpikelakeError
from spikelake.hashing import hash_values

Function = TypeVar("Function", bound=Callable[..., Any])
# All are stated, because an option that is not comes from whichever caller is compiled first.
OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": False,
    "forceinline": False,
    "_nrt": True,
}


class _Kernel:
    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self._function, self._options = function, OPTIONS | options
        update_wrapper(self, function)

    @cached_property
    def _fingerprint(self) -> str:
        """Hash all that goes into the machine code: the helpers and constants of other files too."""
        used = map(self._function.__globals__.get, self._function.__code__.co_names)
        parts = [
            part._fingerprint if isinstance(part, _Kernel) else part
            for part in used
            if isinstance(part, _Kernel | int | float)
        ]
        options = json.dumps(self._options, default=sorted)
        return hash_values(inspect.getsource(self._function), options, parts)

    @cached_property
    def _dispatcher(self) -> Any:
        import numba

        # Numba files code under this name, and would notice a change only in the kernel's own file.
        self._function.__qualname__ = f"{self._function.__name__}_{self._fingerprint[:8]}"
        try:
            return numba.njit(cache=True, **self._options)(self._function)
        except RuntimeError as error:
            raise SpikelakeError(
                f"There is nowhere to keep compiled code ({error}). "
                "Set NUMBA_CACHE_DIR to a folder that you can write to."
            ) from None

    @property
    def _numba_type_(self) -> Any:
        # Numba asks for this when one kernel calls another.
        return self._dispatcher._numba_type_

    def __call__(self, *arguments: Any) -> Any:
        return self._dispatcher(*arguments)


def kernel(function: Function) -> Function:
    """Compile a function without the GIL. Numba is not imported until it is called."""
    return cast(Function, _Kernel(function))


def inlined(function: Function) -> Function:
    """Like `kernel`, for a helper so small that calling it would cost more than it does.

    It may not make arrays, and so is spared counting references to those that it is given.
    """
    return cast(Function, _Kernel(function, forceinline=True, _nrt=False))


def reduction(function: Function) -> Function:
    """Like `kernel`, for finite numbers that may be summed in any order, and so with SIMD.

    It is inlined into the kernels that call it. Otherwise a caller would use the function itself
    when just compiled, but its own copy when read from disk, and the two may round differently.
    """
    fastmath = {"reassoc", "nnan", "nsz", "contract"}
    return cast(Function, _Kernel(function, fastmath=fastmath, forceinline=True))
