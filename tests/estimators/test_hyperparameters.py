"""What each setting and each argument of `fit` promises."""

import re

import numpy as np
import pytest
import toys
from toys import assert_same, each_classifier, each_estimator, exact, quick, scores

import handfm
from handfm import Encoder, Rows


def true_gradient(objective, θ):
    """By the complex step, one number at a time."""
    gradient = {name: np.zeros(np.shape(theta)) for name, theta in θ.items()}
    for name, theta in θ.items():
        for index in np.ndindex(theta.shape):
            nudged = theta.astype(complex)
            nudged[index] += 1e-30j
            gradient[name][index] = objective(θ | {name: nudged}).imag / 1e-30
    return gradient


@each_estimator
@pytest.mark.parametrize("backend", ["numba", "numpy"])
def test_one_sgd_step_follows_the_true_gradient(kind, backend):
    fields = [0, 0, 1, 2, 2]
    settings = {"optimizer": "sgd", "l2_linear": 0.3, "l2_factors": 0.7, "backend": backend}
    settings |= {"l2_attention": 0.2} if toys.is_afm(kind) else {}
    X, y = toys.matrix(kind)
    model = exact(kind, learning_rate=1e-3, **settings).fit(toys.as_rows(X, fields), y)
    rng = np.random.default_rng(1)
    for name, theta in toys.arrays(model).items():
        setattr(model, toys.ARRAYS[name], rng.normal(0, 0.7, theta.shape))
    if toys.is_afm(kind):  # b has a gradient only where a unit is on for some pairs and not all
        model.attention_b_ = np.full(4, 0.01)
    x, weight, before = np.array([0.5, -1.5, 2.0, 0.0, 0.7]), 1.7, toys.arrays(model)

    def objective(θ):
        s = toys.textbook(θ, x, fields)
        loss = np.log(1 + np.exp(-s)) if kind in toys.CLASSIFIERS else (s - 1) ** 2 / 2
        penalty = 0.3 * np.sum(θ["w"][x != 0] ** 2) + 0.7 * np.sum(θ["V"][x != 0] ** 2)
        return weight * loss + (penalty + 0.2 * np.sum(θ.get("W", 0) ** 2)) / 2

    model.set_params(learning_rate=0.05)
    model.partial_fit(toys.as_rows(x[None], fields), [1], sample_weight=[weight])
    for name, gradient in true_gradient(objective, before).items():
        assert np.abs(gradient).max() > 1e-6
        expected = before[name] - 0.05 * gradient
        np.testing.assert_allclose(toys.arrays(model)[name], expected, 0, 1e-12, err_msg=name)


@each_estimator
def test_a_row_of_weight_zero_is_not_there(kind):
    X, y = toys.matrix(kind)
    kept = np.arange(len(y)) % 3 > 0
    assert_same(quick(kind).fit(X, y, kept), quick(kind).fit(X[kept], y[kept]))


@each_estimator
def test_sample_weights_move_the_fit_to_the_weighted_mean(kind):
    X, y = np.ones((400, 2)), np.arange(400) % 2
    model = exact(kind, max_epochs=10).fit(X, y, np.where(y, 1.6, 0.4))
    mean = model.predict_proba(X)[0, 1] if kind in toys.CLASSIFIERS else model.predict(X)[0]
    assert mean == pytest.approx(0.8, abs=0.05)


@each_classifier
@pytest.mark.parametrize("class_weight", ["balanced", {"no": 2 / 3, "yes": 2.0}])
def test_class_weights_are_sample_weights(kind, class_weight):
    X, _ = toys.matrix(kind)
    y = np.where(np.arange(len(X)) % 4 == 0, "yes", "no")
    by_row = exact(kind).fit(X, y, np.where(y == "yes", 2.0, 2 / 3))
    assert_same(exact(kind, class_weight=class_weight).fit(X, y), by_row, 1e-12)


@each_estimator
def test_an_eval_set_is_watched_and_never_learnt(kind):
    (X, y), valid = toys.table(kind), toys.table(kind, seed=1)
    watched = quick(kind).fit(X, y, eval_set=valid)
    assert_same(watched, quick(kind).fit(X, y))
    name = "log_loss" if kind in toys.CLASSIFIERS else "rmse"
    assert [list(r) for r in watched.history_] == [["epoch", f"train_{name}", f"valid_{name}"]] * 3


