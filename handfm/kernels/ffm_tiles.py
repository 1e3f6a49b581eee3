"""FFM for a row with many fields and exactly one entry in each, so that entry a is in field a.

The field sums of such a row would not stay in the L1 cache, so this is the definition's loop over
pairs. One cache line holds L vectors, and the loop takes the entries in groups of L. The *tile*
`V[J[A], B]` has the L × L vectors of the entries in group A for the fields in group B. Their
partners are the tile `V[J[B], A]`, transposed. At k = 16, L is 1 and a tile is a single vector.
"""

from typing import Any, NamedTuple

import numpy as np

from handfm.data.layout import LANES, aligned_copy, aligned_zeros
from handfm.data.rows import Array
from handfm.kernels.batch import Row
from handfm.kernels.jit import inlined
from handfm.kernels.optimizers import Block, Optimizer, descend
from handfm.kernels.primitives import Vectors, prefetch, total, transposed, width, zero

MIN_FIELDS = 16  # with fewer, the field sums are quicker
X, UNIT, L2 = range(3)


class Groups(NamedTuple):
    """A row's entries in groups of L. The last group is filled with copies whose x is 0."""

    n_groups: int
    J: Any  # (groups, L) the features
    J_next: Any  # (groups, L) those of the next row
    T: Any  # (groups, 3, tile) their X, UNIT and L2, each repeated along its row of a tile
    T_lines: Any
    off_diagonal: Any  # (1, tile) ones, but zeros where an entry would meet its own field


def workspace(V: Array) -> Groups | None:
    """Return None if tiles do not suit this V. The functions below then compile to nothing."""
    _, F, k = V.shape
    if F < MIN_FIELDS or k not in (4, 8, 16):
        return None
    L = LANES // k
    T = aligned_zeros((-(-F // L), 3, L * LANES), V.dtype)
    off_diagonal = aligned_copy(np.repeat(1 - np.eye(L, dtype=V.dtype), k)[None])
    arrays = *np.zeros((2, len(T), L), np.uint32), T, T.reshape(len(T), -1, LANES), off_diagonal
    return Groups(len(T), *map(Vectors, arrays))


@inlined
def fill(V: Block, row: Row, next_row: Row, F: int, groups: Any) -> bool:
    """Put the row into `groups` and return True, if it has one entry in each of the F fields."""
    if groups is None:
        return False
    (j, f, x), (n_groups, J, J_next, _, T_lines, _), L = row, groups, width(groups.J)
    suits = len(x) == F
    for A in range(n_groups if suits else 0):
        for r in range(L):
            a = min(A * L + r, F - 1)
            suits &= f[a] == a
            J[A, r], J_next[A, r] = j[a], next_row.j[a] if a < len(next_row.j) else j[a]
            T_lines[A, X * L + r] = x[a] if A * L + r < F else 0
            T_lines[A, UNIT * L + r], T_lines[A, L2 * L + r] = V.unit[j[a]], V.l2[j[a]]
    return suits


@inlined
def forward(V: Block, groups: Any) -> float:
    """Return the interaction term. Meanwhile, prefetch the row's G."""
    if groups is None:
        return np.float32(0)  # type: ignore[return-value]
    n_groups, J, _, T, _, off_diagonal = groups
    interactions = zero(T)
    for A in range(n_groups):
        J_A = J[A]
        prefetch(V.G, (J_A, A))
        partners = off_diagonal[0] * transposed(T[A, X] * V.theta[J_A, A], J_A)  # FFM.4
        with_A = 0.5 * V.theta[J_A, A] * partners  # this tile has each of its pairs twice  FFM.5
        for B in range(A):
            prefetch(V.G, (J_A, B))
            prefetch(V.G, (J[B], A))
            with_A += V.theta[J_A, B] * transposed(T[B, X] * V.theta[J[B], A], J_A)  # FFM.1
        interactions += T[A, X] * with_A
    return total(interactions)


@inlined
def update(optimizer: Optimizer, V: Block, d_score: float, groups: Any) -> None:
    """Update the row's V, in which no feature may repeat. Meanwhile, prefetch the next row's."""
    if groups is None:
        return
    n_groups, J, J_next, T, _, off_diagonal = groups
    for A in range(n_groups):
        J_A, next_A, scale = J[A], J_next[A], d_score * T[A, X]
        for B in range(A):
            J_B = J[B]
            prefetch(V.theta, (next_A, B))
            prefetch(V.theta, (J_next[B], A))
            V_A, V_B = V.theta[J_A, B], V.theta[J_B, A]
            d_A = scale * transposed(T[B, X] * V_B, J_A) + T[A, L2] * V_A  # FFM.6 OPT.1
            d_B = T[B, X] * transposed(scale * V_A, J_A) + T[B, L2] * V_B  # FFM.6 OPT.1
            descend(optimizer, V, (J_A, B), T[A, UNIT], d_A)
            descend(optimizer, V, (J_B, A), T[B, UNIT], d_B)
        prefetch(V.theta, (next_A, A))
        V_A = V.theta[J_A, A]
        partners = off_diagonal[0] * transposed(T[A, X] * V_A, J_A)  # FFM.4
        d_A = scale * partners + T[A, L2] * V_A  # FFM.6 OPT.1
        descend(optimizer, V, (J_A, A), T[A, UNIT], d_A)
