"""From a caller's y and sample weights to the numbers that the losses take.

There is one rule for class labels, in Python and on the command line. Two labels are the same if
they are the same category apart from letter case. So 1, 1.0 and "true" are one label, and so are
"Yes" and " yes". The classes are sorted, as scikit-learn requires. Of two, the second is
positive.
"""

import math
import sys
import warnings
from collections import Counter
from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np

from handfm.data.messages import either, setting, warn
from handfm.data.rows import Array
from handfm.encoding.frames import CellError
from handfm.encoding.notation import FEW_VALUES
from handfm.encoding.values import category, compact, number_or_word, shown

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
    if y.dtype.kind in "OT":  # objects, or NumPy's StringDType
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
    """Return the targets as a loss takes them: ±1 for two classes, and from 0 for more."""
    y = flat_target(y, n_rows)
    if classes is not None:
        places = class_numbers(y, classes)
        return 2.0 * places - 1 if len(classes) == 2 else 1.0 * places
    try:
        real = y.astype(np.float64)
    except ValueError:
        row = next((i for i, label in enumerate(y) if number_or_word(label) is None), 0)
        cure = either("a classifier", "--task multiclass")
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


MAX_CLASSES = 1000  # with more labels than this, the rest need not be counted


class LabelCounts:
    """Counts the labels of a target, which may come in several chunks."""

    def __init__(self, *chunks: Array) -> None:
        self.counts: Counter[str] = Counter()
        self._spellings: dict[str, list[Any]] = {}
        self._first_rows: dict[str, int] = {}
        self._n_rows = 0
        for y in chunks:
            self.add(y)

    def add(self, y: Array) -> None:
        labels, counts = np.unique(y, return_counts=True)
        first_rows: Any = [np.argmax(y == label) for label in labels[:2]]
        if len(labels) > 2:  # this takes twenty times as long
            first_rows = np.unique(y, return_index=True)[1]
        for label, row, count in zip(labels, first_rows, counts, strict=True):
            if (key := _key(label)) not in self.counts and len(self.counts) > MAX_CLASSES:
                break
            if label not in (spellings := self._spellings.setdefault(key, [])):
                spellings.append(label)
                self._first_rows.setdefault(key, self._n_rows + int(row))
            self.counts[key] += int(count)
        self._n_rows += len(y)

    @property
    def numbers(self) -> list[float] | None:
        """The labels that were counted, or None if they are text."""
        labels = [spellings[0] for spellings in self._spellings.values()]
        return None if any(isinstance(x, str) for x in labels) else list(map(float, labels))

    def classes(self, more_to_come: bool = False, are_named: bool = False) -> Array:
        """Return the sorted classes. If more rows will come, 0 or 1 alone implies the other."""
        if "" in self.counts:
            raise CellError(None, self._first_rows[""], "the label is missing. Drop the row.")
        if len(self.counts) > 2:
            self._require_classes(are_named)
            return np.sort(np.array([max(spellings) for spellings in self._spellings.values()]))
        if len(self.counts) == 2:
            # Capitals sort first, so of "Yes" and "yes" the latter keeps "no" before it.
            first, second = (self._spellings[key] for key in sorted(self.counts))
            classes = np.sort(np.array([min(first), max(second)]))
            negative, positive = classes.tolist()
            numbers: list[Any] = [number_or_word(negative), number_or_word(positive)]
            if _key(negative) > _key(positive) if None in numbers else numbers[0] > numbers[1]:
                warn(
                    f"{positive!r} is the positive class, because text sorts by character, "
                    f"with capitals first. To make it {negative!r}, write both labels in the same "
                    "letter case, or as numbers."
                )
            return classes
        if not self.counts:
            raise ValueError("There are no classes. A classifier needs two labels.")
        ((label, *_),) = self._spellings.values()
        if more_to_come and self.numbers is not None and label in (-1, 0, 1):
            return np.array([min(label, 0), 1]).astype(label.dtype)
        cure = "Name both with classes=." if more_to_come else "A classifier needs rows of two."
        raise ValueError(f"The target has only one class, {shown(label)}. {cure}")

    def require_two(self) -> None:
        """Refuse a third label, and name the row in which it first comes."""
        if len(common := [key for key, _ in self.counts.most_common(3)]) > 2:
            first, second, third = (shown(self._spellings[key][0]) for key in common)
            cure = "Reduce them to two, or give --task multiclass or --task regression."
            problem = f"{third} is a third label, beside {first} and {second}. {cure}"
            raise CellError(None, self._first_rows[common[2]], problem)

    def _require_classes(self, are_named: bool) -> None:
        """Refuse three or more labels that are amounts, or that identify the rows."""
        if not all(number.is_integer() for number in self.numbers or ()):
            problem = "Unknown label type: the target is continuous"
        elif len(self.counts) > MAX_CLASSES:
            problem = f"The target has over {MAX_CLASSES:,} labels, which is the limit for classes"
        elif len(self.counts) > max(self._n_rows / 2, FEW_VALUES) and not are_named:
            problem = f"The target has {len(self.counts):,} labels in only {self._n_rows:,} rows"
        else:
            return
        cure = either("use a regressor", "give numbers and --task regression")
        raise ValueError(f"{problem}. Group the labels into fewer classes, or {cure}.")


