"""The kinds of column whose cells are amounts, and how their bins and scales are found."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from handfm.data.rows import Array
from handfm.encoding import lists
from handfm.encoding.cells import Cells
from handfm.encoding.column import Column, Entries

MOST_VALUES = 2**16  # between chunks, a stream's counts are merged to about this many values
TRIMMED_SHARE = 0.01  # each tail is clipped at this quantile before a scale is measured


class ValueCounts(NamedTuple):
    numbers: Array  # distinct and rising
    counts: Array


EMPTY = ValueCounts(np.empty(0), np.empty(0))


def add_counts(seen: ValueCounts, column: Array) -> ValueCounts:
    """Return the counts with a column's numbers added. NaN is left out."""
    new = ValueCounts(*np.unique(column[~np.isnan(column)], return_counts=True))
    if not len(seen.numbers):
        return new
    if len(seen.numbers) > MOST_VALUES:
        # Merge neighbours into groups of equal weight. A value heavier than that stays alone.
        after = np.cumsum(seen.counts) * (MOST_VALUES / 2 / seen.counts.sum())
        crosses = np.diff(np.floor(after), prepend=0) > 0
        starts = np.flatnonzero(crosses | np.concatenate(([True], crosses[:-1])))
        seen = ValueCounts(seen.numbers[starts], np.add.reduceat(seen.counts, starts))
    numbers, place = np.unique(np.concatenate((seen.numbers, new.numbers)), return_inverse=True)
    return ValueCounts(numbers, np.bincount(place, np.concatenate((seen.counts, new.counts))))


def bin_edges(seen: ValueCounts, n_bins: int) -> list[float]:
    """Return edges for about `n_bins` equally full bins. A value that fills a bin has it alone."""
    numbers, counts = seen
    if len(numbers) <= n_bins:
        group = np.arange(len(numbers))
    else:
        heavy = counts >= counts.sum() / n_bins
        light = np.where(heavy, 0, counts)
        middle = (np.cumsum(light) - light / 2) / light.sum()  # each value's quantile
        group = np.floor(middle * (n_bins - heavy.sum()))
        group[heavy] = -1 - np.flatnonzero(heavy)
    cuts = np.flatnonzero(np.diff(group))
    return [_between(float(numbers[cut]), float(numbers[cut + 1])) for cut in cuts]


def centre_and_scale(seen: ValueCounts) -> tuple[float, float]:
    """Return the mean and standard deviation, with the tails clipped against outliers."""
    numbers, counts = seen
    if len(numbers) < 2:
        return (float(numbers[0]) if len(numbers) else 0.0), 1.0
    shares = counts / counts.sum()
    low, high = numbers[np.searchsorted(np.cumsum(shares), (TRIMMED_SHARE, 1 - TRIMMED_SHARE))]
    if low < high:  # otherwise the tails are all that varies
        numbers = np.clip(numbers, low, high)
    unit = float(np.abs(numbers).max())  # in this unit no square can overflow
    mean = float(np.clip(np.sum(shares * (numbers / unit)), -1, 1))
    deviation = min(float(np.sqrt(np.sum(shares * (numbers / unit - mean) ** 2))), 1.0)
    return mean * unit, deviation * unit or 1.0


def _between(low: float, high: float) -> float:
    """Return a short decimal well inside the gap, which float32 rounding will not cross."""
    middle, gap = low / 2 + high / 2, high / 2 - low / 2
    for digits in range(1, 18):
        edge = float(f"{middle:.{digits}g}")
        if low < edge <= high and abs(edge - middle) <= gap / 2:
            return edge
    return high


SCALED_LIMIT = 10.0  # standard deviations; a larger value is clipped to this
NEGLIGIBLE = 1e-30  # a scaled value below this is no entry, and might be 0 in float32


class Numeric(Column):
    """A cell is one number. Beside numbers with a unit, common words have features too."""

    seen = EMPTY  # until the column is fitted

    def read(self, cells: Cells) -> Any:
        return cells.numbers(self.notation)

    def count(self, reading: Any) -> None:
        self.seen = add_counts(self.seen, reading)

    def labels(self) -> Iterator[str]:
        """Yield what follows the column's name in the name of each feature for numbers."""
        raise NotImplementedError

    def width(self) -> int:
        return 1 + sum(1 for _ in self.labels()) + len(self.notation.words)

    def names(self) -> Iterator[tuple[int, str]]:
        yield from super().names()
        labels = [*self.labels(), *(f"={word}" for word in self.notation.words)]
        yield from enumerate((self.name + label for label in labels), self.start + 1)

    def not_a_number(self, value: Any) -> int:
        """Return the feature of a cell without a number: that of its word, or `<missing>`."""
        word, words = self.notation.word(value), self.notation.words
        is_common = word in words
        return self.start + (self.width() - len(words) + words.index(word) if is_common else 0)

    def not_numbers(self, cells: Cells) -> Array:
        if not self.notation.words:
            return np.full(len(cells), self.start)
        return np.array(cells.read(self.not_a_number))[cells.codes]


