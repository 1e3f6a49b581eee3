"""Converting a table's target and weight columns to arrays."""

import math
from typing import Any

import numpy as np

from handfm.data.messages import option
from handfm.data.rows import Array
from handfm.encoding import values
from handfm.encoding.cells import Cells
from handfm.encoding.targets import is_missing_label


def targets(cells: Cells, earlier: Array | None) -> Array:
    """Return a target column as numbers or as text, in the type of any `earlier` chunk."""
    labels = cells.read(_label)
    is_number = np.array([values.number_or_word(label) is not None for label in labels])
    if earlier is not None:
        as_numbers = earlier.dtype.kind == "f"
    else:  # "0" and "5+" can be two classes, but one word among many numbers is a mistake
        mostly_numbers = is_number[cells.codes].mean() > 0.5 and len(set(labels)) > 2
        as_numbers = bool(is_number.all() or mostly_numbers)
    if as_numbers:
        return np.array(cells.read(_number))[cells.codes]
    return values.compact(labels)[cells.codes]


def _label(cell: Any) -> str:
    if is_missing_label(cell):
        raise ValueError(
            f"the target is missing. Fill it in, or give {option('skip_unlabelled', True)}."
        )
    return values.category(cell) or ""


def _number(cell: Any) -> float:
    number = values.number_or_word(_label(cell))
    if number is None or not math.isfinite(number):
        raise ValueError(
            f"the target {values.shown(cell)} is not a finite number, as the others are. Correct "
            "it, or delete the row."
        )
    return number


def weights(cells: Cells) -> Array:
    return np.array(cells.read(_weight))[cells.codes]


def _weight(cell: Any) -> float:
    number = values.number_or_word(cell)
    if number is None or not 0 <= number < math.inf:
        shown = "missing" if cell is None else values.shown(cell)
        raise ValueError(f"the weight is {shown}. Give a finite number, 0 or more.")
    return number
