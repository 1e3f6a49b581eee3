"""`Explanation`: each row's score, split into the terms of the model's formula, or by column."""

import heapq
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from handfm.data.configurable import checked_count, is_whole
from handfm.data.limits import require_memory
from handfm.data.messages import setting
from handfm.data.rows import Array, Rows
from handfm.encoding import targets
from handfm.encoding.schema import Schema
from handfm.encoding.values import printable
from handfm.estimators.columns import Columns, Levels, Table, by_level, with_fields
from handfm.reference import Batch, pad
from handfm.reference.batch import Arrays
from handfm.solvers.scoring import require_finite
from handfm.solvers.weights import Weights
from handfm.training import FittedState

MAX_ENTRIES = 1000  # in one row, which then has 499,500 pairs
MAX_STRENGTH_FIELDS = 2000  # a field by field matrix then takes 32 MB
BLOCK = 2**17  # numbers in the largest array made at a time: few enough to stay in the cache
PRINTED = 10  # linear terms, and interactions, in a row's text
BIAS, NETWORK = "<bias>", "<network>"  # their names among the columns' totals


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
    """One row's score: the bias, all contributions in `linear` and `pairs`, and any `network`."""

    score: float
    bias: float
    linear: list[tuple[str, float]]
    pairs: list[Pair]
    network: float | None = None  # what DeepFM's network adds
    label: Any = None  # the class whose score this is, if there are three or more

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
        lines += [] if self.network is None else [(self.network, "network")]
        lines.append((self.score, "= score" + ("" if self.label is None else f" of {self.label}")))
        style = "+.4f" if 0.01 <= max(abs(value) for value, _ in lines) < 1e9 else "+.3e"
        width = max(len(format(value, style)) for value, _ in lines)
        return "\n".join(f"{format(v, style):>{width}}  {printable(name)}" for v, name in lines)


