"""The ranking FM at its three levels, top-n selection, and the ranking metrics."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.sparse import csr_array

from handfm import metrics
from handfm.data.layout import aligned_copy
from handfm.data.log import Blocks, Interactions, Log, make_log, query_rows
from handfm.kernels import ranking as kernel
from handfm.kernels import top
from handfm.reference import fm, ranking
from handfm.solvers.ranking import backends, batches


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
    log = Log(np.array([0, 4]), np.array([3, 1, 2, 0]), np.array([5, 6, 6, 7]))
    blocks = Blocks(4, 8, 12, 13, 13, 13)
    rows = query_rows(log, blocks, np.full(4, 12), np.ones((4, 3)), leave_out=True).toarray()
    assert np.allclose(rows[:, 4:8], (np.arange(4) != log.item[:, None]) / math.sqrt(3))
    last = np.array([0, 1, 1, 0.81]) / math.sqrt(2 + 0.81**2)
    assert np.allclose(rows[:, 8:12], [[0, 0, 0, 0], [0, 0, 0, 1], [0, 0, 0, 1], last])


@pytest.mark.quick
@pytest.mark.parametrize("chance", [(1, 0.75, 0.75), (1, 0, 0)])
def test_ranking_kernel_matches_the_reference(chance, monkeypatch):
    monkeypatch.setattr(batches, "MIN_STEPS", 6)
    monkeypatch.setattr(batches, "LONGEST", 7)  # so that some histories train in pieces
    rng, blocks = np.random.default_rng(2), Blocks(15, 30, 45, 48, 52, 55)
    log = make_log(*(rng.integers(n, size=150) for n in (12, 15, 5)), 12)
    items, users = np.eye(15, 55), np.zeros((12, 55))
    items[:, 48:52], users[:, 52:] = sparse(rng, 15, 4), sparse(rng, 12, 3)
    items, users = (csr_array(side.astype("f")) for side in (items, users))
    settings = SimpleNamespace(n_negatives=9, dropout=0.5, n_factors=64)
    maker = batches.Batches(Interactions(log, blocks, items, users, ""), settings)
    start = {"w": rng.normal(size=55), "V": rng.normal(0, 0.1, (55, 64)), "G": np.ones((55, 2))}
    ends = []
    for kind in (backends.Trainer, kernel.Trainer):
        params = {name: theta.astype("f") for name, theta in start.items()}
        params["V"] = aligned_copy(params["V"])
        trainer = kind(params, blocks, items, users, maker.room)
        epoch = list(maker.epoch(np.random.default_rng(3), np.array(chance)))
        ends.append(params | {"loss": [trainer.step(s, params["G"], 0.1, 0.05) for s in epoch]})
        assert sum(len(step.log.item) for step in epoch) == len(log.item)
    assert np.abs(ends[0]["V"] - start["V"]).max() > 0.1
    for name in ends[0]:
        assert np.allclose(ends[0][name], ends[1][name], rtol=1e-4, atol=1e-5), name


@pytest.mark.quick
@pytest.mark.parametrize("n", [1, 10, 150])
def test_top_n_kernel_matches_a_full_sort_across_tiles_and_ties(n, monkeypatch):
    monkeypatch.setattr(top, "USERS", 7)
    monkeypatch.setattr(top, "ITEMS", 70)
    rng = np.random.default_rng(n)
    queries, vectors = (rng.integers(-2, 3, (size, 3)).astype("f") for size in (20, 150))
    seen = make_log(*(rng.integers(size, size=900) for size in (19, 150, 1)), 20)
    (best, score), (wanted, wanted_score) = (
        f(queries, vectors, seen, n) for f in (top.top, ranking.top)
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
