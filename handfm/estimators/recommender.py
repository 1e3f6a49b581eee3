"""`FMRecommender`: its hyperparameters, and every call that a user makes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from handfm.data.configurable import require_valid
from handfm.data.limits import require_memory
from handfm.data.log import Log
from handfm.data.messages import either, setting
from handfm.data.rows import Array
from handfm.encoding.catalogue import Catalogue, require_table
from handfm.encoding.encoder import Encoder
from handfm.estimators import recommending
from handfm.estimators.base import Base, Callback, checked_callbacks
from handfm.estimators.hyperparameters import CHECKS, RECOMMENDER_CHECKS
from handfm.estimators.recommending import State
from handfm.solvers.hyperparameters import RankingHyperparameters
from handfm.solvers.ranking.solver import Ranking
from handfm.training import OtherDataError


@dataclass(kw_only=True, eq=False, repr=False)
class FMRecommender(Base, RankingHyperparameters):
    """A two-tower FM that learns from implicit feedback, and ranks the catalogue for each user.

    A repeated interaction counts once, at its first time. Ids are numbers or text, and come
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
        How many negatives are sampled from the catalogue for each mini-batch.
    learning_rate : float
        AdaGrad's, which has one sum of squares for each vector.
    l2_factors : float
        λ: each step adds ½λ‖V[j]‖² to its loss, for each feature j that it has.
    dropout : float
        The probability that a factor of the query is dropped in training.
    max_epochs : int
    early_stopping : bool
        Let a validation set choose the number of epochs and the uses of time, and then refit on
        all rows. A log with under 20 users to validate on trains for `max_epochs`.
    validation_fraction : float
        The share of rows in the validation set: the latest ones or, without times, random ones.
    patience : int
        Epochs without a better NDCG, after which early stopping ends.
    warm_start : bool
        Let `fit` finish the fit of a checkpoint, given the same tables.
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
    encoder: Encoder | None = None

    _hyperparameter_class = RankingHyperparameters

    @property
    def time_weights_(self) -> dict[str, float]:
        """The multipliers of the recent items and of the period that validation chose."""
        _, recent, period = self._fitted.weights.params["use"].tolist()
        return {"recent": recent, "period": period}

    @property
    def users_(self) -> Array:
        """Every user's id, in the order of `query_vectors()`."""
        return self._fitted.schema.users.ids.copy()

    @property
    def items_(self) -> Array:
        """Every item's id, in the order of `item_vectors()`."""
        return self._fitted.schema.items.ids.copy()

    def fit(
        self,
        log: Any,
        *,
        users: Any = None,
        items: Any = None,
        callbacks: Sequence[Callback] | None = None,
    ) -> FMRecommender:
        """Learn from a table with a row for each interaction between a user and an item.

        `users` and `items` are tables of the id column and any features. They need not cover the
        log, and may go beyond it. Each callback gets `(model, record)` after each epoch of
        `history_`, and stops training by returning True. Ctrl-C keeps what has been learnt.
        """
        self._check()
        callbacks = checked_callbacks(callbacks)
        tables = {name: t for name, t in (("users", users), ("items", items)) if t is not None}
        catalogue = Catalogue.read(log, self.user, self.item, self.time, tables, self.encoder)
        n_users, n_items = len(catalogue.users.ids), len(catalogue.items.ids)
        require_memory(
            4 * self.n_factors * (2 * catalogue.blocks.end + n_items + n_users),
            f"A recommender of {n_items:,} items and {n_users:,} users",
            f"Lower {setting('n_factors')}, or leave out the rarest items.",
        )
        previous = vars(self).get("_fitted") if self.warm_start else None
        cure = either("Fit with warm_start=False.", "Train without --resume.")
        if previous is not None and previous.unfinished_fit is None:
            raise ValueError(
                f"This recommender has no fit to finish: only a checkpoint has. {cure}"
            )
        data = catalogue.interactions(self.n_factors)
        seed = {"random_state": previous.weights.seed} if previous else {}
        try:
            self._train(catalogue, data, None, Ranking, previous, callbacks, **seed)
        except OtherDataError:
            raise ValueError(f"The checkpoint had other tables or factors. {cure}") from None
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
            By default all. A cold-start user, with no history or features, gets the popular items.
        n : int
            A list is shorter only if fewer items are eligible.
        history : items, optional
            Oldest first: the items of a new user, or those of one given user since `fit`.
        among, exclude : items, optional
            The only items to choose from, and items to leave out.
        exclude_seen : bool
            Leave out the items that the user has already interacted with.
        """
        state = self._ready()
        queries, items = recommending.queries(state, users, history), state.schema.items
        allowed = recommending.eligible(items, among, exclude)
        seen = queries.seen if exclude_seen else None
        vectors = recommending.item_vectors(state)
        lists = recommending.best(queries.vectors, vectors, seen, allowed, n, self.backend)
        return recommending.as_table(("user", "item"), queries.ids, items.ids, lists)

    def similar_items(self, items: Any, n: int = 10, *, among: Any = None) -> dict[str, Array]:
        """The n nearest to each item, as a table of item, rank, similar and score, a cosine."""
        state = self._ready()
        known, v = state.schema.items, recommending.item_vectors(state)[:, :-2]
        places = recommending.required_items(known, items)
        allowed = recommending.eligible(known, among)
        # Adding one vector to every item changes no list, so directions are taken from the mean.
        v = v - v[: state.schema.n_logged].mean(axis=0)
        v /= np.sqrt(np.maximum(np.einsum("ck,ck->c", v, v), 1e-20))[:, None]
        itself = Log(np.arange(len(places) + 1), places, places)
        lists = recommending.best(v[places], v, itself, allowed, n, self.backend)
        return recommending.as_table(("item", "similar"), known.ids[places], known.ids, lists)

    def add_items(self, items: Any) -> FMRecommender:
        """Add cold-start items, which are scored by their features. A known item gets new ones."""
        state = self._ready()
        if (known := state.schema.items).encoder is None:
            raise ValueError("A new item is scored by its features, so first fit with items=.")
        known = known.with_table(require_table(items, "items", known.column))
        schema, weights = replace(state.schema, items=known), replace(state.weights, cache={})
        self._fitted = replace(state, schema=schema, weights=weights)
        return self

    def explain(self, user: Any, item: Any, *, history: Any = None) -> dict[str, Array]:
        """A table of term and contribution, largest first, which sums to the item's score.

        A feature of the item has all that it adds, for this user. A past item, a feature of the
        user and the period each have their interaction with the item's id.
        """
        state = self._ready()
        query = recommending.queries(state, user, history)
        places = recommending.required_items(state.schema.items, item)
        if len(query.ids) != 1 or len(places) != 1:
            raise ValueError("explain takes one user and one item. Call it once for each pair.")
        return recommending.explain(state, query, int(places[0]))

    def evaluate(
        self, log: Any, n: int = 10, *, among: Any = None, exclude_seen: bool = True
    ) -> dict[str, float]:
        """How well the lists of `recommend` predict a later log.

        Returns ndcg, recall, precision and coverage, as `handfm.metrics` defines them, and each
        again as popular_ndcg and so on for the most popular items. `users` is how many were
        scored. `rows_left_out` have an unknown user or an item that is not eligible for them.
        """
        state = self._ready()
        columns = require_table(
            log, "The log", state.schema.users.column, state.schema.items.column
        )
        return recommending.evaluate(state, columns, n, among, exclude_seen, self.backend)

    def query_vectors(self, users: Any = None, *, history: Any = None) -> Array:
        """(users, k + 2). Its dot product with a row of `item_vectors()` is the score."""
        return recommending.queries(self._ready(), users, history).vectors.copy()

    def item_vectors(self) -> Array:
        """(items, k + 2) in the order of `items_`: the factors, the bias, and the popularity."""
        return recommending.item_vectors(self._ready()).copy()

    def _check(self) -> None:
        require_valid(vars(self), RECOMMENDER_CHECKS)

    def _ready(self) -> State:
        require_valid({"backend": self.backend}, CHECKS)
        return self._fitted