class Explanation:
    """The scores of some rows, term by term. `explanation[i]` is row i.

    A row is computed when it is asked for, in float64, from a copy of the parameters that
    these rows use. So further training changes nothing here.
    """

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

    def __iter__(self) -> Iterator[RowExplanation]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        return (
            f"<Explanation of {len(self):,} rows by {type(self._model).__name__}: [i] gives row i>"
        )

    def __getitem__(self, row: int) -> RowExplanation:
        [(chosen, batch, params)] = self._batches(lambda n: 1, self._checked(row))
        features, x = self._features[batch.j], self._columns.rows[chosen].values
        owner = self._columns.owners(batch.f)[0]
        names = self._columns.term_names(features[0], batch.f[0], x)
        by_pair: Any = [None if a is None else a[0] for a in self._pairs(batch, params, chosen)]
        pairs, alpha, is_pair = by_pair
        with np.errstate(all="ignore"):
            linear = np.bincount(owner, (params["w"][batch.j] * batch.x)[0], len(owner))
        _require_finite_sums(linear[None], chosen)
        linear = linear + pairs.diagonal()  # a smooth column's own entries make one term
        terms = [(names[a], float(linear[a])) for a in np.unique(owner).tolist()]
        listed = [
            Pair(
                names[a],
                names[b],
                float(pairs[a, b]),
                None if alpha is None else float(alpha[a, b]),
            )
            for a, b in np.argwhere(np.triu(is_pair, 1)).tolist()
        ]
        bias, network = float(params["w0"]), self._network(batch, params, chosen)
        network = None if network is None else float(network[0])
        score = math.fsum([bias, *linear, *np.triu(pairs, 1).ravel(), network or 0])
        return RowExplanation(score, bias, terms, listed, network, self._labels[self._classes[row]])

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
        for chosen, batch, params in self._batches(lambda n: n * n * self._depth):
            pairs = np.triu(self._pairs(batch, params, chosen)[0], 1)
            cells = batch.f[:, :, None] * F + batch.f[:, None, :]
            np.add.at(total, cells.ravel(), np.abs(pairs).ravel() / len(self))
        one_way = total.reshape(F, F)
        return one_way + one_way.T - np.diag(one_way.diagonal())

    def column_totals(self) -> Table:
        """A table of what each column adds to each row's score, with `<bias>` first.

        A column has its linear terms, and each of its entries has half of each interaction. Its
        mean over the training rows is moved into `<bias>`, so a positive total raises the score
        above what is usual. Each row of the table sums to that row's score.
        """
        require_memory(
            8 * len(self._parts) * len(self),
            f"A table of {len(self):,} rows and {len(self._parts):,} columns",
            "Explain fewer rows at a time, or use column_importance.",
        )
        return self._centred_totals(np.arange(len(self)))

    def column_importance(self) -> Table:
        """A table of each `column` and its `importance`, the largest first.

        Importance is the standard deviation of the column's totals over the rows. Their mean
        counts for nothing, since what a column adds to every row might as well be in the bias.
        """
        self._require_rows("importance")
        names = self._parts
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
        if len(self._params) > 1:
            raise ValueError(
                "A column's effect is on the score of one class, and these rows are explained for "
                f"several. Name one, as in {setting('label', self._labels[0])}."
            )
        levels = list(map(self._columns.levels, parts))
        sums = np.zeros(len(self))
        for chosen, batch, params in self._batches(self._held):
            features = self._features[batch.j]
            inside = np.any([part.holds(features, batch.f) for part in parts], axis=0)  # (B, n)
            # A pair with both ends inside is met from each, so each takes half.
            shares = self._shares(batch, params, 1 - inside / 2, chosen)
            sums[chosen] = np.sum(shares * inside, axis=1)
            if (network := self._network(batch, params, chosen)) is not None:
                without = batch._replace(x=batch.x * ~inside)
                sums[chosen] += network - self._network(without, params, chosen)
        return levels, *by_level(sums - sums.mean(), levels)

    @property
    def _depth(self) -> int:
        return self._model.numbers_per_pair(next(iter(self._params.values())))

    @cached_property
    def _parts(self) -> list[str]:
        """The names of what has a total: any network, and then the columns."""
        names = self._columns.numbered[0]
        return [_unused(NETWORK, names)] * self._model.has_network + names

    def _centred_totals(self, rows: Array) -> Table:
        totals, place = np.zeros((len(self._parts), len(rows))), np.zeros(len(self), np.intp)
        place[rows], classes = np.arange(len(rows)), self._classes[rows]
        for row, column, total in self._totals(rows):
            totals[column, place[row]] = total
        biases = np.array([float(self._params[c]["w0"]) for c in classes.tolist()])
        if self._means is not None:
            means = self._means[classes, : len(totals)].T
            totals[: len(means)] -= means
            biases += means.sum(axis=0)
        return {_unused(BIAS, self._parts): biases, **dict(zip(self._parts, totals, strict=True))}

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
            _require_finite_sums(shares**2 * shares.shape[1], numbers)  # spreads need the squares
        return shares

    def _network(self, batch: Batch, params: Arrays, numbers: Array) -> Any:
        if not self._model.has_network:
            return None
        with np.errstate(all="ignore"):
            return require_finite(self._model.network_term(params, batch), numbers)

    def _checked(self, row: int) -> Array:
        if not is_whole(row):
            raise TypeError(f"Choose one row by its number, got {row!r}.")
        if not -len(self) <= row < len(self):
            raise IndexError(f"There is no row {row} among {len(self):,}, numbered from 0.")
        return np.array([row % len(self)])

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
        _require_finite_sums(terms, numbers)
        # A linear_only feature's vector is 0, unless it was set by hand. Then FM and FFM use it.
        is_pair = batch.paired[:, a] & batch.paired[:, b] | (terms != 0)
        owner = self._columns.owners(batch.f)
        cells = ((np.arange(B)[:, None] * n + owner[:, a]) * n + owner[:, b]).ravel()
        return [
            None if part is None else np.bincount(cells, part.ravel(), B * n * n).reshape(B, n, n)
            for part in (terms, alpha, is_pair)
        ]


def explain(
    fitted: FittedState, X: Any, owner: str, label: Any, score: Callable[[Rows], Array]
) -> Explanation:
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
    classes = np.zeros(len(rows), np.intp)
    if schema.n_classes > 2 and label is None:
        classes = score(rows).argmax(axis=1)
    elif schema.n_classes > 2:
        classes[:] = targets.class_number(label, schema.classes, setting("label"))
    elif label is not None:
        raise ValueError(f"This model has one score, so leave {setting('label')} out.")
    return Explanation(weights, schema, rows, unscaled, classes)


def largest_terms(why: Explanation, row: int, n: int, by_column: bool) -> list[Term]:
    """A row's bias, its `n` largest terms or totals, and the rest as one: in all, its score."""
    if by_column:
        (_, [bias]), *totals = why._centred_totals(why._checked(row)).items()
        terms = [Term([name], total) for name, [total] in totals if total]
    else:
        bias = (own := why[row]).bias
        terms = [Term([name], value) for name, value in own.linear]
        terms += [Term([first, second], value, alpha) for first, second, value, alpha in own.pairs]
        terms += [] if own.network is None else [Term(["network"], own.network)]
    terms.sort(key=lambda term: -abs(term.value))
    if rest := terms[checked_count(n, 1) :]:
        terms[n:] = [Term([f"{len(rest):,} more"], math.fsum(term.value for term in rest))]
    return [Term(["bias"], bias), *terms]


def _unused(name: str, names: list[str]) -> str:
    """Bracket the name until no column has it."""
    return _unused(f"<{name}>", names) if name in names else name


def _require_finite_sums(terms: Array, numbers: Any) -> None:
    with np.errstate(over="ignore"):
        require_finite(2 * np.abs(terms).sum(axis=1), numbers)  # 2: for both kinds of term
