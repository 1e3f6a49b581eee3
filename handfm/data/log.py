"""A log of interactions between users and items, and the FM rows that represent it.

A row joins a query, which describes the user and the time, to an item.
Its features lie in blocks:

    item id | history | recent | period | item features | user features

The first three each have a feature for every item that the log has.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from handfm.data.rows import Array, spans

DECAY = 0.9  # what a recent item's value is multiplied by, for each item that came after it
FORGOTTEN = 256  # items ago. By then a value is far below rounding


class Log(NamedTuple):
    """User u's rows are `indptr[u]:indptr[u + 1]`, oldest first. No pair occurs twice."""

    indptr: Array  # (users + 1,)
    item: Array  # (rows,)
    time: Array  # (rows,) only their order counts. A user's rows with one time are a basket

    @property
    def lengths(self) -> Array:
        """(users,) the number of interactions of each user."""
        return np.diff(self.indptr)

    @property
    def user(self) -> Array:
        """(rows,) the user of each row."""
        return np.repeat(np.arange(len(self.indptr) - 1, dtype=np.int32), self.lengths)

    def of(self, users: Array) -> Log:
        """The log of these users alone, in this order."""
        starts = self.indptr[users]
        lengths = self.indptr[users + 1] - starts
        rows = spans(starts, lengths)
        return Log(np.append(0, np.cumsum(lengths)), self.item[rows], self.time[rows])

    def where(self, keep: Array) -> Log:
        """The same users, with only these rows."""
        return Log(np.append(0, np.cumsum(keep))[self.indptr], self.item[keep], self.time[keep])

    def has(self, items: Array) -> Array:
        """Whether each user interacted with each of their `items`, (users, n). -1 is no item."""
        return self.has_pairs(np.arange(len(items))[:, None], items)

    def has_pairs(self, user: Array, item: Array) -> Array:
        """Whether user[i] interacted with item[i], for each i."""
        known, asked = np.sort(_pair(self.user, self.item)), _pair(user, item)
        return np.append(known, -2)[np.searchsorted(known, asked)] == asked

    def baskets(self) -> tuple[Array, Array]:
        """For each row, where its basket starts and where it ends."""
        is_edge = np.ones(len(self.time) + 1, bool)
        is_edge[1:-1] = self.time[1:] != self.time[:-1]
        is_edge[self.indptr] = True
        edges = np.flatnonzero(is_edge)
        return np.repeat(edges[:-1], np.diff(edges)), np.repeat(edges[1:], np.diff(edges))


def _pair(user: Array, other: Array) -> Array:
    """One number that sorts by user, and then by the other."""
    return user.astype(np.int64) << 32 | other


def make_log(user: Array, item: Array, time: Array, n_users: int) -> Log:
    """A `Log` from rows in any order. A pair that occurs again counts once, at its first time."""
    order = np.argsort(_pair(user, item))
    user, item, time = user[order], item[order], time[order]
    is_first = np.ones(len(user), bool)
    is_first[1:] = (user[1:] != user[:-1]) | (item[1:] != item[:-1])
    user, item = user[is_first], item[is_first]
    time = np.minimum.reduceat(time, np.flatnonzero(is_first))
    order = np.argsort(_pair(user, time), kind="stable")
    indptr = np.searchsorted(user, np.arange(n_users + 1))
    return Log(indptr, item[order].astype(np.int32), time[order].astype(np.int32))


class Blocks(NamedTuple):
    """The first feature of each block after the item ids, and the number of features in all."""

    history: int
    recent: int
    period: int  # the same as `recent` and `item_features`, if the log has no times
    item_features: int
    user_features: int
    end: int

    @property
    def has_time(self) -> bool:
        return self.period > self.recent


class Step(NamedTuple):
    """All that one step of training reads: B interactions, and M sampled negatives."""

    log: Log
    users: Array  # (U,) the users whose interactions these are
    is_timed: bool  # whether any row of the epoch has recent items or a period
    period: Array  # (B,) each row's feature in the period block
    use: Array  # (B, 3) what each row's history, recent items and period are multiplied by
    candidates: Array  # (B + M,) each row's own item, and then the negatives that all share
    without_id: Array  # (B + M,) True where a candidate is known by its features alone
    log_expected: Array  # (M,) the log of how often each negative is expected in M draws
    mask: Array  # (B, k) dropout on the query
    weight: Array  # (B,) the weight of each row's loss


