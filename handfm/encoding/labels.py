"""The one rule for class labels, in Python and on the command line.

Two labels are the same if they are the same category apart from letter case. So 1, 1.0 and "true"
are one label, and so are "Yes" and " yes". The classes are sorted, as scikit-learn requires, and
the second is the positive one.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from handfm.data.messages import either, setting, warn
from handfm.data.rows import Array
from handfm.encoding import values
from handfm.encoding.frames import CellError

MANY = 12  # with more labels than this, the rest need not be counted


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
        for label, count in zip(*np.unique(y, return_counts=True), strict=True):
            if (key := _key(label)) not in self.counts and len(self.counts) > MANY:
                break
            if label not in (spellings := self._spellings.setdefault(key, [])):
                spellings.append(label)
                self._first_rows.setdefault(key, self._n_rows + int(np.argmax(y == label)))
            self.counts[key] += int(count)
        self._n_rows += len(y)

    @property
    def numbers(self) -> list[float] | None:
        """The labels that were counted, or None if they are text."""
        labels = [spellings[0] for spellings in self._spellings.values()]
        return None if any(isinstance(x, str) for x in labels) else list(map(float, labels))

    def classes(self, more_to_come: bool = False) -> Array:
        """Return the two classes. If more rows will come, 0 or 1 alone implies the other."""
        if "" in self.counts:
            raise CellError(None, self._first_rows[""], "the label is missing. Drop the row.")
        if len(self.counts) > 2:
            raise self._too_many()
        if len(self.counts) == 2:
            # Capitals sort first, so of "Yes" and "yes" the latter keeps "no" before it.
            first, second = (self._spellings[key] for key in sorted(self.counts))
            classes = np.sort(np.array([min(first), max(second)]))
            if self.numbers is None and _key(classes[0]) > _key(classes[1]):
                negative, positive = classes.tolist()
                warn(
                    f"{positive!r} is the positive class, because capitals sort first. To make it "
                    f"{negative!r}, write both labels in the same letter case."
                )
            return classes
        if not self.counts:
            raise ValueError("There are no classes. A classifier needs two labels.")
        ((label, *_),) = self._spellings.values()
        if more_to_come and self.numbers is not None and label in (-1, 0, 1):
            return np.array([min(label, 0), 1]).astype(label.dtype)
        cure = "Name both with classes=." if more_to_come else "A classifier needs rows of two."
        raise ValueError(f"The target has only one class, {values.shown(label)}. {cure}")

    def _too_many(self) -> ValueError:
        common = [key for key, _ in self.counts.most_common(3)]
        first, second, third = (values.shown(self._spellings[key][0]) for key in common)
        is_continuous = not all(number.is_integer() for number in self.numbers or ())
        kind = "Unknown label type: the target is continuous." if is_continuous else ""
        cure = either(
            "use a regressor, or train a model for each label with scikit-learn: "
            "OneVsRestClassifier(handfm.FMClassifier()).fit(X, y)",
            "give numbers and --task regression",
        )
        problem = (
            f"{third} is a third label, beside {first} and {second}. "
            f"{kind or 'Only binary classification is supported.'} Reduce them to two, {cure}."
        )
        return CellError(None, self._first_rows[common[2]], problem)


def signs(y: Array, classes: Array) -> Array:
    """Return +1 where y is the second class, and -1 where it is the first."""
    negative, positive = classes.tolist() if y.dtype == object else classes
    result = np.where(y == positive, 1.0, -1.0)
    if len(rest := np.flatnonzero((result < 0) & (y != negative))):  # spelled in another way
        labels, which = np.unique(y[rest], return_inverse=True)
        result[rest] = np.array([_sign(label, classes) for label in labels])[which]
    if not result.all():
        row = int(np.abs(result).argmin())
        cure = either("name both classes in the first partial_fit", "delete the row")
        problem = f"is neither of the classes {classes.tolist()}. Correct it, or {cure}."
        raise CellError(None, row, f"the label {values.shown(y[row])} {problem}")
    return result


def class_weights(class_weight: Mapping[Any, float], classes: Array) -> Array:
    """Return the weights of the two classes, from a dict of label to weight."""
    weights = np.ones(2)
    for label, weight in class_weight.items():
        if not (sign := _sign(label, classes)):
            raise ValueError(
                f"{setting('class_weight')} names {label!r}, but the classes are "
                f"{classes.tolist()}."
            )
        weights[int(sign > 0)] = weight
    return weights


def describe(classes: Array | None) -> str:
    """Say what the task is, and which class is the positive one."""
    if classes is None:
        return "Regression."
    negative, positive = classes.tolist()
    return f"Two classes: {positive!r} is the positive one, and {negative!r} the other."


def _key(label: Any) -> str:
    """Return what identifies a label, which is "" if it is missing."""
    return (values.category(label) or "").casefold()


def _sign(label: Any, classes: Array) -> int:
    """Return ±1 for a label of either class, and 0 for any other."""
    if label in (exact := classes.tolist()):
        return 2 * exact.index(label) - 1
    key, (negative, positive) = _key(label), map(_key, classes)
    is_other_no = positive == "1" and {key, negative} == {"0", "-1"}  # both are common for "no"
    return 0 if not key else 1 if key == positive else -1 if key == negative or is_other_no else 0
