"""One training step of the sampled softmax. BLAS does the dense products and Numba the rest."""

from typing import Any, NamedTuple

import numpy as np

from handfm.data.interactions import RECENCY, Blocks, Step
from handfm.data.layout import aligned_zeros
from handfm.data.rows import Array
from handfm.kernels.jit import EntryPoints, compiled, inlined, reordered
from handfm.kernels.losses import exp
from handfm.kernels.primitives import Vectors, total, zero
from handfm.kernels.sparse_gradient import Gradient, descend, slot_of
from handfm.kernels.subnormals import FlushToZero
from handfm.kernels.towers import Model, Towers, backward, forward

MAX_LOGIT = np.float32(60)  # above a query's own best, so that a sum of exp stays inside float32


class Candidates(NamedTuple):
    """Scratch arrays for one query. An item of its user is kept at its first row, of the B."""

    score: Array  # (B,)
    target_weight: Array  # (B,) the weight of the query's targets with this item
    n_times: Array  # (B,) the weight of the item's rows before the targets
    log_count: Array  # (B,) log(1 + 4 n_times)
    last_basket: Array  # (B,) of those rows
    offset: Array  # (M,) each negative's b minus its logQ correction, or -inf if the user has it
    is_seen: Array  # (items,) marks the current user's items, and is all False between users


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
        sides = ((m.indptr.astype(int), m.indices.astype(int), m.data) for m in (items, users))
        self.model = Model(w, Vectors(V), blocks, *sides)

        def vectors(n: int) -> Any:  # zeros take memory only once they are used
            return Vectors(aligned_zeros((n, V.shape[1]), V.dtype))

        self._scores, C = np.zeros(max_sizes, V.dtype), sum(max_sizes)
        q, d_q, v, d_v, past = map(vectors, [C] * 5)
        b, d_b, score, target_weight, n_times, log_count, offset = np.zeros((7, C), V.dtype)
        self.towers = Towers(q, d_q, v, d_v, b, d_b, past, np.zeros((C, 2), V.dtype))
        last_basket, is_seen = np.zeros(C, int), np.zeros(blocks.history, bool)
        self.own = Candidates(
            score, target_weight, n_times, log_count, last_basket, offset, is_seen
        )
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
        towers, Q, B, C = self.towers, len(step.use), len(step.log.item), len(step.candidates)
        q, d_q, v_negatives = towers.q.array[:Q], towers.d_q.array[:Q], towers.v.array[B:C]
        self._run(forward, self.model, step, towers)
        q *= step.mask
        e = np.matmul(q, v_negatives.T, out=self._scores[:Q])  # (Q, M)  RANK.2
        loss = self._run(softmax, self.model, step, towers, self.own, e, self.gradient)
        np.matmul(e.T, q, out=towers.d_v.array[B:C])  # e is now d_score  RANK.9
        d_q += e @ v_negatives  # RANK.9
        d_q *= step.mask
        self._run(backward, self.model, step, towers, self.gradient)
        return loss


