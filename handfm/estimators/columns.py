"""From the entries of rows back to the user's columns, and to the values that each column takes."""

import math
from collections.abc import Sequence
from functools import cached_property
from numbers import Integral
from typing import NamedTuple

import numpy as np

from handfm.data.rows import Array, Rows
from handfm.encoding import amounts
from handfm.encoding.amounts import Scaled, Vector
from handfm.encoding.categories import WEEKDAYS
from handfm.encoding.frames import listed
from handfm.encoding.schema import Schema
from handfm.encoding.smooth import Smooth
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
    edges = amounts.bin_edges(amounts.add_counts(amounts.EMPTY, x), RANGES)
    level = np.where(np.isnan(x), len(edges) + 1, np.searchsorted(edges, x, side="right"))
    _, level = np.unique(level, return_inverse=True)
    offsets = scale * np.bincount(level, x) / np.bincount(level)
    # Keep six digits of each offset: x may be float32, and 3 should not come back as 2.9999999.
    digits = [5 - math.floor(math.log10(abs(d))) if abs(d) > 0 else 15 for d in offsets]
    means = np.array(list(map(round, (centre + offsets).tolist(), digits)))
    return Levels(column, means + 0.0, int(np.isfinite(means).sum()), np.arange(len(x)), level)


def by_level(numbers: Array, levels: list[Levels]) -> tuple[list[Array], Table]:
    """Return the levels or pairs of levels that occur, and the count, mean and spread of each."""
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
    if name in WEEKDAYS:
        return WEEKDAYS.index(name)
    try:
        return float(name[1:].partition(", ")[0] if name.startswith("[") else name)
    except ValueError:
        when = moment(name)
        return math.nan if when is None else when.toordinal() + when.hour / 24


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

    def owners(self, fields: Array) -> Array:
        """(B, n) the entry that each entry is shown under: itself, or its smooth column's first."""
        continues = self._is_smooth[fields] & (np.diff(fields, prepend=-1) == 0)
        return np.maximum.accumulate(np.arange(fields.shape[1]) * ~continues, axis=1)

    @cached_property
    def _is_smooth(self) -> Array:
        is_smooth = [isinstance(column, Smooth) for column in self._encoded]
        return np.pad(np.array(is_smooth, bool), (0, self.n_fields - len(is_smooth)))

    def term_names(self, features: Array, fields: Array, x: Array) -> list[str]:
        """Name the entries of one row. Those of a smooth column are named as in `price=49.99`."""
        names = list(map(self.feature_name, features.tolist()))
        for field in np.unique(fields[self._is_smooth[fields]]).tolist():
            own, column = np.flatnonzero(fields == field), self._encoded[field]
            if not math.isnan(number := column.decode(0 * own, features[own], x[own], 1)[0]):
                names[own[0]] = f"{column.name}={number:.15g}"
        return names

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

    def levels(self, part: Part) -> Levels:
        """Return the values that this part takes."""
        if not part.fields or self._are_features:
            return self._amounts(part.name, part.fields[0] if part.fields else part.feature)
        encoded = self._encoded[part.fields[0]] if part.fields[0] < len(self._encoded) else None
        if isinstance(encoded, Scaled):
            return self._amounts(part.name, encoded.start + 1)
        row, entries = self._entries(part)
        if isinstance(encoded, Smooth):
            own = self.rows.indices[entries], self.rows.values[entries]
            return of_amounts(part.name, encoded.decode(row, *own, len(self.rows)))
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
        return of_categories(part.name, names, row, which)

    def _amounts(self, name: str, feature: int) -> Levels:
        """The levels of one feature's values, in the units of the user's table."""
        row, entries = self._entries(Part("", feature=feature))
        x = np.bincount(row, self.rows.values[entries], len(self.rows)).astype(np.float64)
        for column in self._encoded:
            place = feature - column.start - 1
            if isinstance(column, Scaled | Vector) and 0 <= place < column.width() - 1:
                x[self._entries(Part("", feature=column.start))[0]] = np.nan  # <missing>
                if isinstance(column, Scaled):
                    return of_amounts(name, x, column.centre, column.scale)
                scale = column.scales[place] * math.sqrt(len(column.scales))
                return of_amounts(name, x, column.centres[place], scale)
        return of_amounts(name, x)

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
