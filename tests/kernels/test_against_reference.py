"""The compiled kernels are compared with the definition and the reference."""

import os

import numpy as np
import pytest
import strategies
from hypothesis import given, settings

from handfm import Rows, datasets, metrics, models, reference
from handfm.estimators.classes import ESTIMATORS
from handfm.losses import LOSSES
from handfm.solvers import scoring
from handfm.solvers.weights import Weights

MODELS = ["fm", "ffm", "afm"]
FITTED = ["intercept_", "coef_", "factors_"] + [f"attention_{name}_" for name in "Wbhp"]


def weights_of(model, params):
    V = params["V"]
    attention = {"attention_size": len(params["b"])} if "b" in params else {}
    model = models.MODELS[model](V.shape[-1], **attention)
    weights = Weights.zeros(model, LOSSES["squared"], V.shape[:2], "float64")
    for name, value in params.items():
        weights.params[name][...] = value
    return weights


def ragged_rows(rng, n_rows=60, n_features=12, n_fields=4, longest=7):
    """Some rows use every field and some do not; features repeat across fields."""
    lengths = rng.integers(0, longest + 1, n_rows)
    n = lengths.sum()
    entries = rng.integers(n_features, size=n), rng.normal(size=n), rng.integers(n_fields, size=n)
    return Rows(np.cumsum([0, *lengths]), *entries, n_features=n_features, n_fields=n_fields)


def assert_same_parameters(one, other, tolerance):
    for name in FITTED:
        if hasattr(one, name):
            np.testing.assert_allclose(getattr(one, name), getattr(other, name), 0, tolerance)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("k", [1, 3, 16])
@settings(derandomize=True, deadline=None, max_examples=60)
@given(rows=strategies.rows(max_rows=12, max_entries=8), seed=strategies.seeds)
@pytest.mark.quick
def test_loops_reference_and_kernel_agree(model, k, rows, seed):
    rng = np.random.default_rng(seed)
    params = strategies.random_params(model, rng, rows.n_features, rows.n_fields, k)
    by_loops = [
        getattr(reference, model).score_by_loops(params, row.indices, row.fields, row.values)
        for row in map(rows.__getitem__, range(len(rows)))
    ]
    for backend in ("numpy", "numba"):
        scores = scoring.scores(weights_of(model, params), rows, backend)
        np.testing.assert_allclose(scores, by_loops, rtol=0, atol=1e-10)


@pytest.mark.parametrize(("model", "task"), ESTIMATORS)
@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "adam"])
@pytest.mark.parametrize("l2", [0.0, 0.03, "auto"])
def test_both_backends_train_the_same_model(model, task, optimizer, l2):
    rng = np.random.default_rng(1)
    rows = ragged_rows(rng)
    y = rng.integers(2, size=len(rows)) if task == "binary" else rng.normal(5, 2, len(rows))
    weight = rng.uniform(0.5, 1.5, len(rows))
    options = {"attention_size": 4, "dropout": 0.3, "l2_attention": 0.02, "pretrain_epochs": 1}
    options = (options if model == "afm" else {}) | {"l2_linear": l2, "l2_factors": l2}
    if model == "deepfm":  # so few rows would make only one small step in each epoch
        options |= {"batch_size": 2, "hidden_sizes": (20, 6)}
        options["learning_rate"] = 0.005 if optimizer == "sgd" else "auto"
    options |= {"n_factors": 3, "optimizer": optimizer, "dtype": "float64", "init_std": 0.2}
    options |= {"max_epochs": 4, "early_stopping": False, "random_state": 0, "linear_only": [2]}
    compiled, plain = (
        ESTIMATORS[model, task](backend=backend, **options).fit(rows, y, weight)
        for backend in ("numba", "numpy")
    )
    assert np.abs(compiled.coef_).max() > 0.01
    assert_same_parameters(compiled, plain, 1e-8)
    for ours, theirs in zip(compiled.history_, plain.history_, strict=True):
        assert ours == pytest.approx(theirs, abs=1e-8)


