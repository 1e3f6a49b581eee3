"""The ranking FM at its three levels, top-n selection, and the ranking metrics."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.sparse import csr_array

from handfm import metrics
from handfm.data.interactions import N_REPEAT_FEATURES, Blocks, Interactions
from handfm.data.layout import aligned_copy
from handfm.data.log import Log, Offsets, make_log
from handfm.kernels import ranking as kernel
from handfm.kernels import top
from handfm.reference import fm, ranking
from handfm.solvers.ranking import backends, batches
from handfm.solvers.ranking.weights import DECAY, Queries, RankingWeights


def sparse(rng, *shape):
    return rng.normal(size=shape) * (rng.random(shape) < 0.5)


def test_two_tower_score_is_the_fm_score_minus_the_query_terms():
    rng = np.random.default_rng(0)
    params = {"w0": np.array(0.3), "w": rng.normal(size=12), "V": rng.normal(size=(12, 3))}
    queries, items = np.zeros((4, 12)), np.zeros((7, 12))
    queries[:, :6], items[:, 6:] = sparse(rng, 4, 6), sparse(rng, 7, 6)

    def plain(row):
        j = np.flatnonzero(row)
        return fm.score_by_loops(params, j, j, row[j])

    wanted = [[plain(query + item) - plain(query) for item in items] for query in queries]
    for form in (np.array, csr_array):
        assert np.allclose(ranking.forward(params, form(queries), form(items))[0], wanted)


def test_sampled_softmax_matches_its_definition_and_the_complex_step():
    rng = np.random.default_rng(1)
    params = {"w": rng.normal(size=9), "V": rng.normal(size=(9, 3))}
    queries, items, mask = sparse(rng, 4, 9), sparse(rng, 6, 9), 2.0 * (rng.random((4, 3)) < 0.7)
    target, importance_weight = np.arange(4), rng.uniform(0, 5, (4, 6)) * (rng.random((4, 6)) < 0.8)
    importance_weight[target, target] = 1
    score, cache = ranking.forward(params, queries, items, mask)
    loss, d_score = ranking.softmax(score, target, importance_weight)
    assert np.allclose(loss, list(map(ranking.softmax_by_loops, score, target, importance_weight)))

    for name, gradient in ranking.backward(params, queries, items, cache, d_score).items():
        for index in np.ndindex(gradient.shape):
            perturbed = {key: theta.astype(complex) for key, theta in params.items()}
            perturbed[name][index] += 1e-20j
            score = ranking.forward(perturbed, queries, items, mask)[0]
            derivative = ranking.softmax(score, target, importance_weight)[0].sum().imag / 1e-20
            assert gradient[index] == pytest.approx(derivative, abs=1e-10)


def test_a_query_has_the_other_items_as_history_and_earlier_baskets_as_recent():
    log = Log(np.array([0, 4]), np.array([3, 1, 2, 0]), np.array([5, 6, 6, 7]), np.ones(4))
    rows = np.arange(4)
    _, _, history, recent = ranking.past_items(log, DECAY, rows * 0, rows, rows + 1)
    assert np.allclose(history.reshape(4, 4), (1 - np.eye(4)) / math.sqrt(3))
    last = np.array([1 / 3, 1, 1, 0]) / math.sqrt(2 + 1 / 9)
    assert np.allclose(recent.reshape(4, 4), [[0, 0, 0, 0], [1, 0, 0, 0], [1, 0, 0, 0], last])


@pytest.mark.parametrize("repeats", [False, True])
def test_a_log_is_what_a_walk_through_its_rows_gives(repeats):
    rng = np.random.default_rng(0)
    rows = [rng.integers(n, size=300) for n in (6, 9, 8, 4)]
    wanted = {}
    for user, item, time, weight in sorted(zip(*rows, strict=True), key=lambda r: (r[2], -r[3])):
        own = wanted.setdefault((user, item), {})
        if weight == 0 or 0 in own.values():
            own.clear()
        time = time if repeats else min(own, default=time)
        own[time] = own.get(time, 0) + weight
    wanted = sorted((u, t, i, w) for (u, i), own in wanted.items() for t, w in own.items())
    log = make_log(*rows, 6, repeats, np.add)
    assert list(zip(log.user, log.time, log.item, log.weight, strict=True)) == wanted


def random_data(rng, has_time, repeats):
    sizes = 15, 15, 15 * has_time, 3 * has_time, 4, 3, N_REPEAT_FEATURES * repeats
    blocks = Blocks(*np.cumsum(sizes).tolist())
    user, item, time, weight = (rng.integers(n, size=200) for n in (12, 15, 7, 9))
    log = make_log(user, item, time if has_time else None, weight, 12, repeats, np.add).damped(4)
    items, users = np.eye(15, blocks.end), np.zeros((12, blocks.end))
    items[:, blocks.item_features : blocks.user_features] = sparse(rng, 15, 4)
    users[:, blocks.user_features : blocks.repeats] = sparse(rng, 12, 3)
    return Interactions(log, blocks, *(csr_array(side.astype("f")) for side in (items, users)))


@pytest.mark.quick
@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("has_time", [False, True])
def test_ranking_kernel_matches_the_reference(has_time, repeats, monkeypatch):
    monkeypatch.setattr(batches, "MIN_STEPS", 6)
    monkeypatch.setattr(batches, "LONGEST", 11)  # so that some histories train in pieces
    monkeypatch.setattr(batches, "QUERIES_PER_USER", 3)  # and some queries have several targets
    data = random_data(rng := np.random.default_rng(2), has_time, repeats)
    maker = batches.Batches(data, SimpleNamespace(n_negatives=9, dropout=0.5, n_factors=64))
    n, keep, ends = data.blocks.end, np.array([0.7, 0.7 * has_time, 0.7 * has_time]), []
    start = {"w": rng.normal(size=n), "V": rng.normal(0, 0.1, (n, 64)), "G": np.ones((n, 2))}
    for kind in (backends.Trainer, kernel.Trainer):
        params = {name: theta.astype("f") for name, theta in start.items()}
        params["V"] = aligned_copy(params["V"])
        trainer = kind(params, data.blocks, data.items, data.users, maker.room)
        epoch = list(maker.epoch(np.random.default_rng(3), keep, DECAY[:4]))
        ends.append(params | {"loss": [trainer.step(s, params["G"], 0.1, 0.05) for s in epoch]})
        assert sum(len(step.log.item) for step in epoch) == len(data.log.item)
        assert sum(len(step.use) for step in epoch) < 0.8 * len(data.log.item)
    assert np.abs(ends[0]["V"] - start["V"]).max() > 0.1
    assert np.abs(ends[0]["V"] - start["V"])[data.blocks.repeats :].any() == repeats
    for name in ends[0]:
        assert np.allclose(ends[0][name], ends[1][name], rtol=1e-4, atol=1e-5), name


def test_a_user_is_served_the_scores_that_training_gives_their_next_basket():
    data = random_data(rng := np.random.default_rng(4), has_time=True, repeats=True)
    blocks, log = data.blocks, data.log.where(data.log.weight > 0).of(np.array([0]))
    weights = RankingWeights.zeros(blocks, 5, 0)
    for theta in weights.mean.values():
        theta[...] = rng.normal(size=theta.shape)
    queries, vectors = (
        Queries(log, data.users[[0]], blocks, DECAY),
        weights.item_vectors(data.items),
    )
    q = queries.vectors(queries.parts(weights.mean["V"], vectors), (1, 1, 1))
    seen = np.unique(log.item)
    served = (vectors @ q[0])[seen] + queries.offsets(weights.mean, q, vectors, False).at(
        seen * 0, seen
    )

    # The same user, with one more row, which is the target of the last query.
    longer = Log(log.indptr + [0, 1], *map(np.append, log[1:], (seen[0], 99, np.float32(1))))
    settings = SimpleNamespace(n_negatives=1, dropout=0, n_factors=5)
    maker = batches.Batches(Interactions(longer, blocks, data.items, data.users), settings)
    [step] = maker.epoch(rng, np.ones(3), DECAY)
    step = step._replace(without_id=step.without_id & False, use=step.use * 0 + 1)
    step.period[:] = blocks.item_features - 1
    rows, items, _, importance = backends.Trainer({}, blocks, data.items, data.users, 0).rows(step)
    trained = ranking.forward(weights.mean, rows, items)[0][-1, :-1][importance[-1, :-1] > 0]
    assert len(seen) < len(log.item) and np.allclose(np.sort(served), np.sort(trained), atol=1e-4)


@pytest.mark.quick
@pytest.mark.parametrize("n_users", [15, 20])  # with 15, the last tile has one user
@pytest.mark.parametrize("share", [1, 0.6])
@pytest.mark.parametrize("n", [1, 10, 150])
def test_top_n_kernel_matches_a_full_sort_across_tiles_and_ties(n, share, n_users, monkeypatch):
    monkeypatch.setattr(top, "USERS", 7)
    monkeypatch.setattr(top, "ITEMS", 70)
    rng = np.random.default_rng(n)
    queries, vectors = (rng.integers(-2, 3, (size, 3)).astype("f") for size in (n_users, 150))
    seen, bought = (
        Offsets.excluding(make_log(*rng.integers((14, 150), size=(900, 2)).T, None, None, n_users))
        for _ in range(2)
    )
    offsets = [seen, bought._replace(value=rng.integers(-3, 4, len(bought.item)).astype("f"))]
    places = np.flatnonzero(rng.random(150) < share)
    (best, score), (wanted, wanted_score) = (
        f(queries, vectors, places, offsets, min(n, len(places))) for f in (top.top, ranking.top)
    )
    assert np.array_equal(best, wanted) and np.array_equal(score, wanted_score)


def test_ranking_metrics_match_a_worked_example():
    relevant = [{"a", "c", "x", "y"}, {"d"}, set()]  # the third has nothing to find
    lists = [["a", "b", "c"], ["b", "d"], ["e"]]
    second = 1 / math.log2(3)
    assert metrics.ndcg_at(relevant, lists, 3) == pytest.approx((1.5 / (1.5 + second) + second) / 2)
    assert metrics.recall_at(relevant, lists, 3) == pytest.approx((2 / 4 + 1) / 2)
    precision = [metrics.precision_at(relevant, lists, n) for n in (1, 3, 100)]
    assert precision == pytest.approx([1 / 2, 3 / 6, 3 / 200])  # it does not rise to 1
    assert metrics.coverage(lists, 10) == 0.5


@pytest.mark.parametrize(
    ("relevant", "lists", "words"),
    [
        ([["a"]], [["a", "a"]], "twice"),
        (["ab"], [["a"]], "a list of items"),
        ([["a"]], [["a"], ["b"]], "1 users but"),
        ([[]], [["a"]], "nothing to measure"),
    ],
)
def test_invalid_recommendation_lists_are_rejected(relevant, lists, words):
    with pytest.raises((ValueError, TypeError), match=words):
        metrics.ndcg_at(relevant, lists)
