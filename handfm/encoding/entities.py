"""The users or the items of a recommender: their ids and features."""

from __future__ import annotations

import unicodedata
from array import array
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from handfm.data.rows import Array
from handfm.encoding import frames, values
from handfm.encoding.cells import Cells, as_list, numeric_array
from handfm.encoding.encoder import Encoder

Id = int | str


def as_id(value: Any) -> Id:
    """Return an id as the results show it: a whole number, or else text."""
    if isinstance(value, str | int) and not isinstance(value, bool):
        text = value if isinstance(value, int) else str(value)
    elif (category := values.category(value)) is None:
        text = ""
    else:
        is_whole = isinstance(value, float | np.number) and category.lstrip("-").isdecimal()
        text = int(category) if is_whole else category
    if not str(text).strip():
        raise ValueError("the id is missing. Fill it in, or drop the row.")
    return text


def key_of(id: Id) -> str:
    """Return what tells ids apart. Numbers follow the encoder's rule, and words are unchanged."""
    text = unicodedata.normalize("NFC", str(id).strip())
    is_number = values.number_or_word(text, "literal") is not None
    return (is_number and values.category(text, "literal", as_written=True)) or text


def ids_in(given: Any, name: str) -> Any:
    """Return the ids of an argument, which may be one id or any collection, as a list or array."""
    if frames.is_table(given):
        raise TypeError(f"{name} must be a list of ids, and is a table. Pass its column of ids.")
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        return [given]
    numbers = numeric_array(given)
    if numbers is not None and numbers.dtype.kind in "iu" and np.can_cast(numbers.dtype, np.int64):
        return numbers.astype(np.int64, copy=False).ravel()
    return as_list(given if numbers is None else numbers.ravel())


def as_array(given: Any, name: str = "the ids") -> Array:
    """Return ids as the results show them: as integers if they all are, or else as objects."""
    if isinstance(given, np.ndarray) and given.dtype.kind == "i":
        return given.astype(np.int64)
    try:
        ids = [id if type(id) is int else as_id(id) for id in given]
    except ValueError as error:
        raise ValueError(f"In {name}: {error}") from None
    are_numbers = all(isinstance(id, int) and abs(id) < 2**63 for id in ids)
    return np.array(ids, np.int64 if are_numbers else object)


def quoted(ids: Sequence[Any] | Array, n_in_all: int = 0) -> str:
    more = max(len(ids), n_in_all) - 3
    return ", ".join(map(values.shown, ids[:3])) + f" and {more:,} more" * (more > 0)


def column(table: Any, name: str) -> Cells:
    columns = frames.columns_of(table)
    found = frames.match(name, columns)
    return Cells(found, columns[found])


def read_ids(cells: Cells, among: str = "words") -> tuple[list[Id], Array]:
    """Return the distinct ids of a column, and each row's place among them."""
    ids, is_used = [], cells.counts() > 0  # pandas and Polars list a missing id, used or not
    for code in np.flatnonzero(is_used).tolist():
        try:
            value = cells.distinct[code]
            ids.append(as_id(None if values.category(value, among) is None else value))
        except ValueError as error:
            raise frames.CellError(cells.name, cells.first_row([code]), str(error)) from None
    return ids, (np.cumsum(is_used, dtype=np.int32) - 1)[cells.codes]


