"""Plots of the terms of an explanation."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from handfm.data.configurable import checked_count
from handfm.estimators.explaining import Explanation, largest_terms
from handfm.plots._drawing import (
    GREY,
    LINE_LENGTH,
    as_text,
    bar_chart,
    new_axes,
    rotated,
    text_height,
    text_width,
    wrapped,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def field_pairs(explanation: Explanation, n: int = 20, *, ax: Axes | None = None) -> Axes:
    """A heat map of `explanation.field_strength()`, for the `n` fields that interact most."""
    strength, names = checked(explanation).field_strength(), explanation.field_names
    shown = np.sort(np.argsort(-strength.sum(axis=0), kind="stable")[: checked_count(n, 1)])
    strength, labels = strength[np.ix_(shown, shown)], [wrapped(names[f]) for f in shown]
    side = 2.5 + len(shown) * text_height(labels) + 0.08 * text_width(labels)
    ax = new_axes(ax, side + 1, side)
    image = ax.imshow(strength, cmap="Blues", vmin=0, vmax=strength.max() or 1)
    ax.set_yticks(range(len(shown)), labels, **as_text(labels))
    ax.set_xticks(range(len(shown)), labels, **as_text(labels), **rotated(labels))
    if len(shown) <= 8:
        for (f, g), value in np.ndenumerate(strength):
            colour = "white" if value > 0.6 * strength.max() else "black"
            text = f"{value:.2f}" if 0.1 <= strength.max() < 10 else f"{value:.3g}"
            ax.text(g, f, text if value else "", ha="center", va="center", color=colour, size=8)
    bar = ax.inset_axes((1.04, 0, 0.05, 1))
    ax.figure.colorbar(image, cax=bar, label="mean absolute contribution")
    if len(shown) < len(names):
        ax.set_title(f"The strongest {len(shown)} of {len(names):,} fields")
    return ax


def row_contributions(
    explanation: Explanation,
    row: int = 0,
    n: int = 12,
    *,
    by_column: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """One row's bias and its `n` largest terms, as bars that add up to its score.

    The smaller terms share one bar. For AFM, each pair's attention is shown beside it. With
    `by_column`, the bars are the columns' totals.
    """
    terms = largest_terms(checked(explanation), row, n, by_column)
    names, values, attention = zip(*terms, strict=True)
    labels = [
        (" × " if sum(map(len, ends)) <= 1.3 * LINE_LENGTH else " ×\n").join(map(wrapped, ends))
        for ends in names
    ]

    ax, bars = bar_chart(ax, labels, values)
    ax.bar_label(bars, [f"{value:+.3g}" for value in values], padding=3, size=8)
    ax.axvline(0, color=GREY, linewidth=0.8)
    low, high = min(0, *values), max(0, *values)
    room = 0.25 * (high - low) or 1  # for the numbers at the bars' ends
    ax.set_xlim(low - room, high + room)
    ax.set_xlabel(f"contribution to the score of {sum(values):.4g}")
    if shares := {i: f"{alpha:.0%}" for i, alpha in enumerate(attention) if alpha is not None}:
        right = ax.secondary_yaxis("right")
        right.set_ticks(list(shares), list(shares.values()))
        right.set_ylabel("attention")
    return ax


def checked(explanation: Any) -> Explanation:
    if not isinstance(explanation, Explanation):
        raise TypeError(
            f"Expected what model.explain(X) returns, got {type(explanation).__name__}."
        )
    return explanation
