"""Rows that come more than once. A copy of a row is no new evidence, though it looks like some.

It would be on both sides of the validation split, and would make its features seem less rare.
"""

import math

import numpy as np

from handfm.data.examples import Examples
from handfm.data.rows import Array, Rows

MOST_COPIES = 32  # of a typical row. With more, the table is a long log of a few combinations
MOST_DISAGREEMENT = 0.3  # in y among copies, relative to that among unrelated rows
SKETCH_SIZE = 1024
_ROWS_AT_A_TIME = 2**12


def row_hashes(rows: Rows) -> Array:
    """Return (rows, 2): a hash of each row's even entries, and one of its odd entries."""
    hashes = np.empty((len(rows), 2), np.uint64)
    for first in range(0, len(rows), _ROWS_AT_A_TIME):
        some = rows[first : first + _ROWS_AT_A_TIME]
        entries = _mixed(some.values, some.indices.astype(np.uint64))
        # Running sums of every second entry. The two zeros in front are those of no entries.
        sums = np.zeros(len(entries) + 4, np.uint64)
        for parity in (0, 1):
            np.cumsum(entries[parity::2], out=sums[2 + parity : len(entries) + 2 : 2])
        starts, lengths = some.indptr[:-1], np.diff(some.indptr)
        for parity in (0, 1):
            ends = starts + parity + (lengths + 1 - parity) // 2 * 2
            hashes[first : first + len(some), parity] = sums[ends] - sums[starts + parity]
    return hashes


def example_hashes(examples: Examples) -> Array:
    """Return (rows,): a hash of each row together with its target."""
    return _mixed(examples.y, row_hashes(examples.rows).sum(axis=1))


def has_copies(examples: Examples) -> bool:
    """Tell copied rows, as after a join or oversampling, from rows that are equal by chance."""
    hashes, y, rng = row_hashes(examples.rows), examples.y, np.random.default_rng(0)
    _, first, group = np.unique(hashes.sum(axis=1), return_index=True, return_inverse=True)
    # Chance makes as many repeats when each row gets the odd entries of some other row.
    excess = len(np.unique(hashes[:, 0] + rng.permutation(hashes[:, 1]))) - len(first)
    if excess < 3 * math.sqrt(len(first)) or np.ptp(y) == 0:
        return False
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
    mixed = hashes * np.uint64(0x9E3779B97F4A7C15) + numbers.astype(np.float64).view(np.uint64)
    for _ in range(2):
        mixed ^= mixed >> np.uint64(32)
        mixed *= np.uint64(0xD6E8FEB86659FD93)
    return mixed
