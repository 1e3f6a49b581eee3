"""`Interactions`: the implicit feedback that a recommender trains on, and its validation split."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from handfm.data.log import Blocks, Log
from handfm.data.rows import Array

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
        training_set, validation_set = (self.log.where(rows) for rows in (~is_valid, is_valid))
        if not is_valid.any():
            return None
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
