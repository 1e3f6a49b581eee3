"""A product of small matrices, for which a call of BLAS would cost more than it saves."""

from typing import Any

from handfm.data.layout import aligned_zeros
from handfm.kernels.jit import inlined
from handfm.kernels.primitives import Vectors, width, zero

ROWS_AT_ONCE = 6  # more sums would not fit in the sixteen vector registers of most processors


def matrix(n_rows: int, n_columns: int, dtype: Any) -> Vectors:
    """Allocate zeros with the spare rows that `matmul` needs, and a stride that is a constant."""
    array = aligned_zeros((n_rows + ROWS_AT_ONCE, n_columns), dtype)
    return Vectors(array, array.strides[0])


@inlined
def element(A: Any, i: int, c: int, transposed: bool) -> float:
    return A[c, min(i, width(A) - 1)] if transposed else A[i, c]


@inlined
def matmul(out: Any, A: Any, B: Any, n_rows: int, depth: int, transposed: bool) -> None:
    """out = A @ B, or Aᵀ @ B. Six rows are summed at once, to load each row of B less often.

    The last six may go past `n_rows`, into spare rows whose values nothing uses.
    """
    for i in range(0, n_rows, ROWS_AT_ONCE):
        s0 = s1 = s2 = s3 = s4 = s5 = zero(B)
        for c in range(depth):
            row = B[c]
            s0 += element(A, i, c, transposed) * row
            s1 += element(A, i + 1, c, transposed) * row
            s2 += element(A, i + 2, c, transposed) * row
            s3 += element(A, i + 3, c, transposed) * row
            s4 += element(A, i + 4, c, transposed) * row
            s5 += element(A, i + 5, c, transposed) * row
        out[i], out[i + 1], out[i + 2], out[i + 3], out[i + 4], out[i + 5] = s0, s1, s2, s3, s4, s5
