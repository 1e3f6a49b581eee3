"""The bias and the linear term: first as a part of FFM and AFM, then as the linear baseline."""

from collections.abc import Callable
from typing import Any

import numpy as np

from handfm.data.rows import Array
from handfm.kernels.batch import Csr, Row, Samples, look_ahead, row_at
from handfm.kernels.jit import compiled, inlined
from handfm.kernels.losses import weighted_loss
from handfm.kernels.optimizers import Block, Optimizer, advance, descend
from handfm.kernels.primitives import prefetch

READS_FIELDS = False


@inlined
def forward(w0: Array, w: Array, row: Row) -> float:
    """w0 + Σ_a w[j_a] x_a."""
    j, _, x = row
    score = w0[0]
    for a in range(len(x)):
        score += w[j[a]] * x[a]  # LIN.1
    return score


@inlined
def update(
    optimizer: Optimizer, w0: Block, w: Block, row: Row, upcoming: Row, d_score: float, d_w: Array
) -> None:
    """Update w0 and the row's w, and prefetch an upcoming row's w. d_w: (n,) scratch."""
    j, _, x = row
    for feature in upcoming.j:
        prefetch(w.theta, feature)  # the same cache line holds its optimizer state, unit and l2
    descend(optimizer, w0, 0, w0.unit[0], d_score)  # LIN.2
    # Gradients come first, because a feature in two fields must see its old value in both.
    for a in range(len(x)):
        d_w[a] = d_score * x[a] + w.l2[j[a]] * w.theta[j[a]]  # LIN.3 OPT.1
    for a in range(len(x)):
        descend(optimizer, w, j[a], w.unit[j[a]], d_w[a])


def arguments(block: Callable[..., Any], paired: Array) -> tuple[Any, ...]:
    """The parameters for `predict` and `train`."""
    return block("w0", np.atleast_1d), block("w", np.atleast_1d)


def workspace(params: dict[str, Array], n: int) -> Array:
    """Allocate d_w for rows of up to n entries."""
    return np.zeros(n, params["w"].dtype)


@compiled
def predict(rows: Csr, params: tuple[Any, ...], d_w: Array, scores: Array) -> None:
    """Write each row's score into `scores`."""
    w0, w = params
    for i in range(len(scores)):
        scores[i] = forward(w0, w, row_at(rows, i))


@compiled
def train(samples: Samples, blocks: tuple[Block, ...], optimizer: Optimizer, d_w: Array) -> float:
    """Take one step for each row in `samples.order`. Return the summed loss."""
    w0, w = blocks
    summed_loss = 0.0
    for visit, i in enumerate(samples.order):
        row, upcoming = row_at(samples.rows, i), look_ahead(samples, visit)
        loss, d_score = weighted_loss(samples, i, forward(w0.theta, w.theta, row))
        summed_loss += loss
        optimizer = advance(optimizer)
        update(optimizer, w0, w, row, upcoming, d_score, d_w)
    return summed_loss
