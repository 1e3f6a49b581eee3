"""A ranking step in NumPy, and the choice between the NumPy and Numba backends."""

from typing import Any

import numpy as np

from handfm.data.interactions import SHARED, Blocks, Step
from handfm.data.rows import Array
from handfm.reference import ranking
from handfm.reference.batch import Arrays
from handfm.solvers.scoring import kernels


class Trainer:
    """As `kernels.ranking.Trainer`, with every FM row written out."""

    def __init__(self, params: Arrays, blocks: Blocks, items: Any, users: Any, room: Any) -> None:
        self.params, self.blocks, self.items, self.users = params, blocks, items, users

    def item_rows(self, step: Step) -> Any:
        """Return the input of the item tower for each of the step's rows and negatives."""
        items = self.items[step.candidates]
        items.data[items.indptr[:-1][step.without_id]] = 0  # an item's first entry is its id
        items.eliminate_zeros()
        return items

    def rows(self, step: Step) -> tuple[Any, Any, Array, Array]:
        """Return a query for each row, the candidates, each row's target, and the importances."""
        from scipy.sparse import csr_array, vstack

        log, blocks, B, Q = step.log, self.blocks, len(step.log.item), len(step.use)
        start, stop = step.first_target[:-1], step.first_target[1:]
        items = self.item_rows(step)

        def matrix(x: Array, i: Array, j: Array, n_rows: int, n_columns: int = blocks.end) -> Any:
            return csr_array((x[x != 0], (i[x != 0], j[x != 0])), (n_rows, n_columns), np.float32)

        query, row, history, recent = ranking.past_items(
            log, step.decay, log.user[start], start, stop
        )
        history, recent = history * step.use[query, 0], recent * step.use[query, 1]
        queries = self.users[step.users[log.user[start]]]
        queries += matrix(history, query, blocks.history + log.item[row], Q)
        queries += matrix(recent, query, blocks.recent + log.item[row], Q)
        queries += matrix(SHARED[0] * history + SHARED[1] * recent, query, row, Q, B) @ items[:B]
        queries += matrix(step.use[:, 2], np.arange(Q), step.period, Q)

        # A query's own candidates are its targets' items and, with repeats, all earlier ones.
        pair, is_past = step.first_of_pair[row], (row < start[query]) & blocks.has_repeats
        is_own = (pair == row) & (row < stop[query]) & (is_past | (row >= start[query]))
        own_keys = (query * B + row)[is_own]
        own = np.searchsorted(own_keys, query * B + pair)[is_past]
        count, last = np.zeros(len(own_keys)), np.zeros(len(own_keys), int)
        np.add.at(count, own, log.weight[row[is_past]])
        np.maximum.at(last, own, step.basket[row[is_past]])
        j, x = ranking.repeat_entries(count, step.basket[start[query[is_own]]] - last)
        repeats = matrix(x, np.indices(x.shape)[0], blocks.repeats + j, len(x))
        candidates = csr_array(vstack([items[row[is_own]] + repeats, items[B:]]))

        query_of_row = np.repeat(np.arange(Q), stop - start)
        target = np.searchsorted(own_keys, query_of_row * B + step.first_of_pair)
        is_seen = log.has(np.tile(step.candidates[B:], (len(step.users), 1)))[log.user]  # (B, M)
        importance_weight = np.hstack(
            [query_of_row[:, None] == query[is_own], np.exp(-step.log_expected) * ~is_seen]
        )
        return queries[query_of_row], candidates, target, importance_weight

    def step(self, step: Step, G: Array, learning_rate: float, l2: float) -> float:
        """Take one AdaGrad step, and return the summed loss before it."""
        queries, items, target, importance_weight = self.rows(step)
        mask = np.repeat(step.mask, np.diff(step.first_target), axis=0)
        score, cache = ranking.forward(self.params, queries, items, mask)
        loss, d_score = ranking.softmax(score, target, importance_weight)
        d_score *= step.loss_weight[:, None]
        d = ranking.backward(self.params, queries, items, cache, d_score)

        # The step's features are its candidates', and all that its queries could have held.
        own = [self.blocks.history + step.log.item, self.users[step.users].indices]
        timed = [self.blocks.recent + step.log.item, step.period] if self.blocks.has_time else []
        j = np.unique(np.concatenate([items.indices, self.item_rows(step).indices, *own, *timed]))
        w, V = self.params["w"], self.params["V"]
        d_w, d_V = d["w"][j], d["V"][j] + l2 * V[j]  # OPT.1
        G[j] += np.column_stack([d_w**2, np.mean(d_V**2, axis=1)])  # OPT.3
        w[j] -= learning_rate * d_w / np.sqrt(G[j, 0])  # OPT.4
        V[j] -= learning_rate * d_V / np.sqrt(G[j, 1:])  # OPT.4
        return float(loss @ step.loss_weight)


def trainer(backend: str) -> Any:
    return Trainer if backend == "numpy" else kernels("ranking").Trainer


def top(backend: str) -> Any:
    return ranking.top if backend == "numpy" else kernels("top").top
