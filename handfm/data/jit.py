"""How every compiled function in the package is compiled. Importing this imports Numba."""

from collections.abc import Callable
from typing import Any

import numba

# nogil: plain Python threads can run kernels side by side, which is safe after a fork too.
# error_model: a division by zero gives inf, as in NumPy, so no test guards each division.
# _nrt: kernels allocate nothing, so they need not count references to their arrays.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}


def compiled(function: Callable[..., Any]) -> Any:
    """Compile on first call, and keep the machine code on disk wherever that is possible."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # nowhere is writable, so each process compiles for itself
        return numba.njit(**_OPTIONS)(function)


def entry_point(kernel: Any, args: tuple[Any, ...]) -> Callable[..., Any]:
    """The machine code for these arguments' types. Calling it skips working them out again."""
    types = tuple(map(numba.typeof, args))
    kernel.compile(types)
    if types not in kernel.overloads:  # two processes wrote to the cache at once, and mixed it up
        kernel.recompile()
        kernel.compile(types)
    return kernel.overloads[types].entry_point


def inlined(function: Callable[..., Any]) -> Any:
    """A part of a compiled function. It is pasted into its callers, so a call costs nothing."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
