"""One column's cells, reduced to distinct values so that Python reads each only once."""

import hashlib
import math
import sys
import zlib
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from handfm.data.rows import Array
from handfm.encoding import lists, values
from handfm.encoding.frames import CellError, is_a, is_arrow, take
from handfm.encoding.notation import Notation

T = TypeVar("T")
PLAIN = Notation()
SAMPLE = 100  # cells that are looked at, where reading them all would be costly


class Cells:
    """A column of any library. Each view is computed on first use and kept, in one notation."""

    def __init__(self, name: str, column: Any) -> None:
        self.name = name
        self.column = column
        self.array = numeric_array(column)  # None unless the type itself says "numbers"
        self._categories: dict[bool, list[str | None]] = {}
        self._numbers: dict[str, Array] = {}
        self._vectors: Array | None = None
        self._whole_hours: tuple[list[str | None], Array] | None = None

    def __len__(self) -> int:
        return len(self.column)

    @property
    def distinct(self) -> list[Any]:
        """The values as they were given. Two of them may still mean one category."""
        return self._factorized[0]

    @property
    def codes(self) -> Array:
        """(rows,) each row's place in `distinct`."""
        return self._factorized[1]

    @property
    def is_declared_categorical(self) -> bool:
        """Whether the column's own type, in pandas, Polars or Arrow, says "categories"."""
        dtype = getattr(self.column, "type" if is_arrow(self.column) else "dtype", None)
        return str(dtype).startswith(("category", "Categorical", "Enum", "dictionary"))

    def counts(self) -> Array:
        """(distinct,) how many rows hold each value."""
        return np.bincount(self.codes, minlength=len(self.distinct))

    def read(self, meaning: Callable[[Any], T]) -> list[T]:
        """Return the meaning of each distinct value. A failure names the first row that has one."""
        meanings, problems = [], {}
        for code, value in enumerate(self.distinct):
            try:
                meanings.append(meaning(value))
            except ValueError as error:
                problems[code] = str(error)
        if problems:
            row = self.first_row(list(problems))
            raise CellError(self.name, row, problems[int(self.codes[row])])
        return meanings

    def first_row(self, codes: Any) -> int:
        """The first row that holds one of these distinct values."""
        return int(np.isin(self.codes, codes).argmax())

    def categories(self, notation: Notation, as_written: bool) -> list[str | None]:
        """Return the category of each distinct value."""
        if as_written not in self._categories:
            self._categories[as_written] = self.read(lambda v: notation.category(v, as_written))
        return self._categories[as_written]

    @cached_property
    def sort(self) -> str:
        """Which text is missing here: that among "numbers", unless "words" outnumber them."""
        if self.array is not None:
            return "numbers"
        meanings = self.read(lambda value: values.number_or_word(value, "numbers"))
        votes = [-1 if x is None else not math.isnan(x) for x in meanings]
        return "numbers" if self.counts() @ votes >= 0 and any(votes) else "words"

    def numbers(self, notation: Notation = PLAIN) -> Array:
        """(rows,) finite numbers, with NaN for a missing cell."""
        if notation.unit not in self._numbers:
            if self.array is None or notation.unit:
                numbers = np.array(self.read(notation.number), np.float64)[self.codes]
            else:
                numbers = self.array.astype(np.float64, copy=False)
                if (infinite := np.isinf(numbers)).any():
                    row = int(infinite.argmax())
                    raise CellError(self.name, row, values.infinite(numbers[row]))
            self._numbers[notation.unit] = numbers
        return self._numbers[notation.unit]

    def vectors(self, separator: str, size: int | None) -> Array:
        """(rows, size) with NaN where numbers are missing. The first vector sets an open size."""

        def of_one_size(value: Any) -> Array:
            nonlocal size
            vector = lists.vector(value, separator, size)
            size = len(vector) or size
            return vector

        if self._vectors is None:
            found = self.read(of_one_size)
            missing = np.full(size or 0, np.nan)
            vectors = np.array([vector if len(vector) else missing for vector in found])
            self._vectors = vectors.reshape(len(found), len(missing))[self.codes]
        return self._vectors

    def whole_hours(self, notation: Notation) -> tuple[list[str | None], Array]:
        """The categories with each time cut to its hour, and each row's place among them."""
        if self._whole_hours is None:
            hours, places = _factorize_objects(
                [
                    c[:13] + ":00:00" if c and "T" in c and values.moment(c) else c
                    for c in self.categories(notation, as_written=False)
                ]
            )
            self._whole_hours = hours, places[self.codes]
        return self._whole_hours

    def as_bytes(self) -> bytes:
        """Return every cell as bytes, by which a table that comes twice is recognized."""
        if (array := self._vectors if self.array is None else self.array) is not None:
            return array.tobytes()
        whole = [v.tolist() if isinstance(v, np.ndarray) else v for v in self.distinct]
        return ascii(whole).encode() + self.codes.tobytes()

    @cached_property
    def _factorized(self) -> tuple[list[Any], Array]:
        distinct, codes = _factorize(self.column, self.array)
        return distinct, np.ascontiguousarray(codes, np.intp)