@dataclass(frozen=True)
class Entities:
    """All users, or all items. Those of the first log come first, and each id keeps its place."""

    column: str  # of their ids
    ids: Array
    features: Any  # a SciPy matrix, with a row for each id and the encoder's columns
    encoder: Encoder | None = None

    @classmethod
    def numbered(cls, column: str, n: int) -> Entities:
        """Return the ids from 0 to n - 1, without features."""
        from scipy.sparse import csr_array

        return cls(column, np.arange(n), csr_array((n, 0), dtype=np.float32))

    def with_ids(self, found: Any, keeps_order: bool = False) -> tuple[Entities, Array]:
        """Add the new ones, by default in an order that no shuffle changes. Also return places."""
        from scipy.sparse import csr_array

        if (places := self.find(found)).min(initial=0) >= 0:
            return self, places
        new = np.flatnonzero(places < 0).tolist()
        keys = [key_of(found[i]) for i in new]
        by_key = {key: found[i] for key, i in zip(keys, new, strict=True)}
        ordered = by_key if keeps_order else sorted(sorted(by_key), key=len)
        place = {key: n for n, key in enumerate(ordered, len(self.ids))}
        places[new] = [place[key] for key in keys]
        ids, old = as_array([*self.ids.tolist(), *map(by_key.get, place)]), self.features
        indptr = np.pad(old.indptr, (0, len(place)), "edge")
        features = csr_array((old.data, old.indices, indptr), (len(ids), old.shape[1]))
        return replace(self, ids=ids, features=features), places

    @cached_property
    def _places(self) -> dict[Id, int]:
        return {id: place for place, id in enumerate(self.ids.tolist())}

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        order = np.argsort(self.ids).astype(np.int32)
        return self.ids[order], order

    @cached_property
    def _other_spellings(self) -> tuple[dict[str, int], dict[str, int]]:
        places = {key_of(id): place for place, id in enumerate(self.ids.tolist())}
        return places, {plain: places[t] for t, plain in values.lone_spellings(places).items()}

    @cached_property
    def folded_ids(self) -> set[str]:
        return {str(id).strip().casefold() for id in self.ids.tolist()}

    @cached_property
    def kinds_of_id(self) -> set[bool]:
        """True if some ids are whole numbers, and False if some are not."""
        return {text.lstrip("-").isdecimal() for text in self.folded_ids}

    def find(self, ids: Any, name: str = "the ids") -> Array:
        """Return each id's place, or -1. An id that is written in one way matches its others."""
        if not len(self.ids):
            return np.full(len(ids), -1, np.int32)
        is_long = len(ids) > 1000
        if is_long and self.ids.dtype == np.int64 and isinstance(ids, list):
            with suppress(TypeError, OverflowError):  # unless they are all whole numbers
                ids = np.asarray(array("q", ids))
        if is_long and getattr(ids, "dtype", None) == self.ids.dtype == np.int64:
            (known, place), order = self._sorted, np.argsort(ids)  # a search in order is quicker
            found = np.searchsorted(known, asked := ids[order]).clip(max=len(known) - 1)
            places = np.empty(len(ids), np.int32)
            places[order] = np.where(known[found] == asked, place[found], -1)
            return places
        # Many requests have the same long list, such as the items in stock.
        last_ids, places = vars(self).get("_last_found", (None, None))
        with suppress(TypeError, ValueError):  # pandas's NA can't be compared
            if is_long and isinstance(ids, list) and ids == last_ids:
                return places.copy()
        try:
            places = np.fromiter(map(self._places.get, ids, repeat(-1)), np.int32, len(ids))
        except TypeError:  # `as_id` explains what is wrong with a value that can't be hashed
            places = np.full(len(ids), -1, np.int32)
        if places.min(initial=0) < 0:
            self._find_other_spellings(ids, places, name)
        if is_long:
            vars(self)["_last_found"] = list(ids), places.copy()
        return places

    def _find_other_spellings(self, ids: Any, places: Array, name: str) -> None:
        (by_key, by_plain), unknown = self._other_spellings, np.flatnonzero(places < 0)
        keys = list(map(key_of, as_array([ids[i] for i in unknown], name).tolist()))
        places[unknown] = [by_key.get(key, -1) for key in keys]
        # If the known spelling is given too, then the other one is another id.
        lone, taken = values.lone_spellings(set(keys)), set(places.tolist())
        for i, key in zip(unknown, keys, strict=True):
            plain = lone.get(key, key)
            if places[i] < 0 and (place := by_key.get(plain, by_plain.get(plain))) not in taken:
                places[i] = -1 if place is None else place

    def read(self, table: Any) -> tuple[list[Id], Any]:
        """The id and the features in each row of a table."""
        found, codes = read_ids(column(table, self.column))
        assert self.encoder is not None
        features = _as_matrix(self.encoder.transform(table))
        return [found[code] for code in codes.tolist()], features

    def with_table(self, table: Any) -> Entities:
        """Return these with a table's ids and features, which replace any that those ids had."""
        from scipy.sparse import csr_array, vstack

        ids, features = self.read(table)
        first_rows: dict[str, int] = {}
        for row, id in enumerate(ids):
            if first_rows.setdefault(key_of(id), row) != row:
                problem = f"{values.shown(id)} has a row already. Give each id one row."
                raise frames.CellError(self.column, row, problem)
        side, places = self.with_ids(ids, keeps_order=True)
        source = np.arange(len(side.ids))
        source[places] = len(source) + np.arange(len(places))
        old = side.features
        old = csr_array((old.data, old.indices, old.indptr), (len(source), features.shape[1]))
        return replace(side, features=csr_array(vstack([old, features]))[source])

    def name_of(self, feature: int) -> str:
        assert self.encoder is not None
        return self.encoder._names[feature]


def _as_matrix(rows: Any) -> Any:
    """Divide a row's values by the root of their number, so that they weigh as one id does."""
    from scipy.sparse import csr_array

    lengths = np.diff(rows.indptr)
    x = (rows.values / np.sqrt(np.repeat(lengths, lengths))).astype(np.float32)
    matrix = csr_array((x, rows.indices.astype(np.int32), rows.indptr.copy()), rows.shape)
    matrix.sum_duplicates()
    return matrix
