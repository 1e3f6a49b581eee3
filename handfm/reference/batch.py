"""Rows as rectangular arrays, which NumPy can work on without a loop."""

from typing import Any, NamedTuple

import numpy as np

from handfm.data.rows import Array, Rows, from_matrix

Arrays = dict[str, Array]  # parameters, gradients or cached values, by name
PER_FEATURE = ("w", "V")  # the blocks with a row for each feature; all rows share the others


class Batch(NamedTuple):
    """B rows of n entries. Shorter rows are padded with x = 0, which is no entry.

    n is the length of the longest row, never the number of features, so a wide sparse
    matrix stays small.
    """

    j: Array  # (B, n) the feature of each entry
    f: Array  # (B, n) its field
    x: Array  # (B, n) its value
    paired: Array  # (B, n) False where the entry joins no pair, as padding does


def pad(X: Any) -> Batch:
    """Make a `Batch` from `Rows` or a matrix. Without fields, each column is its own field."""
    rows = X if isinstance(X, Rows) else from_matrix(X)
    lengths = np.diff(rows.indptr)  # (B,)
    is_entry = np.arange(lengths.max(initial=0)) < lengths[:, None]  # (B, n)

    def spread(entries: Array) -> Array:
        padded = np.zeros(is_entry.shape, entries.dtype)
        padded[is_entry] = entries
        return padded

    fields = rows.indices if rows.fields is None else rows.fields
    return Batch(spread(rows.indices), spread(fields), spread(rows.values), is_entry)


def dense_gradients(params: Arrays, batch: Batch, gradients: Arrays) -> Arrays:
    """Give the gradients from `backward` the shapes of the parameters.

    `backward` returns the gradients of w and V entry by entry, because a batch touches few
    features. A feature's gradient is the sum over its entries.
    """
    dense = dict(gradients)
    for name in PER_FEATURE:
        if name in gradients:
            dense[name] = np.zeros(params[name].shape, gradients[name].dtype)
            np.add.at(dense[name], batch.j, gradients[name])  # += would lose repeated features
    return dense
