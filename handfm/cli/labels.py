"""What a file's labels say about the task, and which class each of them is."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from handfm.data.rows import Array
from handfm.encoding import values
from handfm.io.data_file import Chunk, DataFile, FileError
from handfm.io.header import comma_list

TASKS = ("binary", "regression")
_MANY = 12  # labels, past which nobody wants them listed


class Tally:
    """Counts the labels of a file as its chunks go by."""

    def __init__(self, file: DataFile) -> None:
        self._file = file
        self._counts: Counter[str] = Counter()
        self._first: dict[str, tuple[Any, int]] = {}  # each label's first spelling, and its row

    def watch(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            self.add(chunk)
            yield chunk

    def add(self, chunk: Chunk) -> None:
        found = np.unique(_labels(self._file, chunk), return_index=True, return_counts=True)
        for label, row, count in zip(found[0].tolist(), *found[1:], strict=True):
            if (key := _key(label)) not in self._first and len(self._first) > _MANY:
                break
            self._first.setdefault(key, (label, chunk.first_row + int(row)))
            self._counts[key] += int(count)

    def classes(self, task: str | None) -> Array | None:
        """The two classes, or None for a regression. Without a `task`, the labels choose."""
        labels = [label for label, _ in self._first.values()]
        are_words = isinstance(labels[0], str)
        if task == "regression" or (task is None and len(labels) > 2 and not are_words):
            if task is None and len(labels) <= _MANY and all(v.is_integer() for v in labels):
                warnings.warn(
                    f"The target takes {len(labels)} whole values, and is read as an amount. "
                    "Give --task regression to confirm that; as classes, there must be two.",
                    stacklevel=1,
                )
            return None
        if len(labels) == 1:
            raise ValueError(
                f"{self._file.path}: every row has the label {values.category(labels[0])!r}. "
                "Training needs rows of two classes, or a target that varies."
            )
        if len(labels) > 2:
            raise self._too_many()
        if not are_words:
            are_whole = all(label.is_integer() and abs(label) < 2**53 for label in labels)
            return np.sort(np.array(labels, np.int64 if are_whole else np.float64))
        # "Yes" sorts before "no", but letter case must not decide which class is the positive.
        in_order = sorted(labels) == sorted(labels, key=str.casefold)
        return np.array(sorted(labels if in_order else map(str.casefold, labels)))

    def _too_many(self) -> ValueError:
        common = [key for key, _ in self._counts.most_common()]
        first, second, third = (
            values.shown(values.category(self._first[k][0])) for k in common[:3]
        )
        return ValueError(
            f"{self._file.place(self._first[common[2]][1])}: {third} is a third label, beside "
            f"{first} and {second}. The target must have two classes, or be numbers for --task "
            "regression."
        )


def targets(file: DataFile, chunk: Chunk, classes: Array | None) -> Array:
    """A chunk's labels, spelled as in `classes`, or as numbers if there are none."""
    y = _labels(file, chunk)
    if classes is None and y.dtype.kind == "f":
        return y
    places = {} if classes is None else _places(classes)
    distinct, which = np.unique(y, return_inverse=True)
    found = np.array([places.get(_key(label), -1) for label in distinct])[which]
    if classes is not None and found.min() >= 0:
        return values.compact(classes)[found]
    if classes is None:
        row = next((i for i, label in enumerate(y) if values.number_or_word(label) is None), 0)
        problem = "is not a number, as a regression needs. Correct it, or use --task binary."
    else:
        row = int(found.argmin())
        problem = f"is neither of the classes {classes.tolist()}. Correct it, or delete the row."
    label = values.shown(values.category(y[row]))
    raise FileError(f"{file.place(chunk.first_row + row)}: the label {label} {problem}")


def class_weight(text: Any, classes: Array) -> Any:
    """The setting that --class-weight stands for."""
    if text == "balanced":
        return text
    places, labels, weights = _places(classes), classes.tolist(), {}
    for item in comma_list(str(text)):
        label, _, weight = item.rpartition("=")
        if _key(label) not in places or values.number_or_word(weight) is None:
            raise ValueError(
                f"--class-weight must be 'balanced', or weights for the classes {labels}, as in "
                f"'{labels[1]}=5'. Got {item!r}."
            )
        weights[labels[places[_key(label)]]] = values.number_or_word(weight)
    return weights


def describe(classes: Array | None) -> str:
    if classes is None:
        return "Regression."
    negative, positive = classes.tolist()
    return f"Two classes: {positive!r} is the positive one, and {negative!r} the other."


def _labels(file: DataFile, chunk: Chunk) -> Array:
    if chunk.y is None:
        raise FileError(f"{file.path} has no labels. Start each line with its row's label.")
    if chunk.y.dtype.kind == "f" and (is_missing := np.isnan(chunk.y)).any():
        place = file.place(chunk.first_row + int(is_missing.argmax()))
        raise FileError(f"{place}: the label is missing. Fill it in, or give --skip-unlabelled.")
    return chunk.y


def _key(label: Any) -> str:
    """One spelling for 1, "1.0" and True, and one for "Yes" and " yes"."""
    return (values.category(label) or "").casefold()


def _places(classes: Array) -> dict[str, int]:
    places = {_key(label): place for place, label in enumerate(classes)}
    if len(places) < 2:
        raise ValueError(f"A file can't tell the classes {classes.tolist()} apart. Rename one.")
    if list(places) in (["0", "1"], ["-1", "1"]):  # both ways of writing "no" are common
        places |= {"0": 0, "-1": 0}
    return places
