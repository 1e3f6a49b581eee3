"""The AFM kernel. `e[pair]` is a whole vector and `e[pair, c]` is one number: see `primitives`.

b, h and p are stored with one row, so `h[0]` is the vector h.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from handfm.data.rows import Array
from handfm.kernels import linear
from handfm.kernels.batch import Csr, Row, Samples, look_ahead, row_at, row_of_visit
from handfm.kernels.jit import compiled, inlined
from handfm.kernels.losses import exp, weighted_loss
from handfm.kernels.matmul import matmul, matrix
from handfm.kernels.optimizers import Optimizer, advance, descend, prefetch_block
from handfm.kernels.primitives import Vectors, prefetch, total, where_positive, width, zero

READS_FIELDS = False


class Work(NamedTuple):
    """Scratch arrays that are reused for every row."""

    alpha: Array  # (P,)
    old_w: Array  # (n,)
    u: Any  # (m, k) for the m entries that are paired
    d_u: Any  # (m, k)
    d_V: Any  # (n, k)
    e: Any  # (P, k), and then d_e
    r: Any  # (P, t), and then d_z
    d_W: Any  # (k, t)
    W_T: Any  # (t, k)


def arguments(block: Callable[..., Any], paired: Array) -> tuple[Any, ...]:
    """The parameters for `predict` and `train`. `block(name, view)` applies `view` to a block."""
    vectors = (block(name, lambda array: Vectors(np.atleast_2d(array))) for name in "VWbhp")
    return block("w0", np.atleast_1d), block("w", np.atleast_1d), *vectors, paired


def workspace(params: dict[str, Array], n: int) -> Work:
    """Allocate scratch arrays for rows of up to n entries."""
    (k, t), dtype, P = params["W"].shape, params["W"].dtype, n * (n - 1) // 2
    shapes = (n, k), (n, k), (n, k), (P, k), (P, t), (k, t), (t, k)
    vectors = (matrix(n_rows, size, dtype) for n_rows, size in shapes)
    return Work(np.zeros(P, dtype), np.zeros(n, dtype), *vectors)


@inlined
def forward(V: Any, W: Any, b: Any, h: Any, paired: Array, row: Row, work: Work) -> tuple[Any, int]:
    """Return the pooled vector and m, and store the activations in `work`."""
    j, _, x = row
    alpha, u, e, r = work.alpha, work.u, work.e, work.r
    m = P = 0
    for a in range(len(x)):
        if paired[j[a]]:
            u[m] = u_second = x[a] * V[j[a]]
            for first in range(m):
                e[P + first] = u[first] * u_second  # AFM.1
            m, P = m + 1, P + m

    matmul(r, e, W, P, width(e), False)  # AFM.2
    largest = alpha.dtype.type(-math.inf)
    for pair in range(P):
        z = r[pair] + b[0]  # AFM.2
        r[pair] = r_pair = where_positive(z, z)  # AFM.3
        alpha[pair] = logit = total(r_pair * h[0])  # AFM.4
        largest = max(largest, logit)

    for pair in range(P):
        alpha[pair] = exp(alpha[pair] - largest)  # AFM.5
    weight_sum, pooled = 0.0, zero(V)
    for pair in range(P):
        weight_sum += alpha[pair]
        pooled += alpha[pair] * e[pair]  # AFM.6
    scale = alpha.dtype.type(1 / max(weight_sum, 1.0))  # the sum is at least 1 if there is a pair
    for pair in range(P):
        alpha[pair] *= scale  # AFM.5
    return scale * pooled, m


@inlined
def backward(W: Any, h: Any, pooled: Any, d_pooled: Any, m: int, work: Work) -> Any:
    """Return the gradients of b and h, and store `d_W` and `d_u` in `work`."""
    (alpha, _, u, d_u, _, e, r, d_W, W_T), P = work, m * (m - 1) // 2
    d_e, d_z = e, r  # the gradients overwrite their activations, so that they stay in the cache
    mean_d_alpha = total(d_pooled * pooled)  # Σ α d_alpha, since pooled is Σ α e
    d_b, d_h = zero(h), zero(h)
    for pair in range(P):
        d_alpha = total(d_pooled * e[pair])  # AFM.11
        d_logit = alpha[pair] * (d_alpha - mean_d_alpha)  # AFM.12
        d_h += d_logit * r[pair]  # AFM.13
        d_z[pair] = d_z_pair = where_positive(r[pair], d_logit * h[0])  # AFM.14
        d_b += d_z_pair  # AFM.15
    matmul(d_W, e, d_z, width(e), P, True)  # AFM.16

    for c in range(width(e)):
        for hidden in range(width(W)):
            W_T[hidden, c] = W[c, hidden]
    matmul(d_e, d_z, W_T, P, width(d_z), False)  # AFM.17
    pair = 0
    for second in range(m):
        u_second, d_u_second = u[second], zero(u)
        for first in range(second):
            d_e_pair = d_e[pair] + alpha[pair] * d_pooled  # AFM.17
            d_u[first] += d_e_pair * u_second  # AFM.18
            d_u_second += d_e_pair * u[first]  # AFM.18
            pair += 1
        d_u[second] = d_u_second
    return d_b, d_h


@inlined
def dropped_out(vector: Any, masks: Any, visit: int) -> Any:
    return vector if masks is None else vector * masks[visit]


@compiled
def predict(rows: Csr, params: tuple[Any, ...], work: Work, scores: Array) -> None:
    """Write each row's score into `scores`."""
    w0, w, V, W, b, h, p, paired = params
    for i in range(len(scores)):
        for feature in row_at(rows, i + 1).j:
            prefetch(w, feature)
            prefetch(V, feature)
        row = row_at(rows, i)
        pooled, _ = forward(V, W, b, h, paired, row, work)
        scores[i] = linear.forward(w0, w, row, work.old_w) + total(p[0] * pooled)  # AFM.8


