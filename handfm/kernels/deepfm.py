"""DeepFM on mini-batches. Numba does the sparse parts and the updates, and BLAS does the layers.

The other kernels take a step for each row. A layer is efficient only as one matrix product over
many rows, so here a step is a short Python function. A single score is handled as C = 1 classes.
"""

from typing import Any, NamedTuple

import numpy as np

from handfm.data.examples import Examples
from handfm.data.layout import aligned_zeros, as_lines
from handfm.data.rows import Array, Rows
from handfm.kernels import losses
from handfm.kernels.batch import Csr, Samples, row_at
from handfm.kernels.jit import EntryPoints, compiled
from handfm.kernels.optimizers import Block, Optimizer, advance, block_of, descend
from handfm.kernels.primitives import Vectors, zero
from handfm.kernels.subnormals import FlushToZero

Arrays = dict[str, Array]
PREDICTED_ROWS = 512  # at a time, so that their activations stay in the cache


class Sums(NamedTuple):
    """The gradients of the features that a mini-batch has. Each is given a slot when it is met."""

    slot: Array  # (features,) counted from 1, and 0 between steps
    feature: Array  # (slots,)
    d_w: Array  # (slots, C)
    d_V: Any  # (slots, k)


@compiled
def embed(rows: Csr, order: Array, w: Array, V: Any, linear: Array, u: Any, e: Any) -> None:
    """Add to the (B, C) linear terms and the (B, F, k) embeddings, and fill e: (B, k)."""
    for visit, i in enumerate(order):
        j, f, x = row_at(rows, i)
        for a in range(len(x)):
            u[visit, f[a]] += x[a] * V[j[a]]  # DEEP.1
            for c in range(w.shape[1]):
                linear[visit, c] += x[a] * w[j[a], c]  # LIN.1
        q, products = zero(V), zero(V)
        for a in range(len(x)):
            if a == 0 or f[a] != f[a - 1]:  # a row is sorted by field
                products += u[visit, f[a]] * q  # DEEP.2
                q += u[visit, f[a]]
        e[visit] = products


@compiled
def activate(z: Array, b: Array, mask: Array, first: int) -> None:
    """Turn a layer's (B, t) products into its activations. Its mask starts at `first`."""
    for i in range(len(z)):
        row, kept = z[i], mask[i % len(mask), first:]
        for unit in range(len(row)):
            z_unit = row[unit] + b[unit]  # DEEP.3
            row[unit] = 0 if z_unit < 0 else z_unit * kept[unit]  # NaN passes through  DEEP.4


@compiled
def through_gates(d_r: Array, r: Array, mask: Array, first: int, d_b: Array) -> None:
    """Turn a layer's d_r into d_z, and sum that over the rows into d_b."""
    for unit in range(len(d_b)):
        d_b[unit] = 0
    for i in range(len(r)):
        row, out, kept = d_r[i], r[i], mask[i % len(mask), first:]
        for unit in range(len(row)):
            row[unit] *= kept[unit] * (out[unit] > 0)  # DEEP.8
            d_b[unit] += row[unit]  # DEEP.9


@compiled
def update_features(
    samples: Samples,
    blocks: tuple[Block, Block],
    optimizer: Optimizer,
    sums: Sums,
    d_score: Array,
    u: Any,
    d_r: Any,
    d_e: Any,
) -> None:
    """Sum each feature's gradient over its entries, and update only those features."""
    (w, V), (slot, feature, d_w, d_V), n_slots = blocks, sums, 0
    for visit, i in enumerate(samples.order):
        j, f, x = row_at(samples.rows, i)
        q = zero(u)
        for a in range(len(x)):
            if a == 0 or f[a] != f[a - 1]:
                q += u[visit, f[a]]
        for a, j_a in enumerate(j):
            if slot[j_a] == 0:
                slot[j_a] = n_slots = n_slots + 1
                feature[n_slots], d_V[n_slots] = j_a, 0
                for c in range(d_w.shape[1]):
                    d_w[n_slots, c] = 0
            d_u = d_r[visit, f[a]] + d_e[visit] * (q - u[visit, f[a]])  # DEEP.11
            d_V[slot[j_a]] += x[a] * d_u + V.l2[j_a] * V.theta[j_a]  # DEEP.12 OPT.1
            for c in range(d_w.shape[1]):  # LIN.3 OPT.1
                d_w[slot[j_a], c] += x[a] * d_score[visit, c] + w.l2[j_a] * w.theta[j_a, c]
    optimizer = advance(optimizer)
    for at in range(1, n_slots + 1):
        j_a, slot[feature[at]] = feature[at], 0
        descend(optimizer, V, j_a, V.unit[j_a], d_V[at])
        for c in range(d_w.shape[1]):
            descend(optimizer, w, (j_a, c), w.unit[j_a], d_w[at, c])


@compiled
def update_shared(block: Block, gradient: Any, shape: Any, optimizer: Optimizer) -> None:
    """Update a whole block, one cache line at a time."""
    optimizer = advance(optimizer)
    for i in range(shape[0]):
        for line in range(shape[1]):
            descend(optimizer, block, (i, line), block.unit[0], gradient[i, line])


