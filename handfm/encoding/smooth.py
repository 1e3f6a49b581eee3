"""The kind "smooth": a number as a few weighted features, so that its effect is continuous.

The weights are piecewise linear in the number, at two resolutions. The fine one has a feature for
each knot, and a number is interpolated between the two knots around it. The coarse one has a
feature for each side of the median, whose value is the number's distance from the median. Half of
the rows train each of those, so they learn the trend, and the knots need only correct it.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator
from statistics import NormalDist
from typing import Any

import numpy as np

from handfm.data.rows import Array
from handfm.encoding.amounts import EMPTY, Numeric, ValueCounts, centre_and_scale
from handfm.encoding.cells import Cells
from handfm.encoding.column import Entries
from handfm.encoding.notation import FEW_VALUES

NOISE = 1e-6  # a smaller weight is rounding error, and so is a smaller relative difference
SOFT_LIMIT = 3.0  # standard deviations, which a distance from the median approaches
SIDES = ("below median", "above median")


def place_knots(seen: ValueCounts, n_intervals: int) -> Array:
    """Return the indices of the values that become knots: both ends, and quantiles between them.

    A value that would fill an interval is a knot, and so are the values next to it. It can then
    have an effect of its own, which does not spread to the numbers around it.
    """
    counts = seen.counts
    if len(counts) <= max(n_intervals, FEW_VALUES):
        return np.arange(len(counts))
    is_common = counts >= counts.sum() / n_intervals
    is_knot = np.convolve(is_common, [True, True, True], "same")
    below = np.cumsum(np.where(is_common, 0, counts))
    quantiles = np.linspace(0, 1, max(n_intervals - is_common.sum(), 1) + 1)
    is_knot[[0, *np.searchsorted(below, quantiles * below[-1]), -1]] = True
    return np.flatnonzero(is_knot)


def shortened(knots: Array, is_exact: Array) -> list[float]:
    """Round each knot by up to 1% of the gap to the next, so that no single row's value is kept."""
    gaps = np.diff(knots / 100, prepend=-np.inf, append=np.inf)
    tolerances = np.where(is_exact, 0, np.minimum(gaps[:-1], gaps[1:])).tolist()
    return [
        next(short for n in range(1, 18) if abs((short := float(f"{knot:.{n}g}")) - knot) <= most)
        for knot, most in zip(knots.tolist(), tolerances if len(knots) > 1 else [0], strict=True)
    ]


def distances_from_median(seen: ValueCounts, chosen: Array) -> Array:
    """Return the mean of two standardized distances: that of the value, and that of its rank.

    The value keeps the proportions of an amount, and the rank spreads out a skewed column.
    """
    ranks = (np.cumsum(seen.counts) - seen.counts / 2) / seen.counts.sum()
    chosen = np.append(chosen, np.searchsorted(np.cumsum(seen.counts), seen.counts.sum() / 2))
    numbers, scale = seen.numbers[chosen], centre_and_scale(seen)[1]
    with np.errstate(over="ignore"):
        z = np.clip((numbers - numbers[-1]) / scale, -1e9, 1e9)
    by_rank = np.array(list(map(NormalDist().inv_cdf, np.clip(ranks[chosen], 0.005, 0.995))))
    return (z / np.hypot(1, z / SOFT_LIMIT) + by_rank - by_rank[-1])[:-1] / 2


def without_rounding_noise(seen: ValueCounts) -> ValueCounts:
    """Merge values such as 0.3 and 0.1 + 0.2, which agree in seven digits of what varies."""
    scale = centre_and_scale(seen)[1]
    with np.errstate(all="ignore"):
        unit = NOISE * 10 ** np.floor(np.log10(np.clip(np.abs(seen.numbers), NOISE * scale, scale)))
        rounded = np.rint(seen.numbers / unit) * unit
        starts = np.flatnonzero(~(np.diff(rounded, prepend=-np.inf) < unit / 2))
    return ValueCounts(seen.numbers[starts], np.add.reduceat(seen.counts, starts))


