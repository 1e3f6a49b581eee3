"""`FMRecommender`: its settings, and every call that a user makes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from handfm.data.log import Log
from handfm.data.rows import Array
from handfm.encoding.encoder import Encoder
from handfm.estimators import settings
from handfm.estimators.archive import Archive
from handfm.estimators.base import Base
from handfm.estimators.epochs import Callback, checked_callbacks
from handfm.estimators.recommender import fitting, serving
from handfm.estimators.recommender.fitted import Fitted

MAX_NEGATIVES = 8192
_COLUMN: settings.Check = "a column's name", lambda v: isinstance(v, str)
_CHECKS = {
    "user": _COLUMN,
    "item": _COLUMN,
    "time": settings._either(_COLUMN, settings._NONE),
    "n_factors": settings._whole(1, settings.MAX_FACTORS),
    "n_negatives": settings._whole(1, MAX_NEGATIVES),
    "learning_rate": settings._number("above 0", lambda v: v > 0),
    "l2_factors": settings._FROM_ZERO,
}


@dataclass(kw_only=True, eq=False, repr=False)
class FMRecommender(Base):
    """An FM that learns from a log of who took what, and ranks the catalogue for each user.

    A pair of user and item counts once, at its first time. Ids are numbers or text, and come
    back as they were given. A returned table is a dict of arrays, which pandas and Polars take.

    Parameters
    ----------
    user, item : str
        The columns that hold the ids, in the log and in the tables of features.
    time : str, optional
        The log's column of dates, ISO text or numbers. Only their order counts.
    n_factors : int
        k, the length of each factor vector.
    n_negatives : int
        How many sampled items stand for the catalogue in a recommender's loss.
    learning_rate : float
        AdaGrad's, which has one sum of squares for each vector.
    l2_factors : float
        λ: each step adds ½λ‖V[j]‖² to its loss, for each feature j that it has.
    dropout : float
        The chance that a factor of the query is dropped in training.
    max_epochs : int
    early_stopping : bool
        Let held-out rows choose the number of epochs and the uses of time, and then train
        again on all rows. A log with under 20 users to hold out trains for `max_epochs`.
    validation_fraction : float
        The share of rows that is held out: the last ones or, without times, any.
    patience : int
        Epochs without a better NDCG, after which that search stops.
    warm_start : bool
        Let `fit` finish the run of a checkpoint, given the same tables.
    encoder : Encoder, optional
        Its settings say how to read the features of users and items.
    backend : "numba" or "numpy"
        The compiled kernels, or the far slower reference. Both train the same model.
    random_state : int, optional
    verbose : bool
        Report progress on stderr.
    """

    user: str = "user"
    item: str = "item"
    time: str | None = None
    n_factors: int = 64
    n_negatives: int = 256
    learning_rate: float = 0.07
    l2_factors: float = 0.05
    dropout: float = 0.5
    max_epochs: int = 40
    early_stopping: bool = True
    validation_fraction: float = 0.1
    patience: int = 3
    warm_start: bool = False
    encoder: Encoder | None = None
    backend: str = "numba"
    random_state: Any = None
    verbose: bool | int = False

    @property
    def time_weights_(self) -> dict[str, float]:
        """What held-out rows chose to multiply the recent items and the period by. 0 is unused."""
        _, recent, period = self._require_fitted().weights.params["use"].tolist()
        return {"recent": recent, "period": period}

    @property
    def users_(self) -> Array:
        """Every user's id, in the order of `query_vectors()`."""
        return self._require_fitted().users.ids.copy()

    @property
    def items_(self) -> Array:
        """Every item's id, in the order of `item_vectors()`."""
        return self._require_fitted().items.ids.copy()

    def fit(
        self,
        log: Any,
        *,
        users: Any = None,
        items: Any = None,
        callbacks: Sequence[Callback] | None = None,
    ) -> FMRecommender:
        """Learn from a table with a row for each time that a user took an item.

        `users` and `items` are tables of the id column and any features. They need not cover the
        log, and may go beyond it. Each callback gets `(model, record)` after every epoch, and
        stops training by returning True. Ctrl-C keeps the model as of its last whole epoch.
        """
        check_settings(self)
        callbacks = checked_callbacks(callbacks)
        fitted = fitting.read(self, log, {"users": users, "items": items})
        if self.warm_start and self.__sklearn_is_fitted__():
            fitted = fitting.resumed(self._fitted, fitted)
        with self._undone_on_error():
            fitting.train(self, fitted, callbacks)
        return self

    def recommend(
        self,
        users: Any = None,
        n: int = 10,
        *,
        history: Any = None,
        among: Any = None,
        exclude: Any = None,
        exclude_seen: bool = True,
    ) -> dict[str, Array]:
        """Each user's n best items, as a table of user, rank, item and score.

        Parameters
        ----------
        users : ids, or a table of ids and features, optional
            By default all. One of whom nothing is known gets the popular items.
        n : int
            A list is shorter only if fewer items are eligible.
        history : items, optional
            Oldest first: what someone new has taken, or what one given user took since `fit`.
        among, exclude : items, optional
            The only items to choose from, and items to leave out.
        exclude_seen : bool
            Leave out what the user has already taken.
        """
        fitted = self._ready()
        ids, seen, _, queries = serving.askers(fitted, users, history)
        allowed, left_out = serving.eligible(fitted, among, exclude), seen if exclude_seen else None
        lists = serving.best(queries, fitted.item_vectors, left_out, allowed, n, self.backend)
        return serving.as_table(("user", "item"), ids, fitted.items.ids, lists)

    def similar_items(self, items: Any, n: int = 10, *, among: Any = None) -> dict[str, Array]:
        """The n nearest to each item, as a table of item, rank, similar and score, a cosine."""
        fitted = self._ready()
        places, v = serving.required_items(fitted, items), fitted.item_vectors[:, :-2]
        # Adding one vector to every item changes no list, so directions are taken from the mean.
        v = v - v[: len(fitted.counts)].mean(axis=0)
        v /= np.sqrt(np.maximum(np.einsum("ck,ck->c", v, v), 1e-20))[:, None]
        itself = Log(np.arange(len(places) + 1), places, places)
        lists = serving.best(v[places], v, itself, serving.eligible(fitted, among), n, self.backend)
        ids = fitted.items.ids
        return serving.as_table(("item", "similar"), ids[places], ids, lists)

    def add_items(self, items: Any) -> FMRecommender:
        """Make a table's items recommendable from their features. A known item gets new ones."""
        fitted = self._ready()
        if fitted.items.encoder is None:
            raise ValueError("A new item is scored by its features, so first fit with items=.")
        columns = fitting.require_table(items, "items", fitted.items.column)
        self._fitted = replace(fitted, items=fitted.items.with_table(columns))
        return self

    def explain(self, user: Any, item: Any, *, history: Any = None) -> dict[str, Array]:
        """A table of term and contribution, largest first, which sums to the item's score.

        A feature of the item has all that it adds, for this user. A past item, a feature of the
        user and the period each have their pair with the item's id.
        """
        fitted = self._ready()
        asker, places = serving.askers(fitted, user, history), serving.required_items(fitted, item)
        if len(asker.ids) != 1 or len(places) != 1:
            raise ValueError("explain takes one user and one item. Call it once for each pair.")
        return serving.explain(fitted, asker, int(places[0]))

    def evaluate(
        self, log: Any, n: int = 10, *, among: Any = None, exclude_seen: bool = True
    ) -> dict[str, float]:
        """How well the lists of `recommend` foretell a later log.

        Returns ndcg, recall, precision and coverage, as `handfm.metrics` defines them, and each
        again as popular_ndcg and so on for the most popular items. `users` is how many were
        scored. `rows_left_out` have an unknown user or an item that is not eligible for them.
        """
        fitted = self._ready()
        columns = fitting.require_table(log, "The log", fitted.users.column, fitted.items.column)
        return serving.evaluate(fitted, columns, n, among, exclude_seen, self.backend)

    def query_vectors(self, users: Any = None, *, history: Any = None) -> Array:
        """(users, k + 2). Its dot product with a row of `item_vectors()` is the score."""
        return serving.askers(self._ready(), users, history).vectors.copy()

    def item_vectors(self) -> Array:
        """(items, k + 2) in the order of `items_`: the factors, the bias, and the popularity."""
        return self._ready().item_vectors.copy()

    def _ready(self) -> Fitted:
        settings.check_values(self, {"backend": settings._CHECKS["backend"]})
        return self._require_fitted()

    def _read_fitted(self, saved: Archive) -> Fitted:
        return Fitted.from_archive(saved)


def check_settings(model: FMRecommender) -> None:
    settings.check_values(model, _CHECKS)
    settings.check_values(model)
