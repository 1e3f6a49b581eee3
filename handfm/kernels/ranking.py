"""One training step of the sampled softmax. BLAS does the dense products and Numba the sparse sums.

The reference builds each query explicitly, which costs O(n²) for a user with n items. Here the
history is summed once for each user, and the recent items are kept as a running sum.
"""

from typing import Any, NamedTuple

import numpy as np

from handfm.data.layout import aligned_zeros
from handfm.data.log import DECAY, FORGOTTEN, Blocks, Step
from handfm.data.rows import Array
from handfm.kernels.jit import EntryPoints, compiled, inlined
from handfm.kernels.primitives import Vectors, prefetch, sqrt, total, width, zero
from handfm.kernels.subnormals import FlushToZero

MAX_LOGIT = 30.0  # relative logits are limited to ± this, so that exp stays well inside float32
PREFETCH_DISTANCE = 8  # in vectors


class Model(NamedTuple):
    """The parameters, and the features of every item and user as (indptr, j, x)."""

    w: Array
    V: Any
    blocks: Blocks
    items: tuple[Array, Array, Array]
    users: tuple[Array, Array, Array]


class Work(NamedTuple):
    """Scratch arrays that are reused for every step, and sized for the largest."""

    q: Any  # (B, k)
    d_q: Any
    v: Any  # (B + M, k)
    d_v: Any
    b: Array  # (B + M,)
    d_b: Array
    x: Array  # (B, 2) the feature values of a row's history and of its last basket
    is_seen: Array  # (items,) marks the current user's items, and is all False between users
    offset: Array  # (M,)


class Gradient(NamedTuple):
    """A sparse gradient. Each feature gets a slot when the step first touches it."""

    slot: Array  # (features,) each feature's slot, or 0 if it has none
    feature: Array  # (slots,) each slot's feature. Element 0 holds the number of slots in use
    d_w: Array  # (slots,)
    d_V: Any  # (slots, k)


class Trainer:
    """Trains `params` in place. `max_sizes` is the most rows and negative samples in a step."""

    def __init__(
        self,
        params: dict[str, Array],
        blocks: Blocks,
        items: Any,
        users: Any,
        max_sizes: tuple[int, int],
    ) -> None:
        w, V = params["w"], params["V"]
        # SciPy chooses its own index type, and each different type would need another compilation.
        towers = ((m.indptr.astype(int), m.indices.astype(int), m.data) for m in (items, users))
        self.model = Model(w, Vectors(V), blocks, *towers)

        def vectors(n: int) -> Any:  # zeros take memory only once they are used
            return Vectors(aligned_zeros((n, V.shape[1]), V.dtype))

        self._scores, C = np.zeros(max_sizes, V.dtype), sum(max_sizes)
        b, d_b, offset = np.zeros((3, C), V.dtype)
        x, is_seen = np.zeros((C, 2), V.dtype), np.zeros(blocks.history, bool)
        q, d_q, v, d_v = map(vectors, [C] * 4)
        self.work = Work(q, d_q, v, d_v, b, d_b, x, is_seen, offset)
        slot, feature = np.zeros((2, len(w) + 1), np.int32)
        self.gradient = Gradient(slot, feature, np.zeros(len(slot), w.dtype), vectors(len(slot)))
        self._run = EntryPoints()

    def step(self, step: Step, G: Array, learning_rate: float, l2: float) -> float:
        """Take one AdaGrad step, and return the summed loss before it."""
        with FlushToZero():  # this also applies to NumPy and BLAS in this thread
            loss = self.backpropagate(step)
            self._run(descend, self.model.w, self.model.V, G, self.gradient, learning_rate, l2)
        return loss

    def backpropagate(self, step: Step) -> float:
        """Add the gradient of the step's summed loss to `self.gradient`, and return that loss."""
        work, B, C = self.work, len(step.log.item), len(step.candidates)
        q, d_q, v, d_v = work.q.array[:B], work.d_q.array[:B], work.v.array[:C], work.d_v.array[:C]
        self._run(forward, self.model, step, work)
        q *= step.mask
        e = np.matmul(q, v[B:].T, out=self._scores[:B])  # (B, M)  RANK.2
        self._run(relative_logits, step, work, e)
        np.exp(e, out=e)  # NumPy's exp is vectorised, and Numba's is not
        others = e @ np.ones(C - B, e.dtype)  # (B,) Z minus the target's term, which is 1  RANK.6
        scale = step.weight / (1 + others)  # (B,)
        e *= scale[:, None]  # e is now d_score for the negative samples  RANK.8
        work.d_b[:B], work.d_b[B:C] = -others * scale, np.ones(B, e.dtype) @ e  # RANK.8, RANK.9
        np.matmul(e.T, q, out=d_v[B:])  # RANK.9
        np.matmul(e, v[B:], out=d_q)  # RANK.9
        self._run(add_targets, step, work)
        d_q *= step.mask
        self._run(backward, self.model, step, work, self.gradient)
        return float(np.log1p(others).sum())  # RANK.7


