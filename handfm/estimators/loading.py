"""From a saved file to the estimator that wrote it."""

import os
from typing import Any

from handfm.estimators import archive, own
from handfm.estimators.classes import ESTIMATORS
from handfm.estimators.recommender.estimator import FMRecommender
from handfm.io.opening import FilePath

_CLASSES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (*ESTIMATORS.values(), own.Classifier, own.Regressor, FMRecommender)
}


def load(path: FilePath, *, model: Any = None) -> Any:
    """Read a model that `save` wrote, in this or any earlier release. No code in it is run.

    A file never names code, so for a `Classifier` or a `Regressor`, pass your own `model` again.
    """
    with open(os.fspath(path), "rb") as file, archive.opened(file, path) as saved:
        kind = _CLASSES[saved.header["estimator"]]
        if model is not None and not hasattr(kind, "model"):
            raise archive.UnusableError(f"{path} holds an {kind.__name__}, so leave model= out.")
        return kind._from_archive(saved, **{} if model is None else {"model": model})
