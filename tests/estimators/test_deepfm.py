"""DeepFM: its three levels against one another, and all that the other estimators can do."""

import pickle

import numpy as np
import pytest
import toys
from scipy.special import log_softmax
from sklearn.utils.estimator_checks import check_estimator

import handfm
from handfm import DeepFMClassifier, DeepFMRegressor, gradcheck, metrics
from handfm.gradcheck.model import EDGE_CASES, as_rows
from handfm.reference import deepfm, losses, pad

TASKS = ["binary", "multiclass", "squared", "poisson"]
each_task = pytest.mark.parametrize("task", TASKS)


def problem(task, n_rows=300, seed=0, **settings):
    X, signal = toys.table(DeepFMRegressor, n_rows, seed)
    settings = {"random_state": 0, "max_epochs": 4, "hidden_sizes": [20, 6]} | settings
    if task in ("squared", "poisson"):
        return DeepFMRegressor(loss=task, **settings), X, np.abs(signal).round(task == "squared")
    cuts = np.quantile(signal, [0.5] if task == "binary" else [0.3, 0.7])
    return DeepFMClassifier(**settings), X, np.array(list("abc"))[np.digitize(signal, cuts)]


def scores(model, X):
    return (
        np.log(model.predict(X))
        if getattr(model, "loss", "") == "poisson"
        else toys.scores(model, X)
    )


@pytest.mark.parametrize("n_classes", [None, 3])
def test_forward_is_the_definition(n_classes):
    rng, rows = np.random.default_rng(0), as_rows(EDGE_CASES)
    shapes = deepfm.start(rng, 9, 3, 4, (6, 5, 2), n_classes)
    params = {name: rng.normal(size=theta.shape) for name, theta in shapes.items()}
    by_loops = [
        deepfm.score_by_loops(params, row.indices, row.fields, row.values)
        for row in map(rows.__getitem__, range(len(rows)))
    ]
    np.testing.assert_allclose(deepfm.forward(params, pad(rows))[0], by_loops)


def test_the_public_gradient_check_passes():
    assert gradcheck.check_model(deepfm)


def test_softmax_is_scipys_even_where_exp_would_overflow():
    s, y = np.array([[1e4, 0, -1e4], [0.3, -1, 2]]), np.array([1.0, 2.0])
    loss, d_score = losses.softmax(s, y)
    np.testing.assert_allclose(loss, -log_softmax(s, axis=1)[[0, 1], [1, 2]])
    np.testing.assert_allclose(d_score, np.exp(log_softmax(s, axis=1)) - np.eye(3)[[1, 2]])


@pytest.mark.quick
@pytest.mark.parametrize(
    "task, optimizer",
    [*((task, "adam") for task in TASKS), ("binary", "sgd"), ("binary", "adagrad")],
)
def test_both_backends_train_the_same_model(task, optimizer):
    found = []
    for backend in ("numba", "numpy"):
        options = {"backend": backend, "optimizer": optimizer, "dtype": "float64", "n_factors": 3}
        model, X, y = problem(task, l2_factors=0.001, linear_only=["shop"], **options)
        found.append(scores(model.fit(X, y, sample_weight=np.arange(300) % 3), X))
    assert np.ptp(found[0]) > 0.01
    np.testing.assert_allclose(*found, atol=1e-7)


@each_task
def test_the_public_arrays_and_the_explanation_give_the_score(task):
    model, X, y = problem(task, l2_factors=1e-4)
    wanted, rows = scores(model.fit(X, y), X), model.encoder_.transform(X)
    params = {"w0": model.intercept_, "w": model.coef_.T, "V": model.factors_}
    params |= {"p": model.projection_} | model.network_
    np.testing.assert_allclose(deepfm.forward(params, pad(rows))[0], wanted, atol=1e-5)

    why = model.explain(X)
    wanted = wanted.max(axis=1) if task == "multiclass" else wanted
    np.testing.assert_allclose([row.score for row in why], wanted, atol=1e-5)
    np.testing.assert_allclose(sum(why.column_totals().values()), wanted, atol=1e-5)
    assert list(why.column_totals()) == ["<bias>", "<network>", "city", "shop", "price"]
    u = deepfm.embed(params, pad(rows[:1]))[0]
    p = (
        model.projection_
        if task != "multiclass"
        else model.projection_[:, "abc".index(why[0].label)]
    )
    pairs = [u[f] * u[g] @ p for f, g in ((0, 1), (0, 2), (1, 2))]
    assert [pair.contribution for pair in why[0].pairs] == pytest.approx(pairs, abs=1e-6)
    assert why[0].network and "network" in repr(why[0])


