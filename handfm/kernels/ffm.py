"""The FFM kernel. `V[j, f]` is a whole vector of k numbers: see `primitives`.

The m fields that a row uses are renumbered 0..m-1 and called *slots*, so that a row with few of
many fields is cheap. If a row uses all F fields, a feature's F vectors are updated as contiguous
memory, one cache line at a time. A name that ends in `_lines` is that view of an array.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from handfm.data.layout import aligned_zeros, as_lines
from handfm.data.rows import Array
from handfm.kernels import ffm_tiles, linear
from handfm.kernels.batch import Csr, Row, Samples, look_ahead, may_repeat, row_at, row_of_visit
from handfm.kernels.jit import compiled, inlined
from handfm.kernels.losses import weighted_loss
from handfm.kernels.optimizers import Block, Optimizer, advance, descend
from handfm.kernels.primitives import Vectors, prefetch, total, zero

READS_FIELDS = True
FEW_LINES = 4  # in a feature's vectors. More are prefetched later, so that they stay in the cache


class Work(NamedTuple):
    """Scratch arrays that are reused for every row."""

    field: Array  # (F,) the field in each slot
    old_w: Array  # (n,)
    old_V: Any  # (n, F, k)
    S: Any  # (m, F, k)
    S_lines: Any
    n_lines: int  # the number of cache lines in one feature's F vectors
    groups: ffm_tiles.Groups | None


def arguments(block: Callable[..., Any], paired: Array) -> tuple[Any, ...]:
    """The parameters for `predict` and `train`. `block(name, view)` applies `view` to a block."""
    V_lines = block("V", lambda V: Vectors(as_lines(V)))
    return block("w0", np.atleast_1d), block("w", np.atleast_1d), block("V", Vectors), V_lines


def workspace(params: dict[str, Array], n: int) -> Work:
    """Allocate scratch arrays for rows of up to n entries."""
    V = params["V"]
    _, F, k = V.shape
    S, old_V = aligned_zeros((min(n, F), F, k), V.dtype), aligned_zeros((n, F, k), V.dtype)
    views = Vectors(old_V), Vectors(S), Vectors(as_lines(S))
    field, old_w = np.zeros(F, np.uint32), np.zeros(n, V.dtype)
    return Work(field, old_w, *views, as_lines(S).shape[1], ffm_tiles.workspace(V))


@inlined
def prefetch_vectors(V: Any, feature: int, row: Row, F: int) -> None:
    """Prefetch the vectors of a feature that `row` needs."""
    if len(row.j) >= F:
        prefetch(V, feature)
    else:
        for field in row.f:
            prefetch(V, (feature, field))


@inlined
def forward(V: Any, row: Row, field: Array, S: Any) -> tuple[float, int]:
    """Return the interaction term and the number of slots. Fill `field` and `S`."""
    j, f, x = row
    m = 0
    for a in range(len(x)):
        if a == 0 or f[a] != f[a - 1]:  # a row is sorted by field
            field[m] = f[a]
            m += 1

    # S[s, g] is the sum, over the entries in slot g, of their vectors for slot s.
    interactions, g = zero(V), -1  # (k,)
    for a in range(len(x)):
        j_a, x_a = j[a], x[a]
        if a == 0 or f[a] != f[a - 1]:
            g += 1
            for s in range(m):
                S[s, g] = x_a * V[j_a, s if m == len(field) else field[s]]  # FFM.2 FFM.3
        else:
            interactions += x_a * V[j_a, f[a]] * S[g, g]  # with earlier entries of its field  FFM.1
            for s in range(m):
                S[s, g] += x_a * V[j_a, field[s]]  # FFM.2 FFM.3

    # The interactions between two fields add up to one product of two sums.
    for s in range(m):
        with_s = zero(V)
        for g in range(s):
            with_s += S[s, g] * S[g, s]  # FFM.5
        interactions += with_s
        if m == len(x):  # done here if no field is shared, as a line just written is slow to read
            S[s, s] = 0  # FFM.4
    return total(interactions), m


@inlined
def update(
    optimizer: Optimizer,
    blocks: tuple[Block, Block],
    row: Row,
    upcoming: Row,
    d_score: float,
    m: int,
    work: Work,
) -> None:
    """Update the row's V, and prefetch that of an upcoming row.

    A processor can load only a few cache lines at once, so one is prefetched for each one used.
    """
    (V, V_lines), (j, f, x) = blocks, row
    field, _, old_V, S, S_lines, n_lines, _ = work
    by_lines = m == len(field) and not may_repeat(j)
    for a in range(0 if by_lines else len(x)):  # a feature in two fields needs its old value twice
        for s in range(m):
            old_V[a, s] = V.theta[j[a], field[s]]

    g = -1
    for a in range(len(x)):
        g += a == 0 or f[a] != f[a - 1]
        j_a, j_next = j[a], upcoming.j[a] if a < len(upcoming.j) else j[a]
        scale, unit, l2, with_own = d_score * x[a], V.unit[j_a], V.l2[j_a], S[g, g]
        if m < len(x):  # an entry does not interact with itself
            S[g, g] = with_own - x[a] * (V.theta[j_a, g] if by_lines else old_V[a, g])  # FFM.4
        if by_lines:
            j_for_G = j_next if n_lines <= FEW_LINES else j[min(a + 2, len(j) - 1)]
            for line in range(n_lines):
                prefetch(V_lines.theta, (j_next, line))
                prefetch(V_lines.G, (j_for_G, line))
                d_V = scale * S_lines[g, line] + l2 * V_lines.theta[j_a, line]  # FFM.6 OPT.1
                descend(optimizer, V_lines, (j_a, line), unit, d_V)
        else:
            prefetch_vectors(V.theta, j_next, upcoming, len(field))
            prefetch_vectors(V.G, j_next, upcoming, len(field))
            for s in range(m):
                d_V_s = scale * S[g, s] + l2 * old_V[a, s]  # FFM.6 OPT.1
                descend(optimizer, V, (j_a, field[s]), unit, d_V_s)
        if m < len(x):
            S[g, g] = with_own


@inlined
def pair_by_pair(V: Any, row: Row, upcoming: Row, F: int) -> float:
    """Compute the interaction term by its definition, while prefetching an upcoming row."""
    j, f, x = row
    interactions = zero(V)  # (k,)
    for a in range(len(x)):
        if a < len(upcoming.j):
            prefetch_vectors(V, upcoming.j[a], upcoming, F)
        with_a = zero(V)
        for b in range(a):
            with_a += x[b] * V[j[a], f[b]] * V[j[b], f[a]]  # FFM.1
        interactions += x[a] * with_a
    return total(interactions)


@compiled
def predict(rows: Csr, params: tuple[Any, ...], work: Work, scores: Array) -> None:
    """Write each row's score into `scores`."""
    w0, w, V, _ = params
    for i in range(len(scores)):
        row, upcoming = row_at(rows, i), row_at(rows, i + 1)
        for feature in row_at(rows, i + 2).j:
            prefetch(w, feature)
            prefetch(V, (feature, 0))
        if len(row.j) <= len(work.field):  # summing by field would save no work
            interactions = pair_by_pair(V, row, upcoming, len(work.field))
        else:
            interactions = forward(V, row, work.field, work.S)[0]
        scores[i] = linear.forward(w0, w, row, work.old_w) + interactions


