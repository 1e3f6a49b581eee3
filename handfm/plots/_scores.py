"""Plots of explained scores: their terms, and the importance and the effect of each column."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from handfm.data.configurable import checked_count
from handfm.data.rows import Array
from handfm.estimators.columns import Levels, Table
from handfm.estimators.explaining import Explanation, largest_terms
from handfm.plots import _drawing as draw
from handfm.plots._drawing import GREY, NEGATIVE, POSITIVE, as_text, rotated, text_width, wrapped

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_EFFECT = "effect on the score"
_MAX_TICKS = 24  # on an axis whose values have an order


def field_pairs(explanation: Explanation, n: int = 20, *, ax: Axes | None = None) -> Axes:
    """A heat map of `explanation.field_strength()`, for the `n` fields that interact most."""
    strength, names = _checked(explanation).field_strength(), explanation.field_names
    shown = np.sort(np.argsort(-strength.sum(axis=0), kind="stable")[: checked_count(n, 1)])
    strength, labels = strength[np.ix_(shown, shown)], [wrapped(names[f]) for f in shown]
    side = 2.5 + len(shown) * draw.text_height(labels) + 0.08 * text_width(labels)
    ax = draw.new_axes(ax, side + 1, side)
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
    terms = largest_terms(_checked(explanation), row, n, by_column)
    names, values, attention = zip(*terms, strict=True)
    longest = 1.3 * draw.LINE_LENGTH  # of two names that share a line
    joints = [" × " if sum(map(len, ends)) <= longest else " ×\n" for ends in names]
    labels = [joint.join(map(wrapped, ends)) for joint, ends in zip(joints, names, strict=True)]

    ax, bars = draw.bar_chart(ax, labels, values)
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


def column_importance(explanation: Explanation, n: int = 20, *, ax: Axes | None = None) -> Axes:
    """A bar chart of the top `n` columns of `explanation.column_importance()`."""
    n, table = checked_count(n, 1), _checked(explanation).column_importance()
    names, values = table["column"], table["importance"][:n]
    ax, bars = draw.bar_chart(ax, list(map(wrapped, names[:n])), values, color=NEGATIVE)
    ax.bar_label(bars, [f"{value:.3g}" for value in values], padding=3, size=8)
    ax.set_xlim(0, 1.15 * values[0] or 1)
    ax.set_xlabel("standard deviation of the column's totals")
    if n < len(names):
        ax.set_title(f"The first {n} of {len(names):,} columns")
    return ax


def column_effect(
    explanation: Explanation,
    column: str | int,
    other: str | int | None = None,
    *,
    n: int = 30,
    ax: Axes | None = None,
) -> Axes:
    """`explanation.column_effect(column, other)`: a curve, bars or, for two columns, a heat map.

    Ordered values are all drawn. Otherwise, the `n` most frequent are. Bands and error bars
    show one standard deviation, which is how much the effect depends on the rest of the row.
    """
    n = checked_count(n, 1)
    levels, places, table = _checked(explanation)._effect(column, other)
    if other is not None:
        return _heat_map(ax, levels, places, table["effect"], n)
    return _curve(ax, levels[0], table) if levels[0].n_ordered else _bars(ax, levels[0], table, n)


def _checked(given: Any) -> Explanation:
    if not isinstance(given, Explanation):
        raise TypeError(f"Expected what model.explain(X) returns, got {type(given).__name__}.")
    return given


def _curve(ax: Axes | None, levels: Levels, table: Table) -> Axes:
    end, labels = levels.n_ordered, _labels(levels.values)
    effect, std = table["effect"][:end], table["std"][:end]
    is_amount = levels.values.dtype.kind == "f"
    x = levels.values[:end] if is_amount else np.arange(end)
    ax = draw.new_axes(ax, 7, 4)
    ax.plot(x, effect, color=NEGATIVE, marker="." if end <= 60 else "", linewidth=1.2)
    ax.fill_between(x, effect - std, effect + std, color=NEGATIVE, alpha=0.2, linewidth=0)
    for place, dashes in zip(range(end, len(labels)), ("--", ":"), strict=False):
        ax.axhline(table["effect"][place], color=POSITIVE, linestyle=dashes, label=labels[place])
    if end < len(labels):  # <other> and <missing> have no place on the axis
        ax.legend()
    ax.axhline(0, color=GREY, linewidth=0.8)
    if not is_amount:
        _set_tick_labels(ax.xaxis, labels[:end], _MAX_TICKS)
    _set_axis_label(ax.xaxis, levels)
    ax.set_ylabel(_EFFECT)
    return ax


def _bars(ax: Axes | None, levels: Levels, table: Table, n: int) -> Axes:
    shown = _shown(levels, n)
    shown = shown[np.argsort(-table["effect"][shown], kind="stable")]
    error_bars = {"xerr": table["std"][shown], "error_kw": {"ecolor": "black", "elinewidth": 0.7}}
    ax, _ = draw.bar_chart(ax, _labels(levels.values[shown]), table["effect"][shown], **error_bars)
    ax.axvline(0, color=GREY, linewidth=0.8)
    right = ax.secondary_yaxis("right")
    right.set_ticks(range(len(shown)), [f"{count:,}" for count in table["rows"][shown]])
    right.set_ylabel("rows")
    _set_axis_label(ax.yaxis, levels, len(shown))
    ax.set_xlabel(_EFFECT)
    return ax


def _heat_map(
    ax: Axes | None, levels: list[Levels], places: list[Array], effect: Array, n: int
) -> Axes:
    across, up = shown = [_shown(own, n) for own in levels]
    grid = np.full((len(up), len(across)), np.nan)  # NaN stays where no row has both values
    kept = np.isin(places[0], across) & np.isin(places[1], up)
    grid[up.searchsorted(places[1][kept]), across.searchsorted(places[0][kept])] = effect[kept]

    labels = [_labels(own.values[some]) for own, some in zip(levels, shown, strict=True)]
    ticks = [_MAX_TICKS if own.n_ordered else len(own.values) for own in levels]
    sides = [
        min(len(names), most) * 0.75 * draw.text_height(names)
        for names, most in zip(labels, ticks, strict=True)
    ]
    width = max(sides[0], 4) + 2 + 0.09 * text_width(labels[1])
    ax = draw.new_axes(ax, width, max(sides[1], 2.5) + 1 + 0.09 * text_width(labels[0]))
    limit = np.abs(np.nan_to_num(grid)).max() or 1
    image = ax.imshow(
        grid, "RdBu_r", vmin=-limit, vmax=limit, origin="lower", aspect="auto", interpolation="none"
    )
    ax.set_facecolor("#bbbbbb")
    for axis, own, names, most in zip((ax.xaxis, ax.yaxis), levels, labels, ticks, strict=True):
        _set_tick_labels(axis, names, most)
        _set_axis_label(axis, own, len(names))
    ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.03, 1)), label=_EFFECT)
    return ax


def _shown(levels: Levels, n: int) -> Array:
    """The indices of the levels to draw."""
    if levels.n_ordered:
        return np.arange(len(levels.values))
    return np.sort(np.argsort(-np.bincount(levels.level), kind="stable")[:n])


def _labels(values: Array) -> list[str]:
    if values.dtype.kind == "f":
        return ["<missing>" if math.isnan(value) else f"{value:.5g}" for value in values]
    return list(map(wrapped, values))


def _set_tick_labels(axis: Any, labels: list[str], most: int) -> None:
    places = range(0, len(labels), math.ceil(len(labels) / most))
    labels = [labels[place] for place in places]
    is_crowded = axis.axis_name == "x" and len(labels) * text_width(labels) > 48
    axis.set_ticks(places, labels, **as_text(labels), **(rotated(labels) if is_crowded else {}))


def _set_axis_label(axis: Any, levels: Levels, n_shown: int | None = None) -> None:
    title = wrapped(levels.name)
    if n_shown is not None and n_shown < len(levels.values):
        title += f"\n(the most frequent {n_shown} of {len(levels.values):,})"
    axis.set_label_text(title, **as_text([title]))