@pytest.mark.parametrize(("n_fields", "k"), [(1, 5), (3, 5), (4, 4), (7, 5), (2, 20)])
def test_ffm_memory_padding_does_not_affect_training(n_fields, k):
    rng = np.random.default_rng(2)
    rows = ragged_rows(rng, n_fields=n_fields, longest=4 * n_fields)
    y = rng.integers(2, size=len(rows))
    options = {"n_factors": k, "max_epochs": 3, "early_stopping": False, "random_state": 0}
    compiled, plain = (
        ESTIMATORS["ffm", "binary"](backend=backend, **options).fit(rows, y)
        for backend in ("numba", "numpy")
    )
    assert_same_parameters(compiled, plain, 1e-4)


def assert_same_training(model, rows, **options):
    rng = np.random.default_rng(5)
    y, weight = rng.integers(2, size=len(rows)), rng.uniform(0.5, 1.5, len(rows))
    options |= {"max_epochs": 3, "early_stopping": False, "random_state": 0, "dtype": "float64"}
    compiled, plain = (
        ESTIMATORS[model, "binary"](backend=backend, **options).fit(rows, y, weight)
        for backend in ("numba", "numpy")
    )
    assert_same_parameters(compiled, plain, 1e-8)


@pytest.mark.parametrize(
    ("k", "optimizer"), [(4, "adagrad"), (4, "adam"), (8, "sgd"), (16, "adagrad")]
)
@pytest.mark.parametrize("n_fields", [16, 17, 19])
@pytest.mark.quick
def test_ffm_tiles_train_as_the_reference_does_among_other_rows(n_fields, k, optimizer):
    rng, n_rows = np.random.default_rng(4), 40
    f = np.tile(np.arange(n_fields), (n_rows, 1))
    j, x = 3 * f + rng.integers(3, size=f.shape), rng.normal(0, 0.5, f.shape)
    j[::7, -1] = j[::7, 2]  # a feature in two fields
    f[1::7, 5] = 4  # as many entries as fields, but two in one field
    x[2::7, -1] = 0  # a missing field
    rows = Rows(np.arange(n_rows + 1) * n_fields, j.ravel(), x.ravel(), f.ravel())
    assert_same_training("ffm", rows, n_factors=k, optimizer=optimizer, linear_only=[4])


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("differing", ["features", "value", "field", "length"])
@pytest.mark.quick
def test_rows_are_read_as_alike_only_if_they_differ_in_nothing_but_features(model, differing):
    f, x = np.tile([0, 1, 3], (30, 1)), np.tile([0.5, 1, 2], (30, 1))
    j = 4 * f + np.random.default_rng(6).integers(4, size=f.shape)
    x[-1, -1] = {"value": 3, "length": 0}.get(differing, 2)
    f[-1, -1] -= differing == "field"
    rows = Rows(np.arange(31) * 3, j.ravel(), x.ravel(), f.ravel())
    assert_same_training(
        model, rows, n_factors=3, **{"attention_size": 4} if model == "afm" else {}
    )


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "adam"])
@pytest.mark.parametrize("threads", [2, 5])
@pytest.mark.quick
def test_hogwild_with_averaged_copies_matches_one_thread(model, optimizer, threads):
    common, y, _ = datasets.make_fm(12_000, n_fields=3, task="regression", random_state=0)
    rare = 30 + np.random.default_rng(0).integers(1_000, size=(len(y), 1))
    j = np.hstack([common.indices.reshape(-1, 3), rare]).ravel()
    rows = Rows(np.arange(len(y) + 1) * 4, j, np.ones(len(j)), np.tile(np.arange(4), len(y)))
    options = {"optimizer": optimizer, "max_epochs": 15, "early_stopping": False, "random_state": 0}
    one, many = (
        ESTIMATORS[model, "regression"](n_jobs=n, **options).fit(rows, y) for n in (1, threads)
    )
    assert many.score(rows, y) > max(one.score(rows, y) - 0.05, 0.8)
    assert np.all(many.coef_[np.unique(j)] != 0)  # no feature was left behind in a copy


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.quick
def test_float32_training_matches_float64(model):
    rng = np.random.default_rng(3)
    rows = ragged_rows(rng)
    y = rng.integers(2, size=len(rows))
    options = {"max_epochs": 3, "early_stopping": False, "random_state": 0}
    single = ESTIMATORS[model, "binary"](**options).fit(rows, y)
    double = ESTIMATORS[model, "binary"](dtype="float64", backend="numpy", **options).fit(rows, y)
    assert single.factors_.dtype == np.float32
    assert_same_parameters(single, double, 1e-3)


