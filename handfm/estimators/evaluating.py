"""What the command line needs of a fitted model, beyond its public methods."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from handfm import metrics
from handfm.data.messages import warn
from handfm.data.rows import Array
from handfm.encoding.categories import Categorical
from handfm.encoding.schema import Schema
from handfm.estimators.supervised import Estimator

SEVERAL_ENTRIES = ("tags", "vector", "smooth")
EXACT_ROWS = 2**20  # AUC must rank all rows. Past this many, nearly equal scores are pooled.
_STEPS, _LIMIT = 2**12, 32  # the pools: this many to a unit of log-odds, out to ± this limit


def schema_of(model: Estimator) -> Schema:
    """What the model's input must be like, and how its training file was read."""
    return model._fitted.schema


def remember(model: Estimator, target: str | None, source: dict[str, Any]) -> None:
    """Keep the target column and how the file was read, so that later commands need no flags."""
    schema = model._fitted.schema
    model._fitted.schema = replace(schema, target_name=target, source=schema.source | source)


def is_checkpoint(model: Any) -> bool:
    return model._fitted.unfinished_fit is not None


def n_draws(model: Any) -> int:
    return len(getattr(model._fitted.weights, "draws", ()))


def check_hyperparameters(model: Any) -> None:
    model._check()


def raw_scores(model: Estimator, X: Any) -> Array:
    """The scores, before the link: log-odds, or the log of a count."""
    return model._scores(X)


def evaluate(model: Estimator, scored: Iterable[tuple[Array, Array, Array]]) -> dict[str, float]:
    """The model's metrics, from the raw scores, targets and weights of each chunk."""
    loss = model._fitted.weights.loss
    by_chunk: defaultdict[str, list[float]] = defaultdict(list)
    n_rows, chunk_weights, ranked = 0, [], []
    for scores, y, weight in scored:
        loss.check_targets(y)
        n_rows += len(y)
        if weight.any():
            chunk_weights.append(weight.sum())
            for name in loss.metrics:
                if name == "auc":
                    ranked.append(np.stack((y > 0, scores, weight)))
                    ranked = ranked if n_rows <= EXACT_ROWS else [_pooled(*np.hstack(ranked))]
                else:
                    by_chunk[name].append(loss.measure(name, scores, y, weight))
    if not chunk_weights:
        raise ValueError("Every row has a weight of zero: nothing to measure.")

    figures: dict[str, float] = {"rows": n_rows}
    for name in loss.metrics:
        if parts := by_chunk[name]:
            # A mean over all rows is a mean of the chunks' means. So is RMSE, under its root.
            mean = metrics.rmse if name == "rmse" else metrics.mae
            figures[name] = mean(np.zeros(len(parts)), parts, chunk_weights)
            continue
        is_positive, scores, weight = np.hstack(ranked)
        if np.ptp(is_positive[weight > 0]):
            figures[name] = metrics.auc(is_positive, scores, weight)
        else:
            warn("All rows are of one class, so there is no AUC.")
    return figures


def _pooled(is_positive: Array, scores: Array, weight: Array) -> Array:
    """Merge the rows of one class whose scores are nearly equal, so that memory stays bounded."""
    steps = np.rint(np.clip(scores, -_LIMIT, _LIMIT) * _STEPS)
    pools, which = np.unique(2 * steps + is_positive, return_inverse=True)
    return np.stack((pools % 2, pools // 2 / _STEPS, np.bincount(which, weight)))


def drift(model: Estimator, counts: Array, n_rows: float) -> dict[str, list[float | None]]:
    """Return each column's share of missing cells here and in training, and then of unseen ones.

    `counts` says how many of the `n_rows` rows have each feature.
    """
    weights, schema = model._fitted.weights, model._fitted.schema
    trained, field = weights.counts.astype(np.float64), schema.feature_fields()
    columns = schema.encoder._columns
    # Each training row has one feature of a column, unless a cell makes several entries.
    totals = np.bincount(field, trained)[[c.kind not in SEVERAL_ENTRIES for c in columns]]
    n_trained = max(weights.scales.rows, totals.max(initial=1), trained.max())
    shares = {}
    for column in columns:
        missing = [counts[column.start] / n_rows, trained[column.start] / n_trained]
        shares[column.field_name] = [*missing, None, None]
        if isinstance(column, Categorical):
            # A category that came only once would be unseen without its row (Good-Turing).
            n_once = np.sum(trained[list(column.features.values())] == 1)
            expected = min((n_once + trained[column.other]) / n_trained, 1)
            shares[column.field_name] = [*missing, counts[column.other] / n_rows, expected]
    return shares
