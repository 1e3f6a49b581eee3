"""The sweep of ALS and Gibbs sampling, compiled.

V is (features, F, k) here, as an FM is an FFM with one field. The reference walks a feature's
rows twice for each of its parameters. This walks them twice for each *line* of up to 16: once to
sum the line's normal equations, which then give its 16 moves in turn, and once to update the
residuals.

A feature's slopes are x times the sum of its partners, which it finds in S. That is one of:

- in FM, each row's q, which is kept up to date, and has the feature itself in it;
- in FM with no row of more than two entries, V, since the sum is the other entry's vector;
- in FFM, the sums for this feature's rows alone, as a row's F² are too many to keep.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from handfm.data.layout import aligned_zeros, as_lines
from handfm.data.rows import Array, Rows
from handfm.kernels.batch import Csr, row_at
from handfm.kernels.jit import compiled, entry_point, inlined
from handfm.kernels.primitives import Vectors, prefetch, sqrt, total, width, zero
from handfm.kernels.subnormals import Flushed

AHEAD = 16  # a feature's rows lie anywhere in memory, so each is sent for this many early
RUN = 64  # rows whose slopes are held at a time, in the nearest cache
CALL_WORK = 2 * 10**8  # entries × the numbers in a feature's V


class Column(NamedTuple):
    """The entries of one feature."""

    i: Array  # (n + AHEAD,) their rows
    x: Array  # (n,) their values
    at: Array  # (n + AHEAD,) where in S their partners are
    gain: Array  # (n,) what multiplies those: x, and the partner's x too if S is V


class Block(NamedTuple):
    """Parameters, with the prior and the noise of each."""

    theta: Any
    mean: Any
    variance: Any
    noise: Any


class Work(NamedTuple):
    """The entries in two orders, and scratch arrays."""

    rows: Csr
    starts: Array  # (features + 1,) where each feature's entries are in `columns`
    columns: Column  # of all features, end to end
    n_fields: int
    keeps_q: bool
    n_numbers: int  # in a feature's V, without its padding
    e: Array  # (n,) the residuals of one feature's rows
    precision: Array  # (n,) and their precisions
    S: Any  # (rows, F, k) the partners
    S_lines: Any
    h: Any  # (RUN, lanes) slopes
    weighted_h: Any  # (RUN, lanes) slopes times precisions
    curvature: Any  # (lanes, lanes)
    pull: Any  # (1, lanes)


class Sweeper:
    """Sweeps over one set of rows, none of which has a feature twice."""

    def __init__(self, params: dict[str, Array], rows: Rows) -> None:
        self._params = params
        self._compiled: dict[Any, Any] = {}
        matrix, V = rows.tocsr().tocsc(), _with_fields(params["V"])
        i, counts = matrix.indices, np.diff(matrix.indptr)
        self.has_one_field = V.shape[1] == 1
        keeps_q = self.has_one_field and bool(np.diff(rows.indptr).max() > 2)
        if keeps_q:
            S, at, gain = aligned_zeros((len(rows), *V.shape[1:]), V.dtype), i, matrix.data
        elif self.has_one_field:
            S, (at, gain) = V, _other_entries(rows, matrix)
        else:
            S, gain = aligned_zeros((counts.max(), *V.shape[1:]), V.dtype), matrix.data
            at = np.arange(len(i)) - np.repeat(matrix.indptr[:-1], counts)
        i, at = (np.pad(numbers.astype(np.uint32), (0, AHEAD)) for numbers in (i, at))
        lanes = as_lines(S).shape[2]
        scratch = (aligned_zeros((n, lanes), V.dtype) for n in (RUN, RUN, max(lanes, 4), 1))
        j, f = rows.indices, rows.indices if rows.fields is None else rows.fields
        self._V, self._n_rows = Vectors(V), len(rows)
        self._work = Work(
            (rows.indptr, j.view(np.uint32), f.view(np.uint32), rows.values),
            *(matrix.indptr.astype(np.int64), Column(i, matrix.data, at, gain)),
            *(V.shape[1], keeps_q, V[0].size),
            *np.zeros((2, counts.max()), V.dtype),
            *map(Vectors, (S, as_lines(S), *scratch)),
        )
        entries = max(CALL_WORK // as_lines(V)[0].size, 1)
        self._row_ranges = _ranges(rows.indptr, entries)
        self._feature_ranges = _ranges(matrix.indptr, entries)

    def scores(self) -> Array:
        """With one field, each row's score. A sweep then needs the q that this leaves."""
        scores, params = np.empty(self._n_rows), self._params
        args = float(params["w0"]), params["w"], Vectors(as_lines(params["V"])), scores, self._work
        self._call(score_rows, self._row_ranges, args)
        return scores

    def __call__(self, e: Array, precision: Array, priors: Any, noise: Any, rho: float) -> None:
        """As the reference's `sweep`. All arrays of V's shape come from `aligned_zeros`."""
        w, V = ([self._params[name], *priors[name], noise[name]] for name in ("w", "V"))
        lines = Block(*(Vectors(as_lines(array)) for array in V))
        args = Block(*w), self._V, lines, e, precision, e.dtype.type(rho), self._work
        self._call(sweep, self._feature_ranges, args)

    def _call(self, kernel: Any, ranges: list[tuple[int, int]], args: tuple[Any, ...]) -> None:
        if kernel not in self._compiled:  # the types never change, and finding them is slow
            self._compiled[kernel] = entry_point(kernel, ((0, 0), *args))
        with Flushed():
            for some in ranges:
                self._compiled[kernel](some, *args)


