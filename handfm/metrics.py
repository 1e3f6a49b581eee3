"""Metrics for predictions and for recommendations, by their standard definitions.

Labels may be any two values, and the larger is the positive one. Every metric of predictions
takes a weight for each row, and a weight of 2 counts as that row twice.

The ranking metrics take two lists with an entry for each user: `relevant`, the items that the
user later interacted with, and `recommended`, their list with the best first. A *hit* is a
relevant item among the first n. The result is a mean over the users who have a relevant item.
"""

from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from handfm.data.configurable import checked_count
from handfm.data.rows import Array

__all__ = [
    "accuracy", "auc", "coverage", "log_loss", "mae", "ndcg_at", "precision_at", "recall_at",
    "rmse",
]  # fmt: skip
Relevant = Sequence[Collection[Any]]
Recommended = Sequence[Iterable[Any]]


def log_loss(
    y_true: ArrayLike, probability: ArrayLike, sample_weight: ArrayLike | None = None
) -> float:
    """The mean of -log(the probability given to the true label). Lower is better.

    `probability` is that of the positive label, or the result of `predict_proba`, with a column
    for each of the sorted labels. It is clipped to [eps, 1 - eps], so the loss of a confident
    mistake is large but finite.
    """
    given = np.asanyarray(probability)
    if given.ndim == 2 and given.shape[1] > 2:
        labels, place = np.unique(_labels(y_true, "y_true"), return_inverse=True)
        if len(labels) != given.shape[1]:
            raise ValueError(
                f"y_true has {len(labels)} labels, and probability has {given.shape[1]} columns, "
                "so they can't be matched. Score rows that include every class."
            )
    else:
        place = _is_positive(y_true).astype(np.intp)
    columns = given.T if given.ndim == 2 and given.shape[1] > 1 else [given]
    p = np.array([_numbers(column, "probability", len(place)) for column in columns])
    p = np.vstack((1 - p, p)) if len(p) == 1 else p  # (classes, rows)
    if p.min() < 0 or np.abs(p.sum(axis=0) - 1).max() > 1e-3:
        raise ValueError(
            "probability must lie between 0 and 1, and its columns must sum to 1. Pass the "
            "result of predict_proba, not of decision_function."
        )
    eps = float(np.finfo(given.dtype if given.dtype.kind == "f" else np.float64).eps)
    p_true = np.clip(p[place, np.arange(len(place))], eps, 1 - eps)
    return _mean(-np.log(p_true), sample_weight)


