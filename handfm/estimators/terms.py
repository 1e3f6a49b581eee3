"""`Terms`: the arithmetic of an explanation, a small batch of rows at a time."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from handfm.data.rows import Array, Rows
from handfm.encoding.schema import Schema
from handfm.estimators.columns import Columns, with_fields
from handfm.reference import Batch, pad
from handfm.reference.batch import Arrays
from handfm.solvers.scoring import require_finite
from handfm.solvers.weights import Weights

MAX_ENTRIES = 1000  # in one row, which then has 499,500 pairs
BLOCK = 2**17  # numbers in the largest array made at a time: few enough to stay in the cache
NETWORK = "<network>"  # its name among the columns' totals


class Terms:
    """Some rows, and a copy of the parameters that they use."""

    def __init__(
        self, weights: Weights, schema: Schema, rows: Rows, unscaled: Rows, classes: Array
    ) -> None:
        """`classes` has the number of the class to explain in each row, or 0 for a single score."""
        self._model, self._classes = weights.model, classes
        self._labels = np.asarray(schema.classes).tolist() if schema.n_classes > 2 else [None]
        self._features, renumbered = np.unique(rows.indices, return_inverse=True)
        wanted = np.unique(classes).tolist() or [0]
        self._params = dict(zip(wanted, self._copies(weights, wanted), strict=True))  # by class
        self._paired = weights.paired[self._features]
        self._columns = Columns(schema, unscaled)
        own = self._columns.rows if rows is unscaled else with_fields(rows)
        self._rows = own._replace(indices=renumbered)
        self._means = schema.mean_totals  # (scores, parts)

    def _copies(self, weights: Weights, classes: list[int]) -> Iterator[Arrays]:
        model, params = weights.model, None
        for c in classes:
            if params is None or not model.score_shape:  # with the softmax, the classes share most
                own = weights.parts[0 if model.score_shape else c].model_params(self._features)
                params = {
                    n: a if n in model.per_feature else a.astype(float) for n, a in own.items()
                }
            yield model.of_class(params, c) if model.score_shape else params

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_classes" not in state:  # it was pickled in format version 2, with one uncentred score
            state |= {"_classes": np.zeros(len(state["_rows"]), np.intp), "_labels": [None]}
            state |= {"_params": {0: state["_params"]}, "_means": None}
        vars(self).update(state)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def _depth(self) -> int:
        return self._model.numbers_per_pair(next(iter(self._params.values())))

    @cached_property
    def _parts(self) -> list[str]:
        """The names of what has a total: any network, and then the columns."""
        names = self._columns.numbered[0]
        return [unused(NETWORK, names)] * self._model.has_network + names

    def _totals(self, rows: Array | None = None) -> Iterator[tuple[Array, Array, Array]]:
        """The uncentred totals, a piece at a time, as the (row, part, total) of each cell."""
        column_of = self._columns.numbered[1] + self._model.has_network
        for chosen, batch, params in self._batches(self._held, rows):
            shares = self._shares(batch, params, np.full(batch.x.shape, 0.5), chosen)
            cells = np.arange(len(chosen))[:, None] * len(self._parts) + column_of[batch.f]
            cells, which = np.unique(
                cells, return_inverse=True
            )  # a column may have several entries
            row, column = np.divmod(cells, len(self._parts))
            yield chosen[row], column, np.bincount(which.ravel(), shares.ravel())
            if (network := self._network(batch, params, chosen)) is not None:
                yield chosen, np.zeros_like(chosen), network

    def _shares(self, batch: Batch, params: Arrays, share: Array, numbers: Array) -> Array:
        """(B, n) each entry's linear term, and share[b] of its pair with each other entry b."""
        with np.errstate(all="ignore"):
            linear = params["w"][batch.j] * batch.x
            shares = linear + self._model.interaction_sums(params, batch, share)
            require_finite_sums(shares**2 * shares.shape[1], numbers)  # spreads need the squares
        return shares

    def _network(self, batch: Batch, params: Arrays, numbers: Array) -> Any:
        if not self._model.has_network:
            return None
        with np.errstate(all="ignore"):
            return require_finite(self._model.network_term(params, batch), numbers)

    def _held(self, n: int) -> int:
        """How many numbers `interaction_sums` holds for a row of n entries."""
        params = next(iter(self._params.values()))
        return max(min(n * n * self._depth, self._model.memory(params, n)), 1)

    def _batches(
        self, held: Callable[[int], int], rows: Array | None = None
    ) -> Iterator[tuple[Array, Batch, Arrays]]:
        """Small batches, with row numbers and parameters. A row of n entries takes `held(n)`."""
        rows = np.arange(len(self)) if rows is None else rows
        lengths = self._rows.indptr[1:][rows] - self._rows.indptr[:-1][rows]
        groups = lengths * len(self._labels) + self._classes[rows]
        for group in np.unique(groups).tolist():  # equally long rows need no padding
            n, c = divmod(group, len(self._labels))
            numbers, step = rows[groups == group], max(BLOCK // max(held(n), 1), 1)
            for chosen in np.split(numbers, range(step, len(numbers), step)):
                batch = pad(self._rows[chosen])
                batch = batch._replace(x=batch.x.astype(np.float64), paired=self._paired[batch.j])
                yield chosen, batch, self._params[c]

    def _pairs(self, batch: Batch, params: Arrays, numbers: Array) -> list[Any]:
        """(B, n, n) each pair's contribution, its attention or None, and whether it is real.

        The entries of a smooth column count as one, so their pairs are summed in its first entry.
        """
        B, n = batch.x.shape
        if n > MAX_ENTRIES:
            raise ValueError(
                f"Row {numbers[0]} has {n:,} entries, and the limit for listing every pair is "
                f"{MAX_ENTRIES:,}. Leave such rows out, or explain them by column."
            )
        a, b = np.triu_indices(n, 1)
        with np.errstate(all="ignore"):
            terms, alpha = self._model.interaction_terms(params, batch, a, b)
        require_finite_sums(terms, numbers)
        # A linear_only feature's vector is 0, unless it was set by hand. Then FM and FFM use it.
        is_pair = batch.paired[:, a] & batch.paired[:, b] | (terms != 0)
        owner = self._columns.owners(batch.f)
        cells = ((np.arange(B)[:, None] * n + owner[:, a]) * n + owner[:, b]).ravel()
        return [
            None if part is None else np.bincount(cells, part.ravel(), B * n * n).reshape(B, n, n)
            for part in (terms, alpha, is_pair)
        ]


def unused(name: str, names: list[str]) -> str:
    """Bracket the name until no column has it."""
    return unused(f"<{name}>", names) if name in names else name


def require_finite_sums(terms: Array, numbers: Any) -> None:
    with np.errstate(over="ignore"):
        require_finite(2 * np.abs(terms).sum(axis=1), numbers)  # 2: for both kinds of term