@pytest.mark.parametrize(("model", "n_levels"), [("fm", 1000), ("fm", 20), ("afm", 1000)])
def test_many_threads_are_as_accurate_as_one(model, n_levels):
    shape = {"n_fields": 3, "n_levels": n_levels, "task": "regression", "random_state": 0}
    rows, y, _ = datasets.make_fm(200_000, **shape)
    options = {"max_epochs": 5, "early_stopping": False, "random_state": 0}
    fits = (ESTIMATORS[model, "regression"](n_jobs=n, **options).fit(rows, y) for n in (1, 8, 32))
    one, *many = (fit.score(rows, y) for fit in fits)
    assert min(many) > one - 0.01 > 0.9


@pytest.mark.parametrize("threads", [2, 4])
def test_threads_overfit_a_long_tail_no_more_than_one_does(threads):
    rng, n_rows, n_fields, n_levels = np.random.default_rng(0), 50_000, 40, 2_000
    chance = np.arange(1, n_levels + 1) ** -1.1
    j = rng.choice(n_levels, (n_rows, n_fields), p=chance / chance.sum())
    j += n_levels * np.arange(n_fields)
    y = rng.normal(0, 0.25, n_fields * n_levels)[j].sum(axis=1) > rng.logistic(size=n_rows)
    rows = Rows(np.arange(n_rows + 1) * n_fields, j.ravel(), np.ones(j.size))
    options = {"n_factors": 16, "max_epochs": 8, "early_stopping": False, "random_state": 0}

    def validation_loss(n_jobs):
        fit = ESTIMATORS["fm", "binary"](n_jobs=n_jobs, **options).fit(rows[5000:], y[5000:])
        return metrics.log_loss(y[:5000], fit.predict_proba(rows[:5000]))

    assert validation_loss(threads) < 1.04 * validation_loss(1)


@pytest.mark.parametrize("threads", [2, 3, 64])
@pytest.mark.parametrize("n_rows", [2, 63, 1000])
@pytest.mark.quick
def test_threads_visit_each_row_once(n_rows, threads):
    rows = Rows(np.arange(n_rows + 1), np.arange(n_rows), np.ones(n_rows))
    options = {"optimizer": "sgd", "learning_rate": 0.25, "l2_linear": 0, "fit_intercept": False}
    model = ESTIMATORS["fm", "regression"](n_jobs=threads, **options)
    assert model.partial_fit(rows, np.ones(n_rows)).coef_.tolist() == [0.25] * n_rows


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no way to limit the cores")
def test_all_cores_means_those_that_the_process_may_use():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert scoring.n_threads(-1) == 1
    finally:
        os.sched_setaffinity(0, allowed)


TINY = np.finfo(np.float32).tiny


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "adam"])
@pytest.mark.parametrize(("backend", "n_jobs"), [("numba", 1), ("numba", 2), ("numpy", 1)])
def test_subnormals_are_flushed_only_inside_training(model, optimizer, backend, n_jobs):
    """With no partners, only L2 moves V, and halves it at every step."""
    rows = Rows(np.arange(11), np.zeros(10, int), np.ones(10), np.zeros(10, int))
    options = {"optimizer": optimizer, "learning_rate": 0.5, "l2_factors": 1, "init_std": 1e-30}
    estimator = ESTIMATORS[model, "binary"](backend=backend, n_jobs=n_jobs, **options)
    for _ in range(12):
        V = estimator.partial_fit(rows, np.arange(10) % 2).factors_
        assert not np.any((V != 0) & (np.abs(V) < TINY))
        assert TINY / np.float32(4) * np.float32(2) > 0
    assert optimizer == "adam" or np.abs(V).max() < 4 * TINY  # so it did get that far


def test_a_kernel_reads_a_subnormal_as_zero():
    model = ESTIMATORS["fm", "regression"](fit_intercept=False).fit(np.eye(2), [0.0, 1.0])
    model.coef_ = [TINY / 2, TINY]
    assert model.predict(np.eye(2)).tolist() == [0, TINY]
    assert TINY / np.float32(2) > 0
