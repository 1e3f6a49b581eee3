"""How a kernel walks the rows."""

from typing import Any, NamedTuple

from handfm.data.layout import LANES
from handfm.data.rows import Array
from handfm.kernels.jit import inlined
from handfm.kernels.primitives import prefetch

Csr = tuple[Array, Array, Array, Array]  # indptr, then each entry's feature, field and value


class Row(NamedTuple):
    """The n entries of one row."""

    j: Array  # (n,) features
    f: Array  # (n,) fields
    x: Array  # (n,) values


class Samples(NamedTuple):
    """What `train` learns from."""

    rows: Csr
    y: Array  # (rows,)
    weight: Array  # (rows,)
    loss: int  # one of the constants in `losses`
    order: Array  # the numbers of the rows to visit
    masks: Any  # (visits, k) dropout masks, for AFM


@inlined
def row_at(rows: Csr, i: int) -> Row:
    """Row i, or the last row if i is past it, so that looking ahead is always safe."""
    indptr, j, f, x = rows
    i = min(i, len(indptr) - 2)
    start, stop = indptr[i], indptr[i + 1]
    return Row(j[start:stop], f[start:stop], x[start:stop])


@inlined
def row_of_visit(samples: Samples, visit: int) -> Row:
    """The row of that visit, or of the last one."""
    return row_at(samples.rows, samples.order[min(visit, len(samples.order) - 1)])


@inlined
def look_ahead(samples: Samples, visit: int) -> Row:
    """Return the row that comes two visits on, and prefetch later ones.

    Shuffled rows lie anywhere in memory, and each fetch needs the one before it: where the
    row starts, then its entries, then their parameters. So each is asked for a few visits
    before the next.
    """
    indptr, j, f, x = samples.rows
    order, last = samples.order, len(samples.order) - 1
    prefetch(indptr, order[min(visit + 8, last)])
    soon = order[min(visit + 5, last)]
    prefetch(samples.y, soon)
    prefetch(samples.weight, soon)
    for entry in range(indptr[soon], indptr[soon + 1] + LANES - 1, LANES):
        prefetch(j, entry)
        prefetch(f, entry)
        prefetch(x, entry)
    return row_of_visit(samples, visit + 2)


@inlined
def may_repeat(j: Array) -> bool:
    """False only if no feature is in the row twice."""
    largest = -1
    for a in range(len(j)):
        if j[a] <= largest:  # features that only rise, as they often do, need no search
            found = a > 128  # where searching would cost more than assuming the worst
            for b in range(a):
                found |= j[b] == j[a]
            if found:
                return True
        largest = max(largest, j[a])
    return False