class Smooth(Numeric):
    """Its features are `<missing>`, the two sides, the knots, and any common words."""

    kind = "smooth"
    knots: list[float]  # rising. A number beyond them is read as the nearest one
    distances: list[float]  # of each knot from the median

    @property
    def first_knot(self) -> int:
        return self.start + 1 + len(SIDES)

    def finish_fit(self, n_bins: int, hash_size: int) -> None:
        seen = self.seen if len(self.seen.numbers) else ValueCounts(np.zeros(1), np.ones(1))
        seen, self.seen = without_rounding_noise(seen), EMPTY
        chosen = place_knots(seen, n_bins)
        self.knots = shortened(seen.numbers[chosen], seen.counts[chosen] > 1)
        self.distances = distances_from_median(seen, chosen).tolist()

    def labels(self) -> Iterator[str]:
        yield from (f"[{side}]" for side in SIDES)
        yield from (f"[near {knot:.12g}]" for knot in self.knots)

    def encode(self, cells: Cells) -> Entries:
        numbers, knots = cells.numbers(self.notation), np.array(self.knots)
        is_missing = np.isnan(numbers)
        numbers = np.clip(np.where(is_missing, knots[0], numbers), knots[0], knots[-1])
        left = np.searchsorted(knots, numbers, side="right") - 1
        right = np.minimum(left + 1, len(knots) - 1)
        gap = np.where(right > left, knots[right] / 2 - knots[left] / 2, 1)
        t = (numbers / 2 - knots[left] / 2) / gap  # halves can't overflow  NUM.1
        distance = (1 - t) * np.take(self.distances, left) + t * np.take(self.distances, right)
        side = self.start + 1 + (distance > 0)
        features = np.column_stack((side, self.first_knot + left, self.first_knot + right))
        x = np.column_stack((distance, 1 - t, t))  # (rows, 3)  NUM.2 NUM.3
        features[is_missing], x[is_missing] = self.not_numbers(cells)[is_missing, None], (1, 0, 0)
        is_entry = np.abs(x) > NOISE
        return Entries(features[is_entry], x[is_entry], is_entry.sum(axis=1))

    def encode_one(self, value: Any) -> list[tuple[int, float]]:
        number, knots = self.notation.number(value), self.knots
        if math.isnan(number):
            return [(self.not_a_number(value), 1.0)]
        number = min(max(number, knots[0]), knots[-1])
        left = bisect_right(knots, number) - 1
        right = min(left + 1, len(knots) - 1)
        gap = knots[right] / 2 - knots[left] / 2 if right > left else 1
        t = (number / 2 - knots[left] / 2) / gap  # NUM.1
        distance = (1 - t) * self.distances[left] + t * self.distances[right]
        side = self.start + 1 + (distance > 0)
        entries = (side, distance), (self.first_knot + left, 1 - t), (self.first_knot + right, t)
        return [(feature, x) for feature, x in entries if abs(x) > NOISE]  # NUM.2 NUM.3

    def decode(self, row: Array, features: Array, x: Array, n_rows: int) -> Array:
        """Return each row's number from the column's entries, or NaN if it has none."""
        place, knots = features - self.first_knot, np.array(self.knots)
        is_knot = (place >= 0) & (place < len(knots))
        row, place, x = row[is_knot], place[is_knot], x[is_knot].astype(np.float64)
        with np.errstate(all="ignore"):
            numbers = np.bincount(row, x * knots[place], n_rows) / np.bincount(row, x, n_rows)
            # The weights are float32, so only six digits of the gap between two knots are known.
            sides = np.where(np.diff(row, prepend=-1) > 0, -1, 1)
            gaps = np.bincount(row, sides * knots[place], n_rows)
            unit = 10.0 ** (6 - np.ceil(np.log10(gaps)))
            is_between = (np.bincount(row, minlength=n_rows) == 2) & np.isfinite(numbers * unit)
            return np.where(is_between, np.rint(numbers * unit) / unit, numbers)
