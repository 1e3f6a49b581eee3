"""`Catalogue`: a recommender's users, items and interactions, read from the caller's tables."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from handfm.data.interactions import N_REPEAT_FEATURES, Blocks, Interactions
from handfm.data.log import Log, make_log
from handfm.data.messages import in_argument, setting
from handfm.encoding import entities, frames
from handfm.encoding.encoder import Encoder
from handfm.encoding.entities import Entities
from handfm.encoding.log_columns import Columns, log_columns, read_weights, require_table
from handfm.encoding.times import Times


@dataclass(frozen=True)
class Catalogue:
    """A recommender's schema. A query is made of a user's history, so the log is part of it."""

    users: Entities
    items: Entities
    log: Log
    n_logged: int = 0  # how many of the items, from the first, have a feature for their id
    n_periods: int = 0  # how many periods the log's times are cut into, or 0 if it has no times
    repeats: bool = False  # whether the log keeps each time that a user took an item
    times: Times = field(default_factory=Times)

    @classmethod
    def read(
        cls, log: Any, names: Columns, repeats: bool, tables: dict[str, Any], encoder: Any
    ) -> Catalogue:
        """Read a log with these columns. `tables` may have the features of "users" and "items"."""
        users, items = Entities.numbered(names.user, 0), Entities.numbered(names.item, 0)
        no_rows = Log(np.zeros(1, int), *np.zeros((3, 0), np.int32))
        catalogue, _ = cls(users, items, no_rows, repeats=repeats).with_log(log, names)
        id_of = {"users": names.user, "items": names.item}
        tables = {name: require_table(t, setting(name), id_of[name]) for name, t in tables.items()}
        for name, own_encoder in _encoders(encoder, tables).items():
            with in_argument(name):
                side: Any = _with_encoder(getattr(catalogue, name), tables[name], own_encoder)
            catalogue = replace(catalogue, **{name: side}).with_features(name, tables[name])
        if not catalogue.log.weight.any():
            raise ValueError(
                "No item is wanted, as each one's last weight is 0. Give some above 0."
            )
        # More rows can tell more periods apart: 10 for ten thousand, and 100 for a million.
        n_periods = max(math.isqrt(len(catalogue.log.time)) // 10, 1)
        return replace(catalogue, n_periods=0 if names.time is None else n_periods)

    def with_log(self, log: Any, names: Columns) -> tuple[Catalogue, Log]:
        """Add the rows of a table or a matrix. Also return those rows alone."""
        user_cells, item_cells, time_cells, weight_cells = log_columns(log, names, is_training=True)
        users, items, n_logged = self.users, self.items, self.n_logged
        if hasattr(log, "tocsr"):  # an empty row or column has its number too
            users, _ = users.with_ids(range(log.shape[0]), keeps_order=True)
            items, places = items.with_ids(range(log.shape[1]), keeps_order=True)
            n_logged = max(n_logged, int(places.max()) + 1)
        (user_ids, user), (item_ids, item) = map(entities.read_ids, (user_cells, item_cells))
        (users, user_places), (items, item_places) = (
            users.with_ids(user_ids),
            items.with_ids(item_ids),
        )
        user, item, old = user_places[user], item_places[item], self.log
        times, time = (
            self.times.with_column(time_cells, old.time) if time_cells else (self.times, None)
        )
        weight = read_weights(weight_cells) if weight_cells else np.ones(len(user), np.float32)

        rows = np.r_[old.user, user], np.r_[old.item, item], time, np.r_[old.weight, weight]
        combine = np.add if weight_cells else np.maximum  # without weights, a pair counts once
        merged = added = make_log(*rows, len(users.ids), self.repeats, combine)
        if n_old := len(old.item):
            added = make_log(
                user, item, None if time is None else time[n_old:], None, len(users.ids)
            )
        n_logged = max(n_logged, int(item.max()) + 1)
        return Catalogue(users, items, merged, n_logged, self.n_periods, self.repeats, times), added

    def with_features(self, name: str, table: Any) -> Catalogue:
        """Add a table of "users" or "items". Its features replace any that its ids had."""
        if (side := getattr(self, name)).encoder is None:
            raise ValueError(f"This model has no features of {name}, so first fit with {name}=.")
        columns = require_table(table, setting(name), side.column)
        with in_argument(name):
            catalogue = replace(self, **{name: side.with_table(columns)})
        indptr = np.pad(
            self.log.indptr, (0, len(catalogue.users.ids) - len(self.users.ids)), "edge"
        )
        return replace(catalogue, log=self.log._replace(indptr=indptr))

    def has_data_of(self, other: Catalogue) -> bool:
        """Return whether two catalogues have the same ids, features and interactions."""

        def data(of: Catalogue) -> list[Any]:
            ranks = np.unique(of.log.time, return_inverse=True)[1]
            parts = [of.repeats, *of.log._replace(time=ranks)]
            for side in (of.users, of.items):
                parts += [side.ids.astype(str), side.features.indptr, *side.features.nonzero()]
                parts.append(side.features.data)
            return parts

        return all(map(np.array_equal, data(self), data(other)))

    @cached_property
    def blocks(self) -> Blocks:
        n = self.n_logged
        widths = self.items.features.shape[1], self.users.features.shape[1]
        sizes = n, n, n if self.n_periods else 0, self.n_periods, *widths
        return Blocks(*np.cumsum([*sizes, N_REPEAT_FEATURES * self.repeats]).tolist())

    @cached_property
    def typical_weight(self) -> float:
        return (
            float(np.median(self.log.weight[self.log.weight > 0])) if self.log.weight.any() else 1
        )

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

    def interactions(self, added: Log | None = None) -> Interactions:
        """Return the training data. For an update, `added` has its rows."""
        log, is_new = self.log.damped(self.typical_weight), None
        if added is not None:
            is_new = added.has_pairs(log.user, log.item)
            is_new &= (log.time >= added.time.min()) | (not self.repeats)
        rows = self.item_rows, self.user_rows(self.users.features)
        return Interactions(log, self.blocks, *rows, is_new)

    def _shifted(self, features: Any, first: int) -> Any:
        from scipy.sparse import csr_array

        parts = features.data, features.indices + first, features.indptr
        return csr_array(parts, (features.shape[0], self.blocks.end))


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


def _with_encoder(side: Entities, columns: dict[str, Any], encoder: Encoder) -> Entities:
    ids = entities.column(columns, side.column)
    if len(columns) == 1:
        raise ValueError("there are ids and no features. Add some, or leave the table out.")
    if side.find(found := entities.read_ids(ids)[0]).max() < 0:
        raise ValueError(
            f"none of its ids is in the log. It has {entities.quoted(found)}, and the log has "
            f"{entities.quoted(side.ids.tolist())}. Write them alike in both."
        )
    encoder.fit({name: column for name, column in columns.items() if name != ids.name})
    return replace(side, encoder=encoder)
