"""FFM, compiled. `V[j, f]` is a whole vector of k numbers: see `primitives`.

The m fields that a row uses are numbered 0..m-1, its *slots*, so that a row with few of many
fields costs little. When it uses all F, slots are fields, and all of a feature's vectors are
updated as one run of memory, a cache line at a time.
"""

from typing import Any, NamedTuple

import numpy as np

from handfm.data.jit import compiled, inlined
from handfm.data.layout import aligned_zeros, as_lines
from handfm.data.rows import Array
from handfm.kernels import linear
from handfm.kernels.batch import Csr, Row, Samples, look_ahead, row_at
from handfm.kernels.losses import weighted_loss
from handfm.kernels.optimizers import Block, Optimizer, advance, descend, send_for
from handfm.kernels.primitives import Vectors, prefetch, total, zero


class Work(NamedTuple):
    """Scratch arrays, used again for each row. `_lines` is the same memory, by cache line."""

    field: Array  # (F,) the field in each slot
    slot: Array  # (n,) the slot of each entry
    S: Any  # (m, F, k)
    S_lines: Any
    d_w: Array  # (n,)
    d_V: Any  # (n, F, k)
    d_V_lines: Any
    n_lines: int  # in one feature's F vectors


def workspace(params: dict[str, Array], n: int) -> Work:
    """Room for rows of up to n entries."""
    V = params["V"]
    _, F, k = V.shape
    S, d_V = aligned_zeros((min(n, F), F, k), V.dtype), aligned_zeros((n, F, k), V.dtype)
    return Work(
        *(np.zeros(F, np.uint32), np.zeros(n, np.uint32), Vectors(S), Vectors(as_lines(S))),
        *(np.zeros(n, V.dtype), Vectors(d_V), Vectors(as_lines(d_V)), as_lines(S).shape[1]),
    )


@inlined
def forward(V: Any, row: Row, work: Work) -> tuple[float, int]:
    """The pair term, and the number of slots. Fills `field`, `slot` and `S`."""
    j, f, x = row
    field, slot, S = work.field, work.slot, work.S
    m = 0
    for a in range(len(x)):
        if a == 0 or f[a] != f[a - 1]:  # a row is sorted by field
            field[m] = f[a]
            m += 1
        slot[a] = m - 1

    # S[s, g] is what slot g offers to slot s.
    pairs = zero(V)  # (k,)
    for a in range(len(x)):
        g, j_a, x_a = slot[a], j[a], x[a]
        if a == 0 or f[a] != f[a - 1]:
            for s in range(m):
                S[s, g] = x_a * V[j_a, field[s]]  # FFM.2 FFM.3
        else:
            pairs += x_a * V[j_a, f[a]] * S[g, g]  # a, with those before it in its field  FFM.1
            for s in range(m):
                S[s, g] += x_a * V[j_a, field[s]]  # FFM.2 FFM.3

    # All the pairs between two fields are one product of two sums.
    for s in range(m):
        with_s = zero(V)
        for g in range(s):
            with_s += S[s, g] * S[g, s]  # FFM.5
        pairs += with_s
    return total(pairs), m


@compiled
def predict(rows: Csr, params: tuple[Any, ...], work: Work, scores: Array) -> None:
    """Write each row's score into `scores`."""
    w0, w, V, V_lines = params
    for i in range(len(scores)):
        row, coming = row_at(rows, i), row_at(rows, i + 1)
        for feature in coming.j:
            if len(coming.j) < work.n_lines:
                for field in coming.f:
                    prefetch(V, (feature, field))
            else:
                for line in range(work.n_lines):
                    prefetch(V_lines, (feature, line))
        scores[i] = linear.forward(w0, w, row) + forward(V, row, work)[0]


@compiled
def train(samples: Samples, blocks: tuple[Block, ...], optimizer: Optimizer, work: Work) -> float:
    """Take one step for each row in `samples.order`. Return the summed loss."""
    w0, w, V, V_lines = blocks
    field, slot, S, S_lines, d_w, d_V, d_V_lines, n_lines = work
    summed_loss = 0.0
    for visit, i in enumerate(samples.order):
        row, coming = row_at(samples.rows, i), look_ahead(samples, visit)
        j, f, x = row
        pairs, m = forward(V.theta, row, work)
        score = linear.forward(w0.theta, w.theta, row) + pairs
        loss, d_score = weighted_loss(samples, i, score)
        summed_loss += loss

        for a in range(len(x)):
            g, j_a, scale, l2 = slot[a], j[a], d_score * x[a], V.l2[j[a]]
            if m == len(field):
                for s in range(n_lines):
                    d_V_lines[a, s] = scale * S_lines[g, s] + l2 * V_lines.theta[j_a, s]
            else:
                for s in range(m):
                    d_V[a, s] = scale * S[g, s] + l2 * V.theta[j_a, field[s]]  # FFM.6 OPT.1
            own = V.theta[j_a, f[a]]
            d_V[a, g] = scale * (S[g, g] - x[a] * own) + l2 * own  # FFM.4

        optimizer = advance(optimizer)
        linear.update(optimizer, w0, w, row, coming, d_score, d_w)
        for a in range(len(x)):
            j_a, unit = j[a], V.unit[j[a]]
            next_j = coming.j[a] if a < len(coming.j) else j_a
            if m == len(field):
                for s in range(n_lines):
                    send_for(V_lines, (next_j, s))
                    descend(optimizer, V_lines, (j_a, s), unit, d_V_lines[a, s])
            else:
                for next_f in coming.f:
                    send_for(V, (next_j, next_f))
                for s in range(m):
                    descend(optimizer, V, (j_a, field[s]), unit, d_V[a, s])
    return summed_loss
