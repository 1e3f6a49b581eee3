"""The FM kernel. `V[j]` is a whole vector of k numbers: see `primitives`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from handfm.data.layout import aligned_zeros
from handfm.data.rows import Array
from handfm.kernels.batch import Csr, Row, Samples, look_ahead, row_at, row_of_visit
from handfm.kernels.jit import compiled, inlined
from handfm.kernels.losses import weighted_loss
from handfm.kernels.optimizers import Block, Optimizer, advance, descend, prefetch_block
from handfm.kernels.primitives import Vectors, prefetch, total, zero

READS_FIELDS = False


class Work(NamedTuple):
    """A copy of the row's parameters from before the step, which `forward` makes.

    A feature in two fields is updated twice, and both gradients must see its old values.
    """

    w: Array  # (n,)
    V: Any  # (n, k)


def arguments(block: Callable[..., Any], paired: Array) -> tuple[Any, ...]:
    """The parameters for `predict` and `train`. `block(name, view)` applies `view` to a block."""
    return block("w0", np.atleast_1d), block("w", np.atleast_1d), block("V", Vectors)


def workspace(params: dict[str, Array], n: int) -> Work:
    """Allocate scratch arrays for rows of up to n entries."""
    V = params["V"]
    return Work(np.zeros(n, V.dtype), Vectors(aligned_zeros((n, V.shape[1]), V.dtype)))


@inlined
def forward(w0: Array, w: Array, V: Any, row: Row, old: Work) -> tuple[float, Any]:
    """Return the score and the sum q, and copy the row's parameters into `old`.

    Each entry is multiplied by the sum of the entries before it. This is O(nk), like squaring
    the sum, but it avoids the cancellation of large squares, which loses accuracy in float32.
    """
    j, _, x = row
    linear, q, interactions = w0[0], zero(V), zero(V)  # (), (k,), (k,)
    for a in range(len(x)):
        old.w[a], old.V[a] = w_a, v_a = w[j[a]], V[j[a]]
        linear += w_a * x[a]  # LIN.1
        u = x[a] * v_a  # FM.2
        interactions += u * q  # FM.1
        q += u  # FM.3
    return linear + total(interactions), q


@compiled
def predict(rows: Csr, params: tuple[Any, ...], old: Work, scores: Array) -> None:
    """Write each row's score into `scores`."""
    w0, w, V = params
    for i in range(len(scores)):
        for feature in row_at(rows, i + 1).j:
            prefetch(w, feature)
            prefetch(V, feature)
        scores[i] = forward(w0, w, V, row_at(rows, i), old)[0]


@compiled
def train(samples: Samples, blocks: tuple[Block, ...], optimizer: Optimizer, old: Work) -> float:
    """Take one step for each row in `samples.order`. Return the summed loss."""
    w0, w, V = blocks
    summed_loss = 0.0
    for visit, i in enumerate(samples.order):
        row, upcoming = row_of_visit(samples, visit), look_ahead(samples, visit)
        j, _, x = row
        score, q = forward(w0.theta, w.theta, V.theta, row, old)
        loss, d_score = weighted_loss(samples, i, score)
        summed_loss += loss

        optimizer = advance(optimizer)
        descend(optimizer, w0, 0, w0.unit[0], d_score)  # LIN.2
        for a, j_a in enumerate(j):
            if a < len(upcoming.j):  # prefetching between updates overlaps loads with arithmetic
                prefetch(w.theta, upcoming.j[a])
                prefetch_block(V, upcoming.j[a])
            partners = q - x[a] * old.V[a]  # FM.5
            d_w = d_score * x[a] + w.l2[j_a] * old.w[a]  # LIN.3 OPT.1
            d_V = d_score * x[a] * partners + V.l2[j_a] * old.V[a]  # FM.6 OPT.1
            descend(optimizer, w, j_a, w.unit[j_a], d_w)
            descend(optimizer, V, j_a, V.unit[j_a], d_V)
    return summed_loss
