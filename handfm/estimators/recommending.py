"""From ids to ranked lists: the queries, the eligible items, and the lists' metrics."""

from typing import Any, NamedTuple

import numpy as np

from handfm import metrics
from handfm.data.configurable import checked_count
from handfm.data.limits import require_memory
from handfm.data.log import Log, make_log
from handfm.data.messages import setting, warn
from handfm.data.rows import Array
from handfm.encoding import entities, frames, values
from handfm.encoding.catalogue import Catalogue
from handfm.encoding.entities import Entities
from handfm.solvers.ranking import backends
from handfm.solvers.ranking.weights import RankingWeights
from handfm.training import FittedState

State = FittedState[Catalogue, RankingWeights]
PRINTED = 20  # rows of a table


class Table(dict[str, Array]):
    """A dict of columns that prints as a table."""

    def __repr__(self) -> str:
        n_rows, columns = frames.n_rows(self), []
        for name, column in self.items():
            form = ".4f" if column.dtype.kind == "f" else ""
            cells = [name, *(values.printable(format(c, form)) for c in column[:PRINTED].tolist())]
            pad = str.rjust if column.dtype.kind in "if" else str.ljust
            columns.append([pad(cell, max(map(len, cells))) for cell in cells])
        lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
        return "\n".join(lines + [f"... and {n_rows - PRINTED:,} more rows"] * (n_rows > PRINTED))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # so that a pickle names no private class


class Queries(NamedTuple):
    """The users for whom lists are made."""

    ids: Array
    seen: Log
    features: Any  # their input to the query tower, without their history
    vectors: Array


def item_vectors(state: State) -> Array:
    """Return every item's vector, which is computed once."""
    if "items" not in (cache := state.weights.cache):
        cache["items"] = state.weights.item_vectors(state.schema.item_rows, state.schema.counts)
    return cache["items"]


def _user_vectors(state: State) -> Array:
    if "users" not in (cache := state.weights.cache):
        features = state.schema.user_rows(state.schema.users.features)
        cache["users"] = state.weights.query_vectors(state.schema.log, features)
    return cache["users"]


def queries(state: State, users: Any, history: Any = None) -> Queries:
    """`users` is None for all, ids, or a table of ids and features. `history` is for one user."""
    side = state.schema.users
    if users is None and history is None:
        return Queries(
            side.ids, state.schema.log, state.schema.user_rows(side.features), _user_vectors(state)
        )
    features, ids = None, list[entities.Id]()
    if frames.is_table(users):
        if side.encoder is None:
            raise ValueError("This model was fitted without users' features. Give a list of ids.")
        ids, features = side.read(users)
    elif users is not None:
        ids = entities.ids_in(users, "users")
    places = np.array([-1]) if users is None else side.find(ids)
    is_known, given = places >= 0, np.array([None]) if users is None else entities.as_array(ids)
    seen = state.schema.log.of(np.maximum(places, 0))
    if not is_known.all():
        seen = seen.where(is_known[seen.user])
    is_plain = features is None and history is None
    if features is None:
        features = side.features[places]
        features.data *= np.repeat(is_known, np.diff(features.indptr))
        features.eliminate_zeros()
    features = state.schema.user_rows(features)
    if is_plain and is_known.all():
        return Queries(given, seen, features, _user_vectors(state)[places])
    if is_plain:
        unknown = entities.quoted(given[~is_known])
        warn(f"The model never saw the users {unknown}, who get the popular items.")
    if history is None:
        return Queries(given, seen, features, state.weights.query_vectors(seen, features))

    if len(places) != 1:
        raise ValueError(f"A history is one user's, and {len(places)} users are given. Give one.")
    recent = known_items(state.schema.items, history, "history")
    item = np.r_[seen.item, recent]
    time = np.r_[seen.time, seen.time.max(initial=0) + 1 + np.arange(len(recent))]
    seen = make_log(np.zeros_like(item), item, time, 1)
    has_vectors = seen.item < state.weights.blocks.history  # an item with no interactions has none
    vectors = state.weights.query_vectors(seen.where(has_vectors), features)
    return Queries(given, seen, features, vectors)


def _find(items: Entities, given: Any, name: str) -> tuple[Array, list[entities.Id]]:
    """Return the places of the items that the model has, and the ids of the others."""
    ids = entities.ids_in(given, name)
    places = items.find(ids)
    return places[places >= 0], [ids[i] for i in np.flatnonzero(places < 0)]


def known_items(items: Entities, given: Any, name: str) -> Array:
    places, unknown = _find(items, given, name)
    if unknown:
        names = entities.quoted(unknown)
        warn(f"The model has no items {names}, so they are left out of {setting(name)}.")
    return places


def required_items(items: Entities, given: Any) -> Array:
    places, unknown = _find(items, given, "items")
    if unknown:
        raise ValueError(
            f"The model has no items {entities.quoted(unknown)}. Its ids are such as "
            f"{entities.quoted(items.ids[:3])}. A new item needs add_items first."
        )
    return places


def eligible(items: Entities, among: Any, exclude: Any = None) -> Array:
    """(items,) whether each may be on a list."""
    allowed = np.full(len(items.ids), among is None)
    if among is not None:
        allowed[known_items(items, among, "among")] = True
    if exclude is not None:
        allowed[_find(items, exclude, "exclude")[0]] = False
    return allowed


