"""What it takes to open a pickle of the first release, which names its private classes."""

import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from handfm.data.survey import Scales
from handfm.encoding import assembly, columns, encoder
from handfm.estimators.epochs import Run
from handfm.estimators.fitted import Fitted
from handfm.estimators.reading import Schema
from handfm.losses import LOSSES
from handfm.models.base import Model
from handfm.solvers.weights import FACTS, Weights


class _Attributes:
    """Stands in for a class that has changed, and only holds what was pickled."""


# Pickle imports `handfm` before it looks for a module in it, so these names are there in time.
_MOVED: dict[str, Any] = {
    "handfm.data.assembly": assembly,
    "handfm.data.columns": columns,
    "handfm.data.encoder": encoder,
    "handfm.estimators.models": sys.modules["handfm"],
    "handfm.estimators.schema": SimpleNamespace(Schema=Schema),
    "handfm.estimators.training": SimpleNamespace(Run=_Attributes),
    "handfm.estimators.weights": SimpleNamespace(Weights=_Attributes, Scales=Scales),
}
sys.modules.update(_MOVED)


def upgraded(state: dict[str, Any], models: Callable[[], list[Model]]) -> dict[str, Any]:
    """A fitted estimator's attributes, as they are kept now."""
    state = dict(state)
    old, schema, classes = state.pop("_weights"), state.pop("_schema"), state.pop("classes_", None)
    (model,) = (model for model in models() if model.name == old.model)
    sizes = {"n_factors": old.params["V"].shape[-1], "attention_size": len(old.params.get("b", ()))}
    sizes = {name: sizes[name] for name in model.sizes}
    loss = LOSSES["squared" if classes is None else "logistic"]
    optimizer = old.optimizer if old.state else "sgd"
    weights = Weights.zeros(model, loss, sizes, schema.shape, schema.dtype, optimizer)
    for name in FACTS:
        getattr(weights, name)[...] = getattr(old, name)
    for name, theta in weights.params.items():
        saved = old.params[name], *old.state.get(name, ())
        for array, values in zip((theta, *weights.state[name]), saved, strict=True):
            array[...] = values
    weights.seed, weights.epochs, weights.steps = old.seed, old.epochs, old.steps
    weights.scales, weights.digest = old.scales, None
    run = state.pop("_run")
    state["_fitted"] = Fitted(
        *(schema, weights, classes, state.pop("history_"), state.pop("best_epoch_")),
        *(run and Run(**vars(run)), state.pop("_target_name", None)),
    )
    return state