@each_task
def test_a_checkpoint_a_file_and_a_pickle_continue_exactly(task, tmp_path):
    model, X, y = problem(task, max_epochs=5, l2_factors=1e-4)

    def checkpoint(model, record):
        model.save(tmp_path / f"{record['epoch']}.npz", training_state=True)

    wanted = scores(model.fit(X, y, callbacks=[checkpoint]), X)
    resumed = handfm.load(tmp_path / "2.npz").set_params(warm_start=True).fit(X, y)
    np.testing.assert_array_equal(scores(resumed, X), wanted)
    model.save(tmp_path / "m.npz")
    _, more, y_more = problem(task, 50, seed=1)
    more["city"][:5] = "Rome"
    twins = [model, handfm.load(tmp_path / "m.npz"), pickle.loads(pickle.dumps(model))]
    first, *others = (scores(twin.partial_fit(more, y_more), more) for twin in twins)
    np.testing.assert_array_equal(others, [first, first])


def test_it_learns_a_third_order_interaction_that_fm_cannot():
    bits = np.random.default_rng(0).integers(2, size=(1500, 3))
    X, y = (
        {name: np.array(["u", "v"])[b] for name, b in zip("abc", bits.T, strict=True)},
        bits.sum(1) % 2,
    )
    assert DeepFMClassifier(random_state=0).fit(X, y).score(X, y) == 1
    assert handfm.FMClassifier(random_state=0).fit(X, y).score(X, y) < 0.9


def test_it_falls_back_to_the_linear_baseline_and_still_learns_after_that():
    (X, y), (X_test, y_test) = toys.clicks(3000), toys.clicks(4000, seed=1)

    def loss(model):
        return metrics.log_loss(y_test, model.predict_proba(X_test))

    linear = handfm.FMClassifier(linear_only=list(X), random_state=0).fit(X, y)
    model = DeepFMClassifier(random_state=0).fit(X, y)
    assert (before := loss(model)) < loss(linear) + 0.003
    assert loss(model.partial_fit(*toys.clicks(6000, seed=2))) < before - 0.002


def test_without_early_stopping_it_does_not_memorize_rare_ids():
    (X, y), (X_test, y_test) = toys.clicks(2000), toys.clicks(4000, seed=1)
    models = (
        handfm.FMClassifier(random_state=0),
        DeepFMClassifier(early_stopping=False, random_state=0),
    )
    fm, deep = (metrics.log_loss(y_test, m.fit(X, y).predict_proba(X_test)) for m in models)
    assert deep < fm + 0.02


def test_small_batches_of_new_rows_add_up():
    model, X_test, y_test = problem("squared", 500, seed=99, hidden_sizes=(32,))
    for seed in range(60):
        model.partial_fit(*problem("squared", 100, seed)[1:])
    assert model.score(X_test, y_test) > 0.8


@pytest.mark.parametrize("x_unit, y_unit", [(1e6, 1), (1e-6, 1e8), (1, 1e-8)])
def test_the_units_of_a_matrix_and_of_the_target_do_not_matter(x_unit, y_unit):
    X, y = toys.matrix(DeepFMRegressor, 400)
    model = DeepFMRegressor(
        random_state=0, max_epochs=5, dtype="float64", n_factors=3, l2_factors="auto"
    )
    wanted = model.fit(X, y).predict(X)
    np.testing.assert_allclose(
        model.fit(X * x_unit, y * y_unit).predict(X * x_unit) / y_unit, wanted, atol=0.05
    )


def test_a_step_leaves_absent_features_alone_and_a_new_field_is_taken():
    X, y = toys.matrix(DeepFMRegressor)
    model = toys.quick(DeepFMRegressor).fit(toys.as_rows(X), y)
    before = model.factors_.copy()
    model.partial_fit(toys.as_rows(X * [1, 1, 1, 0, 1], fields=(0, 0, 1, 1, 3)), y)
    assert (model.factors_ != before).any(axis=1).tolist() == [True, True, True, False, True]
    assert len(model.network_["W1"]) == 4 * model.n_factors


@pytest.mark.parametrize(
    "settings, message",
    [({"hidden_sizes": sizes}, "hidden_sizes") for sizes in ([], 8, [0], [2.5], "8", [10**9])]
    + [({"solver": "als"}, "DeepFM"), ({"dropout": 1}, "dropout"), ({"weight_decay": -1}, "decay")]
    + [({"optimizer": "sgd", "learning_rate": 1e6}, "diverged")],
)
def test_bad_hyperparameters_are_named(settings, message):
    model, X, y = problem("squared", **settings)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


def test_the_layers_cannot_change_while_training_continues():
    model, X, y = problem("multiclass")
    with pytest.raises(ValueError, match="hidden_sizes"):
        model.fit(X, y).set_params(hidden_sizes=[20]).partial_fit(X, y)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [DeepFMClassifier, DeepFMRegressor])
def test_scikit_learns_checks(kind):
    results = check_estimator(kind(hidden_sizes=(16,), max_epochs=30), on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert {name: e for name, e in failed.items() if "sample_weight_equivalence" not in name} == {}
