"""`Catalogue`: a recommender's users, items and interactions, read from the caller's tables."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from handfm.data.log import Blocks, Interactions, Log, make_log
from handfm.data.messages import in_argument, setting, warn
from handfm.data.rows import Array
from handfm.encoding import entities, frames
from handfm.encoding.encoder import Encoder
from handfm.encoding.entities import Entities


@dataclass(frozen=True)
class Catalogue:
    """A recommender's schema. A query is made of a user's history, so the log is part of it."""

    users: Entities
    items: Entities
    log: Log
    n_logged: int  # how many of the items, from the first, are in the log
    n_periods: int  # how many periods the log's times are cut into, or 0 if it has no times

    @classmethod
    def read(
        cls,
        log: Any,
        user: str,
        item: str,
        time: str | None,
        tables: dict[str, Any],
        encoder: Encoder | None,
    ) -> Catalogue:
        """Read a log with these columns. `tables` may have the features of "users" and "items"."""
        columns = require_table(log, "The log", user, item)
        used = frames.match_all([name for name in (user, item, time) if name is not None], columns)
        if len(set(used)) < len(used):
            raise ValueError(f"The user, the item and the time need a column each, got {used}.")
        users, user_of_row = Entities.of_log(entities.column(columns, user), user)
        items, item_of_row = Entities.of_log(entities.column(columns, item), item)
        times = np.zeros_like(item_of_row) if time is None else entities.read_times(columns, time)
        if unused := [name for name in columns if name not in used]:
            warn(
                f"The log's {frames.listed(unused)} will not be used: every row counts as one "
                f"interaction. Name a column of times with {setting('time')}, and give features "
                f"in {setting('users')} and {setting('items')}."
            )
        n_logged, sides = len(items.ids), {"users": users, "items": items}
        tables = {n: require_table(t, setting(n), sides[n].column) for n, t in tables.items()}
        for name, own_encoder in _encoders(encoder, tables).items():
            with in_argument(name):
                sides[name] = _with_features(sides[name], tables[name], own_encoder)
        rows = make_log(user_of_row, item_of_row, times, len(sides["users"].ids))
        # More rows can tell more periods apart: 10 for ten thousand, and 100 for a million.
        n_periods = max(math.isqrt(len(rows.time)) // 10, 1) if rows.time.any() else 0
        return cls(sides["users"], sides["items"], rows, n_logged, n_periods)

    @cached_property
    def blocks(self) -> Blocks:
        n = self.n_logged
        widths = self.items.features.shape[1], self.users.features.shape[1]
        sizes = n, n, n if self.n_periods else 0, self.n_periods, *widths
        return Blocks(*np.cumsum(sizes).tolist())

    @cached_property
    def counts(self) -> Array:
        """(n_logged,) how many users interacted with each item."""
        return np.bincount(self.log.item, minlength=self.n_logged)

    @cached_property
    def item_rows(self) -> Any:
        """Each item's input to the item tower: its id, if the log has it, and its features."""
        from scipy.sparse import csr_array

        indptr = np.minimum(np.arange(len(self.items.ids) + 1), self.n_logged)
        ids = np.ones(self.n_logged, np.float32), np.arange(self.n_logged), indptr
        features = self._shifted(self.items.features, self.blocks.item_features)
        return (csr_array(ids, features.shape) + features).sorted_indices()

    def user_rows(self, features: Any) -> Any:
        """Return some users' features as columns of the query tower's input."""
        return self._shifted(features, self.blocks.user_features)

    def interactions(self, n_factors: int) -> Interactions:
        """Return the training data, with a hash that covers the size of the model too."""
        users, items = self.users.features, self.items.features
        digest = hashlib.sha256(repr((self.blocks.end, int(n_factors))).encode())
        indices = (features.indices.astype(np.int64) for features in (users, items))
        for array in (*self.log, users.data, items.data, *indices):
            digest.update(np.ascontiguousarray(array).data)
        rows = self.item_rows, self.user_rows(users)
        return Interactions(self.log, self.blocks, *rows, digest.hexdigest())

    def _shifted(self, features: Any, first: int) -> Any:
        from scipy.sparse import csr_array

        parts = features.data, features.indices + first, features.indptr
        return csr_array(parts, (features.shape[0], self.blocks.end))


def require_table(table: Any, what: str, *names: str) -> dict[str, Any]:
    """Return the columns of a table that has rows. `what` and `names` are for the errors."""
    if not frames.is_table(table):
        raise TypeError(
            f"{what} must be a table with the column{'s' * (len(names) > 1)} "
            f"{frames.listed(names)}: a DataFrame, an Arrow table, a dict of columns or a list of "
            f"dicts. Got {type(table).__name__}."
        )
    if frames.n_rows(table) == 0:
        raise ValueError(f"{what} has no rows.")
    return frames.columns_of(table)


def _encoders(given: Encoder | None, tables: dict[str, Any]) -> dict[str, Encoder]:
    """Return an unfitted encoder for each table, with the kinds that name its columns."""
    settings = (given or Encoder()).get_params()
    if settings["min_count"] == "auto":  # a feature of only one item would just be a second id
        settings["min_count"] = 2
    kinds = settings.pop("kinds") or {}
    names = frames.match_all(map(str, kinds), {name for table in tables.values() for name in table})
    kinds = dict(zip(names, kinds.values(), strict=True))
    return {
        side: Encoder({name: kind for name, kind in kinds.items() if name in table}, **settings)
        for side, table in tables.items()
    }


def _with_features(side: Entities, columns: dict[str, Any], encoder: Encoder) -> Entities:
    ids = entities.column(columns, side.column)
    if len(columns) == 1:
        raise ValueError("there are ids and no features. Add some, or leave the table out.")
    if side.find(found := entities.read_ids(ids)[0]).max() < 0:
        raise ValueError(
            f"none of its ids is in the log. It has {entities.quoted(found)}, and the log has "
            f"{entities.quoted(side.ids.tolist())}. Write them alike in both."
        )
    encoder.fit({name: column for name, column in columns.items() if name != ids.name})
    return replace(side, encoder=encoder).with_table(columns)
