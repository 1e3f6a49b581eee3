"""The users or the items of a recommender: their ids and features. Also a log's times."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np

from handfm.data.rows import Array
from handfm.encoding import frames, values
from handfm.encoding.cells import Cells, as_list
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


def ids_in(given: Any, name: str) -> list[Id]:
    """The ids of an argument, which may be one id or any collection of them."""
    if frames.is_table(given):
        raise TypeError(f"{name} must be a list of ids, and is a table. Pass its column of ids.")
    is_one = isinstance(given, str | bytes) or not isinstance(given, Iterable)
    try:
        return [as_id(value) for value in ([given] if is_one else as_list(given))]
    except ValueError as error:
        raise ValueError(f"In {name}: {error}") from None


def as_array(ids: Sequence[Id]) -> Array:
    are_numbers = all(isinstance(id, int) and abs(id) < 2**63 for id in ids)
    return np.array(ids, np.int64 if are_numbers else object)


def quoted(ids: Sequence[Any] | Array) -> str:
    more = f" and {len(ids) - 3:,} more" if len(ids) > 3 else ""
    return ", ".join(map(values.shown, ids[:3])) + more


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


def read_times(table: Any, name: str) -> Array:
    """Return each row's rank among the distinct times. Only their order matters."""
    cells, given = column(table, name), frames.select(table, [name], ())[name]
    times = cells.array
    if str(getattr(given, "dtype", "")).lower().startswith("date"):  # too many to read one by one
        times = np.asarray(given, "datetime64[us]")
    if times is None:
        found = cells.read(_time)
        dates = {time for time in found if isinstance(time, datetime)}
        numbers = {time for time in found if isinstance(time, int | float)}
        if dates and numbers:
            fewer = dates if len(dates) < len(numbers) else numbers
            row = cells.first_row([code for code, time in enumerate(found) if time in fewer])
            problem = "dates and numbers can't be put in one order. Write all times one way."
            raise frames.CellError(cells.name, row, problem)
        place: dict[Any, int] = {time: n for n, time in enumerate(sorted(dates or numbers))}
        times = np.array([place.get(time, np.nan) for time in found])[cells.codes]
    if not (is_known := np.isfinite(times)).all():
        problem = "the time is missing or infinite. Fill it in, or drop the row."
        raise frames.CellError(cells.name, int(is_known.argmin()), problem)
    return np.unique(times, return_inverse=True)[1].astype(np.int32)


def _time(value: Any) -> datetime | float | None:
    if (text := values.category(value)) is None:
        return None
    if (moment := values.moment(text)) is not None:
        return moment
    if text.lstrip("-").isdecimal():
        return int(text)  # nanoseconds have more digits than a float
    if values.number_or_word(text) is None:
        raise ValueError(
            f"{values.shown(value)} is not a time. Give dates, numbers, or ISO text such as "
            "2024-03-01 or 2024-03-01T09:30."
        )
    return values.number(text)


@dataclass(frozen=True)
class Entities:
    """All users, or all items. Those that the log has come first."""

    column: str  # of their ids
    ids: Array
    features: Any  # a SciPy matrix, with a row for each id and the encoder's columns
    encoder: Encoder | None = None

    @classmethod
    def of_log(cls, cells: Cells, name: str) -> tuple[Entities, Array]:
        """Return a log's ids, in an order that no shuffle changes, and each row's place."""
        from scipy.sparse import csr_array

        found, codes = read_ids(cells)
        keys = list(map(key_of, found))
        by_key = dict(zip(keys, found, strict=True))
        ids = as_array([by_key[key] for key in sorted(sorted(by_key), key=len)])
        side = cls(name, ids, csr_array((len(ids), 0), dtype=np.float32))
        return side, side.find([by_key[key] for key in keys])[codes]

    @cached_property
    def _places(self) -> dict[str, int]:
        return {str(id): place for place, id in enumerate(self.ids.tolist())}

    @cached_property
    def _other_spellings(self) -> dict[str, int]:
        places = {key_of(id): place for place, id in enumerate(self.ids.tolist())}
        return places | {plain: places[t] for t, plain in values.lone_spellings(places).items()}

    def find(self, ids: Sequence[Id]) -> Array:
        """Return each id's place, or -1. An id that is written in one way matches its others."""
        places = np.array([self._places.get(str(id), -1) for id in ids], np.int32)
        if len(unknown := np.flatnonzero(places < 0)):
            written, others = [key_of(id) for id in ids], self._other_spellings
            lone = values.lone_spellings(set(written))
            for i in unknown:
                places[i] = others.get(written[i], others.get(lone.get(written[i], ""), -1))
        return places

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
        places, n_old = self.find(ids), len(self.ids)
        for row in np.flatnonzero(np.bincount(places + 1)[places + 1] > 1).tolist():
            if places[row] >= 0 and key_of(ids[row]) != key_of(self.ids[places[row]]):
                places[row] = -1  # the table has the known spelling too, so this is another id
        new = np.flatnonzero(places < 0)
        source = np.r_[np.arange(n_old), n_old + new]
        source[places[places >= 0]] = n_old + np.flatnonzero(places >= 0)
        old = self.features
        old = csr_array((old.data, old.indices, old.indptr), (n_old, features.shape[1]))
        all_ids = as_array([*self.ids.tolist(), *(ids[row] for row in new)])
        return replace(self, ids=all_ids, features=csr_array(vstack([old, features]))[source])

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
