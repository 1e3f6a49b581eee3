"""The mini-batches of an epoch: their queries, their sampled negatives, and their dropout."""

from collections.abc import Iterator
from itertools import islice, pairwise

import numpy as np

from handfm.data.interactions import Interactions, Step
from handfm.data.log import Log, user_weights
from handfm.data.rows import Array, spans
from handfm.solvers.hyperparameters import RankingHyperparameters

BATCH = 1024  # about how many rows share their negatives
MIN_STEPS = 64  # in an epoch. A small log has smaller batches
LONGEST = 2048  # a longer history trains in pieces, which bounds a step's memory
QUERIES_PER_USER, MOST_TARGETS = 16, 8  # in a longer history, several targets share each query
SAMPLING_POWER = 0.75  # negatives are sampled in proportion to their popularity to this power
# Dropping whole parts of a row teaches the model to cope with a cold start.
ID_DROPOUT = 0.2  # the probability of dropping the id of an item that has features
HISTORY_DROPOUT = 0.1  # the probability of dropping the history of a user who has features
OLD_ROWS = 0.1  # in an update, the weight of the loss on a user's earlier rows


class Batches:
    """Makes the mini-batches for one log. Both backends take the same ones."""

    def __init__(self, data: Interactions, hyperparameters: RankingHyperparameters) -> None:
        log, blocks = data.log, data.blocks
        self._blocks, self._hyperparameters = blocks, hyperparameters
        # Periods have about equally many rows. These are the first times of all but the first.
        n_periods = max(blocks.item_features - blocks.period, 1)
        self._starts = np.sort(log.time)[np.arange(1, n_periods) * len(log.time) // n_periods]
        self._item_has_features = np.diff(data.items.indptr) > 1
        self._user_has_features = np.diff(data.users.indptr) > 0

        loss_weight = log.weight * user_weights(log)[log.user]
        loss_weight /= loss_weight.mean()
        if data.is_new is not None:  # an update visits only the users who have new rows
            is_visited = (log.where(data.is_new).lengths > 0)[log.user]
            loss_weight = (loss_weight * np.where(data.is_new, 1, OLD_ROWS))[is_visited]
            log = log.where(is_visited)
        self._log, self._loss_weight, self.n_rows = log, loss_weight.astype("f"), len(log.item)

        user = log.user
        firsts = np.flatnonzero((np.arange(len(user)) - log.indptr[user]) % LONGEST == 0)
        self._pieces, self._owner = np.append(firsts, len(user)), user[firsts]
        self._batch = min(BATCH, len(user) // MIN_STEPS + 1)
        self._most_rows = self._batch + int(np.diff(self._pieces).max())
        self.room = self._most_rows, hyperparameters.n_negatives

        counts = np.bincount(data.log.item, minlength=blocks.history)
        probability = counts**SAMPLING_POWER / np.sum(counts**SAMPLING_POWER)
        self._cumulative = np.cumsum(probability)[: data.log.item.max()]
        with np.errstate(divide="ignore"):  # an item with no rows is never drawn
            self._log_expected = np.log(probability * hyperparameters.n_negatives).astype("f")

    def epoch(self, rng: np.random.Generator, keep: Array, decay: Array) -> Iterator[Step]:
        """Yield each row once. A query has history, recent items and period by chance `keep`."""
        steps = self._steps(rng, keep, decay)
        while some := list(islice(steps, 32)):  # they are made faster while the cache is warm
            yield from some

    def _steps(self, rng: np.random.Generator, keep: Array, decay: Array) -> Iterator[Step]:
        M, dropout = self._hyperparameters.n_negatives, self._hyperparameters.dropout
        # Each step takes a slice of these masks, which is far quicker than drawing its own.
        uniform = rng.random((self._most_rows + 4096, self._hyperparameters.n_factors), np.float32)
        masks = (uniform >= dropout) / np.float32(1 - dropout)
        # A basket has no order, so its rows share their queries in a new way in each epoch.
        shuffled = np.argsort(self._log.baskets()[0] + rng.random(self.n_rows))
        order, lengths = rng.permutation(len(self._owner)), np.diff(self._pieces)
        batch_of = (np.cumsum(lengths[order]) - 1) // self._batch
        for start, end in pairwise(np.flatnonzero(np.diff(batch_of, prepend=-1, append=-1))):
            pieces = order[start:end]
            rows = shuffled[spans(self._pieces[pieces], lengths[pieces])]
            log = self._log.take(rows, np.append(0, np.cumsum(lengths[pieces])))
            users, B, first_target = self._owner[pieces], len(rows), _first_targets(log, rng)
            Q, first_query = len(first_target) - 1, np.searchsorted(first_target, log.indptr)

            shown = (uniform := rng.random((Q, 4), np.float32))[:, :3] < keep
            shown[:, 0] |= ~shown[:, 1]
            has_features = np.repeat(self._user_has_features[users], np.diff(first_query))
            shown[(uniform[:, 3] < HISTORY_DROPOUT) & has_features, :2] = False
            period = np.searchsorted(self._starts, log.time[first_target[:-1]], "right")
            # Stratified sampling, with one draw from each Mth of the distribution, has less noise.
            drawn = np.searchsorted(self._cumulative, (np.arange(M) + rng.random(M)) / M, "right")
            candidates = np.concatenate([log.item, drawn], dtype=np.int32)
            first_mask = rng.integers(len(masks) - Q)
            yield Step(
                log,
                users,
                *log.baskets(),
                first_of_pair=log.first_of_pair() if self._blocks.has_repeats else np.arange(B),
                loss_weight=self._loss_weight[rows],
                first_query=first_query,
                first_target=first_target,
                period=(self._blocks.period + period) * self._blocks.has_time,
                use=shown.astype(np.float32),
                decay=decay,
                mask=masks[first_mask : first_mask + Q],
                candidates=candidates,
                without_id=(rng.random(B + M) < ID_DROPOUT) & self._item_has_features[candidates],
                log_expected=self._log_expected[drawn],
            )


def _first_targets(log: Log, rng: np.random.Generator) -> Array:
    """(Q + 1,) Cut each user's rows into the targets of successive queries, at a random offset."""
    lengths = log.lengths
    n_targets = np.minimum(np.maximum(lengths // QUERIES_PER_USER, 1), MOST_TARGETS)  # (users,)
    position = np.arange(len(log.item)) + rng.integers(2**31)
    is_first = np.append(position % np.repeat(n_targets, lengths) == 0, True)
    is_first[log.indptr] = True
    return np.flatnonzero(is_first)
