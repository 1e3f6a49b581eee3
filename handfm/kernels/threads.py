"""Hogwild: lock-free training on several threads, without contention for cache lines.

Two rows seldom share a rare feature, so the threads update rare features in place. Parameters that
most rows use would move between the cores' caches, which costs more than a second thread gains. So
each thread has its own copy of w0, of the other shared blocks and of the most frequent features,
and the copies are averaged after each slice of rows. The kernels do not know this: each row belongs
to one thread, and its indices point to that thread's copies, which follow the last feature.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from handfm.data.layout import LANES, aligned_copy, as_lines, lengthened, spare_rows
from handfm.data.rows import Array, Rows
from handfm.kernels.jit import compiled

# The average of the copies advances only as far as one thread does, so each needs enough steps.
MIN_STEPS = 250
MAX_COUNT_RATIO = 300  # a feature this much rarer than the most frequent one is not copied
Arrays = dict[str, tuple[Array, ...]]  # each block's parameters, then its optimizer state


class ThreadAssignment:
    """Assigns rows to threads. `counts` is the number of rows that have each feature."""

    def __init__(self, rows: Rows, counts: Array, size: int) -> None:
        self.rows, self.size, n_features = rows, size, len(counts)
        self._stride = stride = (spare_rows(n_features) - LANES) // size // LANES * LANES
        common = np.flatnonzero(counts >= max(MIN_STEPS * size, counts.max() / MAX_COUNT_RATIO))
        self.common = common[np.argsort(-counts[common])[:stride]]
        self._first = first = n_features + -n_features % LANES
        self.copy_indices = first + stride * np.arange(size)[:, None] + np.arange(len(self.common))
        self._in_first_copy = np.arange(n_features, dtype=np.uint32)
        self._in_first_copy[self.common] = self.copy_indices[0]
        self._features = np.empty(len(rows.indices), np.uint32)
        self.features = self._features.view()
        self.features.setflags(write=False)  # like `Rows`, so that the kernel is not recompiled
        self._pool = ThreadPoolExecutor(size - 1)

    def assign(self, rng: np.random.Generator) -> None:
        """Give each row an `owner`, and point its `features` at that thread's copies.

        The assignment is random, so that sorted data cannot give a thread only one kind of row.
        It changes in each epoch, because a thread that kept its rows would overfit them.
        """
        rows, size = self.rows, self.size
        self.owner = rng.integers(size, size=len(rows), dtype=np.uint16)
        how = rows.indices.view(np.uint32), self._in_first_copy, self._first, self._stride

        def remap(thread: int) -> None:
            start, stop = (len(rows) * t // size for t in (thread, thread + 1))
            _remap(rows.indptr[start:], self.owner[start:stop], *how, self._features)

        self.on_each_thread(remap)

    def on_each_thread(self, function: Callable[[int], Any]) -> list[Any]:
        """Return `function(thread)` for each thread. The calling thread is the first of them."""
        others = [self._pool.submit(function, thread) for thread in range(1, self.size)]
        try:
            return [function(0), *(future.result() for future in others)]
        finally:
            wait(others)  # after Ctrl-C, nothing may still be writing to the parameters

    def with_copies(self, array: Array) -> Array:
        """Extend an array that has a row for each feature with the threads' copies."""
        longer = lengthened(array, len(array) + spare_rows(len(array)))
        as_lines(longer)[self.copy_indices] = as_lines(array)[self.common]  # the padding too
        return longer


class ThreadCopies:
    """The copies of `arrays` for each thread. Most rows of a `per_feature` block are shared."""

    def __init__(self, threads: ThreadAssignment, arrays: Arrays, per_feature: list[str]) -> None:
        self._threads, self._arrays, self.per_feature = threads, arrays, per_feature
        longer = {name: tuple(map(threads.with_copies, arrays[name])) for name in per_feature}
        shared = arrays.keys() - longer
        self.per_thread = [
            longer | {name: tuple(map(_private_copy, arrays[name])) for name in shared}
            for _ in range(threads.size)
        ]

    def average(self, shares: Array) -> None:
        """Replace the copies by their mean, weighted by each thread's share of the steps."""
        for name, block in self._arrays.items():
            for position, array in enumerate(block):
                copies = [own[name][position] for own in self.per_thread]
                if name in self.per_feature:
                    lines, copy_indices = as_lines(copies[0]), self._threads.copy_indices
                    mean = np.einsum("t,t...", shares.astype(lines.dtype), lines[copy_indices])
                    lines[self._threads.common] = lines[copy_indices] = mean
                else:
                    array[...] = np.einsum("t,t...", shares, copies)
                    for copy in copies:
                        copy[...] = array


@compiled
def _remap(
    indptr: Array, owner: Array, j: Array, in_copy: Array, first: int, stride: int, out: Array
) -> None:
    """Point each common feature, whose copies begin at `first`, at that of its row's owner."""
    for i in range(len(owner)):
        shift = np.uint32(stride * owner[i])
        for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            feature = in_copy[j[entry]]
            out[entry] = feature + shift * (feature >= first)  # a branch would be mispredicted


def _private_copy(array: Array) -> Array:
    """A copy that shares no cache line with another thread's."""
    return aligned_copy(np.atleast_2d(array)).reshape(array.shape)
