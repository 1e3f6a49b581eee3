"""A ranking step in NumPy, and the choice between the NumPy and Numba backends."""

from typing import Any

import numpy as np

from handfm.data.log import Blocks, Step, query_rows
from handfm.data.rows import Array
from handfm.reference import ranking
from handfm.reference.batch import Arrays
from handfm.solvers.scoring import kernels


class Trainer:
    """As `kernels.ranking.Trainer`, with every row written out."""

    def __init__(self, params: Arrays, blocks: Blocks, items: Any, users: Any, room: Any) -> None:
        self.params, self.blocks, self.items, self.users = params, blocks, items, users

    def rows(self, step: Step) -> tuple[Any, Any, Array]:
        """The step's queries and candidates as matrices, and the importance weights."""
        log, B = step.log, len(step.log.item)
        queries = query_rows(log, self.blocks, step.period, step.use, leave_out=True)
        items = self.items[step.candidates]
        items.data[items.indptr[:-1][step.without_id]] = 0  # an item's first entry is its id
        items.eliminate_zeros()
        is_own = log.has(np.tile(step.candidates[B:], (len(step.users), 1)))[log.user]  # (B, M)
        importance_weight = np.hstack(
            [np.eye(B), np.exp(-step.log_expected) * ~is_own]
        )  # (B, B + M)
        return queries + self.users[step.users[log.user]], items, importance_weight

    def step(self, step: Step, G: Array, learning_rate: float, l2: float) -> float:
        """Take one AdaGrad step, and return the summed loss before it."""
        queries, items, importance_weight = self.rows(step)
        score, cache = ranking.forward(self.params, queries, items, step.mask)
        loss, d_score = ranking.softmax(score, np.arange(len(score)), importance_weight)
        d = ranking.backward(self.params, queries, items, cache, step.weight[:, None] * d_score)

        # The step's features are its candidates', and all that its queries could have held.
        own = [self.blocks.history + step.log.item, self.users[step.users].indices]
        timed = [self.blocks.recent + step.log.item, step.period] if step.is_timed else []
        j = np.unique(np.concatenate([items.indices, *own, *timed]))
        w, V = self.params["w"], self.params["V"]
        d_w, d_V = d["w"][j], d["V"][j] + l2 * V[j]  # OPT.1
        G[j] += np.column_stack([d_w**2, np.mean(d_V**2, axis=1)])  # OPT.3
        w[j] -= learning_rate * d_w / np.sqrt(G[j, 0])  # OPT.4
        V[j] -= learning_rate * d_V / np.sqrt(G[j, 1:])  # OPT.4
        return float(loss.sum())


def trainer(backend: str) -> Any:
    return Trainer if backend == "numpy" else kernels("ranking").Trainer


def top(backend: str) -> Any:
    return ranking.top if backend == "numpy" else kernels("top").top
