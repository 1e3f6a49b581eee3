"""One step of the sampled softmax. BLAS does the dense products, and Numba the sparse sums.

The reference writes out each query, which costs n² for a user with n items. Here a history is
summed once for each user, and the recent items are a running sum.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from handfm.data.layout import aligned_zeros
from handfm.data.log import DECAY, FORGOTTEN, Blocks, Step
from handfm.data.rows import Array
from handfm.kernels.jit import compiled, entry_point, inlined
from handfm.kernels.primitives import Vectors, prefetch, sqrt, total, width, zero
from handfm.kernels.subnormals import Flushed

MAX_LEAD = 30.0  # a negative's lead is cut to ± this, so that exp stays well inside float32
AHEAD = 8  # how many vectors ahead to prefetch


class Model(NamedTuple):
    """The parameters, and the features of every item and user as (indptr, j, x)."""

    w: Array
    V: Any
    blocks: Blocks
    items: tuple[Array, Array, Array]
    users: tuple[Array, Array, Array]


class Work(NamedTuple):
    """Scratch arrays, used again for each step. They have room for the largest."""

    q: Any  # (B, k)
    d_q: Any
    v: Any  # (B + M, k)
    d_v: Any
    b: Array  # (B + M,)
    d_b: Array
    x: Array  # (B, 2) the values of a row's history, and of its last basket
    owned: Array  # (items,) all False between uses
    offset: Array  # (M,)


class Gradient(NamedTuple):
    """The gradient of the features that a step touches. They take slots in order of arrival."""

    slot: Array  # (features,) 0 for a feature that has none
    feature: Array  # (slots,) each slot's feature. Slot 0 is spare, and holds their number
    d_w: Array  # (slots,)
    d_V: Any  # (slots, k)


class Trainer:
    """Trains `params` in place, by steps with `room` for so many rows and negatives."""

    def __init__(
        self,
        params: dict[str, Array],
        blocks: Blocks,
        items: Any,
        users: Any,
        room: tuple[int, int],
    ) -> None:
        w, V = params["w"], params["V"]
        # SciPy picks the type of its indices, and each type would be compiled anew.
        sides = ((m.indptr.astype(int), m.indices.astype(int), m.data) for m in (items, users))
        self.model = Model(w, Vectors(V), blocks, *sides)

        def vectors(n: int) -> Any:  # zeros take memory only once they are used
            return Vectors(aligned_zeros((n, V.shape[1]), V.dtype))

        self._scores, C = np.zeros(room, V.dtype), sum(room)
        b, d_b, offset = np.zeros((3, C), V.dtype)
        x, owned = np.zeros((C, 2), V.dtype), np.zeros(blocks.history, bool)
        q, d_q, v, d_v = map(vectors, [C] * 4)
        self.work = Work(q, d_q, v, d_v, b, d_b, x, owned, offset)
        slot, feature = np.zeros((2, len(w) + 1), np.int32)
        self.gradient = Gradient(slot, feature, np.zeros(len(slot), w.dtype), vectors(len(slot)))
        self._compiled: dict[Any, Callable[..., None]] = {}

    def step(self, step: Step, G: Array, learning_rate: float, l2: float) -> float:
        """Take one AdaGrad step, and return the summed loss before it."""
        with Flushed():  # NumPy and BLAS obey it too, in this thread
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
        self._run(leads, step, work, e)
        np.exp(e, out=e)  # NumPy's exp works on many numbers at once, and Numba's does not
        others = e @ np.ones(C - B, e.dtype)  # (B,) Z less the target's term, which is 1  RANK.6
        share = step.weight / (1 + others)  # (B,)
        e *= share[:, None]  # now it is the negatives' d_score  RANK.8
        work.d_b[:B], work.d_b[B:C] = -others * share, np.ones(B, e.dtype) @ e  # RANK.8, RANK.9
        np.matmul(e.T, q, out=d_v[B:])  # RANK.9
        np.matmul(e, v[B:], out=d_q)  # RANK.9
        self._run(add_targets, step, work)
        d_q *= step.mask
        self._run(backward, self.model, step, work, self.gradient)
        return float(np.log1p(others).sum())  # RANK.7

    def _run(self, kernel: Any, *args: Any) -> None:
        if kernel not in self._compiled:
            self._compiled[kernel] = entry_point(kernel, args)
        self._compiled[kernel](*args)


@inlined
def entries(side: Any, row: int, skip: int) -> tuple[Array, Array]:
    """A row's j and x, less its first `skip` entries. An item's first entry is its id."""
    indptr, j, x = side
    return j[indptr[row] + skip : indptr[row + 1]], x[indptr[row] + skip : indptr[row + 1]]


@inlined
def slot_of(gradient: Gradient, j: int) -> int:
    """Feature j's slot, which is new and empty if it had none."""
    if gradient.slot[j] == 0:
        gradient.feature[0] += 1
        gradient.slot[j] = gradient.feature[0]
        gradient.feature[gradient.slot[j]] = j
    return gradient.slot[j]


@compiled
def forward(model: Model, step: Step, work: Work) -> None:
    """Each candidate's v and b, and each row's q."""
    w, V, blocks, items, users = model
    for c, candidate in enumerate(step.candidates):
        prefetch(V, step.candidates[min(c + AHEAD, len(step.candidates) - 1)])
        j, x = entries(items, candidate, step.without_id[c])
        v, pairs, linear = zero(V), zero(V), 0.0
        for a in range(len(x)):
            u = x[a] * V[j[a]]  # FM.2
            pairs += u * v  # FM.1
            v += u  # RANK.1
            linear += w[j[a]] * x[a]  # LIN.1
        work.v[c], work.b[c] = v, linear + total(pairs)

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
def leads(step: Step, work: Work, e: Array) -> None:
    """Turn each ⟨q, v⟩ in e into that negative's lead over the target, or -inf for a user's own."""
    (indptr, item, _), (B, M), offset = step.log, e.shape, work.offset
    most, never = e.dtype.type(MAX_LEAD), e.dtype.type(-np.inf)
    for n in range(len(step.users)):
        rows = range(indptr[n], indptr[n + 1])
        for t in rows:
            work.owned[item[t]] = True
        for m in range(M):
            is_own = work.owned[step.candidates[B + m]]
            offset[m] = never if is_own else work.b[B + m] - step.log_expected[m]  # RANK.6
        for t in rows:
            work.owned[item[t]] = False
            lead, target = e[t], work.b[t] + total(work.q[t] * work.v[t])  # RANK.2
            for m in range(M):
                ahead = lead[m] + offset[m] - target
                lead[m] = min(ahead, most) if ahead > -most else never


@compiled
def add_targets(step: Step, work: Work) -> None:
    """What the matrix products left out: each row and its own item, whose d_score is its d_b."""
    for t in range(len(step.log.item)):
        work.d_v[t] = work.d_b[t] * work.q[t]  # RANK.9
        work.d_q[t] += work.d_b[t] * work.v[t]  # RANK.9


@compiled
def backward(model: Model, step: Step, work: Work, gradient: Gradient) -> None:
    """The sums of `forward` in reverse: each entry gets its share of d_v, d_b or d_q."""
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
    """AdaGrad, with one sum for each vector. G: (features, 2). It leaves `gradient` empty."""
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
