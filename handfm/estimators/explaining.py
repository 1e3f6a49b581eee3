"""`Explanation`: each row's score, split into the terms of the model's formula, or by column."""

import heapq
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from handfm.data.configurable import checked_count, is_whole
from handfm.data.limits import require_memory
from handfm.data.rows import Array, Rows
from handfm.encoding.schema import Schema
from handfm.encoding.values import printable
from handfm.estimators.columns import Columns, Levels, Table, by_level, with_fields
from handfm.reference import Batch, pad
from handfm.solvers.scoring import require_finite
from handfm.solvers.weights import Weights
from handfm.training import FittedState

MAX_ENTRIES = 1000  # in one row, which then has 499,500 pairs
MAX_STRENGTH_FIELDS = 2000  # a field by field matrix then takes 32 MB
BLOCK = 2**17  # numbers in the largest array made at a time: few enough to stay in the cache
PRINTED = 10  # linear terms, and interactions, in a row's text
BIAS = "<bias>"  # its place among the columns' totals


class Pair(NamedTuple):
    """The interaction of two entries: what they add to a row's score. Only AFM has an attention."""

    first: str
    second: str
    contribution: float
    attention: float | None


class Term(NamedTuple):
    """One line of a row's summary."""

    ends: list[str]  # two names for a pair, and otherwise one
    value: float
    attention: float | None = None


@dataclass(frozen=True, repr=False)
class RowExplanation:
    """One row's score, which is the bias plus all contributions in `linear` and `pairs`."""

    score: float
    bias: float
    linear: list[tuple[str, float]]
    pairs: list[Pair]

    def __repr__(self) -> str:
        linear = [(value, name) for name, value in self.linear]
        pairs = [
            (value, f"{first} × {second}" + ("" if alpha is None else f"  (attention {alpha:.0%})"))
            for first, second, value, alpha in self.pairs
        ]
        lines = [(self.bias, "bias")]
        for terms, kind in ((linear, "linear terms"), (pairs, "pairs")):
            terms.sort(key=lambda term: -abs(term[0]))
            if len(rest := terms[PRINTED:]) > 1:
                terms[PRINTED:] = [(sum(value for value, _ in rest), f"{len(rest):,} more {kind}")]
            lines += terms
        lines.append((self.score, "= score"))
        style = "+.4f" if 0.01 <= max(abs(value) for value, _ in lines) < 1e9 else "+.3e"
        width = max(len(format(value, style)) for value, _ in lines)
        return "\n".join(f"{format(v, style):>{width}}  {printable(name)}" for v, name in lines)


