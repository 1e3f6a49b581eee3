"""From a saved file to the estimator that wrote it."""

import dataclasses
from typing import Any

from handfm import storage
from handfm.estimators import own
from handfm.estimators.classes import ESTIMATORS, FFMClassifier
from handfm.estimators.recommender import FMRecommender
from handfm.estimators.supervised import Estimator
from handfm.io.opening import FilePath
from handfm.storage import libffm

_CLASSES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (*ESTIMATORS.values(), own.Classifier, own.Regressor, FMRecommender)
}


def load(path: FilePath, *, model: Any = None) -> Any:
    """Read a model that `save` wrote, in this or any earlier release. No code in it is run.

    A file never names code, so for a `Classifier` or a `Regressor`, pass your own `model` again.
    """
    with storage.opened(path) as saved:
        kind = _CLASSES[saved.header["estimator"]]
        if model is not None and not hasattr(kind, "model"):
            raise storage.UnusableError(f"{path} holds an {kind.__name__}, so leave model= out.")
        given = storage.read_hyperparameters(saved) | {"model": model}
        estimator = kind(
            **{f.name: given[f.name] for f in dataclasses.fields(kind) if f.name in given}
        )
        estimator._fitted = state = storage.read_state(saved, model)
        if kind is not FMRecommender:
            storage.require(kind._has_classes == (state.schema.classes is not None), "the loss")
        return estimator


def load_libffm_model(path: FilePath) -> FFMClassifier:
    """Read a model that libffm's `ffm-train` wrote.

    The result has the classes 0 and 1, and no bias or linear term. It can be saved, explained
    and trained further.
    """
    model, state = FFMClassifier(), libffm.read(path)
    model.set_params(fit_intercept=False, fit_linear=False, normalize=state.schema.normalize)
    model.set_params(**state.weights.model.sizes)._fitted = state
    return model


def save_libffm_model(path: FilePath, model: Estimator) -> None:
    """Write a model that libffm's `ffm-predict` reads. It appears whole or not at all.

    libffm has only FFM's interactions and the logistic loss, so the model must be an
    `FFMClassifier` that was fitted with `fit_intercept=False` and `fit_linear=False`.
    """
    if not isinstance(model, Estimator):
        raise TypeError(f"Expected a path, then a fitted model, got {type(model).__name__}.")
    libffm.write(path, model._fitted, type(model).__name__)
