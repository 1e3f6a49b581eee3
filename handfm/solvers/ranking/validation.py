"""The validation of a ranking model: its NDCG, and the best multipliers for a query's inputs."""

from typing import Any

import numpy as np

from handfm import metrics
from handfm.data.interactions import ENOUGH_USERS, MOST_USERS, Interactions
from handfm.data.log import Log, make_log
from handfm.data.rows import Array
from handfm.solvers.ranking.weights import Queries, RankingWeights

DEPTH = 20  # the length of the lists. NDCG@20 is less noisy than NDCG@10
SCORES_PER_ROW = 200  # with a catalogue so large that ranking would cost more, fewer users count
MULTIPLIERS = (1, 0), (0.5, 0), (1, 1), (0.25, 1)  # of the history and of the recent items
MARGIN = 0.05  # each use of time must add this share of NDCG, as the model was trained with both


class Validation:
    """Ranks the catalogue for the users who are in both the training and the validation set."""

    def __init__(self, training_set: Interactions, all_later: Log, decay: Array) -> None:
        past, blocks = training_set.log, training_set.blocks
        later = all_later.where(all_later.weight >= 1)  # a hit has at least the typical weight
        if not (past.lengths * later.lengths).any():
            later = all_later.where(all_later.weight > 0)
        chosen = np.flatnonzero((past.lengths > 0) & (later.lengths > 0))
        affordable = SCORES_PER_ROW * (len(past.item) + len(later.item)) // blocks.history
        chosen = chosen[:: -(-len(chosen) // np.clip(affordable, ENOUGH_USERS, MOST_USERS))]
        later = later.of(chosen)
        self._later = make_log(later.user, later.item, None, None, len(chosen))
        self._queries = Queries(past.of(chosen), training_set.users[chosen], blocks, decay)

    def best_use(self, weights: RankingWeights, items: Any, top: Any) -> tuple[float, Any]:
        """Return the NDCG of the best multipliers for the inputs, and those multipliers."""
        queries, later, vectors = self._queries, self._later, weights.item_vectors(items)
        parts, places = queries.parts(weights.mean["V"], vectors), np.arange(len(vectors))
        ndcg: dict[tuple[float, ...], float] = {}

        def penalized(use: tuple[float, ...]) -> float:
            if use not in ndcg:
                q = queries.vectors(parts, use)
                offsets = queries.offsets(weights.mean, q, vectors, not weights.blocks.has_repeats)
                best, _ = top(q, vectors, places, [offsets], min(DEPTH, len(vectors)))
                ndcg[use] = metrics._of_hits(later.has(best), later.lengths, DEPTH)["ndcg"]
            return ndcg[use] * (1 - MARGIN) ** np.count_nonzero(use[1:])

        use, has_time = tuple(weights.params["use"].tolist()), weights.blocks.has_time
        if weights.epochs.bit_count() == 1:  # to save time, only after 1, 2, 4, 8, ... epochs
            use = max(((*m, use[2]) for m in MULTIPLIERS if has_time or not m[1]), key=penalized)
            use = max(((*use[:2], period) for period in range(1 + has_time)), key=penalized)
        penalized(use)
        return ndcg[use], use
