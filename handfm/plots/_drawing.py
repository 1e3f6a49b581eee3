"""What all plots share: colours, a figure, and names that stay text."""

from __future__ import annotations

import functools
import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from handfm.encoding.values import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

RAISES, LOWERS, GREY = "#d55e00", "#0072b2", "#777777"
LINE, _LONGEST = 30, 90  # characters in one line of a name, and in all of it


def new_axes(ax: Axes | None, width: float = 6.4, height: float = 4) -> Axes:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            "Plots need matplotlib: pip install matplotlib (the handfm[plot] extra)."
        ) from error
    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def named_bars(ax: Axes | None, labels: list[str], values: Any, **style: Any) -> tuple[Axes, Any]:
    """The Axes, and its bars from the top down, coloured by their sign unless `style` says."""
    ax = new_axes(ax, 5 + 0.1 * text_width(labels), 1.2 + len(labels) * text_height(labels))
    style.setdefault("color", [RAISES if value > 0 else LOWERS for value in values])
    bars = ax.barh(range(len(labels)), values, **style)
    ax.set_yticks(range(len(labels)), labels, **as_text(labels))
    ax.set_ylim(len(labels) - 0.4, -0.6)
    return ax, bars


def slanted(labels: list[str]) -> dict[str, Any]:
    """Text properties that keep these names apart under an x axis."""
    if text_width(labels) > 12:
        return {"rotation": 90}
    return {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}


def add_legend(ax: Axes, handles: Sequence[Any], names: Sequence[str], **place: Any) -> None:
    # A legend drops labels that start with an underscore, so the names go in afterwards.
    legend = ax.legend(handles, ["-"] * len(handles), **place)
    for text, name in zip(legend.get_texts(), map(wrapped, names), strict=True):
        text.set(text=name, **as_text([name]))


def wrapped(name: object) -> str:
    """A name in short lines. A very long one loses its middle, to leave room for the plot."""
    text = printable(str(name))  # a control character would make an SVG file ill-formed
    if len(text) > _LONGEST:
        text = f"{text[: _LONGEST // 2]}…{text[1 - _LONGEST // 2 :]}"
    return textwrap.fill(text, LINE)


def text_width(labels: Iterable[str]) -> int:
    """The longest line, in Latin letters. Those of East Asia are twice as wide."""
    lines = "\n".join(labels).split("\n")
    return max(len(line) + sum(letter >= "\u2e80" for letter in line) for line in lines)


def text_height(labels: Iterable[str]) -> float:
    """The inches that the tallest label needs."""
    return 0.3 + 0.19 * max(label.count("\n") for label in labels)


def as_text(labels: Iterable[str]) -> dict[str, Any]:
    """Text properties under which `$` is a dollar, and each letter has a font if one is here."""
    from matplotlib import rcParams

    unusual = sorted(letter for letter in set("".join(labels)) if letter > "\u017f")
    families = [*rcParams["font.family"], *filter(None, map(_font_with, unusual))]
    return {"parse_math": False, "usetex": False, "fontfamily": list(dict.fromkeys(families))}


@functools.cache
def _font_with(letter: str) -> str | None:
    from matplotlib.font_manager import fontManager, get_font

    upright = [font for font in fontManager.ttflist if (font.style, font.weight) == ("normal", 400)]
    for font in sorted(upright, key=lambda font: ("Sans" not in font.name, font.name)):
        if "Last Resort" not in font.name and get_font(font.fname).get_char_index(ord(letter)):
            return font.name
    return None