@inlined
def entries(matrix: Any, row: int, skip: int) -> tuple[Array, Array]:
    """Return a row's j and x without its first `skip` entries. An item's first entry is its id."""
    indptr, j, x = matrix
    return j[indptr[row] + skip : indptr[row + 1]], x[indptr[row] + skip : indptr[row + 1]]


@inlined
def slot_of(gradient: Gradient, j: int) -> int:
    """Return the slot of feature j, and allocate an empty one if it has none."""
    if gradient.slot[j] == 0:
        gradient.feature[0] += 1
        gradient.slot[j] = gradient.feature[0]
        gradient.feature[gradient.slot[j]] = j
    return gradient.slot[j]


@compiled
def forward(model: Model, step: Step, work: Work) -> None:
    """Compute v and b for each candidate (the item tower), and q for each row (the query tower)."""
    w, V, blocks, items, users = model
    for c, candidate in enumerate(step.candidates):
        prefetch(V, step.candidates[min(c + PREFETCH_DISTANCE, len(step.candidates) - 1)])
        j, x = entries(items, candidate, step.without_id[c])
        v, interactions, linear = zero(V), zero(V), 0.0
        for a in range(len(x)):
            u = x[a] * V[j[a]]  # FM.2
            interactions += u * v  # FM.1
            v += u  # RANK.1
            linear += w[j[a]] * x[a]  # LIN.1
        work.v[c], work.b[c] = v, linear + total(interactions)

    indptr, item, time = step.log
    for n, user in enumerate(step.users):
        first, end = indptr[n], indptr[n + 1]
        j, x = entries(users, user, 0)
        features, history = zero(V), zero(V)
        for a in range(len(x)):
            features += x[a] * V[j[a]]
        for t in range(first, end):
            prefetch(V, blocks.recent * step.is_timed + item[t])
            history += V[blocks.history + item[t]]
        recent, basket, size, squares = zero(V), zero(V), 0, 0.0
        for t in range(first, end):
            work.x[t, 0] = step.use[t, 0] / np.sqrt(max(end - first - 1, 1))
            q = features + work.x[t, 0] * (history - V[blocks.history + item[t]])  # RANK.3
            if step.is_timed:
                if t > first and time[t] != time[t - 1]:  # that basket is now in the past
                    fade = DECAY**size if size < FORGOTTEN else 0.0
                    recent, squares = fade * recent + basket, fade * fade * squares + size  # RANK.4
                    basket, size = zero(V), 0
                basket, size = basket + V[blocks.recent + item[t]], size + 1
                work.x[t, 1] = step.use[t, 1] / np.sqrt(max(squares, 1))
                q += work.x[t, 1] * recent + step.use[t, 2] * V[step.period[t]]  # RANK.1
            work.q[t] = q


