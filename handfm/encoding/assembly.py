"""Joining the encoded columns into the arrays and names of `Rows`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from handfm.data.rows import Array, spans
from handfm.encoding.column import Column, Entries
from handfm.encoding.frames import CellError
from handfm.encoding.smooth import Smooth

Arrays = tuple[Array, Array, Array, Array]  # indptr, features, values, fields


def from_entries(columns: list[Entries], n_rows: int) -> Arrays:
    """Interleave whole columns, so that each row holds its entries in field order."""
    n_fields = len(columns)
    if all(column.lengths is None for column in columns):  # a rectangle: one entry in each cell
        features = np.array([column.features for column in columns], np.int32).T.ravel()
        values = np.ones((n_rows, n_fields), np.float32)
        for field, column in enumerate(columns):
            if column.values is not None:
                values[:, field] = column.values
        fields = np.tile(np.arange(n_fields, dtype=np.int32), n_rows)
        return np.arange(n_rows + 1) * n_fields, features, values.ravel(), fields

    indptr = np.zeros(n_rows + 1, np.int64)
    for column in columns:
        indptr[1:] += 1 if column.lengths is None else column.lengths
    indptr = np.cumsum(indptr)
    features, fields = np.empty(indptr[-1], np.int32), np.empty(indptr[-1], np.int32)
    values = np.empty(indptr[-1], np.float32)
    free = indptr[:-1].copy()  # (rows,) where each row's next entry goes
    for field, column in enumerate(columns):
        places = free if column.lengths is None else spans(free, column.lengths)
        features[places], fields[places] = column.features, field
        values[places] = 1 if column.values is None else column.values
        free += 1 if column.lengths is None else column.lengths
    return indptr, features, values, fields


def from_cells(columns: list[Column], cells: list[list[Any]]) -> Arrays:
    """Build the same arrays a cell at a time, which is quicker for a few rows."""
    indptr, features, values, fields = [0], [], [], []
    for row in range(len(cells[0])):
        for field, column in enumerate(columns):
            try:
                entries = column.encode_one(cells[field][row])
            except ValueError as error:
                raise CellError(column.name, row, str(error)) from None
            for feature, value in entries:
                features.append(feature)
                values.append(value)
                fields.append(field)
        indptr.append(len(features))
    return (
        np.array(indptr, np.int64),
        np.array(features, np.int32),
        np.array(values, np.float32),
        np.array(fields, np.int32),
    )


class FeatureNames(Sequence[str]):
    """The names of the first `count` features, which are built only when they are read."""

    def __init__(self, columns: list[Column], count: int) -> None:
        self._columns, self._count = columns, count
        self._built: list[str] | None = None

    def _names(self) -> list[str]:
        if self._built is None:
            named = {feature: name for column in self._columns for feature, name in column.names()}
            self._built = [named[feature] for feature in range(self._count)]
        return self._built

    def other_features(self) -> dict[int, int]:
        """Return the number of the feature `<other>`, for each field that has one."""
        return {field: c.other for field, c in enumerate(self._columns) if hasattr(c, "other")}

    def knots(self) -> Array:
        """Return the numbers of the features that are knots of smooth columns."""
        smooth = [column for column in self._columns if isinstance(column, Smooth)]
        return np.array([c.first_knot + i for c in smooth for i in range(len(c.knots))], np.intp)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, feature: Any) -> Any:
        return self._names()[feature]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._names() == list(other)

    def __repr__(self) -> str:
        return repr(self._names())

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self._names(),)  # so that a pickle names no private class
