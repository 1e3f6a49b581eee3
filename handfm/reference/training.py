"""One step of SGD. `backend="numpy"` runs this code, and each kernel must match it."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from handfm.data.rows import Array
from handfm.reference.batch import PER_FEATURE, Arrays, Batch
from handfm.reference.optimizers import State

__all__ = ["Rule", "train_row"]


@dataclass
class Rule:
    """How parameters are updated. Each dict has a key for each block of parameters.

    `l2` and `unit` hold one number for each feature of w and V, and one for each other block.
    The optimizer works on θ / unit, which has the effect of rescaling the data without
    changing it. A unit of 1 is the textbook update, and a unit of 0 freezes a parameter.
    """

    optimizer: Callable[[Array, State, int], tuple[Array, State]]
    learning_rate: float
    state: dict[str, State]
    l2: Arrays
    unit: Arrays


def train_row(
    model: ModuleType,
    loss: Callable[[Array, Array], tuple[Array, Array]],
    params: Arrays,
    rule: Rule,
    step: int,
    row: Batch,
    y: Array,
    weight: float = 1.0,
    **dropout: Array,
) -> float:
    """Update `params` and `rule.state` in place from a batch of one row. Return its loss."""
    score, cache = model.forward(params, row, **dropout)
    row_loss, d_score = loss(score, y)
    gradients = model.backward(params, row, cache, weight * d_score)

    # Add L2 to every gradient first, so that all of them use the parameters from before the step.
    updates = []
    for name, theta in params.items():
        for owner, where, gradient in _touched(name, gradients[name], row):
            gradient = gradient + rule.l2[name][owner] * theta[where]  # OPT.1
            updates.append((name, where, gradient, rule.unit[name][owner]))

    apply_updates(params, rule, step, updates)
    return weight * float(row_loss[0])


def apply_updates(params: Arrays, rule: Rule, step: int, updates: list[Any]) -> None:
    """Take the step. Each update is a block's name, an index into it, a gradient and a unit."""
    for name, where, gradient, unit in updates:
        state = tuple(array[where] for array in rule.state[name])
        direction, state = rule.optimizer(unit * gradient, state, step)  # OPT.8
        params[name][where] -= rule.learning_rate * unit * direction  # OPT.8
        for array, value in zip(rule.state[name], state, strict=True):
            array[where] = value


def _touched(name: str, gradient: Array, row: Batch) -> list[tuple[Any, Any, Array]]:
    """The parts of a block that the row updates, each as (feature, index, gradient)."""
    if name not in PER_FEATURE:
        return [(..., ..., gradient)]
    entries = zip(row.j[0], gradient[0], strict=True)
    if gradient.ndim < 4:
        return [(j, j, entry_gradient) for j, entry_gradient in entries]
    # FFM does not update a feature's vector for a field in which the row has no entry.
    fields = np.unique(row.f)
    return [(j, (j, fields), entry_gradient[fields]) for j, entry_gradient in entries]
