"""The statistics of a training set, on which the default hyperparameters depend."""

import hashlib
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from handfm.data import repeats
from handfm.data.examples import Examples
from handfm.data.rows import Array, Rows

BLOCK = 2**18  # numbers handled at a time, so that no large temporary array is made


class Scales(NamedTuple):
    """The scales of the training data. With them, one set of defaults suits data in any unit."""

    target: float = 1.0  # the size of a score that counts as 1
    noise: float = 1.0  # the standard deviation of d_score, before anything is learnt
    weight: float = 1.0  # the mean sample weight
    entries: float = 2.0  # the mean number of entries in a row
    pairs: float = 1.0  # the mean number of pairs of entries in a row
    rows: float = 0.0  # how many rows these statistics come from
    mean: float = 0.0  # of their targets
    variance: float = 0.0


class DataStatistics:
    """Counts and sums from one pass over some rows. `linear_only` features have no interactions.

    `features` indexes an array that has a row for each feature, and selects those that `counts`
    describes. For a few rows of a large model it lists only their features, so that the cost of
    `partial_fit` does not depend on the size of the model.
    """

    def __init__(
        self,
        chunks: Iterable[Examples],
        n_features: int,
        linear_only: Array,
        knots: Array,
        n_copies: float = 1,
    ) -> None:
        self.features: Any = slice(0, n_features)
        if isinstance(chunks, list) and sum(len(c.rows.indices) for c in chunks) < n_features / 8:
            self.features = np.unique(np.concatenate([chunk.rows.indices for chunk in chunks]))
            n_features = len(self.features)
        self.counts = np.zeros(n_features)  # rows that have each feature
        self.squares = np.zeros(n_features)  # the sum of its x²
        self.linear_only, self.knots = linear_only, knots
        self.n_rows = self.longest = 0
        self.entries = self.pairs = 0.0  # summed over the rows, without the linear-only features
        self.weight = self.mean = self.variance = 0.0  # the total weight, and y's weighted moments
        self.sketch = np.empty(0, np.uint64)  # tells how many of the rows another set has too
        self._hash = hashlib.sha256()
        for chunk in chunks:
            rows, y, weight = chunk
            self.sketch = repeats.sketch(self.sketch, repeats.example_hashes(chunk))
            self._add_rows(rows)
            self._add_targets(y, weight)
            for array in (rows.indptr, y, weight):
                self._hash.update(np.ascontiguousarray(array).data)
        self.counts /= n_copies
        self.squares /= n_copies

    @property
    def digest(self) -> str:
        """A hash of every entry, target and weight, which tells whether rows are the same."""
        return self._hash.hexdigest()

    @cached_property
    def seen(self) -> Array:
        """The numbers of the features that occur in the rows."""
        return np.flatnonzero(self.counts) if isinstance(self.features, slice) else self.features

    def magnitudes(self) -> Array:
        """Return the root mean square of the values of each feature in `seen`.

        A feature seen only with small values may yet come with ordinary ones, so none is taken
        to be smaller than both 1 and the median feature.
        """
        sizes = np.sqrt(self.squares[self.counts > 0] / self.counts[self.counts > 0])
        small, middle = sizes[sizes < 1], len(sizes) // 2
        floor = np.partition(small, middle)[middle] if len(small) > middle else 1.0
        return np.clip(sizes, max(floor, 1e-12), 1e30)

    def scales(self, before: Scales) -> Scales:
        """Pool these rows with those that gave `before`. The loss sets `target` and `noise`."""
        n, weight = before.rows + self.n_rows, before.weight * before.rows + self.weight
        share = self.weight / weight
        mean, variance = _merged(before.mean, before.variance, self.mean, self.variance, share)
        entries = (before.entries * before.rows + self.entries) / n
        pairs = max((before.pairs * before.rows + self.pairs) / n, 1.0)
        return Scales(1.0, 1.0, weight / n, entries, pairs, n, mean, variance)

    def _add_rows(self, rows: Rows) -> None:
        size = len(self.counts)
        block = max(BLOCK, 4 * size)
        for start in range(0, len(rows.indices), block):
            j, x = rows.indices[start : start + block], rows.values[start : start + block]
            self._hash.update(j.data)
            j = j if isinstance(self.features, slice) else np.searchsorted(self.features, j)
            counts = np.bincount(j, minlength=size)
            self.counts += counts
            if np.any(x != 1):
                self._hash.update(x.data)
                squares = np.minimum(np.abs(x, dtype=np.float64), 1e100) ** 2
                self.squares += np.bincount(j, squares, size)
            else:
                self.squares += counts
        self.longest = max(self.longest, int(np.diff(rows.indptr).max(initial=0)))
        if len(self.linear_only):
            rows = rows._keep(~np.isin(rows.indices, self.linear_only))
        lengths = np.diff(rows.indptr)
        self.n_rows += len(rows)
        self.entries += float(lengths.sum())
        if len(self.knots) and rows.fields is not None:  # a smooth column counts as one entry
            continues = np.diff(rows.fields, prepend=-1) == 0
            continues[rows.indptr[:-1][lengths > 0]] = False
            self.entries -= float(np.sum(continues & np.isin(rows.indices, self.knots)))
        self.pairs += float(np.sum(lengths * (lengths - 1) / 2))

    def _add_targets(self, y: Array, weight: Array) -> None:
        self.weight += float(weight.sum())
        share = float(weight.sum()) / self.weight
        with np.errstate(all="ignore"):  # a target too large to square is refused by the loss
            mean = y[0] + np.average(y - y[0], weights=weight)  # exact for a constant target
            variance = np.average((y - mean) ** 2, weights=weight)
        self.mean, self.variance = _merged(
            self.mean, self.variance, float(mean), float(variance), share
        )


def _merged(
    mean: float, variance: float, new_mean: float, new_variance: float, share: float
) -> tuple[float, float]:
    """Pool the moments of two groups, of which the new one has this share of the weight."""
    shift = new_mean - mean
    between = (1 - share) * shift * shift
    return mean + share * shift, variance + share * (new_variance - variance + between)
