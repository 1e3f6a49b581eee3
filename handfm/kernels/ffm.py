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
from handfm.kernels import linear
from handfm.kernels.batch import Csr, Row, Samples, look_ahead, may_repeat, row_at, row_of_visit
from handfm.kernels.jit import compiled, inlined
from handfm.kernels.losses import weighted_loss
from handfm.kernels.optimizers import Block, Optimizer, advance, descend, prefetch_block
from handfm.kernels.primitives import Vectors, prefetch, total, zero

READS_FIELDS = True


class Work(NamedTuple):
    """Scratch arrays that are reused for every row."""

    field: Array  # (F,) the field in each slot
    slot: Array  # (n,) the slot of each entry
    d_w: Array  # (n,)
    n_lines: int  # the number of cache lines in one feature's F vectors
    S: Any  # (m, F, k)
    S_lines: Any
    copy: Any  # (n, F, k)
    copy_lines: Any


def arguments(block: Callable[..., Any], paired: Array) -> tuple[Any, ...]:
    """The parameters for `predict` and `train`. `block(name, view)` applies `view` to a block."""
    V_lines = block("V", lambda V: Vectors(as_lines(V)))
    return block("w0", np.atleast_1d), block("w", np.atleast_1d), block("V", Vectors), V_lines


def workspace(params: dict[str, Array], n: int) -> Work:
    """Allocate scratch arrays for rows of up to n entries."""
    V = params["V"]
    _, F, k = V.shape
    S, copy = aligned_zeros((min(n, F), F, k), V.dtype), aligned_zeros((n, F, k), V.dtype)
    views = map(Vectors, (S, as_lines(S), copy, as_lines(copy)))
    field, slot, d_w = np.zeros(F, np.uint32), np.zeros(n, np.uint32), np.zeros(n, V.dtype)
    return Work(field, slot, d_w, as_lines(S).shape[1], *views)


@inlined
def prefetch_vectors(V: Any, feature: int, row: Row, work: Work) -> None:
    """Prefetch the vectors of a feature that `row` needs."""
    if len(row.j) >= len(work.field):
        prefetch(V, feature)
    else:
        for field in row.f:
            prefetch(V, (feature, field))


@inlined
def forward(V: Any, row: Row, work: Work) -> tuple[float, int]:
    """Return the interaction term and the number of slots. Fill `field`, `slot` and `S`."""
    j, f, x = row
    field, slot, S = work.field, work.slot, work.S
    m = 0
    for a in range(len(x)):
        if a == 0 or f[a] != f[a - 1]:  # a row is sorted by field
            field[m] = f[a]
            m += 1
        slot[a] = m - 1

    # S[s, g] is the sum, over the entries in slot g, of their vectors for slot s.
    interactions = zero(V)  # (k,)
    for a in range(len(x)):
        g, j_a, x_a = slot[a], j[a], x[a]
        if a == 0 or f[a] != f[a - 1]:
            for s in range(m):
                S[s, g] = x_a * V[j_a, field[s]]  # FFM.2 FFM.3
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
    return total(interactions), m


@inlined
def update(
    optimizer: Optimizer,
    blocks: tuple[Block, Block],
    row: Row,
    next_row: Row,
    d_score: float,
    m: int,
    work: Work,
) -> None:
    """Update the row's V. Meanwhile, prefetch the next row's V, and G for two entries ahead.

    A processor can load only a few cache lines at once, so one is prefetched for each one used.
    """
    (V, V_lines), (j, f, x) = blocks, row
    field, slot, _, n_lines, S, S_lines, copy, copy_lines = work
    # A feature in two fields is updated twice, and both steps must see its old value.
    repeats = may_repeat(j)
    for a in range(len(x) if repeats else 0):
        for line in range(n_lines):
            copy_lines[a, line] = V_lines.theta[j[a], line]
    old, old_lines = (copy, copy_lines) if repeats else (V.theta, V_lines.theta)

    # An entry does not interact with itself. If each field has one entry, that term is removed
    # before the loop, because a cache line that was just written is slow to read.
    fields_are_shared = m < len(x)
    for g in range(0 if fields_are_shared else m):
        S[g, g] = 0  # FFM.4

    for a in range(len(x)):
        g, j_a, at = slot[a], j[a], a if repeats else j[a]
        scale, unit, l2 = d_score * x[a], V.unit[j_a], V.l2[j_a]
        j_next = next_row.j[a] if a < len(next_row.j) else j_a
        j_soon = j[min(a + 2, len(j) - 1)]
        with_own = S[g, g]
        if fields_are_shared:
            S[g, g] = with_own - x[a] * old[at, f[a]]  # S[g] is now a's partners  FFM.4
        if m == len(field):
            for line in range(n_lines):
                prefetch(V_lines.theta, (j_next, line))
                prefetch(V_lines.G, (j_soon, line))
                d_V = scale * S_lines[g, line] + l2 * old_lines[at, line]  # FFM.6 OPT.1
                descend(optimizer, V_lines, (j_a, line), unit, d_V)
        else:
            prefetch_vectors(V.theta, j_next, next_row, work)
            prefetch_vectors(V.G, j_next, next_row, work)
            for s in range(m):
                d_V_s = scale * S[g, s] + l2 * old[at, field[s]]  # FFM.6 OPT.1
                descend(optimizer, V, (j_a, field[s]), unit, d_V_s)
        if fields_are_shared:
            S[g, g] = with_own


@inlined
def pair_by_pair(V: Any, row: Row, upcoming: Row, work: Work) -> float:
    """Compute the interaction term by its definition, while prefetching an upcoming row."""
    j, f, x = row
    interactions = zero(V)  # (k,)
    for a in range(len(x)):
        if a < len(upcoming.j):
            prefetch_vectors(V, upcoming.j[a], upcoming, work)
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
            interactions = pair_by_pair(V, row, upcoming, work)
        else:
            interactions = forward(V, row, work)[0]
        scores[i] = linear.forward(w0, w, row) + interactions


@compiled
def train(samples: Samples, blocks: tuple[Block, ...], optimizer: Optimizer, work: Work) -> float:
    """Take one step for each row in `samples.order`. Return the summed loss."""
    w0, w, V, V_lines = blocks
    summed_loss = 0.0
    for visit, i in enumerate(samples.order):
        row, upcoming = row_at(samples.rows, i), look_ahead(samples, visit)
        next_row = upcoming  # a row with few fields is quick, so prefetch two rows ahead
        if len(upcoming.j) >= len(work.field):
            next_row = row_of_visit(samples, visit + 1)
            for feature in upcoming.j:  # the first line is the slowest, because of its page lookup
                prefetch_block(V_lines, (feature, 0))
        interactions, m = forward(V.theta, row, work)
        score = linear.forward(w0.theta, w.theta, row) + interactions
        loss, d_score = weighted_loss(samples, i, score)
        summed_loss += loss

        optimizer = advance(optimizer)
        linear.update(optimizer, w0, w, row, upcoming, d_score, work.d_w)
        update(optimizer, (V, V_lines), row, next_row, d_score, m, work)
    return summed_loss
