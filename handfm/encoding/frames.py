"""What a table is: a DataFrame, an Arrow table, a dict of columns, or a list of dicts."""

import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_FRAMES = [
    ("pandas", "DataFrame"),
    ("polars", "DataFrame"),
    ("pyarrow", "Table"),
    ("pyarrow", "RecordBatch"),
]


class CellError(ValueError):
    """A cell that can't be read. `row` counts from 0, and `column` is None for the target y."""

    def __init__(self, column: str | None, row: int, problem: str) -> None:
        super().__init__(column, int(row), problem)
        self.column, self.row, self.problem = column, int(row), problem

    def __str__(self) -> str:
        place = "In y" if self.column is None else f"Column {self.column!r}"
        return f"{place}, row {self.row} (counting from 0): {self.problem}"


@contextmanager
def rows_from(first_row: int) -> Iterator[None]:
    """Count the row of any `CellError` from the beginning of a stream, and not of its chunk."""
    try:
        yield
    except CellError as error:
        raise CellError(error.column, first_row + error.row, error.problem) from None


def is_a(thing: Any, library: str, class_name: str) -> bool:
    """`isinstance` without an import: nothing of a library exists before it is loaded."""
    return isinstance(thing, getattr(sys.modules.get(library), class_name, ()))


def is_arrow(column: Any) -> bool:
    return is_a(column, "pyarrow", "ChunkedArray") or is_a(column, "pyarrow", "Array")


def is_table(X: Any) -> bool:
    """Whether X has named columns, and so goes through an `Encoder`."""
    if isinstance(X, Mapping):
        return not hasattr(X, "tocsr")  # SciPy's DOK matrix is a dict too
    if isinstance(X, (list, tuple)):
        return len(X) > 0 and isinstance(X[0], Mapping)
    return any(is_a(X, library, class_name) for library, class_name in _FRAMES)


def columns_of(table: Any) -> dict[str, Any]:
    """Each column under its name as text. A mapping that holds a scalar is one row."""
    if not is_table(table):
        raise TypeError(
            "Expected a table (a DataFrame, an Arrow table, a dict of columns or a list of dicts), "
            f"got {type(table).__name__}. A numeric matrix goes to the model as it is."
        )
    if not isinstance(table, Mapping):
        pairs = list(_named_columns(table))
    elif all(map(_is_column, table.values())):
        _require_one_length(table)
        pairs = [(name, list(c) if _is_matrix(c) else c) for name, c in table.items()]
    else:
        pairs = [(name, [cell]) for name, cell in table.items()]
    columns = {str(name): column for name, column in pairs}
    if len(columns) < len(pairs):
        [(twice, _)] = Counter(str(name) for name, _ in pairs).most_common(1)
        raise ValueError(f"Two columns are named {twice!r}. Rename or remove one.")
    return columns


def n_rows(table: Any) -> int:
    """How many rows a table has."""
    if isinstance(table, Mapping):
        return len(next(iter(columns_of(table).values()), ()))
    return len(table)


def take(table: Any, row_numbers: ArrayLike) -> Any:
    """The given rows, by position, as a table of the same sort."""
    chosen = np.asarray(row_numbers)
    chosen = np.flatnonzero(chosen) if chosen.dtype == bool else chosen.astype(np.int64)
    if isinstance(table, Mapping):
        return {name: take(column, chosen) for name, column in columns_of(table).items()}
    if hasattr(table, "iloc"):
        return table.iloc[chosen]
    if is_arrow(table) or hasattr(table, "column_names"):
        return table.take(chosen)
    if hasattr(table, "shape"):  # NumPy and Polars
        return table[chosen]
    return [table[row] for row in chosen.tolist()]


def match(name: str, present: Collection[str], reserved: Collection[str] = ()) -> str:
    """The column that `name` means: itself, or the one that differs only in case and spaces.

    Names in `reserved` are other columns in their own right, and never stand in for it.
    """
    return name if name in present else match_all([name], present, reserved)[0]


def match_all(
    names: Iterable[str], present: Collection[str], reserved: Collection[str] = ()
) -> list[str]:
    """`match` for many names, with one look through the columns that are present."""
    names = list(names)
    found = candidates(names, present, reserved)
    for name, alike in found.items():
        if len(alike) > 1:
            raise ValueError(
                f"The column {name!r} could be any of {alike}. Give one that exact name."
            )
        if not alike:
            raise ValueError(
                f"The table has no column {name!r}. Its columns are: {listed(present)}."
            )
    return [found[name][0] for name in names]


def candidates(
    names: Iterable[str], present: Collection[str], reserved: Collection[str]
) -> dict[str, list[str]]:
    """The columns that each name could mean."""
    by_plain_name: dict[str, list[str]] = {}
    for name in present:
        if name not in reserved:
            by_plain_name.setdefault(name.strip().casefold(), []).append(name)
    exact = set(present)
    return {
        name: [name] if name in exact else by_plain_name.get(name.strip().casefold(), [])
        for name in names
    }


def select(table: Any, names: Collection[str], reserved: Collection[str]) -> dict[str, Any]:
    """The columns that these names mean, under these names."""
    given = columns_of(table)
    found = names if all(name in given for name in names) else match_all(names, given, reserved)
    return {name: given[own_name] for name, own_name in zip(names, found, strict=True)}


def listed(names: Collection[str]) -> str:
    """Names as a message lists them."""
    return ", ".join(map(repr, list(names)[:30])) + ", ..." * (len(names) > 30) or "none"


def _named_columns(table: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(table, (list, tuple)):
        for row, record in enumerate(table):
            if not isinstance(record, Mapping):
                raise TypeError(f"Row {row} is a {type(record).__name__}. Make every row a dict.")
        names = dict.fromkeys(name for record in table for name in record)
        return ((name, [record.get(name) for record in table]) for name in names)
    if is_a(table, "pandas", "DataFrame"):
        return table.items()
    if is_a(table, "polars", "DataFrame"):
        return ((column.name, column) for column in table.get_columns())
    return zip(table.column_names, table.columns, strict=True)


def _is_matrix(column: Any) -> bool:
    """Whether a dict's column is an array with a vector in each row."""
    return type(column) is np.ndarray and column.ndim == 2 and column.shape[1] > 1


def _is_column(value: Any) -> bool:
    if isinstance(value, (str, bytes, set, frozenset)) or not hasattr(value, "__len__"):
        return False
    return getattr(value, "ndim", 1) > 0


def _require_one_length(table: Mapping[Any, Any]) -> None:
    first = next(iter(table), None)
    for name, column in table.items():
        if isinstance(column, Mapping) or not hasattr(column, "__getitem__"):
            raise TypeError(f"The column {name!r} is a {type(column).__name__}. Make it a list.")
        if getattr(column, "ndim", 1) != 1 and not _is_matrix(column):
            raise ValueError(f"The column {name!r} has shape {column.shape}. It must be flat.")
        if len(column) != len(table[first]):
            raise ValueError(
                f"Columns must be of one length, but {first!r} has {len(table[first])} cells "
                f"and {name!r} has {len(column)}."
            )
