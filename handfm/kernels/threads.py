"""Hogwild: training on several threads without locks, and without fighting over cache lines.

Two rows seldom share a rare feature, so the threads update those in place. What most rows
share, they would pass back and forth at more cost than a second thread gains. So each thread
has its own copy of w0, of any other shared block and of the commonest features, and the copies
are averaged after each slice of rows. The kernels know nothing of this: each row belongs to one
thread, and simply names its copies, which lie in the spare rows past the last feature.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from handfm.data.layout import LANES, aligned_copy, as_lines, lengthened, spare_rows
from handfm.data.rows import Array, Rows
from handfm.kernels.jit import compiled

# An average has come only as far as one thread has, so each must have enough steps of its own.
OWN_STEPS = 250
RARER = 300  # a feature this many times rarer than the commonest is seldom in two rows at once
Arrays = dict[str, tuple[Array, ...]]  # each block's parameters, then its optimizer state


class Team:
    """Some rows, shared out among threads. `counts` is how many rows have each feature."""

    def __init__(self, rows: Rows, counts: Array, size: int, rng: np.random.Generator) -> None:
        self.size, n_features = size, len(counts)
        room = (spare_rows(n_features) - LANES) // size // LANES * LANES
        common = np.flatnonzero(counts >= max(OWN_STEPS * size, counts.max() / RARER))
        self.common = common[np.argsort(-counts[common])[:room]]
        first = n_features + -n_features % LANES
        self.places = first + room * np.arange(size)[:, None] + np.arange(len(self.common))

        # At random, so that no order of the rows can give a thread all those of one kind.
        # And anew in each epoch: a thread that kept its rows would overfit its copies to them.
        self.owner = rng.integers(size, size=len(rows), dtype=np.uint16)
        rank = np.full(n_features, -1, np.int32)
        rank[self.common] = np.arange(len(self.common))
        self.features = np.empty(len(rows.indices), np.uint32)
        j = rows.indices.view(np.uint32)

        def rename(thread: int) -> None:
            start, stop = (len(rows) * t // size for t in (thread, thread + 1))
            owner = self.owner[start:stop]
            _rename(rows.indptr[start:], j, owner, rank, first, room, self.features)

        with ThreadPoolExecutor(size) as pool:
            list(pool.map(rename, range(size)))
        self.features.setflags(write=False)  # as `Rows` are, or the kernel is compiled again

    def with_copies(self, array: Array) -> Array:
        """An array with a row for each feature, and after those the threads' copies."""
        longer = lengthened(array, len(array) + spare_rows(len(array)))
        as_lines(longer)[self.places] = as_lines(array)[self.common]  # the padding too
        return longer


class Copies:
    """Each thread's own `arrays`. Of a `per_feature` block, all but a few rows are shared."""

    def __init__(self, team: Team, arrays: Arrays, per_feature: list[str]) -> None:
        self._team, self._arrays, self.per_feature = team, arrays, per_feature
        longer = {name: tuple(map(team.with_copies, arrays[name])) for name in per_feature}
        shared = arrays.keys() - longer
        self.owns = [
            longer | {name: tuple(map(_own_copy, arrays[name])) for name in shared}
            for _ in range(team.size)
        ]

    def average(self, shares: Array) -> None:
        """End a slice, of whose steps each thread took a share. All go on from the mean."""
        for name, block in self._arrays.items():
            for position, array in enumerate(block):
                copies = [own[name][position] for own in self.owns]
                if name in self.per_feature:
                    lines, places = as_lines(copies[0]), self._team.places
                    mean = np.einsum("t,t...", shares.astype(lines.dtype), lines[places])
                    lines[self._team.common] = lines[places] = mean
                else:
                    array[...] = np.einsum("t,t...", shares, copies)
                    for copy in copies:
                        copy[...] = array


@compiled
def _rename(
    indptr: Array, j: Array, owner: Array, rank: Array, first: int, room: int, renamed: Array
) -> None:
    """Point each common feature, which has a `rank`, at the copy of its row's thread."""
    for i in range(len(owner)):
        copies = first + room * owner[i]
        for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            place = rank[j[entry]]
            is_common = place >= 0  # arithmetic, as a branch would be guessed wrong half the time
            renamed[entry] = j[entry] + is_common * (copies + place - j[entry])


def _own_copy(array: Array) -> Array:
    """A copy that shares no cache line with another thread's."""
    return aligned_copy(np.atleast_2d(array)).reshape(array.shape)
