"""From ids to ranked lists: the users' queries, the filters, and the best eligible items."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from handfm.data.configurable import checked_count
from handfm.data.limits import require_memory
from handfm.data.log import Offsets, make_log
from handfm.data.messages import in_argument, setting, warn
from handfm.data.rows import Array
from handfm.encoding import entities, filters, frames, values
from handfm.encoding.catalogue import Catalogue
from handfm.encoding.entities import Entities
from handfm.encoding.log_columns import Columns, read_weights
from handfm.encoding.times import read_times
from handfm.solvers.ranking import backends
from handfm.solvers.ranking.weights import Queries, RankingWeights
from handfm.training import FittedState

State = FittedState[Catalogue, RankingWeights]
PRINTED = 20  # rows of a table
BLOCK = 2**18  # rows of a log, or pairs of a filter, that are processed at a time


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


class Request(NamedTuple):
    """The users for whom lists are made."""

    ids: Array  # as they were given
    users: Entities  # the model's, followed by any new ones of this request
    places: Array  # of the ids in `users`. A visitor who has no id is past the end
    vectors: Array
    queries: Queries | None  # None if they are the model's own, whose offsets are cached


def _cached(state: State, name: str, compute: Callable[[], Any]) -> Any:
    if name not in (cache := state.weights.cache):
        cache[name] = compute()
    return cache[name]


def item_vectors(state: State) -> Array:
    """(items, k + 2): v, the bias b, and the log of the item's present popularity."""

    def compute() -> Array:
        vectors = state.weights.item_vectors(state.schema.item_rows)
        log = state.schema.log.damped(state.schema.typical_weight)
        vectors[:, -1] = np.log1p(log.popularity(len(vectors)))
        return vectors

    return _cached(state, "items", compute)


def queries_of(state: State, places: Array, log: Any = None, features: Any = None) -> Queries:
    """Describe these users by what the model holds of them, unless a log or features are given."""
    schema, known = state.schema, state.schema.users.features
    if features is None:
        features = known[places.clip(max=known.shape[0] - 1)]
        features.data *= np.repeat(places < known.shape[0], np.diff(features.indptr))
        features.eliminate_zeros()
    log = (schema.log.of(places) if log is None else log).damped(schema.typical_weight)
    return Queries(log, schema.user_rows(features), schema.blocks, state.weights.decay)


def _vectors(state: State, queries: Queries) -> Array:
    parts = queries.parts(state.weights.mean["V"], item_vectors(state))
    return queries.vectors(parts, state.weights.params["use"])


