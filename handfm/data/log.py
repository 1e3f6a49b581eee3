"""A log of interactions between users and items, and the score offsets of user-item pairs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from handfm.data.rows import Array, spans

LIGHTEST, HEAVIEST = 1e-30, 1e30  # the range of a positive weight, well inside that of float32
HALF_LIVES = 0.003, 0.01, 0.03, 0.1  # of popularity, as shares of the log
LATEST = 0.05  # the share of the log that chooses among them


class Log(NamedTuple):
    """User u's rows are `indptr[u]:indptr[u + 1]`, oldest first."""

    indptr: Array  # (users + 1,)
    item: Array  # (rows,)
    time: Array  # (rows,) only their order counts. A user's rows with one time are a basket
    weight: Array  # (rows,) 0 means that the user has seen the item and does not want it

    @property
    def lengths(self) -> Array:
        """(users,) the number of interactions of each user."""
        return np.diff(self.indptr)

    @property
    def user(self) -> Array:
        """(rows,) the user of each row."""
        return np.repeat(np.arange(len(self.indptr) - 1, dtype=np.int32), self.lengths)

    def of(self, users: Array) -> Log:
        """The log of these users alone, in this order. A number past the last user has no rows."""
        starts = self.indptr.take(users, mode="clip")
        lengths = self.indptr.take(users + 1, mode="clip") - starts
        return self.take(spans(starts, lengths), np.append(0, np.cumsum(lengths)))

    def where(self, keep: Array) -> Log:
        """The same users, with only these rows."""
        return self.take(keep, np.append(0, np.cumsum(keep))[self.indptr])

    def take(self, rows: Array, indptr: Array) -> Log:
        return Log(indptr, self.item[rows], self.time[rows], self.weight[rows])

    def has(self, items: Array) -> Array:
        """Whether each user interacted with each of their `items`, (users, n). -1 is no item."""
        return self.has_pairs(np.arange(len(items))[:, None], items)

    def has_pairs(self, user: Array, item: Array) -> Array:
        """Whether user[i] interacted with item[i], for each i."""
        known, asked = np.sort(pair_key(self.user, self.item)), pair_key(user, item)
        return np.append(known, -2)[np.searchsorted(known, asked)] == asked

    def baskets(self) -> tuple[Array, Array]:
        """Return each row's basket, and the first row of each basket and of one more."""
        is_edge = np.ones(len(self.time) + 1, bool)
        is_edge[1:-1] = self.time[1:] != self.time[:-1]
        is_edge[self.indptr] = True
        return np.cumsum(is_edge[:-1]) - 1, np.flatnonzero(is_edge)

    def first_of_pair(self) -> Array:
        """(rows,) the first row that has each row's user and item."""
        key = pair_key(self.user, self.item)
        _, first, pair = np.unique(key, return_index=True, return_inverse=True)
        return first[pair]

    def is_repeat(self) -> Array:
        """(rows,) whether an earlier row has the same user and item."""
        return self.first_of_pair() != np.arange(len(self.item))

    def damped(self, typical: float) -> Log:
        return self._replace(weight=damp(self.weight / np.float64(typical)))

    def popularity(self, n_items: int) -> Array:
        """(items,) the weight of each item's users, where older interactions count for less.

        The half-life is the one with which the rest of the log best predicts its latest rows.
        """
        # A user who takes an item again and again counts once, at the latest time.
        latest = self.take(np.arange(len(self.item))[::-1], self.indptr[-1] - self.indptr[::-1])
        latest = latest.where(~latest.is_repeat())
        _, time, counts = np.unique(latest.time, return_inverse=True, return_counts=True)
        age = 1 - np.cumsum(counts)[time] / len(time)  # the share of the rows that came later
        weight = latest.weight * user_weights(latest)[latest.user]

        def counted(rows: Array, half_life: float) -> Array:
            since = age[rows] - age[rows].min(initial=1)
            return np.bincount(
                latest.item[rows], weight[rows] / (1 + since / half_life) ** 2, n_items
            )

        def log_likelihood(half_life: float) -> float:
            expected = counted(age >= LATEST, half_life)
            expected = expected + expected.mean() / 10 + LIGHTEST  # for the items that are new
            return (
                weight[age < LATEST] @ np.log(expected / expected.sum())[latest.item[age < LATEST]]
            )

        return counted(age >= 0, max(HALF_LIVES[::-1], key=log_likelihood))