class Explanation:
    """The scores of some rows, term by term. `explanation[i]` is row i.

    A row is computed when it is asked for, in float64, from a copy of the parameters that
    these rows use. So further training changes nothing here.
    """

    def __init__(self, weights: Weights, schema: Schema, rows: Rows, unscaled: Rows) -> None:
        self._model, per_feature = weights.model, weights.model.per_feature
        self._features, renumbered = np.unique(rows.indices, return_inverse=True)
        self._params = {
            name: theta if name in per_feature else theta.astype(np.float64)
            for name, theta in weights.model_params(self._features).items()
        }
        self._paired = weights.paired[self._features]
        self._columns = Columns(schema, unscaled)
        own = self._columns.rows if rows is unscaled else with_fields(rows)
        self._rows = own._replace(indices=renumbered)

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[RowExplanation]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        return (
            f"<Explanation of {len(self):,} rows by an {self._model.name.upper()}: [i] gives row i>"
        )

    def __getitem__(self, row: int) -> RowExplanation:
        batch = self._batch(self._checked(row))
        names = list(map(self._columns.feature_name, self._features[batch.j[0]].tolist()))
        with np.errstate(all="ignore"):
            linear = self._params["w"][batch.j] * batch.x  # (1, n)
        _require_finite_sums(linear, [row])
        a, b, terms, alpha, is_pair = self._pairs(batch, [row])
        real = is_pair[0]
        attention = [None] * real.sum() if alpha is None else alpha[0, real].tolist()
        columns = a[real].tolist(), b[real].tolist(), terms[0, real].tolist(), attention
        pairs = [Pair(names[a], names[b], t, at) for a, b, t, at in zip(*columns, strict=True)]
        bias = float(self._params["w0"])
        score = math.fsum([bias, *linear[0], *terms[0]])
        return RowExplanation(score, bias, list(zip(names, linear[0].tolist(), strict=True)), pairs)

    def top_pairs(self, row: int, n: int = 5) -> list[Pair]:
        """The `n` interactions that move this row's score most, up or down, the largest first."""
        return heapq.nlargest(checked_count(n, 0), self[row].pairs, lambda p: abs(p.contribution))

    @property
    def field_names(self) -> list[str]:
        """The names of the rows and columns of `field_strength()`."""
        return list(map(self._columns.field_name, range(self._few_fields())))

    def field_strength(self) -> Array:
        """(fields, fields): the absolute interactions between two fields, in an average row.

        The matrix is symmetric. Its diagonal is for interactions within a field, as of two tags.
        """
        F = self._few_fields()
        total = np.zeros(F * F)
        depth = self._model.numbers_per_pair(self._params)
        for chosen, batch in self._batches(lambda n: n * n * depth):
            a, b, terms, _, _ = self._pairs(batch, chosen)
            cells = batch.f[:, a] * F + batch.f[:, b]
            np.add.at(total, cells.ravel(), np.abs(terms).ravel() / len(self))
        one_way = total.reshape(F, F)
        return one_way + one_way.T - np.diag(one_way.diagonal())

    def column_totals(self) -> Table:
        """A table of what each column adds to each row's score, with `<bias>` first.

        A column has its linear terms, and each of its entries has half of each interaction.
        So each row of the table sums to that row's score.
        """
        names, bias = self._columns.numbered[0], BIAS
        require_memory(
            8 * len(names) * len(self),
            f"A table of {len(self):,} rows and {len(names):,} columns",
            "Explain fewer rows at a time, or use column_importance.",
        )
        totals = np.zeros((len(names), len(self)))
        for row, column, total in self._totals():
            totals[column, row] = total
        while bias in names:  # no column may be lost to it
            bias = f"<{bias}>"
        biases = np.full(len(self), float(self._params["w0"]))
        return {bias: biases, **dict(zip(names, totals, strict=True))}

    def column_importance(self) -> Table:
        """A table of each `column` and its `importance`, the largest first.

        Importance is the standard deviation of the column's totals over the rows. Their mean
        counts for nothing, since what a column adds to every row might as well be in the bias.
        """
        self._require_rows("importance")
        names = self._columns.numbered[0]
        mean, mean_square = np.zeros((2, len(names)))
        for _, column, total in self._totals():
            np.add.at(mean, column, total / len(self))
            np.add.at(mean_square, column, total**2 / len(self))
        importance = np.sqrt(np.maximum(mean_square - mean**2, 0))
        order = np.argsort(-importance, kind="stable")
        return {"column": np.array(names, object)[order], "importance": importance[order]}

    def column_effect(self, column: str | int, other: str | int | None = None) -> Table:
        """A table of how the score varies with a column's values, or with those of two columns.

        It has each `value` (or each `first` and `second`) that occurs, and in how many `rows`.
        `effect` is the mean, in those rows, of all the terms that either column takes part in,
        minus their mean in all rows. `std` is their standard deviation in those rows.
        """
        levels, places, table = self._effect(column, other)
        keys = ["value"] if other is None else ["first", "second"]
        named = zip(keys, levels, places, strict=True)
        return {key: own.values[place] for key, own, place in named} | table

    def _effect(
        self, column: str | int, other: str | int | None
    ) -> tuple[list[Levels], list[Array], Table]:
        """Each column's levels; for each line of the table, its place in them; and the table."""
        parts = list(map(self._columns.part, [column] if other is None else [column, other]))
        self._require_rows("effect")
        levels = list(map(self._columns.levels, parts))
        sums = np.zeros(len(self))
        for chosen, batch in self._batches(self._held):
            features = self._features[batch.j]
            inside = np.any([part.holds(features, batch.f) for part in parts], axis=0)  # (B, n)
            # A pair with both ends inside is met from each, so each takes half.
            sums[chosen] = np.sum(self._shares(batch, 1 - inside / 2, chosen) * inside, axis=1)
        return levels, *by_level(sums - sums.mean(), levels)

    def _totals(self, rows: Array | None = None) -> Iterator[tuple[Array, Array, Array]]:
        """The table of totals, a piece at a time, as the (row, column, total) of each cell."""
        from scipy.sparse import csr_matrix

        names, column_of = self._columns.numbered
        for chosen, batch in self._batches(self._held, rows):
            shares = self._shares(batch, np.full(batch.x.shape, 0.5), chosen)
            starts = np.arange(len(chosen) + 1) * shares.shape[1]
            entries = shares.ravel(), column_of[batch.f].ravel(), starts
            cells = csr_matrix(entries, (len(chosen), len(names)))
            cells.sum_duplicates()  # a column may have several entries
            yield np.repeat(chosen, np.diff(cells.indptr)), cells.indices, cells.data

    def _shares(self, batch: Batch, share: Array, numbers: Array) -> Array:
        """(B, n) each entry's linear term, and share[b] of its pair with each other entry b."""
        with np.errstate(all="ignore"):
            linear = self._params["w"][batch.j] * batch.x
            shares = linear + self._model.interaction_sums(self._params, batch, share)
            _require_finite_sums(shares**2 * shares.shape[1], numbers)  # spreads need the squares
        return shares

    def _checked(self, row: int) -> Array:
        if not is_whole(row):
            raise TypeError(f"Choose one row by its number, got {row!r}.")
        if not -len(self) <= row < len(self):
            raise IndexError(f"There is no row {row} among {len(self):,}, numbered from 0.")
        return np.array([row])

    def _require_rows(self, purpose: str) -> None:
        if not len(self):
            raise ValueError(f"A column's {purpose} is measured over rows, and X has none.")

    def _few_fields(self) -> int:
        if (n_fields := self._columns.n_fields) > MAX_STRENGTH_FIELDS:
            raise ValueError(
                f"X has {n_fields:,} fields (without fields, each column is one), and the "
                f"limit for comparing them is {MAX_STRENGTH_FIELDS:,}. Explain Rows that group "
                "the columns into fields, or use top_pairs."
            )
        return n_fields

    def _held(self, n: int) -> int:
        """How many numbers `interaction_sums` holds for a row of n entries."""
        every_pair = n * n * self._model.numbers_per_pair(self._params)
        return min(every_pair, self._model.memory(self._params, n))

    def _batches(
        self, held: Callable[[int], int], rows: Array | None = None
    ) -> Iterator[tuple[Array, Batch]]:
        """Small batches with their row numbers. `held(n)` is what a row of n entries takes."""
        rows = np.arange(len(self)) if rows is None else rows
        lengths = self._rows.indptr[1:][rows] - self._rows.indptr[:-1][rows]
        for n in np.unique(lengths[lengths > 0]).tolist():  # equally long rows need no padding
            numbers, step = rows[lengths == n], max(BLOCK // held(n), 1)
            for start in range(0, len(numbers), step):
                chosen = numbers[start : start + step]
                yield chosen, self._batch(chosen)

    def _batch(self, chosen: Array) -> Batch:
        batch = pad(self._rows[chosen])
        return batch._replace(x=batch.x.astype(np.float64), paired=self._paired[batch.j])

    def _pairs(self, batch: Batch, numbers: Any) -> tuple[Array, Array, Array, Array | None, Array]:
        """The (P,) ends of the pairs; their (B, P) contributions, attention, and which are real."""
        if (n := batch.x.shape[1]) > MAX_ENTRIES:
            raise ValueError(
                f"Row {numbers[0]} has {n:,} entries, and the limit for listing every pair is "
                f"{MAX_ENTRIES:,}. Leave such rows out, or explain them by column."
            )
        a, b = np.triu_indices(n, 1)
        is_pair = batch.paired[:, a] & batch.paired[:, b]
        with np.errstate(all="ignore"):
            terms, alpha = self._model.interaction_terms(self._params, batch, a, b)
        _require_finite_sums(terms, numbers)
        # A linear_only feature's vector is 0, unless it was set by hand. Then FM and FFM use it.
        return a, b, terms, alpha, is_pair | (terms != 0)


def explain(fitted: FittedState, X: Any, owner: str) -> Explanation:
    """Explain a fitted model's scores for X. `owner` names the estimator in errors."""
    weights, schema = fitted.weights, fitted.schema
    if not weights.model.has_kernel:
        raise ValueError(
            "A model of your own does not name its terms, so it can't be explained. To rank its "
            "columns, use scikit-learn's permutation_importance."
        )
    given = schema._as_rows(X, owner)
    rows = unscaled = schema.rows(given, owner)
    if schema.normalize:  # an effect is shown against the values that the user gave
        unscaled = replace(schema, normalize=False, dtype="float64").rows(given, owner)
    weights.model.require_short_rows(int(np.diff(rows.indptr).max(initial=0)))
    return Explanation(weights, schema, rows, unscaled)


def largest_terms(why: Explanation, row: int, n: int, by_column: bool) -> list[Term]:
    """A row's bias, its `n` largest terms or totals, and the rest as one: in all, its score."""
    if by_column:
        names, totals = why._columns.numbered[0], why._totals(why._checked(row))
        terms = [Term([names[c]], t) for _, cs, ts in totals for c, t in zip(cs, ts, strict=True)]
    else:
        own = why[row]
        terms = [Term([name], value) for name, value in own.linear]
        terms += [Term([first, second], value, alpha) for first, second, value, alpha in own.pairs]
    terms.sort(key=lambda term: -abs(term.value))
    if rest := terms[checked_count(n, 1) :]:
        terms[n:] = [Term([f"{len(rest):,} more"], math.fsum(term.value for term in rest))]
    return [Term(["bias"], float(why._params["w0"])), *terms]


def _require_finite_sums(terms: Array, numbers: Any) -> None:
    with np.errstate(over="ignore"):
        require_finite(2 * np.abs(terms).sum(axis=1), numbers)  # 2: for both kinds of term
