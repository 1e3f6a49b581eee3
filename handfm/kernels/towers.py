"""The item tower and the query tower of a ranking step, forward and backward.

The reference writes each query out, which costs O(n²) for a user with n items. Here the history
is summed once for each user, and each query's own targets are subtracted from that sum.
"""

from typing import Any, NamedTuple

import numpy as np

from handfm.data.interactions import SHARED, Blocks, Step
from handfm.data.rows import Array
from handfm.kernels.jit import compiled, inlined
from handfm.kernels.primitives import prefetch, total, zero
from handfm.kernels.sparse_gradient import PREFETCH_DISTANCE, Gradient, slot_of


class Model(NamedTuple):
    """The parameters, and the features of every item and user as (indptr, j, x)."""

    w: Array
    V: Any
    blocks: Blocks
    items: tuple[Array, Array, Array]
    users: tuple[Array, Array, Array]


class Towers(NamedTuple):
    """The outputs of the towers and their gradients, in arrays that every step reuses."""

    q: Any  # (Q, k)
    d_q: Any
    v: Any  # (B + M, k)
    d_v: Any
    b: Array  # (B + M,)
    d_b: Array
    past: Any  # (B, k) each row's vector as a recent item, and later that vector's gradient
    scale: Array  # (Q, 2) what gives a query's history and its recent items their lengths


@inlined
def entries(matrix: Any, row: int, skip: int) -> tuple[Array, Array]:
    """Return a row's j and x without its first `skip` entries. An item's first entry is its id."""
    indptr, j, x = matrix
    return j[indptr[row] + skip : indptr[row + 1]], x[indptr[row] + skip : indptr[row + 1]]


@inlined
def history_value(step: Step, t: int) -> float:
    """An item that was taken several times is in the history once."""
    return np.float64(step.log.weight[t]) if step.first_of_pair[t] == t else 0.0  # RANK.3


@inlined
def recent_rows(step: Step, first: int, query: int) -> tuple[int, int]:
    """Return the first of a query's recent rows, and the start of its own basket."""
    now = step.basket_start[step.basket[step.first_target[query]]]
    oldest = step.basket_start[step.basket[max(now - len(step.decay), first)]]
    return (oldest if step.use[query, 1] else now), now


@inlined
def recent_value(step: Step, t: int, now: int) -> float:
    return step.log.weight[t] * step.decay[now - step.basket_start[step.basket[t] + 1]]  # RANK.4


@compiled
def forward(model: Model, step: Step, towers: Towers) -> None:
    """Compute v and b for each candidate (the item tower), and each q (the query tower)."""
    (w, V, blocks, items, users), (indptr, item, _, _) = model, step.log
    for c, candidate in enumerate(step.candidates):
        prefetch(V, step.candidates[min(c + PREFETCH_DISTANCE, len(step.candidates) - 1)])
        j, x = entries(items, candidate, step.without_id[c])
        v, interactions, linear = zero(V), zero(V), 0.0
        for a in range(len(x)):
            u = x[a] * V[j[a]]  # FM.2
            interactions += u * v  # FM.1
            v += u  # RANK.1
            linear += w[j[a]] * x[a]  # LIN.1
        towers.v[c], towers.b[c] = v, linear + total(interactions)

    for n, user in enumerate(step.users):
        j, x = entries(users, user, 0)
        features, history, squares = zero(V), zero(V), 0.0
        for a in range(len(x)):
            features += x[a] * V[j[a]]
        for t in range(indptr[n], indptr[n + 1]):
            ahead = item[min(t + PREFETCH_DISTANCE, len(item) - 1)]
            prefetch(V, blocks.history + ahead)
            value = history_value(step, t)
            history += value * (V[blocks.history + item[t]] + SHARED[0] * towers.v[t])
            squares += value * value
            if blocks.period > blocks.recent:
                prefetch(V, blocks.recent + ahead)
                towers.past[t] = V[blocks.recent + item[t]] + SHARED[1] * towers.v[t]

        for i in range(step.first_query[n], step.first_query[n + 1]):
            others, length = history, squares
            for t in range(step.first_target[i], step.first_target[i + 1]):
                value = history_value(step, t)
                others -= value * (V[blocks.history + item[t]] + SHARED[0] * towers.v[t])  # RANK.3
                length -= value * value
            towers.scale[i, 0] = step.use[i, 0] / np.sqrt(length) if length > 1e-7 else 0.0
            (oldest, now), recent, length = recent_rows(step, indptr[n], i), zero(V), 0.0
            for t in range(oldest, now):
                value = recent_value(step, t, now)
                recent += value * towers.past[t]  # RANK.4
                length += value * value
            towers.scale[i, 1] = step.use[i, 1] / np.sqrt(max(length, 1e-12))
            q = features + towers.scale[i, 0] * others + towers.scale[i, 1] * recent  # RANK.1
            towers.q[i] = q + step.use[i, 2] * V[step.period[i]]


@compiled
def backward(model: Model, step: Step, towers: Towers, gradient: Gradient) -> None:
    """Backpropagate d_q, d_v and d_b through the sums in `forward`, to each entry's parameters."""
    (_, V, blocks, items, users), (indptr, item, _, _) = model, step.log
    d_V, d_q, d_past = gradient.d_V, towers.d_q, towers.past
    for n, user in enumerate(step.users):
        queries = range(step.first_query[n], step.first_query[n + 1])
        d_features, d_history = zero(V), zero(V)
        for t in range(indptr[n], indptr[n + 1]):
            d_past[t] = zero(V)
        for i in queries:
            d_features += d_q[i]
            d_history += towers.scale[i, 0] * d_q[i]
            oldest, now = recent_rows(step, indptr[n], i)
            for t in range(oldest, now):
                d_past[t] += towers.scale[i, 1] * recent_value(step, t, now) * d_q[i]
            if blocks.period > blocks.recent:
                d_V[slot_of(gradient, step.period[i])] += step.use[i, 2] * d_q[i]  # RANK.10
        j, x = entries(users, user, 0)
        for a in range(len(x)):
            d_V[slot_of(gradient, j[a])] += x[a] * d_features  # RANK.10
        for i in queries:
            d_others = d_history - towers.scale[i, 0] * d_q[i]
            for t in range(step.first_target[i], step.first_target[i + 1]):
                d_item = history_value(step, t) * d_others
                d_V[slot_of(gradient, blocks.history + item[t])] += d_item  # RANK.10
                if blocks.period > blocks.recent:
                    d_V[slot_of(gradient, blocks.recent + item[t])] += d_past[t]  # RANK.10
                towers.d_v[t] += SHARED[0] * d_item + SHARED[1] * d_past[t]

    for c, candidate in enumerate(step.candidates):
        j, x = entries(items, candidate, step.without_id[c])
        for a in range(len(x)):
            slot, partners = slot_of(gradient, j[a]), towers.v[c] - x[a] * V[j[a]]  # FM.5
            gradient.d_w[slot] += towers.d_b[c] * x[a]  # LIN.3
            d_V[slot] += x[a] * (towers.d_v[c] + towers.d_b[c] * partners)  # RANK.10
