"""Training on several threads without locks, and without fighting over cache lines.

Two rows seldom share a rare feature, so the threads update those in place. What most rows
share, they would pass back and forth at more cost than a second thread gains. So each thread
has its own copy of w0, of AFM's attention and of the commonest features, and the copies are
averaged after each slice of rows. The kernels know nothing of this: a thread's rows simply
name its copies, which lie in the spare rows past the last feature.
"""

from typing import Any

import numpy as np

from handfm.data.jit import compiled
from handfm.data.layout import LANES, aligned_copy, as_lines, spare_rows, with_spare_rows
from handfm.data.rows import Array
from handfm.kernels.batch import Csr, Samples, look_ahead, row_at

PER_FEATURE = ("w", "V")
COMMON = 100  # rows of a slice. Averaging slows a feature's learning, unless it has this many
Arrays = dict[str, tuple[Array, ...]]  # each block's parameters, then its optimizer state


class Copies:
    """Each thread's copies of what all rows share."""

    def __init__(self, arrays: Arrays, counts: Array, threads: int) -> None:
        """`counts` is how often each feature is expected in a slice."""
        self._arrays = arrays
        n_features = len(counts)
        room = (spare_rows(n_features) - LANES) // threads // LANES * LANES
        common = np.flatnonzero(counts >= COMMON)
        self._common = common[np.argsort(-counts[common])[: max(room, 0)]]
        first = n_features + -n_features % LANES
        self._places = [first + t * room + np.arange(len(self._common)) for t in range(threads)]

        self.owners = np.arange(n_features + spare_rows(n_features))  # the feature in each row
        self.owners[n_features:] = 0
        self.aliases = [np.arange(n_features, dtype=np.uint32) for _ in range(threads)]
        for alias, places in zip(self.aliases, self._places, strict=True):
            alias[self._common], self.owners[places] = places, self._common
        self.arrays = [
            {
                name: tuple(map(with_spare_rows if name in PER_FEATURE else _own_copy, block))
                for name, block in arrays.items()
            }
            for _ in range(threads)
        ]

    def hand_out(self) -> None:
        for original, where, copies in self._each_array():
            for copy, places in copies:
                copy[places] = original[where]

    def average(self) -> None:
        for original, where, copies in self._each_array():
            original[where] = sum(copy[places] for copy, places in copies) / len(copies)

    def _each_array(self) -> list[tuple[Array, Any, list[tuple[Array, Any]]]]:
        found: list[Any] = []
        for name, block in self._arrays.items():
            for position, array in enumerate(block):
                copies = [own[name][position] for own in self.arrays]
                if name in PER_FEATURE:  # by lines, so that the padding is copied too
                    spares = list(zip(map(as_lines, copies), self._places, strict=True))
                    found.append((as_lines(array), self._common, spares))
                else:
                    found.append((array, ..., [(copy, ...) for copy in copies]))
        return found


def renamed(samples: Samples, alias: Array) -> Samples:
    """The rows that `samples` visits, in that order, with `alias[j]` for each feature j."""
    indptr, j, f, x = samples.rows
    order = samples.order
    starts = np.concatenate(([0], np.cumsum(indptr[order + 1] - indptr[order])))
    rows: Any = starts, *(np.empty(starts[-1], array.dtype) for array in (j, f, x))
    _gather(samples, alias, rows)
    for array in rows:
        array.setflags(write=False)  # as `Rows` are, or the kernel would be compiled again
    y, weight = samples.y[order], samples.weight[order]
    return samples._replace(rows=rows, y=y, weight=weight, order=np.arange(len(order)))


@compiled
def _gather(samples: Samples, alias: Array, rows: Csr) -> None:
    for visit, i in enumerate(samples.order):
        look_ahead(samples, visit)
        source, target = row_at(samples.rows, i), row_at(rows, visit)
        for a in range(len(source.x)):
            target.j[a], target.f[a], target.x[a] = alias[source.j[a]], source.f[a], source.x[a]


def _own_copy(array: Array) -> Array:
    """A copy that shares no cache line with another thread's."""
    return aligned_copy(np.atleast_2d(array)).reshape(array.shape)
