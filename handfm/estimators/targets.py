"""From a caller's y and weights to the numbers that the losses take."""

import math
import sys
import warnings
from numbers import Number
from typing import Any

import numpy as np

from handfm.data.rows import Array
from handfm.encoding.values import compact, shown

# For the largest sample weight. Weighted gradients, and their squares, must fit in float32.
MIN_WEIGHT, MAX_WEIGHT = 1e-30, 1e15


def flat_target(y: Any, n_rows: int) -> Array:
    """y as a flat array with one item for each row, none of them missing."""
    if y is None:
        raise ValueError("Training requires y to be passed, but the target y is None.")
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
        row = np.isfinite(y).argmin()
        raise ValueError(f"y contains NaN or infinity, first in row {row}. Drop those rows.")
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


def real_target(y: Array) -> Array:
    """A regression target as float64."""
    try:
        numbers = y.astype(np.float64)
    except ValueError as error:
        raise ValueError(f"A regressor needs numbers as y ({error}). Use a classifier.") from None
    return flat_target(numbers, len(numbers))


def find_classes(y: Array, more_to_come: bool = False) -> Array:
    """The two labels, sorted. The second is the positive one."""
    classes = np.unique(y)
    if len(classes) <= 2 and classes.dtype == object:  # long text, which a saved file must hold
        classes = np.array(classes.tolist())
    if len(classes) == 0:
        raise ValueError("There are no classes. A classifier needs two labels.")
    if len(classes) > 2 and y.dtype.kind == "f" and np.any(classes != np.round(classes)):
        raise ValueError(
            f"Unknown label type: y is continuous, with {len(classes):,} different values. "
            "A classifier takes two labels. Use a regressor."
        )
    if len(classes) > 2:
        raise ValueError(
            f"Only binary classification is supported. y has {len(classes):,} labels, starting "
            f"with [{', '.join(map(shown, classes[:4]))}]. Reduce them to two, use a regressor, or "
            "train a model for each with scikit-learn: "
            "OneVsRestClassifier(handfm.FMClassifier()).fit(X, y)."
        )
    if len(classes) == 2:
        return classes
    if more_to_come and y.dtype.kind not in "USO" and classes[0] in (-1, 0, 1):
        return np.array([min(classes[0], 0), 1]).astype(y.dtype)
    cure = "Name both with classes=." if more_to_come else "A classifier needs rows of two."
    raise ValueError(f"y has only one class, {classes[0].item()!r}. {cure}")


def numbers(y: Array, classes: Array | None) -> Array:
    """The targets as a loss takes them."""
    return real_target(y) if classes is None else signs(y, classes)


def signs(y: Array, classes: Array) -> Array:
    """+1 for the second class, and -1 for the first."""
    negative, positive = classes.tolist() if y.dtype == object else classes
    is_positive = y == positive
    is_known = is_positive | (y == negative)
    if not is_known.all():
        raise ValueError(
            f"y has the label {shown(y[is_known.argmin()])}, but the model's classes are "
            f"{classes.tolist()}. Use those, or name both with classes= in the first partial_fit."
        )
    return np.where(is_positive, 1.0, -1.0)


def sample_weights(sample_weight: Any, n_rows: int) -> Array:
    """A weight for each row, as a new array."""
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


def class_weights(class_weight: Any, classes: Array, totals: Array) -> Array:
    """The weights of the two classes. `totals` is the summed sample weight of each."""
    if class_weight is None:
        return np.ones(2)
    if class_weight == "balanced":
        return totals.sum() / (2 * np.where(totals > 0, totals, 1))
    labels = classes.tolist()
    if unknown := [label for label in class_weight if label not in labels]:
        raise ValueError(f"class_weight names {unknown[0]!r}, but the classes are {labels}.")
    return np.array([class_weight.get(label, 1.0) for label in labels], np.float64)
