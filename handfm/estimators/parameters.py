"""The public arrays, such as `coef_`, from which the model's formula gives its scores."""

from typing import Any

import numpy as np

from handfm.data.centring import folded
from handfm.data.messages import setting
from handfm.data.rows import Array
from handfm.reference.batch import Arrays
from handfm.solvers import draws
from handfm.solvers.weights import Weights
from handfm.training import FittedState


class Parameter:
    """A fitted attribute that is the very array the model predicts with, so it can be set.

    A sampled model's is computed from its draws, and one-vs-rest's is stacked from those of its
    classes, so these can only be read. If training centred some columns, w0 and w are computed for
    the columns as they were given.
    """

    def __init__(self, block: str, description: str) -> None:
        self.block, self.__doc__ = block, description

    def __get__(self, model: Any, owner: type) -> Any:
        if model is None:
            return self
        each = [self._params(model._fitted, weights) for weights in model._fitted.weights.parts]
        if len(each) > 1:
            theta = np.stack([params[self.block] for params in each])
            theta.flags.writeable = False
            return theta
        theta = self._public(each[0][self.block])
        return theta if theta.ndim else float(theta)

    def __set__(self, model: Any, value: Any) -> None:
        state = model._fitted
        if len(state.weights.parts) > 1:
            raise ValueError(
                "The arrays of one-vs-rest are copies, so they can't be set. For arrays of your "
                "own, fit a model for each class."
            )
        if state.weights.draws:
            raise ValueError(
                "A sampled model's arrays are computed from its draws, so they can't be set. "
                f"For arrays of your own, fit with {setting('solver', 'sgd')}."
            )
        params = self._params(state, state.weights)
        theta = self._public(params[self.block])
        value = np.asarray(value, theta.dtype)
        if value.shape != theta.shape or not np.isfinite(value).all():
            raise ValueError(f"Expected finite numbers of shape {theta.shape}, got {value.shape}.")
        params = params if self.block in ("w0", "w") else _fold(state, params, 1)
        for name, array in _fold(state, params | {self.block: self._public(value)}, -1).items():
            state.weights.params[name][...] = array

    def _public(self, theta: Array) -> Array:
        return theta.T if self.block == "w" else theta  # scikit-learn has the classes first

    def _params(self, state: FittedState, weights: Weights) -> Arrays:
        params = draws.as_one_model(weights) if weights.draws else weights.params
        if self.block not in params:
            raise AttributeError(
                f"This model has no block {self.block!r}. Its blocks are {', '.join(params)}."
            )
        return _fold(state, params, 1) if self.block in ("w0", "w") else params


def unfolded_centres(state: FittedState) -> Array:
    return _centres(state) * (not _can_fold(state))


def _fold(state: FittedState, params: Arrays, sign: int) -> Arrays:
    if state.schema.centres is None or not _can_fold(state):
        return params
    params = folded(params, sign * _centres(state), state.schema.column_fields)
    params["w"].flags.writeable = False  # changing this copy would not change the model
    return params


def _can_fold(state: FittedState) -> bool:
    """AFM's attention is not linear in x, and an entry that brings its own field has no one w."""
    has_own_fields = state.schema.field_aware and state.schema.column_fields is None
    return state.weights.model.is_multilinear and not has_own_fields


def _centres(state: FittedState) -> Array:
    centres, given = np.zeros(state.schema.n_features), state.schema.centres
    if given is not None:
        centres[given.indices] = given.values
    return centres
