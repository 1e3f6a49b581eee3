"""NDCG on the validation set, which also chooses whether the recent items and the period help."""

from itertools import product
from typing import Any

import numpy as np

from handfm import metrics
from handfm.data.interactions import ENOUGH_USERS, MOST_USERS, Interactions
from handfm.data.log import Log, query_rows
from handfm.data.rows import Array

DEPTH = 20  # the length of the lists. NDCG@20 is less noisy than NDCG@10
SCORES_PER_ROW = 100  # with a catalogue so large that ranking would cost more, fewer users count
USES = list(product([1], (0, 0.5, 1), (0, 1)))  # multipliers of history, recent items and period
MARGIN = 0.05  # each use of time must add this share of NDCG, as the model was trained with both


class Validation:
    """Ranks the catalogue for the users who are in both the training and the validation set."""

    def __init__(self, training_set: Interactions, later: Log) -> None:
        past, blocks = training_set.log, training_set.blocks
        chosen = np.flatnonzero((past.lengths > 0) & (later.lengths > 0))
        affordable = SCORES_PER_ROW * (len(past.item) + len(later.item)) // blocks.history
        chosen = chosen[:: -(-len(chosen) // np.clip(affordable, ENOUGH_USERS, MOST_USERS))]
        self._past, self._later = past.of(chosen), later.of(chosen)
        latest = np.full(len(chosen), blocks.item_features - 1)
        self._parts = [  # the history, the recent items and the period, each by itself
            query_rows(self._past, blocks, latest, np.tile(alone, (len(chosen), 1)))
            for alone in np.eye(3, dtype=np.float32)[: 3 if blocks.has_time else 1]
        ]
        self._parts[0] += training_set.users[chosen]
        self._uses = USES if blocks.has_time else USES[:1]

    def best_use(self, V: Array, vectors: Array, top: Any) -> tuple[float, tuple[float, ...]]:
        """Return the best NDCG that any use of time gives, and the use to choose."""
        parts = [rows @ V for rows in self._parts]  # each is (users, k)
        queries = np.zeros((len(parts[0]), vectors.shape[1]), np.float32)
        queries[:, -2] = 1  # for the items' bias
        ndcg = []
        for use in self._uses:
            queries[:, :-2] = sum(times * q for times, q in zip(use, parts, strict=False))
            best, _ = top(queries, vectors, self._past, min(DEPTH, len(vectors)))
            ndcg.append(metrics._of_hits(self._later.has(best), self._later.lengths, DEPTH)["ndcg"])
        penalized = ndcg * (1 - MARGIN) ** np.count_nonzero(self._uses, axis=1)
        return max(ndcg), self._uses[np.argmax(penalized)]