@compiled
def train(samples: Samples, blocks: tuple[Block, ...], optimizer: Optimizer, work: Work) -> float:
    """Take one step for each row in `samples.order`. Return the summed loss."""
    w0, w, V, V_lines = blocks
    summed_loss, F, groups = 0.0, len(work.field), work.groups
    for visit, i in enumerate(samples.order):
        row, upcoming = row_of_visit(samples, visit), look_ahead(samples, visit)
        next_row = row_of_visit(samples, visit + 1)
        by_tiles = ffm_tiles.fill(V, row, next_row, F, groups) and not may_repeat(row.j)
        if by_tiles:
            interactions, m = ffm_tiles.forward(V_lines, groups), F
        else:
            interactions, m = forward(V.theta, row, work.field, work.S)
        score = linear.forward(w0.theta, w.theta, row, work.old_w) + interactions
        loss, d_score = weighted_loss(samples, i, score)
        summed_loss += loss

        optimizer = advance(optimizer)
        linear.update(optimizer, w0, w, row, upcoming, d_score, work.old_w)
        if by_tiles:
            ffm_tiles.update(optimizer, V_lines, d_score, groups)
        else:
            ahead = next_row if m == F and work.n_lines > FEW_LINES else upcoming
            update(optimizer, (V, V_lines), row, ahead, d_score, m, work)
    return summed_loss