@compiled
def train(samples: Samples, blocks: tuple[Any, ...], optimizer: Optimizer, work: Work) -> float:
    """Take one step for each row in `samples.order`. Return the summed loss."""
    w0, w, V, W, b, h, p, paired = blocks
    summed_loss, d_V = 0.0, work.d_V
    for visit, i in enumerate(samples.order):
        row, upcoming = row_of_visit(samples, visit), look_ahead(samples, visit)
        j, _, x = row
        for feature in upcoming.j:
            prefetch_block(V, feature)
        pooled, m = forward(V.theta, W.theta, b.theta, h.theta, paired, row, work)
        kept = dropped_out(pooled, samples.masks, visit)  # AFM.7
        score = linear.forward(w0.theta, w.theta, row, work.old_w)
        score += total(p.theta[0] * kept)  # AFM.8
        loss, d_score = weighted_loss(samples, i, score)
        summed_loss += loss

        d_p = d_score * kept  # AFM.9
        d_pooled = dropped_out(d_score * p.theta[0], samples.masks, visit)  # AFM.10
        d_b, d_h = backward(W.theta, h.theta, pooled, d_pooled, m, work)
        for a in range(len(x) - 1, -1, -1):  # backwards, so that m counts down the paired entries
            d_V[a] = V.l2[j[a]] * V.theta[j[a]]  # OPT.1
            if paired[j[a]]:
                m -= 1
                d_V[a] += x[a] * work.d_u[m]  # AFM.19

        optimizer = advance(optimizer)
        linear.update(optimizer, w0, w, row, upcoming, d_score, work.old_w)
        for a in range(len(x)):
            descend(optimizer, V, j[a], V.unit[j[a]], d_V[a])
        for c in range(width(d_V)):
            descend(optimizer, W, c, W.unit[0], work.d_W[c] + W.l2[0] * W.theta[c])  # OPT.1
        descend(optimizer, b, 0, b.unit[0], d_b)
        descend(optimizer, h, 0, h.unit[0], d_h)
        descend(optimizer, p, 0, p.unit[0], d_p)
    return summed_loss