class Binned(Numeric):
    """A feature for each range of values, so that the effect need not be linear."""

    kind = "binned"
    edges: list[float]

    def finish_fit(self, n_bins: int, hash_size: int) -> None:
        self.edges, self.seen = bin_edges(self.seen, n_bins), EMPTY

    def labels(self) -> Iterator[str]:
        bounds = ["-inf", *(repr(edge).removesuffix(".0") for edge in self.edges), "inf"]
        return (f"=[{low}, {high})" for low, high in pairwise(bounds))

    def encode(self, cells: Cells) -> Entries:
        numbers = cells.numbers(self.notation)
        features = self.start + 1 + np.searchsorted(self.edges, numbers, side="right")
        return Entries(np.where(np.isnan(numbers), self.not_numbers(cells), features))

    def encode_one(self, value: Any) -> list[tuple[int, float]]:
        if math.isnan(number := self.notation.number(value)):
            return [(self.not_a_number(value), 1.0)]
        return [(self.start + 1 + bisect_right(self.edges, number), 1.0)]


class Scaled(Numeric):
    """One feature, whose value is (number - centre) / scale."""

    kind = "scaled"
    centre: float
    scale: float

    def finish_fit(self, n_bins: int, hash_size: int) -> None:
        (self.centre, self.scale), self.seen = centre_and_scale(self.seen), EMPTY

    def labels(self) -> Iterator[str]:
        yield ""

    def encode(self, cells: Cells) -> Entries:
        numbers = cells.numbers(self.notation)
        x = _standardized(numbers, self.centre, self.scale)
        missing = np.isnan(numbers)
        x[missing] = 1.0
        is_entry = np.abs(x) > NEGLIGIBLE
        features = np.where(missing, self.start, self.start + 1)
        return Entries(features[is_entry], x[is_entry], None if is_entry.all() else is_entry)

    def encode_one(self, value: Any) -> list[tuple[int, float]]:
        number = self.notation.number(value)
        if math.isnan(number):
            return [(self.start, 1.0)]
        x = min(max((number - self.centre) / self.scale, -SCALED_LIMIT), SCALED_LIMIT)
        return [(self.start + 1, x)] if abs(x) > NEGLIGIBLE else []


class Vector(Column):
    """Equally many numbers in each cell, with a feature for each place.

    Each is scaled, then divided by the root of their count. The field then has a length near 1,
    as any other has, so that a long vector does not dominate.
    """

    kind = "vector"
    centres: Array
    scales: Array
    size: int | None = None  # the first vector sets it
    seen: tuple[ValueCounts, ...] = ()  # one for each place, until the column is fitted

    def read(self, cells: Cells) -> Any:
        return cells.vectors(self.notation.separator, self.size)

    def count(self, reading: Any) -> None:
        if reading.shape[1]:
            self.size = reading.shape[1]
            all_counts = self.seen or [EMPTY] * reading.shape[1]
            self.seen = tuple(map(add_counts, all_counts, reading.T))

    def finish_fit(self, n_bins: int, hash_size: int) -> None:
        measured = [centre_and_scale(seen) for seen in self.seen]
        self.centres, self.scales = np.reshape(measured, (-1, 2)).T
        self.size, self.seen = len(measured), ()

    def width(self) -> int:
        return 1 + len(self.centres)

    def names(self) -> Iterator[tuple[int, str]]:
        yield from super().names()
        for place in range(len(self.centres)):
            yield self.start + 1 + place, f"{self.name}[{place}]"

    def _entries(self, vectors: Array) -> Entries:
        x = _standardized(vectors, self.centres, self.scales) / math.sqrt(self.size or 1)
        x = np.column_stack((np.isnan(vectors).all(axis=1), x))  # (rows, 1 + size): <missing> first
        is_entry = np.abs(x) > NEGLIGIBLE  # one missing number is no entry, as its mean is none
        return Entries(self.start + np.nonzero(is_entry)[1], x[is_entry], is_entry.sum(axis=1))

    def encode(self, cells: Cells) -> Entries:
        return self._entries(self.read(cells))

    def encode_one(self, value: Any) -> list[tuple[int, float]]:
        vector = lists.vector(value, self.notation.separator, self.size)
        if not len(vector):
            return [(self.start, 1.0)]
        features, x, _ = self._entries(vector[None])
        return list(zip(features.tolist(), np.asarray(x).tolist(), strict=True))


def _standardized(numbers: Array, centre: Array | float, scale: Array | float) -> Array:
    with np.errstate(over="ignore"):  # what overflows is past the limit too
        return np.clip((numbers - centre) / scale, -SCALED_LIMIT, SCALED_LIMIT)