def _other_entries(rows: Rows, matrix: Any) -> tuple[Array, Array]:
    """For each entry of the matrix, its one partner's feature, and the product of their values."""
    features = np.repeat(np.arange(matrix.shape[1], dtype=np.int32), np.diff(matrix.indptr))
    first, last = rows.indptr[:-1][matrix.indices], rows.indptr[1:][matrix.indices] - 1
    other = np.where(rows.indices[first] == features, last, first)
    with np.errstate(over="ignore"):  # then so do the scores, and that is reported
        return rows.indices[other], matrix.data * (rows.values[other] * (first < last))


def _ranges(starts: Array, entries: int) -> list[tuple[int, int]]:
    """Ctrl-C waits for a kernel, so each call gets rows or features with about so many entries."""
    edges = np.flatnonzero(np.diff(starts[:-1] // entries)) + 1
    return list(pairwise([0, *edges.tolist(), len(starts) - 1]))


def _with_fields(V: Array) -> Array:
    return V if V.ndim == 3 else V[:, None]


@inlined
def n_lines(work: Work) -> int:
    return -(-work.n_numbers // width(work.S_lines))


@inlined
def move(block: Block, at: Any, curvature: float, pull: float, rho: float) -> float:
    """Move one parameter, and return how far."""
    theta, prior_mean, prior_variance = block.theta[at], block.mean[at], block.variance[at]
    variance = prior_variance / (1 + prior_variance * curvature)  # GIBBS.4
    mean = prior_mean + variance * (pull + curvature * (theta - prior_mean))  # GIBBS.5
    spread = sqrt((1 - rho * rho) * variance)
    block.theta[at] = mean + rho * (mean - theta) + spread * block.noise[at]  # GIBBS.7
    return block.theta[at] - theta


@inlined
def move_weight(
    w: Block, j: int, column: Column, e: Array, precision: Array, rho: float, work: Work
) -> None:
    """Move w[j], whose slope is x. Its rows' new residuals are left side by side, in `work`."""
    i, x, at, _ = column
    curvature, pull = 0.0, 0.0
    for t in range(len(x)):
        if work.keeps_q:
            prefetch(work.S_lines, (at[t], 0))
        work.e[t], work.precision[t] = own_e, own_precision = e[i[t]], precision[i[t]]
        curvature += own_precision * x[t] * x[t]  # GIBBS.3
        pull += own_precision * x[t] * own_e  # GIBBS.3
    change = move(w, j, curvature, pull, rho)
    for t in range(len(x)):
        work.e[t] -= x[t] * change  # GIBBS.6


@inlined
def slopes(column: Column, t: int, line: int, own: Any, work: Work) -> Any:
    """Those of one line of a feature's V, which was `own`, in the feature's row number t."""
    partners = work.S_lines[column.at[t], line]
    if work.keeps_q:
        prefetch(work.S_lines, (column.at[t + np.uint64(AHEAD)], line))
        partners -= column.x[t] * own  # FM.5
    return column.gain[t] * partners  # GIBBS.1


@inlined
def add_products(n_rows: int, n_lanes: int, work: Work) -> None:
    """curvature += hᵀ weighted_h, four of its rows at a time, as those fit in registers."""
    h, lanes = work.h, width(work.h)
    for c in range(0, n_lanes, 4):
        first = second = third = fourth = zero(h)
        for t in range(n_rows):
            first += h[t, c] * work.weighted_h[t]  # GIBBS.3
            second += h[t, c + 1 % lanes] * work.weighted_h[t]  # a line may have only 1 or 2 lanes
            third += h[t, c + 2 % lanes] * work.weighted_h[t]
            fourth += h[t, c + 3 % lanes] * work.weighted_h[t]
        work.curvature[c] += first
        work.curvature[c + 1] += second
        work.curvature[c + 2] += third
        work.curvature[c + 3] += fourth


@inlined
def move_line(V: Block, j: int, line: int, column: Column, rho: float, work: Work) -> None:
    """Move one line of V[j]."""
    (_, x, at, _), S, e, curvature = column, work.S_lines, work.e, work.curvature
    before, n_lanes = V.theta[j, line], min(work.n_numbers - line * width(S), width(S))

    pull = zero(S)
    for c in range(width(S)):
        curvature[c] = zero(S)
    for start in range(0, len(x), RUN):
        n_rows = min(len(x) - start, RUN)
        for r in range(n_rows):
            t = np.uint64(start + r)  # unsigned, which spares each look-up a test
            work.h[r] = h = slopes(column, t, line, before, work)
            work.weighted_h[r] = weighted_h = work.precision[t] * h
            pull += weighted_h * e[t]  # GIBBS.3
        add_products(n_rows, n_lanes, work)

    for c in range(n_lanes):
        work.pull[0] = pull
        change = move(V, (j, line, c), curvature[c, c], work.pull[0, c], rho)
        pull -= curvature[c] * change  # what the new residuals would sum to  GIBBS.6

    changes = V.theta[j, line] - before
    for row in range(len(x)):
        e[row] -= total(slopes(column, np.uint64(row), line, before, work) * changes)  # GIBBS.6
        if work.keeps_q:
            S[at[row], line] += x[row] * changes


@compiled
def score_rows(
    rows: tuple[int, int], w0: float, w: Array, V_lines: Any, scores: Array, work: Work
) -> None:
    """With one field, score this range of rows, and set each one's q if it is kept."""
    indptr, j, _, x = work.rows
    for i in range(*rows):
        entries = range(np.uint64(indptr[i]), np.uint64(indptr[i + 1]))
        linear, pairs = w0, zero(V_lines)
        for a in entries:
            linear += w[j[a]] * x[a]
        for line in range(n_lines(work)):
            q = zero(V_lines)
            for a in entries:
                u = x[a] * V_lines[j[a], line]  # FM.2
                pairs += u * q  # FM.1
                q += u  # FM.3
            if work.keeps_q:
                work.S_lines[i, line] = q
        scores[i] = linear + total(pairs)


@inlined
def gather_partners(V: Any, feature: int, column: Column, work: Work) -> None:
    """With F fields, add up in S what each field offers this feature, in each of its rows."""
    indptr, features, fields, values = work.rows
    for t in range(len(column.x)):
        prefetch(indptr, column.i[t + AHEAD])
        for entries in (features, fields):
            prefetch(entries, indptr[column.i[t + AHEAD // 2]])
        prefetch(values, indptr[column.i[t + AHEAD // 2]])
        (j, f, x), field = row_at(work.rows, column.i[t]), 0
        for a in range(len(x)):
            field = f[a] if j[a] == feature else field
        for line in range(n_lines(work)):
            work.S_lines[t, line] = zero(work.S_lines)
        for b in range(len(x)):
            if j[b] != feature:
                work.S[t, f[b]] += x[b] * V[j[b], field]  # FFM.3 FFM.4


@compiled
def sweep(
    features: tuple[int, int],
    w: Block,
    V: Any,
    V_lines: Block,
    e: Array,
    precision: Array,
    rho: float,
    work: Work,
) -> None:
    """Move each parameter of this range of features, and keep the residuals e up to date."""
    i, x, at, gain = work.columns
    for j in range(*features):
        start, stop = work.starts[j], work.starts[j + 1]
        column = Column(i[start:], x[start:stop], at[start:], gain[start:stop])
        if work.n_fields > 1:
            gather_partners(V, j, column, work)
        move_weight(w, j, column, e, precision, rho, work)
        for line in range(n_lines(work)):
            move_line(V_lines, j, line, column, rho, work)
        for t in range(stop - start):
            e[column.i[t]] = work.e[t]