def _all_vectors(state: State) -> Array:
    indptr = state.schema.log.indptr[:-1]
    blocks = np.split(np.arange(len(indptr)), np.flatnonzero(np.diff(indptr // BLOCK)) + 1)
    return np.vstack([_vectors(state, queries_of(state, places)) for places in blocks])


def request(state: State, users: Any, history: Any, names: Columns, warns: bool = True) -> Request:
    """`users` is None for all, ids, or a table of ids and features."""
    side, features, n_known = state.schema.users, None, len(state.schema.users.ids)
    if history is not None:
        history = filters.read(state.schema, history, "history", [n for n in names[2:] if n])
        users = history.users if users is None else users
    if users is None:
        ids, places = (side.ids, np.arange(n_known)) if history is None else ([None], [n_known])
        ids, places = np.asarray(ids), np.asarray(places)
    else:
        if not frames.is_table(users):
            given = entities.ids_in(users, "users")
        elif side.encoder is None:
            raise ValueError("This model was fitted without users' features. Give a list of ids.")
        else:
            given, features = side.read(users)
        side, places = side.with_ids(ids := entities.as_array(given, "users"))
    if features is None and history is None:
        if side is state.schema.users:
            vectors = _cached(state, "users", lambda: _all_vectors(state))[places]
            return Request(ids, side, places, vectors, None)
        if warns:
            unknown = entities.quoted(side.ids[n_known:])
            warn(f"The model never saw the users {unknown}, who get what is popular now.")
    log = None if history is None else _with_history(state, side, places, history, names)
    queries = queries_of(state, places, log, features)
    return Request(ids, side, places, _vectors(state, queries), queries)


def _with_history(
    state: State, users: Entities, places: Array, history: filters.Filter, names: Columns
) -> Any:
    """Return the log of these users, with the history's rows after those that the model holds."""
    if history.users is None and len(places) != 1:
        raise ValueError(
            f"A list of items is one user's history, and {len(places)} users are given. Give one, "
            f"or a table with the column {users.column!r}."
        )
    time, weight = np.arange(len(history.item)), None
    with in_argument("history"):
        if column := filters.column_among(history.columns, names.time):
            time = read_times(history.columns[column], state.schema.times.date_order)[0]
            time = np.unique(time, return_inverse=True)[1]
        if column := filters.column_among(history.columns, names.weight):
            weight = read_weights(history.columns[column])
    combine = np.maximum if weight is None else np.add
    weight = np.full(len(time), state.schema.typical_weight) if weight is None else weight
    # Row numbers take the place of offsets, to pair each query with its user's rows.
    query, item, row = _by_query(users, places, history, np.arange(len(time)), "history").listed()
    old = state.schema.log.of(places)
    new = query, item, old.time.max(initial=0) + 1 + time[row], weight[row]
    user, item, time, weight = map(np.append, (old.user, old.item, old.time, old.weight), new)
    return make_log(user, item, time, weight, len(places), state.schema.repeats, combine)


def _by_query(
    users: Entities, places: Array, rows: filters.Filter, value: Array, name: str
) -> Offsets:
    """Give each query the rows of its user, whose place is in `places`."""
    owner = np.zeros(len(rows.item), int) + places[:1].sum()
    if rows.users is not None:
        found = users.find(rows.users)
        if len(found) and (found.max() < 0 or places.max(initial=0) == len(users.ids)):
            raise ValueError(
                f"{setting(name)} is for the users {entities.quoted(rows.users)}, and none of "
                "them is asked for. Give their ids as the model has them, such as "
                f"{entities.quoted(users.ids[:2])}, or give only the items."
            )
        if unknown := [rows.users[i] for i in np.flatnonzero(found < 0)]:
            warn(f"{setting(name)} has rows for the unknown users {entities.quoted(unknown)}.")
        owner = found[rows.user]
    order = np.flatnonzero(rows.item >= 0)
    order = order[np.argsort(owner[order], kind="stable")]
    start, end = (np.searchsorted(owner[order], places, side) for side in ("left", "right"))
    return Offsets(start, end, rows.item[order], value[order])


def own_offsets(state: State, request: Request, exclude_seen: bool | None) -> Offsets:
    """Return what each user's own items add to their scores."""
    excludes = not state.schema.repeats if exclude_seen is None else bool(exclude_seen)

    def compute(queries: Queries, vectors: Array) -> Offsets:
        return queries.offsets(state.weights.mean, vectors, item_vectors(state), excludes)

    def of_everyone() -> Offsets:
        everyone = np.arange(len(state.schema.users.ids))
        return compute(queries_of(state, everyone), state.weights.cache["users"])

    if request.queries is not None:
        return compute(request.queries, request.vectors)
    return _cached(state, f"offsets {excludes}", of_everyone).of(request.places)


class Eligible(NamedTuple):
    """The items that may be on the lists of a request."""

    places: Array  # sorted. No list has any other item
    among: Offsets | None  # each query's own candidates
    offsets: list[Offsets]  # the first holds each user's own items, and any other their exclusions

    def offset(self, query: Array, item: Array) -> Array:
        """Return what query[i] adds to item[i]'s score, which is minus infinity if it is barred."""
        offset = np.where(np.isin(item, self.places), 0, -np.inf).astype(np.float32)
        if self.among is not None:
            offset[self.among.at(query, item) == 0] = -np.inf
        return sum((own.at(query, item) for own in self.offsets), offset)


def eligible(
    state: State, request: Request | None, own: Offsets, among: Any, exclude: Any
) -> Eligible:
    """Read the filters. A table with a column of users gives each user a filter of their own."""
    n_items = len(state.schema.items.ids)
    if among is None and exclude is None:
        return Eligible(_cached(state, "places", lambda: np.arange(n_items)), None, [own])
    allowed, by_query = np.full(n_items + 1, among is None), {}  # [-1] is for the unknown items
    for name, given, value in (("among", among, 1), ("exclude", exclude, -np.inf)):
        if given is not None:
            rows = filters.read(state.schema, given, name)
            if name == "among" or rows.users is None:
                allowed[rows.item] = name == "among"
            if rows.users is not None:
                if request is None:
                    raise TypeError("Similar items are for no user, so among must be only items.")
                each = np.full(len(rows.item), value, np.float32)
                by_query[name] = _by_query(request.users, request.places, rows, each, name)
    return Eligible(
        np.flatnonzero(allowed[:-1]), by_query.pop("among", None), [own, *by_query.values()]
    )


def best(
    queries: Array, vectors: Array, eligible: Eligible, n: int, backend: str
) -> tuple[Array, Array, Array]:
    """Filter, then cut. Return the query, the item and the score in each row of the lists."""
    n = min(checked_count(n, 1), len(eligible.places))
    if eligible.among is None:
        purpose = f"Listing {n:,} items for each of {len(queries):,} users"
        require_memory(64 * n * len(queries), purpose, "Ask for fewer at a time.")
        item, score = backends.top(backend)(queries, vectors, eligible.places, eligible.offsets, n)
        is_real = item >= 0
        return is_real.nonzero()[0], item[is_real], score[is_real]
    # With candidates of their own, the users need no scores for the rest of the catalogue.
    query, item, _ = eligible.among.listed()
    query, item = np.divmod(np.unique(query * len(vectors) + item), len(vectors))
    score = eligible.offset(query, item).astype(np.float32)
    for part in (slice(first, first + BLOCK) for first in range(0, len(item), BLOCK)):
        score[part] += np.einsum("pk,pk->p", queries[query[part]], vectors[item[part]])
    order = np.lexsort((-score, query))
    order = order[(ranks(query) <= n) & (score[order] > -np.inf)]
    return query[order], item[order], score[order]


def ranks(query: Array) -> Array:
    """Number the rows of each query from 1. `query` is sorted."""
    return np.arange(1, len(query) + 1) - query.searchsorted(query)


def as_table(names: tuple[str, str], query_ids: Array, ids: Array, lists: Any) -> Table:
    query, item, score = lists
    return Table(
        {names[0]: query_ids[query], "rank": ranks(query), names[1]: ids[item], "score": score}
    )


def required_items(items: Entities, given: Any) -> Array:
    ids = entities.as_array(entities.ids_in(given, "items"), "items")
    if (places := items.find(ids)).min(initial=0) < 0:
        raise ValueError(
            f"The model has no items {entities.quoted(ids[places < 0])}. Its ids are such as "
            f"{entities.quoted(items.ids[:3])}. A new item needs add_items first."
        )
    return places
