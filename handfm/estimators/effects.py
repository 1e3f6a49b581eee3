"""The values that a column takes, and the mean of some number over the rows that have each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from handfm.data.rows import Array
from handfm.encoding import binning
from handfm.encoding.categories import _WEEKDAYS
from handfm.encoding.values import moment

Table = dict[str, Array]
RANGES = 20  # about how many an amount is cut into
MOST_COUNTED = 100  # more whole numbers than this are ids, whose order means nothing


class Levels(NamedTuple):
    """A column's values, and which rows have each. A row with several tags is listed for each."""

    name: str
    values: Array  # (levels,) text for categories, floats for amounts
    n_ordered: int  # how many of them, from the first, have a place on an axis
    row: Array  # (memberships,)
    level: Array  # (memberships,)


def of_categories(column: str, names: Sequence[str], row: Array, category: Array) -> Levels:
    """`row[i]` has `names[category[i]]`. Numbers, ranges, dates and weekdays get their order."""
    rest = [i for i, name in enumerate(names) if name in ("<other>", "<missing>")]
    places = {i: _place(name) for i, name in enumerate(names) if i not in rest}
    are_ids = len(places) > MOST_COUNTED and all(names[i].isdigit() for i in places)
    is_ordered = not (are_ids or any(map(math.isnan, places.values())))
    order = [*(sorted(places, key=places.__getitem__) if is_ordered else places), *rest]
    values, level = np.array(names, object)[order], np.argsort(order)[category]
    return Levels(column, values, len(places) * is_ordered, row, level)


def of_amounts(column: str, x: Array, centre: float = 0.0, scale: float = 1.0) -> Levels:
    """Equally full ranges of centre + scale × x, each known by its mean. NaN is the last."""
    edges = binning.edges(binning.added(binning.EMPTY, x), RANGES)
    level = np.where(np.isnan(x), len(edges) + 1, np.searchsorted(edges, x, side="right"))
    _, level = np.unique(level, return_inverse=True)
    offsets = scale * np.bincount(level, x) / np.bincount(level)
    # Keep six digits of each offset: x may be float32, and 3 should not come back as 2.9999999.
    digits = [5 - math.floor(math.log10(abs(d))) if abs(d) > 0 else 15 for d in offsets]
    means = np.array(list(map(round, (centre + offsets).tolist(), digits)))
    return Levels(column, means + 0.0, int(np.isfinite(means).sum()), np.arange(len(x)), level)


def by_level(numbers: Array, levels: list[Levels]) -> tuple[list[Array], Table]:
    """The levels, or pairs of levels, that occur; and the count, mean and spread in each."""
    from scipy.sparse import csr_matrix

    row, cell, width = levels[0].row, levels[0].level, 1
    for second in levels[1:]:  # each of a row's first values meets each of its second
        width = len(second.values)
        has = (np.ones(len(second.row), bool), (second.row, second.level))
        met = csr_matrix(has, (len(numbers), width))[row].tocoo()
        row, cell = row[met.row], cell[met.row].astype(np.int64) * width + met.col
    cells, which, counts = np.unique(cell, return_inverse=True, return_counts=True)
    means = np.bincount(which, numbers[row]) / counts
    spreads = np.sqrt(np.bincount(which, (numbers[row] - means[which]) ** 2) / counts)
    places = list(np.divmod(cells, width))[: len(levels)]
    return places, {"rows": counts, "effect": means, "std": spreads}


def _place(name: str) -> float:
    """Where a category stands on an axis, or NaN if it has no place on one."""
    if name in _WEEKDAYS:
        return _WEEKDAYS.index(name)
    try:
        return float(name[1:].partition(", ")[0] if name.startswith("[") else name)
    except ValueError:
        when = moment(name)
        return math.nan if when is None else when.toordinal() + when.hour / 24