@each_estimator
def test_early_stopping_restores_the_best_epoch(kind):
    (X, y), valid = toys.matrix(kind, 30), toys.matrix(kind, seed=1)
    model = exact(kind, early_stopping=True, patience=2, max_epochs=500, learning_rate=0.3)
    model.fit(X, y, eval_set=valid)
    errors = [list(record.values())[-1] for record in model.history_]
    assert model.best_epoch_ == np.argmin(errors) + 1 == len(errors) - 2
    assert_same(model, exact(kind, max_epochs=model.best_epoch_, learning_rate=0.3).fit(X, y))


@each_estimator
def test_callbacks_see_each_epoch_and_can_stop_training(kind):
    X, y = toys.matrix(kind)
    seen = []
    callbacks = [lambda _, r: r["epoch"] == 2, lambda m, r: seen.append((r, scores(m, X)))]
    model = quick(kind, max_epochs=9).fit(X, y, callbacks=callbacks)
    assert [record for record, _ in seen] == model.history_ and len(seen) == 2
    np.testing.assert_array_equal(seen[0][1], scores(quick(kind, max_epochs=1).fit(X, y), X))
    assert_same(model, quick(kind, max_epochs=2).fit(X, y))


@each_estimator
def test_fit_starts_afresh_unless_warm_start(kind):
    first, second = toys.table(kind), toys.matrix(kind)
    model = quick(kind).fit(*first).fit(*second)
    assert_same(model, quick(kind).fit(*second))
    assert model.encoder_ is None and model.n_features_in_ == 5
    model.set_params(warm_start=True).fit(*second)
    assert_same(model, quick(kind, max_epochs=6).fit(*second))


@each_estimator
@pytest.mark.parametrize("change", [{"n_factors": 2}, {"dtype": "float64"}, {"normalize": True}])
def test_a_continued_model_keeps_its_shape(kind, change):
    X, y = toys.matrix(kind)
    model = quick(kind).fit(X, y).set_params(**change)
    with pytest.raises(ValueError, match="can't change"):
        model.partial_fit(X, y)
    np.testing.assert_array_equal(scores(model, X), scores(quick(kind).fit(X, y), X))


@each_estimator
@pytest.mark.parametrize("backend", ["numba", "numpy"])
def test_a_linear_only_column_joins_no_pair(kind, backend):
    X, y = toys.matrix(kind)
    model = exact(kind, linear_only=[0], backend=backend).fit(X, y)
    without = X * [0, 1, 1, 1, 1]
    assert model.coef_[0] > 0.1 and not model.factors_[0].any()
    difference = scores(model, X) - scores(model, without)
    np.testing.assert_allclose(difference, model.coef_[0] * X[:, 0], atol=1e-12)


@each_estimator
def test_linear_only_by_name_covers_later_categories(kind):
    X, y = toys.table(kind)
    model = quick(kind, linear_only=["shop"]).fit(X, y)
    model.partial_fit(X | {"shop": np.char.add(X["shop"], "2")}, y)
    names = list(model.encoder_.get_feature_names_out())
    assert not model.factors_[[name.startswith("shop") for name in names]].any()
    assert model.coef_[names.index("shop=a2")] and model.factors_[names.index("city=Oslo")].any()


@each_estimator
@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "adam"])
def test_fit_intercept_and_fit_linear(kind, optimizer):
    X, y = toys.matrix(kind)
    model = quick(kind, optimizer=optimizer, fit_intercept=False).fit(X, y + 1)
    assert model.intercept_ == 0 and model.coef_.all()
    model = quick(kind, optimizer=optimizer, fit_linear=False).fit(X, y + 1)
    assert model.intercept_ != 0 and not model.coef_.any()


@each_estimator
def test_normalize_scales_each_row_to_unit_length(kind):
    X, y = toys.matrix(kind)
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    model, by_hand = exact(kind, normalize=True).fit(X, y), exact(kind).fit(unit, y)
    assert_same(model, by_hand, 1e-10)
    for scale in (1e-200, 1, 1e200):
        np.testing.assert_allclose(scores(model, X * scale), scores(by_hand, unit), atol=1e-10)


