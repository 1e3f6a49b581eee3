"""Training a fitted model further, without losing what it has learnt."""

import tempfile
from contextlib import ExitStack
from typing import Any

import numpy as np

from handfm.data.dataset import Dataset
from handfm.data.messages import setting
from handfm.data.repeats import share_of_new_rows
from handfm.solvers.weights import Weights
from handfm.training import FittedState

SMALL_UPDATE = 0.75  # of the data that a model has already been trained on
BACKUP_IN_MEMORY = 2**24  # bytes. A larger backup goes to disk, so continuing needs no more memory


class NeedsAllRowsError(ValueError, AttributeError):
    """As an AttributeError, this tells scikit-learn that there is no `partial_fit`."""


class Incremental:
    """Decorates a method that exists only for a solver that can learn from some of the rows."""

    def __init__(self, method: Any) -> None:
        self.method, self.__doc__ = method, method.__doc__

    def __get__(self, model: Any, owner: type) -> Any:
        if model is not None:
            model._require_incremental()
        return self.method.__get__(model, owner)


def is_small_update(weights: Weights, data: Dataset) -> bool:
    """A fifth of so few rows could not tell when to stop, and would never be trained on."""
    return data.statistics.counts.sum() < SMALL_UPDATE * weights.counts.sum()


def require_earlier_rows(weights: Weights, data: Dataset, solver: str) -> None:
    """Refuse rows that leave out many of those that the weights were trained on."""
    statistics, counts = data.statistics, np.zeros(data.shape[0])
    counts[statistics.features] = statistics.counts
    is_rarer = (counts[: len(weights.counts)] < weights.counts)[weights.counts > 0]
    absent = share_of_new_rows(np.unique(weights.sketch), statistics.sketch)
    if is_rarer.mean() > 0.1 or (len(weights.sketch) and absent > 0.5):
        raise ValueError(
            f"{setting('solver', solver)} would forget the rows that the model was trained on, as "
            "these do not include them. Fit on all the rows, old and new."
        )


def back_up(previous: FittedState, data: Dataset, files: ExitStack, undo: ExitStack) -> None:
    """Training continues in place, so save all that it can change, in case it fails."""
    weights, unfinished = previous.weights, previous.unfinished_fit
    features = np.union1d(data.statistics.seen, [*data.linear_only, *data.other_features.values()])
    features = features.astype(np.intp)
    if unfinished is not None:  # the checkpoint's refit changes every feature
        features = np.arange(len(weights.counts))
    features = features[features < len(weights.counts)]
    for c, part in enumerate(weights.parts):
        best = unfinished.best_params if unfinished else {}
        if best and len(weights.parts) > 1:
            best = {name: best[f"{c}.{name}"] for name in part.params}
        size = BACKUP_IN_MEMORY // len(weights.parts)
        file = files.enter_context(tempfile.SpooledTemporaryFile(size))  # noqa: SIM115
        undo.callback(part.back_up(features, best, file))
