"""The rows as a kernel reads them, and the prefetching of those that it will read next."""

from typing import Any, NamedTuple

from handfm.data.layout import LANES
from handfm.data.rows import Array
from handfm.kernels.jit import inlined
from handfm.kernels.primitives import part, prefetch

Csr = tuple[Array, Array, Array, Array]  # indptr, then each entry's feature, field and value


class Row(NamedTuple):
    """The n entries of one row."""

    j: Array  # (n,) features
    f: Array  # (n,) fields
    x: Array  # (n,) values


class Samples(NamedTuple):
    """The training data of one call of `train`."""

    rows: Csr
    y: Array  # (rows,)
    weight: Array  # (rows,), or (1,) if all are equal
    loss: int  # one of the constants in `losses`
    order: Array  # the indices of the rows, in the order in which they are visited
    masks: Any  # (visits, k) dropout masks for AFM, or None
    length: int = 0  # of every row, if the rows differ only in their features. Otherwise 0


@inlined
def row_at(rows: Csr, i: int) -> Row:
    """Return row i, or the last row if i is out of range, so that looking ahead is safe."""
    indptr, j, f, x = rows
    i = min(i, len(indptr) - 2)
    start, n = indptr[i], indptr[i + 1] - indptr[i]
    return Row(part(j, start, n), part(f, start, n), part(x, start, n))


@inlined
def row_of_visit(samples: Samples, visit: int) -> Row:
    """Return the row at this position of `samples.order`, or the last if it is out of range."""
    indptr, j, f, x = samples.rows
    i, n = samples.order[min(visit, len(samples.order) - 1)], samples.length
    start, start_of_values = i * n, 0  # the first row's fields and values stay in the cache
    if n == 0:
        start = start_of_values = indptr[i]
        n = indptr[i + 1] - start
    return Row(part(j, start, n), part(f, start_of_values, n), part(x, start_of_values, n))


@inlined
def look_ahead(samples: Samples, visit: int) -> Row:
    """Return the row that is four steps ahead, and prefetch the rows after it.

    Shuffled rows are scattered in memory, and each load depends on the one before it: first the
    row's offset, then its entries, then their parameters. Each of these is therefore prefetched
    a few steps earlier than the next.
    """
    order, last = samples.order, len(samples.order) - 1
    i = order[min(visit + 14, last)]
    prefetch(samples.y, i)
    prefetch(samples.weight, min(i, len(samples.weight) - 1))
    prefetch(samples.rows[0], 0 if samples.length else i)
    j, f, x = row_of_visit(samples, visit + 9)
    for entry in range(0, len(j) + LANES - 1, LANES):
        a = min(entry, len(j) - 1)
        prefetch(j, a)
        prefetch(f, a)
        prefetch(x, a)
    return row_of_visit(samples, visit + 4)


@inlined
def may_repeat(j: Array) -> bool:
    """Whether a feature may occur twice in the row. False is certain, but True is not."""
    largest = -1
    for a in range(len(j)):
        if j[a] <= largest:  # increasing indices, the common case, need no search
            found = a > 128  # in a long row, it is cheaper to assume a repeat than to search
            for b in range(a):
                found |= j[b] == j[a]
            if found:
                return True
        largest = max(largest, int(j[a]))
    return False