def query_rows(log: Log, blocks: Blocks, period: Array, use: Array, leave_out: bool = False) -> Any:
    """Return the input of the query tower, without the users' features, as a SciPy matrix.

    To recommend, each user has one query, made of all their items. To train (`leave_out`), each
    row of the log has one: its history is the user's other items, and only those of earlier
    baskets are recent. `period` and `use` are as in `Step`.
    """
    from scipy.sparse import csr_array

    basket_start, basket_end = log.baskets()
    user = log.user if leave_out else np.arange(len(log.lengths))  # (queries,)
    now = basket_start if leave_out else log.indptr[1:]  # (queries,) the first row not yet past
    query = np.repeat(np.arange(len(user)), log.lengths[user])  # (entries,)
    row = spans(log.indptr[user], log.lengths[user])  # (entries,)

    def unit_length(x: Array) -> Array:
        return x / np.sqrt(np.maximum(np.bincount(query, x * x), 1))[query]

    history = unit_length(np.where(leave_out & (row == query), 0.0, 1.0))  # RANK.3
    ago = now[query] - basket_end[row]
    faded = np.append(DECAY ** np.arange(FORGOTTEN), 0)  # [-1] is for what is yet to come
    recent = unit_length(faded[np.clip(ago, -1, FORGOTTEN)])  # RANK.4
    x = np.r_[history * use[query, 0], recent * use[query, 1], use[:, 2]].astype(use.dtype)
    j = np.r_[blocks.history + log.item[row], blocks.recent + log.item[row], period]
    query = np.r_[query, query, np.arange(len(user))]
    return csr_array((x[x != 0], (query[x != 0], j[x != 0])), (len(user), blocks.end))


FEWEST_USERS, ENOUGH_USERS, MOST_USERS = 20, 500, 5000  # in a validation set


@dataclass(frozen=True)
class Interactions:
    """A log, with the features of its users and items."""

    log: Log
    blocks: Blocks
    items: Any  # a SciPy matrix: each item's input to the item tower, which is its id and features
    users: Any  # a SciPy matrix: each user's features
    digest: str  # a hash of all the data, from before any split

    def split(
        self, fraction: float, hold_out: str, seed: int
    ) -> tuple[Interactions, Interactions] | None:
        """Return a training set and a validation set, or None if there are too few users."""
        is_valid = _validation_rows(self.log, fraction, np.random.default_rng([seed, 0]))
        if not is_valid.any():
            return None
        training_set, validation_set = (self.log.where(rows) for rows in (~is_valid, is_valid))
        return replace(self, log=training_set), replace(self, log=validation_set)


def _validation_rows(log: Log, fraction: float, rng: np.random.Generator) -> Array:
    """(rows,) Choose the end of the log, if enough users have rows on both sides of that cut.

    Failing that, choose each user's last baskets, or else random rows, or else none.
    """
    user, (basket_start, basket_end) = log.user, log.baskets()

    def on_both_sides(is_valid: Array) -> Array:
        n_valid = np.diff(np.append(0, np.cumsum(is_valid))[log.indptr])  # (users,)
        return np.flatnonzero((n_valid > 0) & (n_valid < log.lengths))

    cut = log.indptr[1:] - fraction * log.lengths  # (users,)
    last_baskets = (basket_end > cut[user]) & (basket_start > log.indptr[user])
    n_with_baskets = len(on_both_sides(last_baskets))
    the_end = log.time > np.quantile(log.time, 1 - fraction, method="lower")
    if len(on_both_sides(the_end)) >= np.clip(n_with_baskets // 4, FEWEST_USERS, ENOUGH_USERS):
        return the_end
    is_valid = last_baskets if n_with_baskets >= FEWEST_USERS else rng.random(len(user)) < fraction
    users = rng.permutation(on_both_sides(is_valid))
    n_valid = np.cumsum(log.where(is_valid).lengths[users])
    users = users[n_valid <= 2 * fraction * len(user)][:MOST_USERS]  # baskets may be large
    return is_valid & np.isin(user, users) & (len(users) >= FEWEST_USERS)
