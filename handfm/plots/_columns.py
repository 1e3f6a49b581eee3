"""Plots of the importance and the effect of each column."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from handfm.data.configurable import checked_count
from handfm.data.rows import Array
from handfm.estimators.columns import Levels, Table
from handfm.estimators.explaining import Explanation
from handfm.plots._drawing import (
    GREY,
    NEGATIVE,
    POSITIVE,
    as_text,
    bar_chart,
    new_axes,
    rotated,
    text_height,
    text_width,
    wrapped,
)
from handfm.plots._terms import checked

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_EFFECT = "effect on the score"
_MAX_TICKS = 24  # on an axis whose values have an order


def column_importance(explanation: Explanation, n: int = 20, *, ax: Axes | None = None) -> Axes:
    """A bar chart of the top `n` columns of `explanation.column_importance()`."""
    n, table = checked_count(n, 1), checked(explanation).column_importance()
    names, values = table["column"], table["importance"][:n]
    ax, bars = bar_chart(ax, list(map(wrapped, names[:n])), values, color=NEGATIVE)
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
    levels, places, table = checked(explanation)._effect(column, other)
    if other is not None:
        return _heat_map(ax, levels, places, table["effect"], n)
    return _curve(ax, levels[0], table) if levels[0].n_ordered else _bars(ax, levels[0], table, n)


def _curve(ax: Axes | None, levels: Levels, table: Table) -> Axes:
    end, labels = levels.n_ordered, _labels(levels.values)
    effect, std = table["effect"][:end], table["std"][:end]
    is_amount = levels.values.dtype.kind == "f"
    x = levels.values[:end] if is_amount else np.arange(end)
    ax = new_axes(ax, 7, 4)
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
    ax, _ = bar_chart(ax, _labels(levels.values[shown]), table["effect"][shown], **error_bars)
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
    from scipy.sparse import csr_matrix

    across, up = shown = [_shown(own, n) for own in levels]
    shape = len(levels[1].values), len(levels[0].values)
    lines = csr_matrix((np.arange(len(effect)) + 1, (places[1], places[0])), shape)
    grid = np.append(np.nan, effect)[lines[up][:, across].toarray()]  # NaN where no row has both

    labels = [_labels(own.values[some]) for own, some in zip(levels, shown, strict=True)]
    ticks = [_MAX_TICKS if own.n_ordered else len(own.values) for own in levels]
    sides = [
        min(len(names), most) * 0.75 * text_height(names)
        for names, most in zip(labels, ticks, strict=True)
    ]
    width = max(sides[0], 4) + 2 + 0.09 * text_width(labels[1])
    ax = new_axes(ax, width, max(sides[1], 2.5) + 1 + 0.09 * text_width(labels[0]))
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
