"""The parameters of a ranking FM, and the query and item vectors that they give."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from handfm.data.log import Blocks, Log, query_rows
from handfm.data.rows import Array
from handfm.reference import ranking
from handfm.reference.batch import Arrays
from handfm.solvers.base import BaseWeights

BLOCK = 2**14  # how many items, or rows of a log, are processed at a time


@dataclass(kw_only=True, eq=False)
class RankingWeights(BaseWeights):
    """Scores come from `mean`, an average over the epochs, which is less noisy than the last one.

    `params` holds only "use": the multipliers of the history, the recent items and the period.
    Early stopping need not copy V, because a refit always follows it.
    """

    blocks: Blocks
    mean: Arrays  # w and V
    moving: Arrays = field(default_factory=dict)  # during a fit: w, V, and AdaGrad's G
    cache: Arrays = field(default_factory=dict)  # all users' and all items' vectors

    @classmethod
    def zeros(cls, blocks: Blocks, k: int, seed: int) -> RankingWeights:
        mean = {"w": np.zeros(blocks.end, np.float32), "V": np.zeros((blocks.end, k), np.float32)}
        use = np.array([1, blocks.has_time, blocks.has_time], np.float32)
        return cls(params={"use": use}, blocks=blocks, mean=mean, seed=seed)

    def average(self, share: float) -> None:
        """Move `mean` this share of the way towards the current parameters."""
        for name, mean in self.mean.items():
            for first in range(0, len(mean), BLOCK):
                part = slice(first, first + BLOCK)
                mean[part] = (1 - share) * mean[part] + share * self.moving[name][part]

    def item_vectors(self, items: Any, counts: Array) -> Array:
        """(items, k + 2): v, then the bias b, then log(1 + the item's number of users)."""
        vectors = np.zeros((items.shape[0], self.mean["V"].shape[1] + 2), np.float32)
        for first in range(0, len(vectors), BLOCK):
            part = items[first : first + BLOCK]
            j = np.unique(part.indices)
            v, b = ranking.embed({name: theta[j] for name, theta in self.mean.items()}, part[:, j])
            vectors[first : first + BLOCK, :-1] = np.column_stack([v, b])
        vectors[: len(counts), -1] = np.log1p(counts)
        return vectors

    def query_rows(self, log: Log, users: Any) -> Any:
        """Return each user's input to the query tower. `users` holds their features."""
        n = len(log.lengths)
        latest, use = np.full(n, self.blocks.item_features - 1), np.tile(self.params["use"], (n, 1))
        return query_rows(log, self.blocks, latest, use) + users

    def query_vectors(self, log: Log, users: Any) -> Array:
        """(users, k + 2): q, 1 and 0. A cold-start user has only a 1, for the popularity."""
        vectors = np.zeros((len(log.lengths), self.mean["V"].shape[1] + 2), np.float32)
        everyone = np.arange(len(vectors))
        for some in np.split(everyone, np.flatnonzero(np.diff(log.indptr[:-1] // BLOCK)) + 1):
            vectors[some, :-2] = self.query_rows(log.of(some), users[some]) @ self.mean["V"]
        is_cold = log.lengths + np.diff(users.indptr) == 0
        vectors[is_cold] = 0
        vectors[:, -2], vectors[:, -1] = ~is_cold, is_cold
        return vectors
