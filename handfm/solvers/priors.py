"""Which parameters share a prior in Gibbs sampling, and how large they are expected to be."""

import math
from typing import Any, NamedTuple

import numpy as np

from handfm.data.rows import Array, Rows
from handfm.reference import gibbs
from handfm.reference.coordinates import Prior
from handfm.solvers.weights import Weights

# A priori, w and the interactions explain these shares of the target's variance.
LINEAR_SHARE, INTERACTION_SHARE = 0.25, 0.1


class Group(NamedTuple):
    """The features of one column, and the expected size of each of their parameters."""

    members: Array | slice
    units: Array  # 0 where a parameter is held at 0
    seen: Array | slice  # the members that occur in a row. Only these inform the prior
    seen_units: Array


class ColumnPriors:
    """The features of a column share a prior for w, and one for each number of their V.

    So FFM has priors for each pair of columns. `columns` is each feature's, if a table was read.
    Otherwise the fields serve as columns, and a feature that no row has is held at 0, unless
    the rows are one-hot. It is then a new id, of the same column as the feature before it.
    """

    def __init__(self, weights: Weights, rows: Rows, columns: Array | None, linear: bool) -> None:
        seen = np.bincount(rows.indices, minlength=len(weights.counts)) > 0
        if columns is None:
            columns = np.full(len(seen), -1)
            columns[rows.indices] = 0 if rows.fields is None else rows.fields
            if np.all(rows.values == 1):
                columns = columns[np.maximum.accumulate(np.arange(len(seen)) * seen)]
        w_unit, V_unit = _units(weights)
        sizes = weights.magnitudes.astype(float)
        self._units = {"w": w_unit / sizes, "V": np.multiply.outer(1 / sizes, V_unit)}
        cooccurs = _cooccurrences(weights, rows, columns)[..., None] if V_unit.ndim > 1 else None
        self._groups: dict[str, list[Group]] = {"w": [], "V": []}
        has_pairs = (np.diff(rows.indptr) > 1).any()
        for column in np.unique(columns[seen]):
            members = np.flatnonzero(columns == column)
            paired = members[weights.paired[members]]
            if linear:
                self._add("w", members, seen, True)
            if has_pairs and seen[paired].any():
                self._add("V", paired, seen, True if cooccurs is None else cooccurs[column])

    def scaled(self, name: str, standardized: Array) -> Array:
        """Scale a block of variance 1 to the size that its prior expects, which may be 0."""
        theta = np.zeros(standardized.shape)
        for group in self._groups[name]:
            theta[group.members] = standardized[group.members] * group.units
        return theta

    def draw(self, rng: np.random.Generator, name: str, theta: Array, into: Prior) -> None:
        """Draw each column's prior, and give it to the column's features."""
        for members, units, seen, seen_units in self._groups[name]:
            mean, variance = gibbs.draw_prior(rng, theta[seen] / seen_units)
            into.mean[members], into.variance[members] = mean * units, variance * units * units

    def _add(self, name: str, members: Array, seen: Array, is_free: Array | bool) -> None:
        units, seen = self._units[name], members[seen[members]]
        group = Group(_as_slice(members), units[members] * is_free, _as_slice(seen), units[seen])
        self._groups[name].append(group)


def _as_slice(numbers: Array) -> Array | slice:
    """Rising numbers as a slice, if they have no gap, since that is quicker to index with."""
    return slice(numbers[0], numbers[-1] + 1) if np.ptp(numbers) < len(numbers) else numbers


def _units(weights: Weights) -> tuple[float, Array]:
    """The expected size of a w, and of each number in a V[j], for values of size 1.

    Factor c has 1/c of the first one's variance. The first few then find the strongest patterns
    at once, and the later ones add little noise unless the data has a use for them.
    """
    scales, shape = weights.scales, weights.params["V"].shape[1:]
    variances = 1 / np.arange(1, shape[-1] + 1)
    variances *= math.sqrt(INTERACTION_SHARE / scales.pairs / np.sum(variances**2))
    V_unit = weights.model.factor_unit(scales.target) * np.sqrt(variances)
    w_unit = scales.target * math.sqrt(LINEAR_SHARE / max(scales.entries, 1))
    return w_unit, np.broadcast_to(V_unit, shape)


def _cooccurrences(weights: Weights, rows: Rows, columns: Array) -> Array:
    """(columns, F) whether a row pairs one of the column's entries with one in the field."""
    from scipy.sparse import csr_matrix

    def one_hot(numbers: Any, width: int, starts: Array) -> csr_matrix:
        return csr_matrix((np.ones(len(numbers)), numbers, starts), (len(starts) - 1, width))

    rows = rows._keep(weights.paired[rows.indices])
    sides = (columns[rows.indices], columns.max() + 1), (rows.fields, weights.n_fields)

    def products(starts: Array) -> Array:
        by_column, by_field = (one_hot(numbers, width, starts) for numbers, width in sides)
        return (by_column.T @ by_field).toarray()

    # All products within a row, minus those of an entry with itself.
    return products(rows.indptr) > products(np.arange(len(rows.indices) + 1))
