"""Rows that come more than once. A copy of a row is no new evidence, though it looks like some.

It would be on both sides of the validation split, and would make its features seem less rare.
"""

import math
from weakref import WeakKeyDictionary

import numpy as np

from handfm.data.examples import Examples
from handfm.data.rows import Array, Rows

MOST_COPIES = 32  # of a typical row. With more, the table is a long log of a few combinations
MOST_DISAGREEMENT = 0.3  # in y among copies, relative to that among unrelated rows
SKETCH_SIZE = 1024
_ENTRIES_AT_A_TIME = 2**15  # so that the hashing stays in the processor's cache
_ODD = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio
_hashed: WeakKeyDictionary[Rows, Array] = WeakKeyDictionary()  # a fit needs them several times


def row_hashes(rows: Rows) -> Array:
    """Return (2, rows): a hash of the first half of each row's entries, and one of the second."""
    if rows not in _hashed:
        hashes, indptr = np.empty((2, len(rows)), np.uint64), rows.indptr
        step = len(rows) * _ENTRIES_AT_A_TIME // (len(rows.indices) + 1) + 1
        for first in range(0, len(rows), step):
            bounds = indptr[first : first + step + 1]
            entries = slice(bounds[0], bounds[-1])
            sums = np.zeros(bounds[-1] - bounds[0] + 1, np.uint64)  # of the entries before each
            np.cumsum(_mixed(rows.values[entries], rows.indices[entries]), out=sums[1:])
            ends, middles = (
                sums[bounds - bounds[0]],
                sums[(bounds[:-1] + bounds[1:]) // 2 - bounds[0]],
            )
            hashes[:, first : first + step] = middles - ends[:-1], ends[1:] - middles
        _hashed[rows] = hashes
    return _hashed[rows]


def example_hashes(examples: Examples) -> Array:
    """Return (rows,): a hash of each row together with its target."""
    return _mixed(examples.y, row_hashes(examples.rows).sum(axis=0))


def has_copies(examples: Examples) -> bool:
    """Tell copied rows, as after a join or oversampling, from rows that are equal by chance."""
    hashes, y, rng = row_hashes(examples.rows), examples.y, np.random.default_rng(0)
    # Chance makes as many repeats when each row gets the second half of some other row.
    real, by_chance = (
        np.count_nonzero(np.diff(np.sort(hashes[0] + halves)))  # about the distinct rows
        for halves in (hashes[1], rng.permutation(hashes[1]))
    )
    if by_chance - real <= 3 * math.sqrt(real) or np.ptp(y) == 0:
        return False
    _, first, group = np.unique(hashes.sum(axis=0), return_index=True, return_inverse=True)
    # Oversampling may copy one class very often, but not both.
    n_equal, is_high = np.bincount(group)[group], y > y.mean()
    if min(n_equal[is_high].mean(), n_equal[~is_high].mean()) > MOST_COPIES:
        return False

    def disagreement(y: Array) -> float:
        """The share of the rows that equal a row with another y. Copies never do."""
        return float(np.mean(np.bincount(group, y != y[first][group])[group] > 0))

    return disagreement(y) < MOST_DISAGREEMENT * disagreement(rng.permutation(y))


def without_copies(examples: Examples) -> Examples:
    """If the rows have copies, keep one of each, with a weight in proportion to their sum."""
    if not has_copies(examples):
        return examples
    _, first, group = np.unique(example_hashes(examples), return_index=True, return_inverse=True)
    weight = np.bincount(group, examples.weight) * (len(first) / len(group))
    return examples.take(np.sort(first))._replace(weight=weight[np.argsort(first)])


def sketch(*hashes: Array) -> Array:
    """Return the smallest hashes: a random sample that picks the same rows from any set."""
    joined = np.concatenate(hashes)
    return np.sort(np.partition(joined, min(SKETCH_SIZE, len(joined) - 1))[:SKETCH_SIZE])


def share_of_new_rows(new: Array, earlier: Array) -> float:
    """Compare two sketches. Only one of several equal rows can be a copy of an earlier one."""
    comparable = new[new <= earlier.max(initial=0)]
    return 1 - len(np.intersect1d(comparable, earlier)) / max(len(comparable), 1)


def _mixed(numbers: Array, hashes: Array) -> Array:
    """Hash each real number together with a 64-bit integer, by multiplying and shifting."""
    mixed = np.multiply(hashes, _ODD, dtype=np.uint64, casting="unsafe")
    mixed += numbers.astype(np.float64, copy=False).view(np.uint64)
    mixed ^= mixed >> np.uint64(32)
    mixed *= _ODD
    mixed ^= mixed >> np.uint64(32)
    return mixed