@each_estimator
def test_partial_fit_learns_categories_that_come_later(kind):
    X, y = toys.table(kind)
    model = quick(kind, learning_rate=0.1).partial_fit(X, y)
    names = list(model.encoder_.get_feature_names_out())
    later = X | {"city": np.where(y > y.mean(), "Rome", "Bern")}
    for _ in range(3):
        model.partial_fit(later, y)
    grown = list(model.encoder_.get_feature_names_out())
    assert grown[: len(names)] == names and set(grown[len(names) :]) == {"city=Rome", "city=Bern"}
    assert model.factors_[len(names) :].any(axis=-1).all()
    rome, bern = scores(model, {"city": ["Rome", "Bern"], "shop": ["a"] * 2, "price": [50] * 2})
    assert rome > bern + 0.5


@each_estimator
@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "adam"])
def test_partial_fit_grows_for_features_and_fields_that_come_later(kind, optimizer):
    first = Rows([0, 2, 4], [0, 1, 2, 1], [1.0] * 4, [0, 1, 0, 1])
    later = Rows([0, 2, 4], [0, 7, 0, 6], [1.0] * 4, [0, 4, 0, 3])
    compiled, plain = (exact(kind, optimizer=optimizer, backend=b) for b in ("numba", "numpy"))
    for model in (compiled, plain):
        w = model.partial_fit(first, [0, 1]).coef_.copy()
        model.partial_fit(later, [0, 1])
        assert model.n_features_in_ == 8 and (model.coef_[1:3] == w[1:3]).all()
        assert model.factors_[[0, 6, 7]].all() and not model.factors_[3:6].any()
        model.partial_fit(first, [0, 1])
    assert_same(compiled, plain, 1e-9)


@each_classifier
def test_partial_fit_takes_classes(kind):
    X, _ = toys.matrix(kind, 4)
    with pytest.raises(ValueError, match="classes="):
        kind().partial_fit(X, ["b"] * 4)
    model = kind().partial_fit(X, ["b"] * 4, classes=["b", "a"])
    assert model.partial_fit(X, ["a"] * 4, classes=["a", "b"]).classes_.tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="'c' is neither of the classes"):
        model.partial_fit(X, ["c"] * 4)
    with pytest.raises(ValueError, match="'c' is neither of the classes"):
        model.partial_fit(X, ["a"] * 4, classes=["a", "c"])


@each_estimator
@pytest.mark.parametrize("backend", ["numba", "numpy"])
@pytest.mark.parametrize(("warm_start", "new"), [(False, "2"), (True, "2"), (True, "")])
def test_divergence_is_an_error_that_leaves_the_model_as_it_was(kind, backend, warm_start, new):
    X, y = toys.table(kind, 60)
    settings = {"optimizer": "sgd", "backend": backend, "warm_start": warm_start}
    unfitted = quick(kind, learning_rate=1e6, **settings)
    model, untouched = (quick(kind, learning_rate=1e-3, **settings).fit(X, y) for _ in range(2))
    for failing in (unfitted, model.set_params(learning_rate=1e6)):
        with pytest.raises(ValueError, match=r"diverged in epoch \d+, with learning_rate=1e\+06"):
            failing.fit(X | {"shop": np.char.add(X["shop"], new)}, y)
    with pytest.raises(ValueError, match="not fitted"):
        unfitted.predict(X)
    assert model.history_ == untouched.history_
    assert_same(model.set_params(learning_rate=1e-3).partial_fit(X, y), untouched.partial_fit(X, y))


@toys.each_regressor
def test_an_outlier_in_a_later_chunk_is_not_divergence(kind):
    model = quick(kind).partial_fit(*toys.matrix(kind, 1000))
    X, y = toys.matrix(kind, 1000, seed=1)
    y[-1] = 1000
    assert model.partial_fit(X, y).score(X[:-1], y[:-1]) > 0.3


