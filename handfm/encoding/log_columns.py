"""The columns of a log, from a table or from a SciPy matrix of users by items."""

from typing import Any, NamedTuple

import numpy as np

from handfm.data.log import HEAVIEST, LIGHTEST
from handfm.data.messages import setting, warn
from handfm.data.rows import Array
from handfm.encoding import frames, values
from handfm.encoding.cells import Cells


class Columns(NamedTuple):
    """The names of a log's columns."""

    user: str
    item: str
    time: str | None
    weight: str | None


def log_columns(log: Any, names: Columns, is_training: bool) -> list[Any]:
    """Return the cells of each of these columns, or None for one that is not used."""
    if hasattr(log, "tocsr"):
        return _matrix_columns(log, names, is_training)
    columns = require_table(log, "The log", *names[:2])
    if not is_training:  # a later log needs no times, and without weights all its rows count
        has_weights = names.weight and frames.candidates([names.weight], columns, ())[names.weight]
        names = names._replace(time=None, weight=names.weight if has_weights else None)
    found = [None if name is None else frames.match(name, columns) for name in names]
    if len(set(used := [name for name in found if name is not None])) < len(used):
        raise ValueError(f"User, item, time and weight need a column each, got {used}.")
    if is_training and (unused := [name for name in columns if name not in used]):
        warn(
            f"The log's {frames.listed(unused)} will not be used. Name a column of times with "
            f"{setting('time')}, and one of quantities or ratings with {setting('weight')}. Give "
            f"features in {setting('users')} and {setting('items')}."
        )
    return [None if name is None else Cells(name, columns[name]) for name in found]


def _matrix_columns(matrix: Any, names: Columns, is_training: bool) -> list[Any]:
    if is_training and names.time is not None:
        raise ValueError("A matrix has no times. Give a table, or leave time= out.")
    if len(matrix.shape) != 2 or matrix.dtype.kind not in "biuf":
        raise ValueError("The matrix must have a row for each user, and hold real numbers.")
    entries = matrix.tocoo()
    is_entry = entries.data != 0  # a stored zero is no entry, as in any sparse matrix
    user, item, weight = (part[is_entry] for part in (entries.row, entries.col, entries.data))
    if not len(weight):
        raise ValueError("The matrix has no entries other than 0.")
    if not (is_valid := (weight > 0) & (weight < np.inf)).all():
        first = is_valid.argmin()
        raise ValueError(
            f"The matrix has {weight[first]} in row {user[first]}, column {item[first]}. Give "
            "finite weights above 0. For unwanted items, give a table in which their weight is 0."
        )
    return [Cells(names.user, user), Cells(names.item, item), None, Cells("weight", weight)]


def read_weights(cells: Cells) -> Array:
    """(rows,) Return a column of weights, in the range that a log can hold."""
    numbers = cells.array
    if numbers is None:
        numbers = np.array(cells.read(values.number_or_word), np.float64)[cells.codes]
    if not (is_valid := (numbers >= 0) & (numbers < np.inf)).all():
        cell = cells.distinct[cells.codes[row := int(is_valid.argmin())]]
        shown = "missing" if cell is None or cell != cell else values.shown(cell)
        problem = (
            f"the weight is {shown}. Give a finite number, 0 or more. A return or a "
            "dislike is 0, and each type of event needs a number."
        )
        raise frames.CellError(cells.name, row, problem)
    return (numbers.astype(np.float64).clip(LIGHTEST, HEAVIEST) * (numbers > 0)).astype(np.float32)


def require_table(table: Any, what: str, *names: str) -> dict[str, Any]:
    """Return the columns of a table that has rows. `what` and `names` are for the errors."""
    if not frames.is_table(table):
        raise TypeError(
            f"{what} must be a table with the column{'s' * (len(names) > 1)} "
            f"{frames.listed(names)}: a DataFrame, an Arrow table, a dict of columns or a list of "
            f"dicts{', or a SciPy sparse matrix' * (len(names) > 1)}. Got {type(table).__name__}."
        )
    if frames.n_rows(table) == 0:
        raise ValueError(f"{what} has no rows.")
    return frames.columns_of(table)
