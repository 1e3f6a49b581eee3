"""Errors and warnings, which name a keyword in Python and its flag on the command line."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

# The command line sets this to a function of (name, value), for as long as a command runs.
as_flag: ContextVar[Callable[[str, Any], str] | None] = ContextVar("as_flag", default=None)


def setting(name: str, value: Any = ...) -> str:
    """`n_factors` or `n_factors=8` in Python, and `--n-factors` or `--n-factors 8` in a shell."""
    if (spell := as_flag.get()) is not None:
        return spell(name, value)
    if value is ...:
        return name
    return f"{name}={value:g}" if isinstance(value, float) else f"{name}={value!r}"


def either(in_python: str, in_shell: str) -> str:
    """Choose between two pieces of advice that differ by more than a keyword's name."""
    return in_python if as_flag.get() is None else in_shell


def option(name: str, value: object = None) -> str:
    """Name an option of a file reader: `header_line=2` in Python, or `--header-line 2`."""
    flag = "--" + name.replace("_", "-")
    if value is None:
        return either(f"{name}=", flag)
    if isinstance(value, bool):
        return either(f"{name}={value}", flag if value else f"--no-{flag[2:]}")
    return either(f"{name}={value!r}", f"{flag} {value}")


def warn(message: str) -> None:
    """Warn at the caller's own line, which is outside this package."""
    frame: Any = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("handfm."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


class ArgumentError(ValueError):
    """A fault in a table other than the main one. Its `args` are the argument and the error."""

    def __str__(self) -> str:
        return f"In {setting(self.args[0])}: {self.args[1]}"


@contextmanager
def in_argument(name: str) -> Iterator[None]:
    """Name the argument in any error, so that the command line can name the right file."""
    try:
        yield
    except ValueError as error:
        raise ArgumentError(name, error) from error