@each_estimator
def test_dense_chunks_of_one_size_all_count_as_new_data(kind, tmp_path):
    """The "auto" L2 fades as a feature's count grows."""
    model, rng = quick(kind), np.random.default_rng(0)
    for X in rng.normal(size=(3, 50, 4)):
        model.partial_fit(X, toys.target(kind, X[:, 0]))
    model.save(tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz") as archive:
        assert archive["counts"].tolist() == [150] * 4


@each_estimator
def test_progress_gives_a_rate_and_the_time_left_on_stderr(kind, capsys):
    X, y = toys.matrix(kind)
    silent = quick(kind).fit(X, y)
    assert capsys.readouterr() == ("", "")
    assert_same(quick(kind, verbose=True).fit(X, y), silent)
    out, err = capsys.readouterr()
    epochs = re.findall(r"^epoch (\d)/3  train_.* [\d,]+ rows/s  \d+:\d\d left$", err, re.M)
    assert out == "" and epochs == ["1", "2", "3"] and err.endswith(" 0:00 left\n")


def test_the_time_spent_compiling_does_not_stay_in_the_rate(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr("handfm.solvers.progress.time.perf_counter", lambda: now[0])
    progress = handfm.solvers.progress.Progress(True, 1000, 4, may_stop=False)
    for seconds in (60, 2):
        now[0] += seconds
        progress.advance(1000)
        progress.end_epoch({})
    assert capsys.readouterr().err.endswith("500 rows/s  0:04 left\n")


@pytest.mark.parametrize("task", ["Classifier", "Regressor"])
@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "adam"])
def test_ffm_with_one_field_is_fm(task, optimizer):
    fm, ffm = getattr(handfm, f"FM{task}"), getattr(handfm, f"FFM{task}")
    X, y = toys.matrix(fm)
    plain = exact(fm, optimizer=optimizer).fit(X, y)
    aware = exact(ffm, optimizer=optimizer, fields=[0] * 5).fit(X, y)
    np.testing.assert_allclose(aware.factors_[:, 0], plain.factors_, atol=1e-10)
    np.testing.assert_allclose(scores(aware, X), scores(plain, X), atol=1e-10)


@pytest.mark.parametrize("task", ["Classifier", "Regressor"])
def test_afm_without_attention_is_exactly_fm(task):
    fm, afm = getattr(handfm, f"FM{task}"), getattr(handfm, f"AFM{task}")
    X, y = toys.table(fm)
    model = afm(use_attention=False, dropout=0.5, pretrain_epochs=2, random_state=0).fit(X, y)
    assert_same(model, fm(random_state=0).fit(X, y))
    assert not hasattr(model, "attention_W_")


@each_estimator
def test_the_public_arrays_can_be_set(kind):
    X, y = toys.matrix(kind, 12)
    model, rng = exact(kind).fit(X, y), np.random.default_rng(0)
    scores(model, X)
    θ = {name: rng.normal(size=theta.shape) for name, theta in toys.arrays(model).items()}
    for name, theta in θ.items():
        setattr(model, toys.ARRAYS[name], theta)
    model.factors_[2] = θ["V"][2] = 0.25
    for bad in (np.zeros(6), np.full(5, np.nan)):
        with pytest.raises(ValueError, match="finite numbers of shape"):
            model.coef_ = bad
    np.testing.assert_allclose(scores(model, X), [toys.textbook(θ, x) for x in X], atol=1e-10)


@each_classifier
@pytest.mark.parametrize("backend", ["numba", "numpy"])
def test_no_rows_give_no_predictions(kind, backend):
    (X, y), (table, late) = toys.matrix(kind, 20), toys.table(kind, 20)
    cases = [(X, y, X[:0]), (toys.as_rows(X), y, toys.as_rows(X)[:0])]
    for train, labels, empty in [*cases, (table, late, {name: [] for name in table})]:
        model = quick(kind, backend=backend).fit(train, labels)
        assert model.predict(empty).shape == (0,) and model.predict_proba(empty).shape == (0, 2)


@each_estimator
def test_two_threads_learn_as_well_as_one(kind):
    (X, y), test = toys.table(kind, 4000), toys.table(kind, 2000, seed=1)
    one, two = (quick(kind, n_jobs=n, max_epochs=5).fit(X, y) for n in (1, 2))
    assert two.score(*test) > one.score(*test) - 0.04
    np.testing.assert_array_equal(scores(two, X), scores(two.set_params(n_jobs=1), X))


@each_estimator
def test_a_given_encoder_is_left_as_it_is(kind):
    X, y = toys.table(kind)
    unfitted, fitted = Encoder(), Encoder().fit(X)
    width = fitted.n_features_
    for encoder in (unfitted, fitted):
        quick(kind, encoder=encoder).fit(X, y).partial_fit(X | {"shop": X["city"]}, y)
    assert not hasattr(unfitted, "kinds_") and fitted.n_features_ == width
