"""Reports on a recommender: the metrics of its lists, and the terms of one score."""

from typing import Any

import numpy as np

from handfm import metrics
from handfm.data.interactions import SHARED
from handfm.data.log import make_log
from handfm.data.messages import setting
from handfm.encoding import entities
from handfm.encoding.log_columns import Columns, log_columns, read_weights
from handfm.estimators import recommending
from handfm.estimators.recommending import Request, State, Table


def evaluate(
    state: State, log: Any, names: Columns, n: int, filters: tuple[Any, Any, Any], backend: str
) -> dict[str, float]:
    """The metrics of the lists that `recommend` returns, and of the items that are popular now."""
    user_cells, item_cells, _, weight_cells = log_columns(log, names, is_training=False)
    (user_ids, user), (item_ids, item) = (
        entities.read_ids(cells, "literal") for cells in (user_cells, item_cells)
    )
    schema, (among, exclude, exclude_seen) = state.schema, filters
    # Two spellings of an id are one user.
    places = schema.users.with_ids(user_ids)[1]
    _, first, spelt = np.unique(places, return_index=True, return_inverse=True)
    request = recommending.request(state, [user_ids[i] for i in first], None, names, warns=False)
    user, item = spelt[user], schema.items.find(item_ids)[item]
    own = recommending.own_offsets(state, request, exclude_seen)
    eligible = recommending.eligible(state, request, own, among, exclude)
    is_scored = eligible.offset(user, item) > -np.inf
    if weight_cells is not None:
        is_scored &= read_weights(weight_cells) > 0
    if not (is_scored & (request.places < len(schema.users.ids))[user]).any():
        raise ValueError(
            "No row can be scored. A row needs a user and an item that the model has, and with "
            f"{setting('exclude_seen', True)} a pair that it was not fitted on. The log has ids "
            f"such as {entities.quoted(user_ids[:1])} where it has "
            f"{entities.quoted(schema.users.ids[:1])}, and {entities.quoted(item_ids[:1])} where "
            f"it has {entities.quoted(schema.items.ids[:1])}."
        )
    later = make_log(user[is_scored], item[is_scored], None, None, len(first))
    has_history = schema.log.of(request.places).lengths > 0
    groups = {
        "": has_history & (later.lengths > 0),
        "cold_start_": ~has_history & (later.lengths > 0),
    }

    vectors = recommending.item_vectors(state)
    figures: dict[str, float] = {}
    only_barred = own._replace(value=np.where(own.value > -np.inf, 0, own.value))
    baseline = eligible._replace(offsets=[only_barred, *eligible.offsets[1:]])
    popular = np.ones((len(first), 1), np.float32), vectors[:, -1:].copy(), baseline
    for prefix, scorer in {"": (request.vectors, vectors, eligible), "popular_": popular}.items():
        query, best, _ = recommending.best(*scorer, n, backend)
        rank = recommending.ranks(query)
        hit = np.zeros((len(first), rank.max()), bool)
        hit[query, rank - 1] = later.has_pairs(query, best)
        for group, is_in in groups.items():
            if is_in.any():
                found = metrics._of_hits(hit[is_in], later.lengths[is_in], n)
                found["coverage"] = len(np.unique(best[is_in[query]])) / len(eligible.places)
                figures |= {group + prefix + name: value for name, value in found.items()}
    figures |= {group + "users": int(is_in.sum()) for group, is_in in groups.items()}
    return figures | {"rows_left_out": int(np.sum(~(is_scored & has_history[user])))}


def explain(state: State, user: Request, item: int) -> Table:
    """A feature of the item has all the terms that it is in. The rest interact with its id."""
    vectors, schema = recommending.item_vectors(state), state.schema
    if user.vectors[0, -1]:
        return _terms({"popular now, as nothing is known of this user": vectors[item, -1]})
    blocks, (w, V) = schema.blocks, (state.weights.mean[name] for name in ("w", "V"))
    row, q = schema.item_rows[[item]], user.vectors[0, :-2].astype(np.float64)
    u = row.data[:, None] * V[row.indices].astype(np.float64)  # (entries, k)
    is_id = row.indices < blocks.history
    v_id, v_features = u[is_id].sum(axis=0), u[~is_id].sum(axis=0)

    terms: dict[str, float] = {}
    for j, x, u_a in zip(row.indices.tolist(), row.data, u, strict=True):
        if j < blocks.history:
            terms["the item itself"] = w[j]
        else:  # two features share their interaction
            name = f"item has {schema.items.name_of(j - blocks.item_features)}"
            terms[name] = w[j] * x + u_a @ (q + v_id + (v_features - u_a) / 2)

    queries = user.queries or recommending.queries_of(state, user.places)
    if repeat_terms := recommending.own_offsets(state, user, False).at(np.r_[0], np.r_[item])[0]:
        n_times = queries.log.item.tolist().count(item)
        if repeat_terms > -np.inf:
            terms[f"bought before, {n_times} time{'s' * (n_times > 1)}"] = repeat_terms
    if not is_id.any():
        return _terms(terms)

    use = state.weights.params["use"]
    for x, first, share in zip(use[:2, None] * queries.values, blocks, SHARED, strict=False):
        for past, value in zip(queries.log.item[x != 0].tolist(), x[x != 0], strict=True):
            v = vectors[past, :-2]
            vector = V[first + past] + share * v if past < blocks.history else v
            name = f"took {schema.items.ids[past]}"
            terms[name] = terms.get(name, 0) + value * (vector @ v_id)
    if use[2]:
        terms["the latest period"] = use[2] * V[blocks.item_features - 1] @ v_id
    for j, x in zip(queries.features.indices.tolist(), queries.features.data, strict=True):
        terms[f"user has {schema.users.name_of(j - blocks.user_features)}"] = x * (V[j] @ v_id)
    return _terms(terms)


def _terms(terms: dict[str, Any]) -> Table:
    names = sorted(terms, key=lambda name: -abs(terms[name]))
    contributions = np.array([terms[name] for name in names], np.float64)
    return Table(term=np.array(names, object), contribution=contributions)
