"""The kinds of column whose cells are amounts."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from handfm.data.rows import Array
from handfm.encoding import binning, lists, values
from handfm.encoding.cells import Cells
from handfm.encoding.column import Column, Entries, Settings

SCALED_LIMIT = 10.0  # standard deviations; a wilder value is read as this
_NEGLIGIBLE = 1e-30  # a scaled value below this is no entry, and might be 0 in float32


class _Numeric(Column):
    def __init__(self, name: str, separator: str) -> None:
        super().__init__(name, separator)
        self.seen: binning.Tally | None = binning.EMPTY  # None once settled

    def read(self, cells: Cells) -> Any:
        return cells.numbers()

    def count(self, reading: Any) -> None:
        if self.seen is not None:
            self.seen = binning.added(self.seen, reading)

    def _take_tally(self) -> binning.Tally:
        tally, self.seen = self.seen, None
        return tally or binning.EMPTY


class Binned(_Numeric):
    """A feature for each range of values, so that an effect may bend as the data does."""

    kind = "binned"
    edges: list[float]

    def settle(self, settings: Settings) -> None:
        self.edges = binning.edges(self._take_tally(), settings.n_bins)

    def width(self) -> int:
        return 2 + len(self.edges)

    def names(self) -> Iterator[tuple[int, str]]:
        yield from super().names()
        bounds = ["-inf", *(repr(edge).removesuffix(".0") for edge in self.edges), "inf"]
        for feature, (low, high) in enumerate(pairwise(bounds), self.start + 1):
            yield feature, f"{self.name}=[{low}, {high})"

    def encode(self, cells: Cells) -> Entries:
        numbers = cells.numbers()
        features = self.start + 1 + np.searchsorted(self.edges, numbers, side="right")
        features[np.isnan(numbers)] = self.start
        return Entries(features)

    def encode_one(self, value: Any) -> list[tuple[int, float]]:
        number = values.number(value)
        place = 0 if math.isnan(number) else 1 + bisect_right(self.edges, number)
        return [(self.start + place, 1.0)]


class Scaled(_Numeric):
    """One feature, whose value is (number - centre) / scale."""

    kind = "scaled"
    centre: float
    scale: float

    def settle(self, settings: Settings) -> None:
        self.centre, self.scale = binning.centre_and_scale(self._take_tally())

    def names(self) -> Iterator[tuple[int, str]]:
        yield from super().names()
        yield self.start + 1, self.name

    def encode(self, cells: Cells) -> Entries:
        numbers = cells.numbers()
        x = _standardised(numbers, self.centre, self.scale)
        missing = np.isnan(numbers)
        x[missing] = 1.0
        is_entry = np.abs(x) > _NEGLIGIBLE
        features = np.where(missing, self.start, self.start + 1)
        return Entries(features[is_entry], x[is_entry], None if is_entry.all() else is_entry)

    def encode_one(self, value: Any) -> list[tuple[int, float]]:
        number = values.number(value)
        if math.isnan(number):
            return [(self.start, 1.0)]
        x = min(max((number - self.centre) / self.scale, -SCALED_LIMIT), SCALED_LIMIT)
        return [(self.start + 1, x)] if abs(x) > _NEGLIGIBLE else []


class Vector(Column):
    """Equally many numbers in each cell, with a feature for each place.

    Each is scaled, then divided by the root of their count. The field then has a length near 1,
    as any other has, so that a long vector does not shout.
    """

    kind = "vector"
    centres: Array
    scales: Array

    def __init__(self, name: str, separator: str) -> None:
        super().__init__(name, separator)
        self.size: int | None = None  # the first vector sets it
        self.seen: list[binning.Tally] | None = []  # one for each place; None once settled

    def read(self, cells: Cells) -> Any:
        return cells.vectors(self.separator, self.size)

    def count(self, reading: Any) -> None:
        if self.seen is not None and reading.shape[1]:
            self.size = reading.shape[1]
            tallies = self.seen or [binning.EMPTY] * reading.shape[1]
            self.seen = list(map(binning.added, tallies, reading.T))

    def settle(self, settings: Settings) -> None:
        measured = [binning.centre_and_scale(tally) for tally in self.seen or ()]
        self.centres, self.scales = np.reshape(measured, (-1, 2)).T
        self.size, self.seen = len(measured), None

    def width(self) -> int:
        return 1 + len(self.centres)

    def names(self) -> Iterator[tuple[int, str]]:
        yield from super().names()
        for place in range(len(self.centres)):
            yield self.start + 1 + place, f"{self.name}[{place}]"

    def _entries(self, vectors: Array) -> Entries:
        x = _standardised(vectors, self.centres, self.scales) / math.sqrt(self.size or 1)
        x = np.column_stack((np.isnan(vectors).all(axis=1), x))  # (rows, 1 + size): <missing> first
        is_entry = np.abs(x) > _NEGLIGIBLE  # one missing number is no entry, as its mean is none
        return Entries(self.start + np.nonzero(is_entry)[1], x[is_entry], is_entry.sum(axis=1))

    def encode(self, cells: Cells) -> Entries:
        return self._entries(self.read(cells))

    def encode_one(self, value: Any) -> list[tuple[int, float]]:
        vector = lists.vector(value, self.separator, self.size)
        if not len(vector):
            return [(self.start, 1.0)]
        features, x, _ = self._entries(vector[None])
        return list(zip(features.tolist(), np.asarray(x).tolist(), strict=True))


def _standardised(numbers: Array, centre: Array | float, scale: Array | float) -> Array:
    with np.errstate(over="ignore"):  # what overflows is past the limit too
        return np.clip((numbers - centre) / scale, -SCALED_LIMIT, SCALED_LIMIT)