def auc(y_true: ArrayLike, score: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
    """The probability that a positive row scores above a negative one. A tie counts as half.

    This is the area under the ROC curve. Only the order of `score` matters, so it may be raw
    scores, probabilities, or the (n, 2) result of `predict_proba`.
    """
    labels = _labels(y_true, "y_true")
    given = np.asanyarray(score)
    scores = _numbers(given[:, 1] if _has_two_columns(given) else given, "score", len(labels))
    weight = _weights(sample_weight, len(labels))
    positive = labels == _classes(labels)[-1]

    # The weight of each class at each distinct score, from the lowest score up.
    order = np.argsort(scores)
    scores, weight, positive = scores[order], weight[order], positive[order]
    starts = np.flatnonzero(np.r_[True, scores[1:] != scores[:-1]])
    positives = np.add.reduceat(weight * positive, starts)
    negatives = np.add.reduceat(weight * ~positive, starts)
    if not (positives.any() and negatives.any()):
        raise ValueError(
            "AUC needs both classes, but y_true has only one class among the rows that have "
            "weight. Use more rows, or log_loss."
        )
    share_below = (np.cumsum(negatives) - 0.5 * negatives) / negatives.sum()
    return min(float(np.average(share_below, weights=positives)), 1.0)  # it may round above 1


def accuracy(y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
    """The fraction of rows whose predicted label is the true one."""
    truth = _labels(y_true, "y_true")
    predicted = _labels(y_pred, "y_pred", len(truth))
    if _kind(truth) != _kind(predicted):
        raise ValueError(
            f"y_true holds {_kind(truth)} but y_pred holds {_kind(predicted)}. Pass labels of "
            "one kind: the result of predict, not scores or probabilities."
        )
    return _mean(truth == predicted, sample_weight)


def rmse(y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
    """The root mean squared error, in the units of y."""
    error = _absolute_errors(y_true, y_pred)
    unit = float(error.max()) or 1.0  # squaring a huge error would overflow
    return unit * _mean((error / unit) ** 2, sample_weight) ** 0.5


def mae(y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
    """The mean absolute error, in the units of y."""
    return _mean(_absolute_errors(y_true, y_pred), sample_weight)


def ndcg_at(relevant: Relevant, recommended: Recommended, n: int = 10) -> float:
    """Normalized discounted cumulative gain: Σ 1 / log2(rank + 1) over hits, over its maximum."""
    return _of_lists(relevant, recommended, n)["ndcg"]


def recall_at(relevant: Relevant, recommended: Recommended, n: int = 10) -> float:
    """The number of hits divided by the number of relevant items."""
    return _of_lists(relevant, recommended, n)["recall"]


def precision_at(relevant: Relevant, recommended: Recommended, n: int = 10) -> float:
    """The number of hits divided by n, even for a list that is shorter than n."""
    return _of_lists(relevant, recommended, n)["precision"]


def coverage(recommended: Recommended, n_items: int) -> float:
    """The fraction of a catalogue of `n_items` that appears in at least one list."""
    shown = {item for items in recommended for item in _items(items)}
    if n_items < max(len(shown), 1):
        raise ValueError(f"n_items is {n_items}, but the lists hold {len(shown)} different items.")
    return len(shown) / n_items


def _of_lists(relevant: Relevant, recommended: Recommended, n: int) -> dict[str, float]:
    """Find which ranks of each list are hits, and compute the ranking metrics from them."""
    n = checked_count(n, 1)
    if len(relevant) != len(recommended):
        raise ValueError(
            f"relevant has {len(relevant)} users but recommended has {len(recommended)}. Give "
            "both an entry for each user, in one order."
        )
    wanted = [set(_items(items)) for items in relevant]
    lists = [list(islice(_items(items), n)) for items in recommended]
    hit = np.zeros((len(lists), max(map(len, lists), default=0)), bool)
    for user, items in enumerate(lists):
        if len(set(items)) < len(items):
            raise ValueError(f"recommended[{user}] holds an item twice. List each item once.")
        hit[user, : len(items)] = [item in wanted[user] for item in items]
    return _of_hits(hit, np.array([len(items) for items in wanted]), n)


def _items(items: Any) -> Iterable[Any]:
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise TypeError(f"Expected a list of items for each user, got {items!r} for one of them.")
    return items


def _of_hits(hit: Array, n_relevant: Array, n: int) -> dict[str, float]:
    """Compute NDCG, recall and precision. hit: (users, at most n). n_relevant: (users,)."""
    if not n_relevant.any():
        raise ValueError("No user has a relevant item, so there is nothing to measure.")
    hit, n_relevant = hit[n_relevant > 0], n_relevant[n_relevant > 0]
    most_hits = np.minimum(n_relevant, n)
    gain = 1 / np.log2(np.arange(max(hit.shape[1], most_hits.max())) + 2)
    return {
        "ndcg": float(np.mean(hit @ gain[: hit.shape[1]] / np.cumsum(gain)[most_hits - 1])),
        "recall": float(np.mean(hit.sum(axis=1) / n_relevant)),
        "precision": float(np.mean(hit.sum(axis=1) / n)),
    }


def _absolute_errors(y_true: ArrayLike, y_pred: ArrayLike) -> Array:
    truth = _numbers(y_true, "y_true")
    return np.abs(truth - _numbers(y_pred, "y_pred", len(truth)))


def _mean(values: Array, sample_weight: ArrayLike | None) -> float:
    return float(np.average(values, weights=_weights(sample_weight, len(values))))


def _weights(sample_weight: ArrayLike | None, n_rows: int) -> Array:
    if sample_weight is None:
        return np.ones(n_rows)
    weight = _numbers(sample_weight, "sample_weight", n_rows)
    if weight.min() < 0 or weight.max() == 0:
        raise ValueError("sample_weight must not be negative, nor zero in every row.")
    return weight / weight.max()  # only ratios matter, and now no sum can overflow


def _is_positive(y_true: ArrayLike) -> Array:
    labels = _labels(y_true, "y_true")
    classes = _classes(labels)
    if len(classes) == 2:
        return labels == classes[1]
    if classes[0] in (-1, 0, 1):
        return labels == 1
    raise ValueError(
        f"y_true has only the label {classes[0]!r}, which could be the positive or the negative "
        "one. Pass booleans: y == the_positive_label."
    )


def _classes(labels: Array) -> list[object]:
    """The one or two labels, in order."""
    others = labels[labels != labels[0]]
    if np.any(others != others[:1]):
        raise ValueError(
            f"y_true has {len(set(labels.tolist()))} different labels, and this metric is for "
            "two. For a continuous target, use rmse or mae."
        )
    return sorted(labels[:1].tolist() + others[:1].tolist())


def _kind(labels: Array) -> str:
    if labels.dtype.kind in "SUO":
        return "bytes" if labels.dtype.kind == "S" else "text"
    return "fractions" if labels.dtype.kind == "f" and np.any(labels % 1) else "whole numbers"


def _labels(values: ArrayLike, name: str, n_rows: int | None = None) -> Array:
    labels = _flat(values, name, n_rows)
    if labels.dtype.kind in "OT":
        is_text = [isinstance(label, str) for label in labels]
        if all(is_text):
            return labels.astype(object)  # an array of text would pad each to the longest
        if any(is_text):
            raise ValueError(f"{name} mixes text with numbers or missing cells. Use one kind.")
    return _numbers(labels, name) if labels.dtype.kind in "Ofc" else labels


def _numbers(values: ArrayLike, name: str, n_rows: int | None = None) -> Array:
    given = _flat(values, name, n_rows)
    try:
        if given.dtype.kind not in "biufO":
            raise ValueError(f"got {given.dtype}")
        numbers = given.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers, none missing ({error}).") from None
    finite = np.isfinite(numbers)
    if not finite.all():
        raise ValueError(
            f"{name} contains NaN or infinity, first in row {finite.argmin()}. Fill or drop "
            "those rows."
        )
    return numbers


def _flat(values: ArrayLike, name: str, n_rows: int | None) -> Array:
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked cells. Fill or drop those rows.")
    array = np.asarray(values)
    if array.ndim != 1:  # (n, 1) against (n,) would broadcast to (n, n), and be silently wrong
        raise ValueError(
            f"{name} must be flat, with one value for each row, but has shape {array.shape}. "
            f"For a single column, pass np.ravel({name})."
        )
    if n_rows is not None and len(array) != n_rows:
        raise ValueError(f"y_true has {n_rows} rows but {name} has {len(array)}. They must match.")
    if len(array) == 0:
        raise ValueError(f"{name} is empty. A metric needs at least one row.")
    return array


def _has_two_columns(array: Array) -> bool:
    return array.ndim == 2 and array.shape[1] == 2
