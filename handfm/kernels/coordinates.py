"""The coordinate sweep of ALS and Gibbs sampling, compiled.

V is (features, F, k) here, because an FM is an FFM with one field. The reference makes two passes
over a feature's rows for each parameter. This kernel makes two for each cache line of up to 16
parameters: one sums the normal equations, which give the 16 updates in turn, and one updates the
residuals.

The derivative of a score with respect to V[j] is x times the sum of j's partners. S holds that:

- In FM, S is each row's q, which is kept up to date and includes the feature itself.
- In FM with at most two entries in a row, S is V, because the sum is the other entry's vector.
- In FFM, S covers only the current feature's rows, because F² sums for every row are too many.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from handfm.data.layout import aligned_zeros, as_lines
from handfm.data.rows import Array, Rows
from handfm.kernels.batch import Csr, row_at
from handfm.kernels.jit import EntryPoints, compiled, inlined, reordered
from handfm.kernels.matmul import matmul, matrix
from handfm.kernels.primitives import Vectors, prefetch, sqrt, total, width, zero
from handfm.kernels.subnormals import FlushToZero

PREFETCH_DISTANCE = 48  # a feature's rows are scattered, so each is prefetched this many rows early
EARLY_ROWS = 4096  # of a feature, whose q is prefetched at once. More would not stay in the cache
TILE = 64  # the derivatives of this many rows are kept in the L1 cache at a time
WORK_PER_CALL = 2 * 10**8  # entries × the parameters in a feature's V


class Column(NamedTuple):
    """The entries of one feature."""

    i: Array  # (n + PREFETCH_DISTANCE,) their rows
    x: Array  # (n,) their values
    at: Array  # (n + PREFETCH_DISTANCE,) the index of their partners in S
    scale: Array  # (n,) the multiplier of the partners: x, times the partner's x if S is V


class Block(NamedTuple):
    """A block of parameters, with the prior and the standard normal noise of each."""

    theta: Any
    mean: Any
    variance: Any
    noise: Any


class Work(NamedTuple):
    """The entries by row and by feature, and scratch arrays."""

    rows: Csr
    starts: Array  # (features + 1,) where each feature's entries are in `columns`
    columns: Column  # the columns of all features, concatenated
    n_fields: int
    keeps_q: bool
    n_parameters: int  # in one feature's V, not counting the padding
    e: Array  # (n,) the residuals of one feature's rows
    precision: Array  # (n,) and their precisions
    S: Any  # (rows, F, k) the partners
    S_lines: Any
    h: Any  # (TILE, lanes) the derivatives of the scores
    weighted_h: Any  # (TILE, lanes) h times the precisions
    products: Any  # (lanes, lanes) hᵀ weighted_h
    curvature: Any  # (lanes, lanes) their sum over all tiles
    pull: Any  # (1, lanes)


class Sweeper:
    """Runs sweeps over one set of rows. No row may contain a feature twice."""

    def __init__(self, params: dict[str, Array], rows: Rows) -> None:
        self._params = params
        self._run = EntryPoints()
        by_feature, V = rows.tocsr().tocsc(), params["V"]
        V = V if V.ndim == 3 else V[:, None]
        i, counts = by_feature.indices, np.diff(by_feature.indptr)
        self.has_one_field = V.shape[1] == 1
        keeps_q = self.has_one_field and bool(np.diff(rows.indptr).max() > 2)
        if keeps_q:
            S, at, scale = aligned_zeros((len(rows), *V.shape[1:]), V.dtype), i, by_feature.data
        elif self.has_one_field:
            S, (at, scale) = V, _other_entries(rows, by_feature)
        else:
            S, scale = aligned_zeros((counts.max(), *V.shape[1:]), V.dtype), by_feature.data
            at = np.arange(len(i)) - np.repeat(by_feature.indptr[:-1], counts)
        i, at = (np.pad(numbers.astype(np.uint32), (0, PREFETCH_DISTANCE)) for numbers in (i, at))
        lanes = as_lines(S).shape[2]
        scratch = (matrix(n, lanes, V.dtype) for n in (TILE, TILE, lanes, lanes, 1))
        j, f = rows.indices, rows.indices if rows.fields is None else rows.fields
        self._V, self._scores = Vectors(V), np.empty(len(rows))
        self._work = Work(
            (rows.indptr, j.view(np.uint32), f.view(np.uint32), rows.values),
            *(by_feature.indptr.astype(np.int64), Column(i, by_feature.data, at, scale)),
            *(V.shape[1], keeps_q, V[0].size),
            *np.zeros((2, counts.max()), V.dtype),
            *(Vectors(S), Vectors(as_lines(S)), *scratch),
        )
        entries = max(WORK_PER_CALL // as_lines(V)[0].size, 1)
        self._row_ranges = _ranges(rows.indptr, entries)
        self._feature_ranges = _ranges(by_feature.indptr, entries)

    def scores(self) -> Array:
        """Return the scores of a model with one field, in a reused array, and compute each q."""
        scores, params = self._scores, self._params
        args = float(params["w0"]), params["w"], Vectors(as_lines(params["V"])), scores, self._work
        self._call(score_rows, self._row_ranges, args)
        return scores

    def __call__(self, e: Array, precision: Array, priors: Any, noise: Any, rho: float) -> None:
        """Do `reference.coordinates.sweep`. Arrays of V's shape must come from `aligned_zeros`."""
        w, V = ([self._params[name], *priors[name], noise[name]] for name in ("w", "V"))
        lines = Block(*(Vectors(as_lines(array)) for array in V))
        args = Block(*w), self._V, lines, e, precision, e.dtype.type(rho), self._work
        self._call(sweep, self._feature_ranges, args)

    def _call(self, kernel: Any, ranges: list[tuple[int, int]], args: tuple[Any, ...]) -> None:
        with FlushToZero():
            for index_range in ranges:
                self._run(kernel, index_range, *args)


