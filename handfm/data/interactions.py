"""What a ranking model trains on: a log with features, its validation split, and a mini-batch.

An FM row joins a query, which describes the user and the time, to an item.
Its features lie in blocks:

    item id | history | recent | period | item features | user features | repeats

The first three each have a feature for every item that the log has.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from handfm.data.log import Log
from handfm.data.rows import Array

FEWEST_USERS, ENOUGH_USERS, MOST_USERS = 20, 500, 5000  # in a validation set
# A past item's vector in the history, and among the recent items, includes this much of its v.
SHARED = 0.2, 1.0
# The repeats block has one feature for the count, and then one for each range of baskets since
# the last purchase: 0, 1, 2 to 3, 4 to 7, and so on. This maps that number to its feature.
RECENCY = np.array([1 + baskets.bit_length() for baskets in range(129)])
N_REPEAT_FEATURES = int(RECENCY[-1]) + 1


class Blocks(NamedTuple):
    """The first feature of each block after the item ids, and the number of features in all."""

    history: int
    recent: int
    period: int  # the same as `recent` and `item_features`, if the log has no times
    item_features: int
    user_features: int
    repeats: int  # the same as `end`, if the model does not learn repeats
    end: int

    @property
    def has_time(self) -> bool:
        return self.period > self.recent

    @property
    def has_repeats(self) -> bool:
        return self.end > self.repeats


class Step(NamedTuple):
    """All that one step of training reads: B interactions, Q queries and M sampled negatives.

    A few successive rows of a user are the targets of one query, which saves most of the work.
    """

    log: Log  # its weights are the feature values of the items in a query
    users: Array  # (U,) the users whose interactions these are
    basket: Array  # (B,) each row's basket
    basket_start: Array  # (baskets + 1,) each basket's first row
    first_of_pair: Array  # (B,) the first row with the same user and item
    loss_weight: Array  # (B,)
    first_query: Array  # (U + 1,) of each user
    first_target: Array  # (Q + 1,) of each query
    period: Array  # (Q,) each query's feature in the period block
    use: Array  # (Q, 3) what each query's history, recent items and period are multiplied by
    decay: Array  # a recent item's value, by the number of items that came after it
    mask: Array  # (Q, k) dropout on the query
    candidates: Array  # (B + M,) each row's own item, and then the negatives that all share
    without_id: Array  # (B + M,) True where a candidate is known by its features alone
    log_expected: Array  # (M,) the log of how often each negative is expected in M draws


@dataclass(frozen=True)
class Interactions:
    """A log with damped weights, and the features of its users and items."""

    log: Log
    blocks: Blocks
    items: Any  # a SciPy matrix: each item's input to the item tower, which is its id and features
    users: Any  # a SciPy matrix: each user's features
    is_new: Array | None = None  # (rows,) in an update, the rows that the model has not yet seen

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
    user, (basket, basket_start) = log.user, log.baskets()

    def on_both_sides(is_valid: Array) -> Array:
        n_before, n_after = (log.where(s & (log.weight > 0)).lengths for s in (~is_valid, is_valid))
        return np.flatnonzero((n_before > 0) & (n_after > 0))

    cut = log.indptr[1:] - fraction * log.lengths  # (users,)
    last_baskets = (basket_start[basket + 1] > cut[user]) & (basket > basket[log.indptr[user]])
    n_with_baskets = len(on_both_sides(last_baskets))
    the_end = log.time > np.quantile(log.time, 1 - fraction, method="lower")
    if len(on_both_sides(the_end)) >= np.clip(n_with_baskets // 4, FEWEST_USERS, ENOUGH_USERS):
        return the_end
    is_valid = last_baskets if n_with_baskets >= FEWEST_USERS else rng.random(len(user)) < fraction
    users = rng.permutation(on_both_sides(is_valid))
    n_valid = np.cumsum(log.where(is_valid).lengths[users])
    users = users[n_valid <= 2 * fraction * len(user)][:MOST_USERS]  # baskets may be large
    return is_valid & np.isin(user, users) & (len(users) >= FEWEST_USERS)
