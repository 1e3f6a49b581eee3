"""`Columns`: the way back from the entries of rows to the columns that the user gave."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from numbers import Integral
from typing import NamedTuple

import numpy as np

from handfm.data.rows import Array, Rows
from handfm.encoding.amounts import Scaled, Vector
from handfm.encoding.frames import listed
from handfm.encoding.schema import Schema
from handfm.estimators import effects


class Part(NamedTuple):
    """Some of each row's entries: those in these fields, or else those of this feature."""

    name: str
    fields: Sequence[int] = ()
    feature: int = -1

    def holds(self, features: Array, fields: Array) -> Array:
        return np.isin(fields, self.fields) if self.fields else features == self.feature


class Columns:
    """A column is a field, but a timestamp is three. Without fields, each feature is a column."""

    def __init__(self, schema: Schema, rows: Rows) -> None:
        self.rows = with_fields(rows)
        by_column = schema.column_fields
        self._are_features = rows.fields is None or (
            by_column is not None
            and schema.field_names is None
            and np.array_equal(by_column, np.arange(len(by_column)))
        )
        self.n_fields = max(rows.n_fields, schema.n_fields)
        if rows.fields is None:
            self.n_fields = schema.n_features
        self._feature_names = schema.feature_names or rows.feature_names
        self._field_names = schema.field_names or rows.field_names
        self._n_features = schema.n_features
        encoder = None if self._are_features else schema.encoder
        self._encoded = [] if encoder is None else encoder._columns  # one for each field

    def feature_name(self, j: int) -> str:
        return _name(self._feature_names, j, "x")

    def field_name(self, f: int) -> str:
        return self.feature_name(f) if self._are_features else _name(self._field_names, f, "field ")

    @cached_property
    def numbered(self) -> tuple[list[str], Array]:
        """The columns' names, and (fields,) each field's place among them."""
        names = [column.name for column in self._encoded]
        names += map(self.field_name, range(len(names), self.n_fields))
        places = {name: place for place, name in enumerate(dict.fromkeys(names))}
        return list(places), np.array([places[name] for name in names], np.intp)

    def part(self, wanted: str | int) -> Part:
        """A column, or else a field such as `when.hour`, or a feature such as `vector[3]`."""
        (names, column_of), name = self.numbered, str(wanted)
        if not self._encoded and isinstance(wanted, Integral) and 0 <= int(wanted) < len(names):
            name = names[int(wanted)]
        if name in names:
            return Part(name, np.flatnonzero(column_of == names.index(name)).tolist())
        if fields := [f for f in range(self.n_fields) if self.field_name(f) == name]:
            return Part(name, fields)
        for feature in range(self._n_features):
            if self.feature_name(feature) == name:
                return Part(name, feature=feature)
        raise ValueError(f"The model reads no column {wanted!r}. Its columns are: {listed(names)}.")

    def levels(self, part: Part) -> effects.Levels:
        """The values that this part takes."""
        if not part.fields or self._are_features:
            return self._amounts(part.name, part.fields[0] if part.fields else part.feature)
        encoded = self._encoded[part.fields[0]] if part.fields[0] < len(self._encoded) else None
        if isinstance(encoded, Scaled):
            return self._amounts(part.name, encoded.start + 1)
        row, entries = self._entries(part)
        features, which = np.unique(self.rows.indices[entries], return_inverse=True)
        names = [self.feature_name(j) for j in features.tolist()]
        if not names:
            raise ValueError(f"None of these rows has an entry in {part.name!r}. Explain others.")
        if encoded is None and len(features) == 1:
            return self._amounts(part.name, int(features[0]))
        is_dense = encoded is None and len(entries) == len(features) * len(self.rows)
        if is_dense or isinstance(encoded, Vector):
            raise ValueError(
                f"Each cell of {part.name!r} is several numbers, so it has no one value to draw "
                f"an effect against. Name one of them, such as {names[-1]!r}."
            )
        start = len(part.name) + 1  # of `UA` in `carrier=UA`, and of `hour=9` in `when.hour=9`
        prefixes = f"{part.name}=", f"{part.name}."
        names = [name[start:] if name.startswith(prefixes) else name for name in names]
        return effects.of_categories(part.name, names, row, which)

    def _amounts(self, name: str, feature: int) -> effects.Levels:
        """The levels of one feature's values, in the units of the user's table."""
        row, entries = self._entries(Part("", feature=feature))
        x = np.bincount(row, self.rows.values[entries], len(self.rows)).astype(np.float64)
        for column in self._encoded:
            place = feature - column.start - 1
            if isinstance(column, Scaled | Vector) and 0 <= place < column.width() - 1:
                x[self._entries(Part("", feature=column.start))[0]] = np.nan  # <missing>
                if isinstance(column, Scaled):
                    return effects.of_amounts(name, x, column.centre, column.scale)
                scale = column.scales[place] * math.sqrt(len(column.scales))
                return effects.of_amounts(name, x, column.centres[place], scale)
        return effects.of_amounts(name, x)

    def _entries(self, part: Part) -> tuple[Array, Array]:
        """The row of each of the part's entries, and its number."""
        rows = self.rows
        entries = np.flatnonzero(part.holds(rows.indices, np.asarray(rows.fields)))
        return np.searchsorted(rows.indptr, entries, side="right") - 1, entries


def with_fields(rows: Rows) -> Rows:
    """Rows with a field for each entry, which the caller can no longer change."""
    fields = rows.indices if rows.fields is None else rows.fields
    return rows._replace(values=rows.values.copy(), fields=fields)


def _name(names: Sequence[str] | None, number: int, prefix: str) -> str:
    return str(names[number]) if names is not None and number < len(names) else f"{prefix}{number}"
