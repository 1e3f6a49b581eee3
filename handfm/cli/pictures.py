"""Plots as files."""

import os
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from handfm.io.opening import atomic_write

IMAGES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def check(path: str, flag: str, also: tuple[str, ...] = ()) -> None:
    """Refuse before the work what `write` could not do after it. `also` are the flag's others."""
    if ending(path) not in IMAGES:
        raise ValueError(f"{flag} must end in one of {', '.join(also + IMAGES)}, got {path!r}.")
    if find_spec("matplotlib") is None:
        other_cure = f"give {flag} a {also[0]} name" if also else f"leave {flag} out"
        raise ValueError(f"A picture needs matplotlib. Install it, or {other_cure}.")


def write(path: str, draw: Callable[[], Any]) -> None:
    """Save the figure of the Axes that `draw` returns."""
    import_module("matplotlib").use("agg")  # there may be no screen
    figure = draw().figure
    with atomic_write(path) as file:
        figure.savefig(file, format=ending(path)[1:], dpi=150)
    import_module("matplotlib.pyplot").close(figure)


def ending(path: str) -> str:
    return os.path.splitext(path)[1].lower()