def _other_entries(rows: Rows, by_feature: Any) -> tuple[Array, Array]:
    """For each entry, return the feature of its only partner and the product of their values."""
    features = np.repeat(np.arange(by_feature.shape[1], dtype=np.int32), np.diff(by_feature.indptr))
    first, last = rows.indptr[:-1][by_feature.indices], rows.indptr[1:][by_feature.indices] - 1
    other = np.where(rows.indices[first] == features, last, first)
    with np.errstate(over="ignore"):  # the scores then overflow too, which is reported
        return rows.indices[other], by_feature.data * (rows.values[other] * (first < last))


def _ranges(starts: Array, entries: int) -> list[tuple[int, int]]:
    """Split rows or features into ranges of about `entries`, as Ctrl-C cannot stop a kernel."""
    edges = np.flatnonzero(np.diff(starts[:-1] // entries)) + 1
    return list(pairwise([0, *edges.tolist(), len(starts) - 1]))


@inlined
def n_lines(work: Work) -> int:
    return -(-work.n_parameters // width(work.S_lines))


@inlined
def move(block: Block, at: Any, curvature: float, pull: float, rho: float) -> float:
    """Update one parameter, and return the change."""
    theta, prior_mean, prior_variance = block.theta[at], block.mean[at], block.variance[at]
    variance = prior_variance / (1 + prior_variance * curvature)  # GIBBS.4
    mean = prior_mean + variance * (pull + curvature * (theta - prior_mean))  # GIBBS.5
    spread = sqrt((1 - rho * rho) * variance)
    block.theta[at] = mean + rho * (mean - theta) + spread * block.noise[at]  # GIBBS.7
    return block.theta[at] - theta


@reordered
def weighted_sums(h: Array, e: Array, precision: Array) -> tuple[float, float]:
    curvature, pull = 0.0, 0.0
    for t in range(len(h)):
        curvature += precision[t] * h[t] * h[t]  # GIBBS.3
        pull += precision[t] * h[t] * e[t]  # GIBBS.3
    return curvature, pull


@inlined
def update_weight(
    w: Block, j: int, column: Column, e: Array, precision: Array, rho: float, work: Work
) -> None:
    """Update w[j], for which h is x. The new residuals of its rows are stored in `work.e`."""
    i, x, at, _ = column
    for t in range(len(x)):
        if work.keeps_q and t < EARLY_ROWS:
            prefetch(work.S_lines, (at[t], 0))
        work.e[t], work.precision[t] = e[i[t]], precision[i[t]]
    curvature, pull = weighted_sums(x, work.e, work.precision)
    change = move(w, j, curvature, pull, rho)
    for t in range(len(x)):
        work.e[t] -= x[t] * change  # GIBBS.6


@inlined
def derivatives(column: Column, t: int, line: int, own: Any, work: Work) -> Any:
    """The derivatives of the score of the feature's row t with respect to one line, `own`, of V."""
    partners = work.S_lines[column.at[t], line]
    if work.keeps_q:
        prefetch(work.S_lines, (column.at[t + np.uint64(PREFETCH_DISTANCE)], line))
        partners -= column.x[t] * own  # FM.5
    return column.scale[t] * partners  # GIBBS.1


@inlined
def update_line(V: Block, j: int, line: int, column: Column, rho: float, work: Work) -> None:
    """Update the parameters in one cache line of V[j]."""
    (_, x, at, _), S, e, curvature = column, work.S_lines, work.e, work.curvature
    old, n_lanes = V.theta[j, line], min(work.n_parameters - line * width(S), width(S))

    pull = zero(S)
    for c in range(width(S)):
        curvature[c] = zero(S)
    for start in range(0, len(x), TILE):
        n_rows = min(len(x) - start, TILE)
        for r in range(n_rows):
            t = np.uint64(start + r)  # an unsigned index avoids Numba's check for negative ones
            work.h[r] = h = derivatives(column, t, line, old, work)
            work.weighted_h[r] = weighted_h = work.precision[t] * h
            pull += weighted_h * e[t]  # GIBBS.3
        matmul(work.products, work.h, work.weighted_h, n_lanes, n_rows, True)  # GIBBS.3
        for c in range(n_lanes):
            curvature[c] += work.products[c]

    for c in range(n_lanes):
        work.pull[0] = pull
        change = move(V, (j, line, c), curvature[c, c], work.pull[0, c], rho)
        pull -= curvature[c] * change  # as if it were summed from the new residuals  GIBBS.6

    changes = V.theta[j, line] - old
    for row in range(len(x)):
        e[row] -= total(derivatives(column, np.uint64(row), line, old, work) * changes)  # GIBBS.6
        if work.keeps_q:
            S[at[row], line] += x[row] * changes


@compiled
def score_rows(
    rows: tuple[int, int], w0: float, w: Array, V_lines: Any, scores: Array, work: Work
) -> None:
    """Score a range of rows of a model with one field, and store each row's q if it is kept."""
    indptr, j, _, x = work.rows
    for i in range(*rows):
        entries = range(np.uint64(indptr[i]), np.uint64(indptr[i + 1]))
        linear, interactions = w0, zero(V_lines)
        for a in entries:
            linear += w[j[a]] * x[a]
        for line in range(n_lines(work)):
            q = zero(V_lines)
            for a in entries:
                u = x[a] * V_lines[j[a], line]  # FM.2
                interactions += u * q  # FM.1
                q += u  # FM.3
            if work.keeps_q:
                work.S_lines[i, line] = q
        scores[i] = linear + total(interactions)


@inlined
def gather_partners(V: Any, feature: int, column: Column, work: Work) -> None:
    """For FFM, sum this feature's partners by field into S, for each of the feature's rows."""
    indptr, features, fields, values = work.rows
    for t in range(len(column.x)):
        prefetch(indptr, column.i[t + PREFETCH_DISTANCE])
        for entries in (features, fields):
            prefetch(entries, indptr[column.i[t + PREFETCH_DISTANCE // 2]])
        prefetch(values, indptr[column.i[t + PREFETCH_DISTANCE // 2]])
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
    """Update each parameter of a range of features, and keep the residuals e up to date."""
    i, x, at, scale = work.columns
    for j in range(*features):
        start, stop = work.starts[j], work.starts[j + 1]
        column = Column(i[start:], x[start:stop], at[start:], scale[start:stop])
        if work.n_fields > 1:
            gather_partners(V, j, column, work)
        update_weight(w, j, column, e, precision, rho, work)
        for line in range(n_lines(work)):
            update_line(V_lines, j, line, column, rho, work)
        for t in range(stop - start):
            e[column.i[t]] = work.e[t]
