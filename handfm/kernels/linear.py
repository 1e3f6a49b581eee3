"""The bias and the linear term: first as a part of FFM and AFM, then as the linear baseline."""

from collections.abc import Callable
from typing import Any

import numpy as np

from handfm.data.rows import Array
from handfm.kernels.batch import Csr, Row, Samples, look_ahead, row_at, row_of_visit
from handfm.kernels.jit import compiled, inlined
from handfm.kernels.losses import weighted_loss
from handfm.kernels.optimizers import Block, Optimizer, advance, descend
from handfm.kernels.primitives import prefetch

READS_FIELDS = False


@inlined
def forward(w0: Array, w: Array, row: Row, old_w: Array) -> float:
    """Return w0 + Σ_a w[j_a] x_a, and copy the row's w into old_w: (n,).

    A feature in two fields is updated twice, and both gradients must see its old value.
    """
    j, _, x = row
    score = w0[0]
    for a in range(len(x)):
        old_w[a] = w_a = w[j[a]]
        score += w_a * x[a]  # LIN.1
    return score


@inlined
def update(
    optimizer: Optimizer, w0: Block, w: Block, row: Row, ahead: Row, d_score: float, old_w: Array
) -> None:
    """Update w0 and the row's w, and prefetch the w of a row that is `ahead`."""
    j, _, x = row
    descend(optimizer, w0, 0, w0.unit[0], d_score)  # LIN.2
    for a in range(len(x)):
        j_a = j[a]
        if a < len(ahead.j):
            prefetch(w.theta, ahead.j[a])  # the same cache line holds its state, unit and l2
        d_w = d_score * x[a] + w.l2[j_a] * old_w[a]  # LIN.3 OPT.1
        descend(optimizer, w, j_a, w.unit[j_a], d_w)


def arguments(block: Callable[..., Any], paired: Array) -> tuple[Any, ...]:
    """The parameters for `predict` and `train`."""
    return block("w0", np.atleast_1d), block("w", np.atleast_1d)


def workspace(params: dict[str, Array], n: int) -> Array:
    """Allocate old_w for rows of up to n entries."""
    return np.zeros(n, params["w"].dtype)


@compiled
def predict(rows: Csr, params: tuple[Any, ...], old_w: Array, scores: Array) -> None:
    """Write each row's score into `scores`."""
    w0, w = params
    for i in range(len(scores)):
        scores[i] = forward(w0, w, row_at(rows, i), old_w)


@compiled
def train(samples: Samples, blocks: tuple[Block, ...], optimizer: Optimizer, old_w: Array) -> float:
    """Take one step for each row in `samples.order`. Return the summed loss."""
    w0, w = blocks
    summed_loss = 0.0
    for visit, i in enumerate(samples.order):
        row, upcoming = row_of_visit(samples, visit), look_ahead(samples, visit)
        loss, d_score = weighted_loss(samples, i, forward(w0.theta, w.theta, row, old_w))
        summed_loss += loss
        optimizer = advance(optimizer)
        update(optimizer, w0, w, row, upcoming, d_score, old_w)
    return summed_loss
