"""From a caller's y and sample weights to the numbers that the losses take."""

import math
import sys
import warnings
from numbers import Number
from typing import Any

import numpy as np

from handfm.data.messages import either
from handfm.data.rows import Array
from handfm.encoding import labels
from handfm.encoding.frames import CellError
from handfm.encoding.values import compact, number_or_word, shown

# For the largest sample weight. Weighted gradients, and their squares, must fit in float32.
MIN_WEIGHT, MAX_WEIGHT = 1e-30, 1e15


def flat_target(y: Any, n_rows: int) -> Array:
    """Return y as a flat array with one item for each row, none of them missing."""
    if y is None:
        in_python = "Training requires y to be passed, but the target y is None."
        raise ValueError(either(in_python, "There are no labels. Start each line with its label."))
    if np.ma.is_masked(y):
        raise ValueError("y has masked items. Drop those rows.")
    if sparse_shape := hasattr(y, "toarray") and y.shape:
        if math.prod(sparse_shape) != n_rows:
            raise ValueError(
                f"y is a sparse matrix of shape {sparse_shape}, and X has {n_rows} rows. A model "
                "takes one target a row. For several, use scikit-learn's OneVsRestClassifier."
            )
        y = y.toarray().ravel()
    # NumPy would turn a NaN among words into "nan", and pad every word to the longest.
    has_text = isinstance(y, list | tuple) and any(isinstance(item, str) for item in y)
    try:
        y = np.asarray(y, object if has_text else None)
    except ValueError:
        raise ValueError("y has items of different lengths. Give one target a row.") from None
    if y.ndim == 2 and y.shape[1] == 1:
        exceptions = sys.modules.get("sklearn.exceptions")
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. It is read as y.ravel().",
            getattr(exceptions, "DataConversionWarning", UserWarning),
            stacklevel=4,
        )
        y = y[:, 0]
    if y.shape != (n_rows,):
        raise ValueError(f"y has shape {y.shape}, but X has {n_rows} rows. Give one target a row.")
    if y.dtype == object:
        y = _of_one_type(y)
    if y.dtype.kind not in "biufUSO":
        raise ValueError(f"Unknown label type: y holds {y.dtype}. Use real numbers or text.")
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        in_shell = "the label is missing. Fill it in, or give --skip-unlabelled."
        problem = either("y contains NaN or infinity. Drop those rows.", in_shell)
        raise CellError(None, int(np.isfinite(y).argmin()), problem)
    return y


def _of_one_type(y: Array) -> Array:
    items = y.tolist()
    has_text = any(isinstance(item, str) for item in items)
    fits = [isinstance(item, str if has_text else (Number, np.bool_)) for item in items]
    if not all(fits):
        row = fits.index(False)
        raise ValueError(
            f"Unknown label type: y has {items[row]!r} in row {row}. Targets must be all numbers "
            "or all text, with none missing."
        )
    if has_text:
        return compact(items)
    y = np.array(items)
    return y.astype(np.float64) if y.dtype == object else y  # such as a database's Decimals


def numbers(y: Any, n_rows: int, classes: Array | None) -> Array:
    """Return the targets as a loss takes them: ±1 for the classes, or else float64."""
    y = flat_target(y, n_rows)
    if classes is not None:
        return labels.signs(y, classes)
    try:
        real = y.astype(np.float64)
    except ValueError:
        row = next((i for i, label in enumerate(y) if number_or_word(label) is None), 0)
        cure = either("a classifier", "--task binary")
        problem = f"is not a number, and a regressor needs numbers. Correct it, or use {cure}."
        raise CellError(None, row, f"the label {shown(y[row])} {problem}") from None
    return flat_target(real, n_rows)


def sample_weights(sample_weight: Any, n_rows: int) -> Array:
    """Return a weight for each row, as a new array."""
    if sample_weight is None:
        return np.ones(n_rows)
    try:
        weight = np.asarray(sample_weight)
        weight = weight.astype(
            np.float64, casting="unsafe" if weight.dtype == object else "same_kind"
        )
    except (TypeError, ValueError):
        raise ValueError("sample_weight must hold one real number for each row.") from None
    if weight.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weight.shape}, but X has {n_rows} rows.")
    if not np.all((weight >= 0) & np.isfinite(weight)):
        raise ValueError("sample_weight must be finite and not negative.")
    if weight.any() and not MIN_WEIGHT <= weight.max() <= MAX_WEIGHT:
        raise ValueError(
            f"The largest sample_weight is {weight.max():g}, outside {MIN_WEIGHT:g} to "
            f"{MAX_WEIGHT:g}. Scale the weights to a mean of 1."
        )
    return weight