def cells_of(columns: Mapping[str, Any]) -> dict[str, Cells]:
    return {name: Cells(name, column) for name, column in columns.items()}


def digest(table: Collection[Cells]) -> int:
    """SHA-256 of every cell."""
    of_columns = b"".join(hashlib.sha256(cells.as_bytes()).digest() for cells in table)
    return int.from_bytes(hashlib.sha256(of_columns).digest(), "big")


def has_digest(table: Collection[Cells], saved: int | None) -> bool:
    if saved is not None and saved < 2**32:  # a CRC, which can't be migrated without its table
        return saved == zlib.crc32(b"".join(cells.as_bytes() for cells in table))
    return saved is not None and saved == digest(table)


def sample_of(column: Any, size: int = SAMPLE) -> list[Any]:
    """Return up to this many cells, evenly spaced."""
    step = -(-len(column) // size)
    return as_list(take(column, np.arange(0, len(column), step)) if step > 1 else column)


def as_list(column: Any) -> list[Any]:
    """The cells as objects that mean what they did in the column."""
    if isinstance(column, (list, tuple, range)):
        return list(column)
    if isinstance(column, np.ndarray):
        # tolist would widen a float32, and turn nanosecond times into integers.
        changed = column.dtype.kind in "mM" or column.dtype in (np.float16, np.float32)
        return list(column) if changed else column.tolist()
    if (array := numeric_array(column)) is not None:
        return as_list(array)
    if is_a(column, "pandas", "Series"):
        distinct, codes = _factorize(column, None)
        return [distinct[code] for code in codes.tolist()]
    return _listed(column)


def _listed(column: Any) -> list[Any]:
    for method in ("to_list", "to_pylist"):  # pandas and Polars; Arrow
        if hasattr(column, method):
            return getattr(column, method)()
    return list(column)


def numeric_array(column: Any) -> Array | None:
    """The column as NumPy numbers, where that loses nothing."""
    if is_a(column, "polars", "Series"):
        whole = column.dtype.is_integer() and "128" not in str(column.dtype)
        if column.dtype.is_float() or (whole and not column.null_count()):
            return column.to_numpy()
        return None
    if is_arrow(column):
        types = sys.modules["pyarrow"].types
        if types.is_floating(column.type) or (
            types.is_integer(column.type) and not column.null_count
        ):
            return np.asarray(column)
        return None
    dtype = getattr(column, "dtype", None)
    if not isinstance(dtype, np.dtype) or np.ma.isMaskedArray(column):
        return None
    return np.asarray(column) if dtype.kind in "biuf" else None


def _factorize(column: Any, array: Array | None) -> tuple[list[Any], Array]:
    """Return the distinct values and each row's code, in the quickest way for this column."""
    if array is not None and array.dtype.kind in "iu" and len(array):
        low, high = int(array.min()), int(array.max())
        if high - low <= 4 * len(array) and high < 2**63:  # a narrow range needs no sort
            offsets = array.astype(np.int64, copy=False) - low
            present = np.bincount(offsets) > 0
            return (np.flatnonzero(present) + low).tolist(), (np.cumsum(present) - 1)[offsets]
    if is_a(column, "pandas", "Series"):
        try:
            codes, found = column.factorize()
        except (TypeError, NotImplementedError):  # lists can't be hashed
            return _factorize_objects(_listed(column))
        distinct = as_list(found.to_numpy())
        return [*distinct, None], np.where(codes < 0, len(distinct), codes)
    if is_a(column, "polars", "Series") and array is None:
        polars = sys.modules["polars"]
        if column.dtype in (polars.String, polars.Categorical, polars.Enum):
            text = column.cast(polars.String)
            found = text.drop_nulls().unique(maintain_order=True)
            codes = text.cast(polars.Enum(found)).to_physical().cast(polars.Int64)
            return [*found.to_list(), None], codes.fill_null(len(found)).to_numpy()
        if column.dtype in (polars.Date, polars.Datetime):
            column = column.to_numpy()
    if array is None and type(column) is np.ndarray and column.dtype.kind in "mM":
        ticks, codes = _factorize(None, column.astype(np.int64))
        return as_list(np.array(ticks, np.int64).astype(column.dtype)), codes
    if array is not None:
        found, codes = np.unique(array, return_inverse=True)
        return as_list(found), codes
    return _factorize_objects(as_list(column))


def _factorize_objects(cells: list[Any]) -> tuple[list[Any], Array]:
    try:
        code_of = {value: code for code, value in enumerate(dict.fromkeys(cells))}
    except TypeError:
        if not any(type(cell) is list for cell in cells):  # each cell is then a distinct value
            return cells, np.arange(len(cells))
        return _factorize_objects([tuple(cell) if type(cell) is list else cell for cell in cells])
    return list(code_of), np.fromiter(map(code_of.__getitem__, cells), np.intp, len(cells))
