"""Getting ready to train: the validation rows, and weights with room for the data."""

import math
from typing import Any

import numpy as np

from handfm.estimators import defaults
from handfm.estimators.backends import Examples
from handfm.estimators.schema import Schema
from handfm.estimators.survey import Survey, share_positive
from handfm.estimators.weights import STATE_ARRAYS, Weights, require_room, shapes_of

ROWS_FOR_SCALES = 1000  # until `partial_fit` has had this many, each call revises the scales
MIN_VALIDATION_ROWS = 5  # fewer say nothing, so none are held out


def draw_seed(random_state: Any) -> int:
    """One number from which every random stream of a model follows."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**63))
    return int(random_state)


def hold_out(
    examples: Examples, fraction: float, seed: int, by_class: bool
) -> tuple[Examples, Examples | None]:
    """Split off validation rows, with each class in its share, unless there are too few."""
    rng = np.random.default_rng([seed, defaults.SPLIT])
    groups = examples.y > 0 if by_class else np.zeros(len(examples.y), bool)
    is_valid = np.zeros(len(groups), bool)
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        if len(members) < 2:
            return examples, None
        count = min(max(round(fraction * len(members)), 1), len(members) - 1)
        is_valid[rng.choice(members, count, replace=False)] = True
    if is_valid.sum() < MIN_VALIDATION_ROWS:
        return examples, None
    return examples.take(~is_valid), examples.take(is_valid)


def new_weights(model: str, schema: Schema, settings: Any, seed: int) -> Weights:
    """Zeros of the right shapes."""
    shapes = _shapes(model, schema, settings)
    weights = Weights.zeros(model, shapes, schema.dtype, settings.optimizer)
    weights.seed = seed
    return weights


def with_room(weights: Weights, schema: Schema, settings: Any) -> Weights:
    """Fitted weights to train further, grown if the schema has."""
    shapes, old = _shapes(weights.model, schema, settings), weights.params
    wanted = (shapes["V"][-1], shapes.get("b"), np.dtype(settings.dtype), settings.normalize)
    have = (old["V"].shape[-1], old["b"].shape if "b" in old else None, old["V"].dtype)
    if wanted != (*have, schema.normalize):
        raise ValueError(
            "n_factors, attention_size, dtype and normalize can't change while a model's training "
            "continues. Set them back, or start again with fit and warm_start=False."
        )
    if shapes["V"] == old["V"].shape and weights.state and weights.optimizer == settings.optimizer:
        return weights.sharing()
    grown = weights.grown(shapes, settings.optimizer)
    if weights.model == "ffm" and schema.n_fields > old["V"].shape[1]:
        defaults.start_factors(grown, settings, grown.counts > 0, old["V"].shape[1])
    return grown


def admit(weights: Weights, settings: Any, survey: Survey, loss: str, is_untrained: bool) -> None:
    """Start what the surveyed rows are the first to use.

    A feature's V is drawn only now, so one that no training row has stays at zero.
    """
    is_new = (weights.counts == 0) & (survey.counts > 0)
    weights.magnitudes[is_new] = survey.magnitudes()[is_new]
    weights.paired &= survey.paired
    if survey.checksum != weights.checksum:  # another epoch of the same rows is no more data
        weights.counts += survey.counts
        weights.checksum = survey.checksum
        if weights.scales.rows < ROWS_FOR_SCALES:
            dtype = weights.params["V"].dtype.name
            weights.scales = survey.scales(weights.scales, loss, settings.fit_intercept, dtype)
    if is_untrained:
        _start(weights, settings, loss)
    defaults.start_factors(weights, settings, is_new)
    weights.params["V"][~weights.paired] = 0


def _start(weights: Weights, settings: Any, loss: str) -> None:
    if settings.fit_intercept:  # at the best constant score
        best = weights.scales.mean
        if loss == "logistic":
            best = -math.log(1 / share_positive(weights.scales) - 1)
        weights.params["w0"][...] = best
    if weights.model == "afm":
        defaults.start_attention(weights, settings)


def _shapes(model: str, schema: Schema, settings: Any) -> dict[str, Any]:
    k, t = int(settings.n_factors), int(getattr(settings, "attention_size", 0))
    shapes = shapes_of(model, schema.n_features, max(schema.n_fields, 1), k, t)
    copies = 1 + STATE_ARRAYS[settings.optimizer] + bool(settings.early_stopping)
    require_room(shapes, schema.dtype, copies)
    return shapes
