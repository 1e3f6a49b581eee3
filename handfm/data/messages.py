"""How a message names a setting: as a Python keyword or, on the command line, as its flag."""

from collections.abc import Callable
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
    """For advice that differs by more than a setting's name."""
    return in_python if as_flag.get() is None else in_shell
