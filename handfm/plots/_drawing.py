"""Drawing helpers that all plots share: colours, axes, and labels that are shown literally."""

from __future__ import annotations

import functools
import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from handfm.encoding.values import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

POSITIVE, NEGATIVE, GREY = "#d55e00", "#0072b2", "#777777"
LINE_LENGTH, _MAX_LENGTH = 30, 90  # the characters in one line of a label, and in all of it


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


def bar_chart(ax: Axes | None, labels: list[str], values: Any, **style: Any) -> tuple[Axes, Any]:
    """Draw horizontal bars from the top down, coloured by sign unless `style` sets a colour."""
    ax = new_axes(ax, 5 + 0.1 * text_width(labels), 1.2 + len(labels) * text_height(labels))
    style.setdefault("color", [POSITIVE if value > 0 else NEGATIVE for value in values])
    bars = ax.barh(range(len(labels)), values, **style)
    ax.set_yticks(range(len(labels)), labels, **as_text(labels))
    ax.set_ylim(len(labels) - 0.4, -0.6)
    return ax, bars


def rotated(labels: list[str]) -> dict[str, Any]:
    """Text properties that rotate the labels of an x axis so that they do not overlap."""
    if text_width(labels) > 12:
        return {"rotation": 90}
    return {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}


def add_legend(ax: Axes, handles: Sequence[Any], names: Sequence[str], **place: Any) -> None:
    # A legend drops labels that start with an underscore, so the names go in afterwards.
    legend = ax.legend(handles, ["-"] * len(handles), **place)
    for text, name in zip(legend.get_texts(), map(wrapped, names), strict=True):
        text.set(text=name, **as_text([name]))


def wrapped(name: object) -> str:
    """Wrap a name into short lines. The middle of a very long name is replaced by an ellipsis."""
    text = printable(str(name))  # a control character would make an SVG file ill-formed
    if len(text) > _MAX_LENGTH:
        text = f"{text[: _MAX_LENGTH // 2]}…{text[1 - _MAX_LENGTH // 2 :]}"
    return textwrap.fill(text, LINE_LENGTH)


def text_width(labels: Iterable[str]) -> int:
    """The width of the longest line, in Latin letters. An East Asian character counts as two."""
    lines = "\n".join(labels).split("\n")
    return max(len(line) + sum(letter >= "\u2e80" for letter in line) for line in lines)


def text_height(labels: Iterable[str]) -> float:
    """The height of the tallest label, in inches."""
    return 0.3 + 0.19 * max(label.count("\n") for label in labels)


def as_text(labels: Iterable[str]) -> dict[str, Any]:
    """Text properties that show `$` literally, and add installed fonts for unusual characters."""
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
