"""Factorization machines (FM, FFM, AFM) written by hand in NumPy and Numba.

The names in `__all__`, here and in the modules listed there, are the public interface.
Everything else, including all of `data`, `estimators` and `kernels`, is private.
"""

from importlib import import_module
from typing import Any

from handfm.data.rows import Rows

__version__ = "0.1.0"

_MODULES = ("datasets", "gradcheck", "metrics", "plots", "reference")
__all__ = ["Rows"]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"handfm.{name}")
    raise AttributeError(f"module 'handfm' has no attribute {name!r}")