def damp(r: Array) -> Array:
    """Let weights grow logarithmically above a typical one, where their ratio r to it is 1."""
    y = np.where(r > 1, 1 + np.log(np.maximum(r, 1)), r)  # RANK.12
    return (np.maximum(y, 1e-3) * (r > 0)).astype(np.float32)  # a positive weight stays positive


def user_weights(log: Log) -> Array:
    """(users,) The metrics average over users, so the most active ones must not dominate."""
    total = np.bincount(log.user, log.weight, len(log.lengths))
    return log.lengths / np.sqrt(log.lengths + 16) / np.maximum(total, LIGHTEST)


def pair_key(user: Array, other: Array) -> Array:
    """One number that sorts by user, and then by the other."""
    return (user.astype(np.int64) << 33) + other


def make_log(
    user: Array,
    item: Array,
    time: Array | None,
    weight: Array | None,
    n_users: int,
    repeats: bool = False,
    combine: np.ufunc = np.maximum,
) -> Log:
    """Make a `Log` from rows in any order. A weight of 0 cancels the pair's rows up to its time.

    The rows of one pair become one row at their first time, whose weight `combine` gives.
    With `repeats`, only those that also have the same time do.
    """
    is_timed = time is not None
    time = np.zeros(len(user), np.int32) if time is None else time
    weight = np.ones(len(user), np.float32) if weight is None else weight
    order = np.argsort(pair_key(user, 2 * time.astype(np.int64) + (weight == 0)), kind="stable")
    order = order[np.argsort(pair_key(user, item)[order], kind="stable")]
    if not weight.all():
        is_last = np.diff(pair_key(user, item)[order], append=-1) != 0
        stops = np.flatnonzero(is_last | (weight[order] == 0))
        next_stop = np.repeat(order[stops], np.diff(stops, prepend=-1))
        order = order[is_last | (weight[next_stop] > 0)]
    is_first = np.diff(pair_key(user, item)[order], prepend=-1) != 0
    if repeats:
        is_first[1:] |= (np.diff(time[order]) != 0) | (not is_timed)
    weight = combine.reduceat(weight[order], np.flatnonzero(is_first), dtype=np.float64)
    user, item, time = (column[order[is_first]].astype(np.int32) for column in (user, item, time))
    log = Log(user, item, time, np.minimum(weight, HEAVIEST).astype(np.float32))
    order = np.argsort(pair_key(user, time), kind="stable")
    return log.take(order, np.searchsorted(user, np.arange(n_users + 1)))


class Offsets(NamedTuple):
    """Query u adds `value[i]` to its score for `item[i]`, for each i in `start[u]:end[u]`.

    An offset of minus infinity excludes the item.
    """

    start: Array  # (queries,)
    end: Array
    item: Array
    value: Array

    @classmethod
    def excluding(cls, log: Log) -> Offsets:
        """Exclude each user's items in the log."""
        return cls(log.indptr[:-1], log.indptr[1:], log.item, np.full(len(log.item), -np.inf, "f"))

    def of(self, queries: Array | slice) -> Offsets:
        return Offsets(self.start[queries], self.end[queries], self.item, self.value)

    def listed(self) -> tuple[Array, Array, Array]:
        """Return the query, the item and the value of every offset."""
        lengths = self.end - self.start
        rows = spans(self.start, lengths)
        return np.repeat(np.arange(len(lengths)), lengths), self.item[rows], self.value[rows]

    def at(self, query: Array, item: Array) -> Array:
        """Return the offset of query[i] for item[i], or 0 if it has none."""
        own_query, own_item, value = self.listed()
        known, asked = pair_key(own_query, own_item), pair_key(query, item)
        order = np.argsort(known)
        found = np.append(order, -1)[np.searchsorted(known[order], asked)]
        return np.where(np.append(known, -2)[found] == asked, np.append(value, 0)[found], 0)