@compiled
def relative_logits(step: Step, work: Work, e: Array) -> None:
    """Turn each ⟨q, v⟩ in e into a logQ-corrected logit minus the target's, or -inf if seen."""
    (indptr, item, _), (B, M), offset = step.log, e.shape, work.offset
    limit, masked = e.dtype.type(MAX_LOGIT), e.dtype.type(-np.inf)
    for n in range(len(step.users)):
        rows = range(indptr[n], indptr[n + 1])
        for t in rows:
            work.is_seen[item[t]] = True
        for m in range(M):
            is_seen = work.is_seen[step.candidates[B + m]]
            offset[m] = masked if is_seen else work.b[B + m] - step.log_expected[m]  # RANK.6
        for t in rows:
            work.is_seen[item[t]] = False
            logits, target = e[t], work.b[t] + total(work.q[t] * work.v[t])  # RANK.2
            for m in range(M):
                logit = logits[m] + offset[m] - target
                logits[m] = min(logit, limit) if logit > -limit else masked


@compiled
def add_targets(step: Step, work: Work) -> None:
    """Add the gradients of each row's target item, which the matrix products leave out."""
    for t in range(len(step.log.item)):
        work.d_v[t] = work.d_b[t] * work.q[t]  # RANK.9
        work.d_q[t] += work.d_b[t] * work.v[t]  # RANK.9


@compiled
def backward(model: Model, step: Step, work: Work, gradient: Gradient) -> None:
    """Backpropagate d_v, d_b and d_q through the sums in `forward`, to each entry's parameters."""
    (_, V, blocks, items, users), d_V, d_q = model, gradient.d_V, work.d_q
    for c, candidate in enumerate(step.candidates):
        j, x = entries(items, candidate, step.without_id[c])
        for a in range(len(x)):
            slot, partners = slot_of(gradient, j[a]), work.v[c] - x[a] * V[j[a]]  # FM.5
            gradient.d_w[slot] += work.d_b[c] * x[a]  # LIN.3
            d_V[slot] += x[a] * (work.d_v[c] + work.d_b[c] * partners)  # RANK.10

    indptr, item, time = step.log
    for n, user in enumerate(step.users):
        first, end = indptr[n], indptr[n + 1]
        d_features, d_history = zero(V), zero(V)
        for t in range(first, end):
            d_features += d_q[t]
            d_history += work.x[t, 0] * d_q[t]
        j, x = entries(users, user, 0)
        for a in range(len(x)):
            d_V[slot_of(gradient, j[a])] += x[a] * d_features  # RANK.10
        d_recent, d_basket, size = zero(V), zero(V), 0
        for t in range(end - 1, first - 1, -1):
            d_V[slot_of(gradient, blocks.history + item[t])] += d_history - work.x[t, 0] * d_q[t]
            if step.is_timed:
                if t < end - 1 and time[t] != time[t + 1]:
                    d_recent = (DECAY**size if size < FORGOTTEN else 0.0) * d_recent + d_basket
                    d_basket, size = zero(V), 0
                d_basket, size = d_basket + work.x[t, 1] * d_q[t], size + 1
                d_V[slot_of(gradient, blocks.recent + item[t])] += d_recent
                d_V[slot_of(gradient, step.period[t])] += step.use[t, 2] * d_q[t]


@compiled
def descend(w: Array, V: Any, G: Array, gradient: Gradient, rate: float, l2: float) -> None:
    """Apply and clear `gradient`, by AdaGrad with one accumulator a vector. G: (features, 2)."""
    k = width(V)
    for slot in range(1, gradient.feature[0] + 1):
        j = gradient.feature[slot]
        d_w, d_V = gradient.d_w[slot], gradient.d_V[slot] + l2 * V[j]  # OPT.1
        G[j, 0] += d_w * d_w  # OPT.3
        G[j, 1] += total(d_V * d_V) / k  # OPT.3
        w[j] -= rate / sqrt(G[j, 0]) * d_w  # OPT.4
        V[j] -= rate / sqrt(G[j, 1]) * d_V  # OPT.4
        gradient.slot[j], gradient.d_w[slot], gradient.d_V[slot] = 0, 0, zero(V)
    gradient.feature[0] = 0