def class_numbers(y: Array, classes: Array) -> Array:
    """Return each label's place among the classes."""
    which = np.searchsorted(labels := np.unique(y), y)
    is_alone = classes.tolist()[0] not in labels.tolist()  # beside 0, -1 is a third class
    places = np.array(_places(labels.tolist(), classes, is_alone), np.intp)[which]
    if places.min(initial=0) < 0:
        row = int(places.argmin())
        cure = either("name all the classes in the first partial_fit", "delete the row")
        verdict = "neither" if len(classes) == 2 else "none"
        problem = f"is {verdict} of the classes {_listed(classes)}. Correct it, or {cure}."
        raise CellError(None, row, f"the label {shown(y[row])} {problem}")
    return places


def class_weights(class_weight: Mapping[Any, float], classes: Array) -> Array:
    """Return the weight of each class, from a dict of label to weight."""
    weights = np.ones(len(classes))
    for label, weight in class_weight.items():
        weights[class_number(label, classes, setting("class_weight"))] = weight
    return weights


def class_number(label: Any, classes: Array, argument: str) -> int:
    """Return the place of a label that an argument names."""
    if (place := _places([label], classes)[0]) < 0:
        raise ValueError(f"{argument} names {label!r}, but the classes are {_listed(classes)}.")
    return place


def describe(classes: Array | None) -> str:
    """Say what the task is, and which class is the positive one."""
    if classes is None:
        return "Regression."
    if len(classes) > 2:
        return f"Multiclass, with {len(classes):,} classes: {_listed(classes)}."
    negative, positive = classes.tolist()
    return f"Two classes: {positive!r} is the positive one, and {negative!r} the other."


def _key(label: Any) -> str:
    """Return what identifies a label, which is "" if it is missing."""
    return "" if is_missing_label(label) else str(category(label)).casefold()


def is_missing_label(label: Any) -> bool:
    return category(label) in (None, "?")  # libsvm text has ? for an unknown label


def _listed(classes: Array) -> str:
    labels = [
        shown(label) if len(str(label)) > 40 else repr(label) for label in classes[:12].tolist()
    ]
    return f"[{', '.join(labels)}{', ...' * (len(classes) > 12)}]"


def _places(labels: list[Any], classes: Array, either_no: bool = True) -> list[int]:
    """Return each label's place among the classes, or -1 if it has none."""
    exact = {label: place for place, label in enumerate(classes.tolist())}
    if all(label in exact for label in labels):
        return [exact[label] for label in labels]
    by_key = {_key(label): place for label, place in exact.items() if _key(label)}
    if either_no and list(by_key) in (["0", "1"], ["-1", "1"]):  # both are common for "no"
        by_key |= {"0": 0, "-1": 0}
    return [exact.get(label, by_key.get(_key(label), -1)) for label in labels]
