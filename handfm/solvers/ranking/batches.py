"""The mini-batches of an epoch: their users, their sampled negatives, and their dropout."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from handfm.data.log import Interactions, Step
from handfm.data.rows import Array
from handfm.solvers.hyperparameters import RankingHyperparameters

BATCH = 512  # about how many rows share their negatives
MIN_STEPS = 64  # in an epoch. A small log has smaller batches
LONGEST = 2048  # a longer history trains in pieces, which bounds a step's memory
SAMPLING_POWER = 0.75  # negatives are sampled in proportion to their popularity to this power
USER_POWER = -0.5  # a row's loss is weighted by its user's number of rows to this power
# Dropping whole parts of a row teaches the model to cope with a cold start.
ID_DROPOUT = 0.2  # the probability of dropping the id of an item that has features
HISTORY_DROPOUT = 0.1  # the probability of dropping the history of a user who has features


class Batches:
    """Makes the mini-batches for one log. Both backends take the same ones."""

    def __init__(self, data: Interactions, hyperparameters: RankingHyperparameters) -> None:
        log, blocks, items, users = data.log, data.blocks, data.items, data.users
        self._blocks, self._hyperparameters = blocks, hyperparameters
        # Periods have about equally many rows. These are the first times of all but the first.
        n_periods = max(blocks.item_features - blocks.period, 1)
        self._starts = np.sort(log.time)[np.arange(1, n_periods) * len(log.time) // n_periods]
        self._item_has_features = np.diff(items.indptr) > 1
        self._user_has_features = np.diff(users.indptr) > 0

        user = log.user
        firsts = np.flatnonzero((np.arange(len(user)) - log.indptr[user]) % LONGEST == 0)
        self._pieces, self._owner = log._replace(indptr=np.append(firsts, len(user))), user[firsts]
        # The metrics average over users, so the most active users must not dominate the loss.
        weight = np.maximum(log.lengths, 1) ** USER_POWER
        self._weight = (weight * len(user) / (weight @ log.lengths)).astype(np.float32)

        self.counts = np.bincount(log.item, minlength=blocks.history)
        probability = self.counts**SAMPLING_POWER / np.sum(self.counts**SAMPLING_POWER)
        self._cumulative = np.cumsum(probability)[: log.item.max()]
        with np.errstate(
            divide="ignore"
        ):  # for the logQ correction. An item with no rows is never drawn
            self._log_expected = np.log(probability * hyperparameters.n_negatives).astype(
                np.float32
            )
        self._batch = min(BATCH, len(user) // MIN_STEPS + 1)
        self._most_rows = self._batch + int(self._pieces.lengths.max())
        self.room = self._most_rows, hyperparameters.n_negatives

    def epoch(self, rng: np.random.Generator, keep: Array) -> Iterator[Step]:
        """Yield each row once. It has history, recent items and period with probability `keep`."""
        M, dropout = self._hyperparameters.n_negatives, self._hyperparameters.dropout
        # Each step takes a slice of these masks, which is far quicker than drawing its own.
        kept = (
            rng.random((self._most_rows + 4096, self._hyperparameters.n_factors), np.float32)
            >= dropout
        )
        masks = kept / np.float32(1 - dropout)
        order = rng.permutation(len(self._owner))
        batch_of = (np.cumsum(self._pieces.lengths[order]) - 1) // self._batch
        for start, end in pairwise(np.flatnonzero(np.diff(batch_of, prepend=-1, append=-1))):
            log, users = self._pieces.of(order[start:end]), self._owner[order[start:end]]
            B, user = len(log.item), np.repeat(users, log.lengths)
            # Stratified sampling, with one draw from each Mth of the distribution, has less noise.
            drawn = np.searchsorted(self._cumulative, (np.arange(M) + rng.random(M)) / M, "right")
            candidates = np.concatenate([log.item, drawn], dtype=np.int32)
            shown = (uniform := rng.random((B, 3), np.float32)) < keep
            shown[(uniform[:, 0] < HISTORY_DROPOUT) & self._user_has_features[user], :2] = False
            first_mask = rng.integers(len(masks) - B)
            yield Step(
                log,
                users,
                is_timed=bool(keep[1:].any()),
                period=self._blocks.period + np.searchsorted(self._starts, log.time, "right"),
                use=shown.astype(np.float32),
                candidates=candidates,
                without_id=(rng.random(B + M) < ID_DROPOUT) & self._item_has_features[candidates],
                log_expected=self._log_expected[drawn],
                mask=masks[first_mask : first_mask + B],
                weight=self._weight[user],
            )
