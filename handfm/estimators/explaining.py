"""`Explanation`: each row's score, split into the terms of the model's formula, or by column."""

import heapq
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from handfm.data.configurable import checked_count, is_whole
from handfm.data.limits import require_memory
from handfm.data.messages import setting
from handfm.data.rows import Array, Rows
from handfm.encoding import targets
from handfm.encoding.values import printable
from handfm.estimators.columns import Levels, Table, by_level
from handfm.estimators.terms import Terms, require_finite_sums, unused
from handfm.training import FittedState

MAX_STRENGTH_FIELDS = 2000  # a field by field matrix then takes 32 MB
PRINTED = 10  # linear terms, and interactions, in a row's text
BIAS = "<bias>"  # its name among the columns' totals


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


class Explanation(Terms):
    """The scores of some rows, term by term. `explanation[i]` is row i.

    A row is computed when it is asked for, in float64, from a copy of the parameters that
    these rows use. So further training changes nothing here.
    """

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
        require_finite_sums(linear[None], chosen)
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
        return {unused(BIAS, self._parts): biases, **dict(zip(self._parts, totals, strict=True))}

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