@compiled
def softmax(
    model: Model, step: Step, towers: Towers, own: Candidates, e: Array, gradient: Gradient
) -> float:
    """Turn each ⟨q, v⟩ in e into d_score, backpropagate to the users' items, and return the loss.

    A query's targets are candidates as they are, without sampling. With repeats, so are all the
    items that its user has taken before.
    """
    (indptr, item, _, weight), B, M, loss = step.log, len(step.log.item), e.shape[1], 0.0
    has_repeats, pair = model.blocks.end > model.blocks.repeats, step.first_of_pair
    towers.d_b[: B + M] = 0
    for n in range(len(step.users)):
        rows = range(indptr[n], indptr[n + 1])
        for t in rows:
            own.is_seen[item[t]], own.n_times[t], towers.d_v[t] = True, 0, zero(model.V)
        for m in range(M):
            is_seen = own.is_seen[step.candidates[B + m]]
            own.offset[m] = -np.inf if is_seen else towers.b[B + m] - step.log_expected[m]  # RANK.6
        for t in rows:
            own.is_seen[item[t]] = False

        for i in range(step.first_query[n], step.first_query[n + 1]):
            targets = range(step.first_target[i], step.first_target[i + 1])
            candidates = range(indptr[n] if has_repeats else targets.start, targets.stop)
            largest, y, q = np.float32(-np.inf), 0.0, towers.q[i]
            for t in candidates:
                if pair[t] == t:
                    score = towers.b[t] + total(q * towers.v[t])  # RANK.2
                    if own.n_times[t] > 0:
                        j, x = repeat_entries(model, step, own, i, t)
                        score += repeat_score(model, j, x, q + towers.v[t])
                    own.score[t], own.target_weight[t], largest = score, 0, max(largest, score)
            for t in targets:
                own.target_weight[pair[t]] += step.loss_weight[t]
                y += step.loss_weight[t]
                loss -= step.loss_weight[t] * (own.score[pair[t]] - largest)  # RANK.7

            Z = exponentiate(e[i], own.offset, largest)  # RANK.6
            for t in candidates:
                if pair[t] == t:
                    own.score[t] = exp(own.score[t] - largest)
                    Z += own.score[t]  # RANK.6
            loss += y * np.log(Z)  # RANK.7

            scale, d_q = np.float32(y / Z), zero(model.V)
            d_score, d_b = e[i], towers.d_b[B:]
            for m in range(M):
                d_score[m] *= scale  # RANK.8
                d_b[m] += d_score[m]  # RANK.9
            for t in candidates:
                if pair[t] == t:
                    d, u = scale * own.score[t] - own.target_weight[t], zero(model.V)  # RANK.8
                    if own.n_times[t] > 0:
                        j, x = repeat_entries(model, step, own, i, t)
                        u = repeat_backward(model, j, x, q + towers.v[t], d, gradient)
                    d_q += d * (towers.v[t] + u)  # RANK.9
                    towers.d_v[t] += d * (q + u)  # RANK.9
                    towers.d_b[t] += d  # RANK.9
            towers.d_q[i] = d_q

            for t in targets:  # for the next query, these are in the past
                if has_repeats:
                    own.n_times[pair[t]] += weight[t]
                    own.log_count[pair[t]] = np.log1p(4 * own.n_times[pair[t]])
                    own.last_basket[pair[t]] = step.basket[t]
    return loss


@reordered
def exponentiate(scores: Array, offset: Array, largest: float) -> np.float32:
    """Replace each negative's score by its term of Z, and return their sum."""
    for m in range(len(scores)):
        scores[m] = exp(min(scores[m] + offset[m] - largest, MAX_LOGIT))
    Z = np.float32(0)
    for m in range(len(scores)):
        Z += scores[m]
    return Z


@inlined
def repeat_entries(model: Model, step: Step, own: Candidates, query: int, t: int) -> Any:
    """Return the features for how often and how lately the item was taken, and the first's x."""
    baskets_since = step.basket[step.first_target[query]] - own.last_basket[t]
    recency = RECENCY[min(baskets_since, len(RECENCY) - 1)]
    return (model.blocks.repeats, model.blocks.repeats + recency), own.log_count[t]  # RANK.11


@inlined
def repeat_score(model: Model, j: Any, x: float, others: Any) -> float:
    """The FM terms of the two repeat entries. `others` sums the vectors of the row's other ones."""
    often, lately = x * model.V[j[0]], model.V[j[1]]
    return x * model.w[j[0]] + model.w[j[1]] + total((often + lately) * others + often * lately)


@inlined
def repeat_backward(
    model: Model, j: Any, x: float, others: Any, d: float, gradient: Gradient
) -> Any:
    """Add the gradients of the two repeat entries, and return the sum of their vectors."""
    often, lately = x * model.V[j[0]], model.V[j[1]]
    slot_often, slot_lately = slot_of(gradient, j[0]), slot_of(gradient, j[1])
    gradient.d_w[slot_often] += d * x  # LIN.3
    gradient.d_w[slot_lately] += d
    gradient.d_V[slot_often] += d * x * (others + lately)  # FM.5
    gradient.d_V[slot_lately] += d * (others + often)
    return often + lately