def best(
    queries: Array, vectors: Array, seen: Log | None, allowed: Array, n: int, backend: str
) -> tuple[Array, Array]:
    """Filter, then cut: each query's best items, padded with -1, and their scores."""
    n = min(checked_count(n, 1), int(allowed.sum()))
    purpose = f"Listing {n:,} items for each of {len(queries):,} users"
    require_memory(64 * n * len(queries), purpose, "Ask for fewer at a time.")
    if seen is None:
        seen = Log(np.zeros(len(queries) + 1, np.int64), *np.zeros((2, 0), np.int32))
    if allowed.all():
        return backends.top(backend)(queries, vectors, seen, n)
    seen = seen.where(allowed[seen.item])
    seen = seen._replace(item=(np.cumsum(allowed, dtype=np.int32) - 1)[seen.item])
    places, scores = backends.top(backend)(queries, vectors[allowed], seen, n)
    return np.append(np.flatnonzero(allowed), -1)[places], scores


def as_table(
    names: tuple[str, str], query_ids: Array, ids: Array, lists: tuple[Array, Array]
) -> Table:
    places, scores = lists
    row, rank = np.nonzero(is_real := places >= 0)
    columns = query_ids[row], rank + 1, ids[places[is_real]], scores[is_real]
    return Table(zip((names[0], "rank", names[1], "score"), columns, strict=True))


def evaluate(
    state: State, columns: Any, n: int, among: Any, exclude_seen: bool, backend: str
) -> dict[str, float]:
    """The metrics of the lists that `recommend` returns, and of the popular items'."""
    places, examples = [], []
    for side in (state.schema.users, state.schema.items):
        ids, codes = entities.read_ids(entities.column(columns, side.column), "literal")
        places.append(side.find(ids)[codes])
        examples.append(f"{entities.quoted(ids[:1])} where it has {entities.quoted(side.ids[:1])}")
    (user, item), allowed = places, eligible(state.schema.items, among)
    is_scored = (user >= 0) & (item >= 0) & allowed[item]
    if exclude_seen:
        is_scored &= ~state.schema.log.has_pairs(user, item)
    if not is_scored.any():
        raise ValueError(
            "No row can be scored. A row needs a user and an item that the model has, and with "
            f"{setting('exclude_seen', True)} a pair that it was not fitted on. The log has ids "
            f"such as {', and '.join(examples)}."
        )
    users, user = np.unique(user[is_scored], return_inverse=True)
    later = make_log(user, item[is_scored], np.zeros_like(user), len(users))
    seen = state.schema.log.of(users) if exclude_seen else None
    popular = np.ones((len(users), 1), np.float32), item_vectors(state)[:, -1:].copy()
    figures: dict[str, float] = {}
    ours = _user_vectors(state)[users], item_vectors(state)
    for prefix, (queries, vectors) in {"": ours, "popular_": popular}.items():
        lists, _ = best(queries, vectors, seen, allowed, n, backend)
        own = metrics._of_hits(later.has(lists), later.lengths, n)
        own["coverage"] = metrics.coverage([np.unique(lists[lists >= 0])], int(allowed.sum()))
        figures |= {prefix + name: value for name, value in own.items()}
    return figures | {"users": len(users), "rows_left_out": int(np.sum(~is_scored))}


def explain(state: State, user: Queries, item: int) -> Table:
    """A feature of the item has all the terms that it is in. The rest interact with its id."""
    if user.vectors[0, -1]:
        return _terms(
            {"popularity, as nothing is known of this user": item_vectors(state)[item, -1]}
        )
    blocks, w, V = state.weights.blocks, state.weights.mean["w"], state.weights.mean["V"]
    row, q = state.schema.item_rows[[item]], user.vectors[0, :-2].astype(np.float64)
    u = row.data[:, None] * V[row.indices].astype(np.float64)  # (entries, k)
    is_id = row.indices < blocks.history
    v_id, v_features = u[is_id].sum(axis=0), u[~is_id].sum(axis=0)

    terms: dict[str, float] = {}
    for j, x, u_a in zip(row.indices.tolist(), row.data, u, strict=True):
        if j < blocks.history:
            terms["the item itself"] = w[j]
        else:  # two features share their interaction
            name = f"item has {state.schema.items.name_of(j - blocks.item_features)}"
            terms[name] = w[j] * x + u_a @ (q + v_id + (v_features - u_a) / 2)
    past = user.seen.where(user.seen.item < blocks.history)
    query = state.weights.query_rows(past, user.features)
    for j, x in zip(query.indices.tolist(), query.data, strict=True) if is_id.any() else ():
        if j < blocks.period:
            name = f"took {state.schema.items.ids[j % blocks.history]}"
        elif j < blocks.item_features:
            name = "the latest period"
        else:
            name = f"user has {state.schema.users.name_of(j - blocks.user_features)}"
        terms[name] = terms.get(name, 0) + x * (V[j] @ v_id)
    return _terms(terms)


def _terms(terms: dict[str, Any]) -> Table:
    names = sorted(terms, key=lambda name: -abs(terms[name]))
    contributions = np.array([terms[name] for name in names], np.float64)
    return Table(term=np.array(names, object), contribution=contributions)
