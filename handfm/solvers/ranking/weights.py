"""The parameters of a ranking FM, and the item vectors, query vectors and offsets they give."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from handfm.data.interactions import SHARED, Blocks
from handfm.data.log import Log, Offsets
from handfm.data.rows import Array
from handfm.reference import ranking
from handfm.reference.batch import Arrays
from handfm.solvers.base import BaseWeights

BLOCK = 2**14  # how many items are processed at a time
ACCUMULATOR = 0.1  # AdaGrad's G starts here
DECAY = 1 / np.arange(1, 33, dtype=np.float32)  # RANK.4


@dataclass(kw_only=True, eq=False)
class RankingWeights(BaseWeights):
    """Scores come from `mean`, an average over the epochs, which is less noisy than the last one.

    `params` holds only "use": the multipliers of the history, the recent items and the period.
    Early stopping need not copy V, because a refit always follows it.
    """

    blocks: Blocks
    mean: Arrays  # w and V
    G: Array  # (features, 2) AdaGrad's sums for w and V, which an update continues from
    decay: Array  # a recent item's value, by the number of items that came after it
    moving: Arrays = field(default_factory=dict)  # during a fit: w and V
    cache: dict[str, Any] = field(default_factory=dict)  # what is computed once for all requests

    @classmethod
    def zeros(cls, blocks: Blocks, k: int, seed: int) -> RankingWeights:
        mean = {"w": np.zeros(blocks.end, np.float32), "V": np.zeros((blocks.end, k), np.float32)}
        use = np.array([0.5, 1, 1] if blocks.has_time else [1, 0, 0], np.float32)
        G = np.full((blocks.end, 2), ACCUMULATOR, np.float32)
        return cls(params={"use": use}, blocks=blocks, mean=mean, G=G, decay=DECAY, seed=seed)

    def grown(self, blocks: Blocks, items: Any) -> RankingWeights:
        """Return a copy in which more items have ids. They score and count just as they did."""
        new = RankingWeights.zeros(blocks, self.mean["V"].shape[1], self.seed)
        new.params["use"][:], new.decay, new.epochs = self.params["use"], self.decay, self.epochs
        for start, end, new_start in zip(
            (0, *self.blocks), self.blocks, (0, *blocks), strict=False
        ):
            for old, to in zip(
                (*self.mean.values(), self.G), (*new.mean.values(), new.G), strict=True
            ):
                to[new_start : new_start + end - start] = old[start:end]
        added, V = slice(self.blocks.history, blocks.history), new.mean["V"]
        V[blocks.history : blocks.recent][added] = (1 - SHARED[0]) * (items[added] @ V)
        return new

    def average(self, share: float) -> None:
        """Move `mean` this share of the way towards the current parameters."""
        for name, mean in self.mean.items():
            for first in range(0, len(mean), BLOCK):
                part = slice(first, first + BLOCK)
                mean[part] += share * (self.moving[name][part] - mean[part])
        self.cache.clear()

    def item_vectors(self, items: Any) -> Array:
        """(items, k + 2): v, then the bias b, then room for the popularity."""
        vectors = np.zeros((items.shape[0], self.mean["V"].shape[1] + 2), np.float32)
        for first in range(0, len(vectors), BLOCK):
            part = items[first : first + BLOCK]
            j = np.unique(part.indices)
            v, b = ranking.embed({name: theta[j] for name, theta in self.mean.items()}, part[:, j])
            vectors[first : first + BLOCK, :-1] = np.column_stack([v, b])
        return vectors


@dataclass
class Queries:
    """What the model knows of some users. It serves any parameters that have these blocks."""

    log: Log  # with damped weights
    features: Any  # a SciPy matrix, with the columns of the blocks
    blocks: Blocks
    decay: Array

    @cached_property
    def values(self) -> tuple[Array, Array]:
        """(rows,) the value of each row's item in the history, and among the recent items."""
        everyone, ends = np.arange(len(self.log.lengths)), self.log.indptr[1:]
        return ranking.past_items(self.log, self.decay, everyone, ends, ends)[2:]

    def parts(self, V: Array, item_vectors: Array) -> Array:
        """(4, users, k): the sums for the history, recent items, period and user features."""
        from scipy.sparse import csr_array

        (indptr, item, _, _), blocks = self.log, self.blocks
        parts = np.zeros((4, len(indptr) - 1, V.shape[1]), np.float32)
        has_id = item < blocks.history  # an added item has only its v, which counts in full
        for n in range(1 + blocks.has_time):
            x, first = self.values[n], blocks[n]
            own = csr_array((x * has_id, first + item * has_id, indptr), self.features.shape)
            shared = csr_array(
                (x * np.where(has_id, SHARED[n], 1).astype("f"), item, indptr),
                (len(indptr) - 1, len(item_vectors)),
            )
            parts[n] = own @ V + (shared @ item_vectors)[:, :-2]
        parts[2], parts[3] = V[blocks.item_features - 1] * blocks.has_time, self.features @ V
        return parts

    def vectors(self, parts: Array, use: Any) -> Array:
        """(users, k + 2): q, 1 and 0. A user of whom nothing is known has only a 1, at the end."""
        vectors = np.zeros((parts.shape[1], parts.shape[2] + 2), np.float32)
        vectors[:, :-2], vectors[:, -2] = np.tensordot(np.append(use, 1).astype("f"), parts, 1), 1
        vectors[self._is_unknown] = np.arange(vectors.shape[1]) == vectors.shape[1] - 1
        return vectors

    @cached_property
    def _is_unknown(self) -> Array:
        return self.log.where(self.log.weight > 0).lengths + np.diff(self.features.indptr) == 0

    @cached_property
    def repeats(self) -> tuple[Log, Array, Array]:
        """A row for each pair of a user and an item, and the pair's repeat entries j and x."""
        log, basket, pair = self.log, self.log.baskets()[0], self.log.first_of_pair()
        is_first, last = pair == np.arange(len(pair)), np.zeros(len(pair), int)
        np.maximum.at(last, pair, basket)
        since = basket[log.indptr[1:][log.user] - 1] + 1 - last  # until the user's next basket
        count = np.bincount(pair, log.weight, len(pair))
        entries = ranking.repeat_entries(count[is_first], since[is_first] * self.blocks.has_time)
        return log.where(is_first), *entries

    def offsets(
        self, params: Arrays, vectors: Array, item_vectors: Array, exclude_seen: bool
    ) -> Offsets:
        """What each user's own items add to their scores: the repeat terms, or minus infinity."""
        if exclude_seen or not self.blocks.has_repeats:
            return Offsets.excluding(
                self.log if exclude_seen else self.log.where(self.log.weight == 0)
            )
        pairs, j, x = self.repeats
        w, V = (params[name][self.blocks.repeats :] for name in ("w", "V"))
        # Each entry has a linear term, and interacts with the query, the item and the other entry.
        of_users, of_items = vectors[:, :-2] @ V.T + w, item_vectors[:, :-2] @ V.T
        terms = x * (of_users[pairs.user[:, None], j] + of_items[pairs.item[:, None], j])
        value = terms[:, 0] + terms[:, 1] + x[:, 0] * x[:, 1] * (V @ V[0])[j[:, 1]]
        return Offsets.excluding(pairs)._replace(value=np.where(pairs.weight > 0, value, -np.inf))