class Predictor:
    """Scores rows with the current values of the parameters. It is thread-safe."""

    def __init__(self, model: str, params: Arrays, paired: Array) -> None:
        self.params, self._run = params, EntryPoints()
        self.w, self.p, self.h = (_by_class(params[name]) for name in "wph")
        self.layers, first = [], 0  # each one's W and b, and where its part of a mask begins
        for W in (name for name in params if name.startswith("W")):
            self.layers.append((W, f"b{W[1:]}", first))
            first += params[W].shape[1]
        self.no_dropout = np.ones((1, first), np.float32)

    def __call__(self, rows: Rows, start: int, scores: Array, longest: int) -> None:
        """Fill `scores` with the scores of the rows that begin at index `start`.

        BLAS rounds a row differently in each place of a batch, which float64 makes negligible.
        """
        with FlushToZero(), np.errstate(all="ignore"):  # the caller looks at the result
            for first in range(0, len(scores), PREDICTED_ROWS):
                part = _by_class(scores[first : first + PREDICTED_ROWS])
                order = start + first + np.arange(len(part))
                part[...] = self.forward(_csr(rows), order, self.no_dropout, np.float64)[0]

    def forward(self, rows: Csr, order: Array, mask: Array, dtype: Any) -> tuple[Any, ...]:
        """Return the (B, C) scores, u, e, and each layer's activations."""
        params, B, V = self.params, len(order), self.params["V"]
        u = np.zeros((B, len(params["W1"]) // V.shape[1], V.shape[1]), V.dtype)
        scores, e = np.zeros((B, self.w.shape[1])), np.empty((B, V.shape[1]), V.dtype)
        self._run(embed, rows, order, self.w, Vectors(V), scores, Vectors(u), Vectors(e))
        r = [u.reshape(B, -1).astype(dtype, copy=False)]
        for W, b, first in self.layers:
            r.append(r[-1] @ params[W])  # DEEP.3
            self._run(activate, r[-1], params[b], mask, first)
        scores += params["w0"] + (e.astype(dtype) @ self.p + r[-1] @ self.h)  # DEEP.5
        return scores, u, e, r


class Trainer:
    """Takes a step for each mini-batch, and updates `params` and `rule.state` in place."""

    def __init__(self, params: Arrays, rule: Any, loss: str, n_slots: int) -> None:
        """`n_slots` is the most features that one mini-batch can have."""
        self._model, self._run, V = Predictor("", params, params["V"]), EntryPoints(), params["V"]
        self._loss, self._rate = losses.CODES[loss], V.dtype.type(rule.learning_rate)

        def block(name: str, view: Any) -> Block:
            arrays = map(view, (params[name], *rule.state[name]))
            return block_of(arrays, rule.unit[name], rule.l2[name])

        self._blocks = block("w", _by_class), block("V", Vectors)
        d_w, d_V = (np.empty((n_slots + 1, a.shape[1]), V.dtype) for a in (self._model.w, V))
        slot, feature = np.zeros(len(V), np.uint32), np.empty(n_slots + 1, np.uint32)
        self._sums = Sums(slot, feature, d_w, Vectors(d_V))
        self._gradients, self._shared = {}, []
        for name in params.keys() - {"w", "V"}:  # a gradient is laid out as its block is
            theta = np.atleast_1d(params[name])
            self._gradients[name] = gradient = aligned_zeros(theta.shape, theta.dtype)
            own = block(name, lambda array: Vectors(as_lines(np.atleast_1d(array))))
            lines = as_lines(gradient)
            self._shared.append((EntryPoints(), own, Vectors(lines), lines.shape[:2]))

    def run(self, examples: Examples, order: Array, mask: Array | None, steps_done: int) -> float:
        """Take one step for all the rows in `order`, and return their summed loss."""
        model, gradients = self._model, self._gradients
        samples = Samples(_csr(examples.rows), examples.y, examples.weight, self._loss, order, 0)
        mask = model.no_dropout if mask is None else mask
        optimizer = Optimizer(self._rate, steps_done)
        with FlushToZero(), np.errstate(all="ignore"):  # the caller looks for divergence
            scores, u, e, r = model.forward(samples.rows, order, mask, model.w.dtype)
            d_score = np.empty(scores.shape, u.dtype)
            summed_loss = self._run(losses.of_batch, samples, scores, d_score)
            gradients["w0"][...] = d_score.sum(axis=0)  # LIN.2
            _by_class(gradients["p"])[...] = e.T @ d_score  # DEEP.6
            _by_class(gradients["h"])[...] = r[-1].T @ d_score  # DEEP.6
            d_e, d_r = np.dot(d_score, model.p.T), np.dot(d_score, model.h.T)  # DEEP.7
            for W, b, first in reversed(model.layers):
                d_z = d_r  # it is overwritten, so that it stays in the cache
                self._run(through_gates, d_z, r.pop(), mask, first, gradients[b])
                np.matmul(r[-1].T, d_z, out=gradients[W])  # DEEP.9
                d_r = d_z @ model.params[W].T  # DEEP.10
            vectors = map(Vectors, (u, d_r.reshape(u.shape), d_e))
            sums = self._sums
            self._run(update_features, samples, self._blocks, optimizer, sums, d_score, *vectors)
            for run, *arguments in self._shared:
                run(update_shared, *arguments, optimizer)
        return summed_loss


def _by_class(array: Array) -> Array:
    return array if array.ndim == 2 else array[:, None]


def _csr(rows: Rows) -> Csr:
    fields: Any = rows.fields
    return rows.indptr, rows.indices.view(np.uint32), fields.view(np.uint32), rows.values
