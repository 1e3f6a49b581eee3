"""What the command line needs of a fitted model, beyond its public methods."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from handfm import metrics
from handfm.data.messages import warn
from handfm.data.rows import Array
from handfm.estimators.supervised import Estimator

EXACT_ROWS = 2**20  # AUC must rank all rows. Past this many, nearly equal scores are pooled.
_STEPS, _LIMIT = 2**12, 32  # the pools: this many to a unit of log-odds, out to ± this limit


class TrainedOn(NamedTuple):
    """What a file must be like, for a model to read it."""

    formats: list[str]
    dtype: str
    target: str | None  # the column, if a table was read by the command line


def trained_on(model: Estimator) -> TrainedOn:
    schema = model._fitted.schema
    if schema.encoder is not None:
        formats = ["table"]
    elif schema.field_aware:
        formats = ["libffm" if schema.column_fields is None else "libsvm"]
    else:
        formats = ["libsvm", "libffm"]
    return TrainedOn(formats, schema.dtype, schema.target_name)


def remember_target(model: Estimator, name: str | None) -> None:
    """Keep the name of the target column, so that later commands need not be told it."""
    model._fitted.schema = replace(model._fitted.schema, target_name=name)


def check_hyperparameters(model: Any) -> None:
    model._check()


def raw_scores(model: Estimator, X: Any) -> Array:
    """The scores, before the link: log-odds, or the log of a count."""
    return model._link_scores(X)


def evaluate(model: Estimator, scored: Iterable[tuple[Array, Array, Array]]) -> dict[str, float]:
    """The model's metrics, from the raw scores, targets and weights of each chunk."""
    loss, auc = model._fitted.weights.loss, _AucAccumulator()
    by_chunk: defaultdict[str, list[float]] = defaultdict(list)
    n_rows, chunk_weights = 0, []
    for scores, y, weight in scored:
        loss.check_targets(y)
        n_rows += len(y)
        if weight.any():
            chunk_weights.append(weight.sum())
            for name in loss.metrics:
                if name == "auc":
                    auc.add(scores, y > 0, weight)
                else:
                    by_chunk[name].append(loss.measure(name, scores, y, weight))
    if not chunk_weights:
        raise ValueError("Every row has a weight of zero: nothing to measure.")

    figures: dict[str, float] = {"rows": n_rows}
    for name in loss.metrics:
        # A mean over all rows is a mean of the chunks' means. So is RMSE, under its root.
        pooled, parts = metrics.rmse if name == "rmse" else metrics.mae, by_chunk[name]
        value = pooled(np.zeros(len(parts)), parts, chunk_weights) if parts else auc.auc()
        if not math.isnan(value):
            figures[name] = value
    return figures


class _AucAccumulator:
    """The scores of both classes, in bounded memory."""

    def __init__(self) -> None:
        self._parts: list[tuple[Array, ...]] = []
        self._n_rows = 0
        self._pools: Array | None = None  # (classes, pools) the weight in each

    def add(self, scores: Array, is_positive: Array, weight: Array) -> None:
        self._parts.append((scores, is_positive, weight))
        self._n_rows += len(scores)
        if self._n_rows <= EXACT_ROWS:
            return
        if self._pools is None:
            self._pools = np.zeros((2, 2 * _LIMIT * _STEPS + 1))
        while self._parts:
            scores, is_positive, weight = self._parts.pop()
            pool = np.rint((np.clip(scores, -_LIMIT, _LIMIT) + _LIMIT) * _STEPS).astype(np.intp)
            np.add.at(self._pools, (is_positive.astype(np.intp), pool), weight)

    def auc(self) -> float:
        """The AUC, or NaN with a warning if there is none."""
        if self._pools is None:
            scores, is_positive, weight = map(np.concatenate, zip(*self._parts, strict=True))
        else:
            is_positive, scores = np.nonzero(self._pools)
            weight = self._pools[is_positive, scores]
        if len(np.unique(is_positive[weight > 0])) < 2:
            warn("All rows are of one class, so there is no AUC.")
            return math.nan
        return metrics.auc(is_positive, scores, weight)
