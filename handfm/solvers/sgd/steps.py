"""One step for each of some rows, on either backend."""

from collections.abc import Callable
from typing import Any

import numpy as np

from handfm.data.examples import Examples
from handfm.data.rows import Array
from handfm.reference.training import Rule, train_row
from handfm.solvers import scoring
from handfm.solvers.weights import THREADS, Weights

# (the rows to visit, their dropout masks or None) -> their summed loss
Stepper = Callable[[Array, Array | None], float]


def stepper(weights: Weights, rule: Rule, examples: Examples, settings: Any) -> Stepper:
    """A function that trains on given rows of `examples`, changing `weights` in place."""
    model, rows = weights.model, examples.rows
    longest = scoring.longest_row(weights, rows)
    if settings.backend == "numpy":
        return lambda order, masks: _reference_steps(weights, rule, examples, order, masks)
    team = None
    if (threads := min(scoring.n_threads(settings.n_jobs), len(rows))) > 1:
        team = scoring.kernels("threads").ThreadAssignment(
            rows, weights.counts, threads, weights.rng(THREADS)
        )
    how = weights.paired, weights.optimizer, rule, weights.loss.name, longest
    trainer = scoring.kernels().Trainer(model.name, weights.params, *how, team)

    def steps(order: Array, masks: Array | None) -> float:
        summed_loss = trainer.run(examples, order, masks, weights.steps)
        weights.steps += len(order)
        return summed_loss

    return steps


def _reference_steps(
    weights: Weights, rule: Rule, examples: Examples, order: Array, masks: Array | None
) -> float:
    maths = weights.model.reference, weights.loss.value_and_slope
    summed_loss = 0.0
    with np.errstate(all="ignore"):  # the caller looks for divergence
        for visit, i in enumerate(order):
            weights.steps += 1
            row = scoring.batch_of(weights, examples.rows[i : i + 1])
            y, weight = examples.y[i : i + 1], examples.weight[i]
            dropout = {} if masks is None else {"mask": masks[visit]}
            summed_loss += train_row(
                *maths, weights.params, rule, weights.steps, row, y, weight, **dropout
            )
    for name, theta in weights.params.items():  # the kernels store no subnormal number either
        where = examples.rows[order].indices if name in weights.model.per_feature else ...
        theta[where] *= np.abs(theta[where]) >= np.finfo(theta.dtype).tiny
    return summed_loss
