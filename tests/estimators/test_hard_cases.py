"""Inputs that have hurt users of other factorization machine libraries."""

import pickle
import random
import subprocess
import sys

import numpy as np
import pytest
import toys
from scipy import sparse
from sklearn import metrics as sk
from toys import each_classifier, each_estimator, each_regressor, exact, quick, scores

import handfm
from handfm import Rows


def houses():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(400, 60, 1500), rng.uniform(1, 9, 1500)])
    return X, 200_000 + 500 * (X[:, 0] - 400) + 4000 * X[:, 1] + rng.normal(0, 3000, 1500)


@each_regressor
def test_unscaled_numbers_in_a_table_train_well(kind):
    X, y = houses()
    train, test = ({"area": part[:, 0], "age": part[:, 1]} for part in (X[:1200], X[1200:]))
    assert kind(random_state=0).fit(train, y[:1200]).score(test, y[1200:]) > 0.9


@each_regressor
@pytest.mark.parametrize("optimizer", ["adagrad", "adam"])
def test_unscaled_numbers_in_a_matrix_converge(kind, optimizer):
    X, y = houses()
    model = kind(optimizer=optimizer, random_state=0).fit(X[:1200], y[:1200])
    assert model.score(X[1200:], y[1200:]) > 0.8


@each_regressor
def test_unscaled_numbers_under_sgd_raise_with_epoch_rate_and_hint(kind):
    with pytest.raises(ValueError, match=r"epoch 1.*learning_rate=0\.01.*Scale"):
        kind(optimizer="sgd", learning_rate=0.01, random_state=0).fit(*houses())


@each_classifier
@pytest.mark.parametrize("backend", ["numba", "numpy"])
@pytest.mark.parametrize("score", [-1000.0, 1000.0])
def test_scores_of_a_thousand(kind, backend, score):
    X, y = toys.matrix(kind, 20)
    model = quick(kind, backend=backend, warm_start=True, max_epochs=1).fit(X, y)
    model.intercept_ = score
    np.testing.assert_array_equal(model.predict_proba(X), [[score < 0, score > 0]] * 20)
    model.fit(X, y, eval_set=(X, y))
    assert model.history_[-1]["train_log_loss"] == pytest.approx(500, rel=0.05)
    assert model.history_[-1]["valid_log_loss"] == pytest.approx(500, rel=0.05)
    assert 900 < abs(model.intercept_) < 1000


@each_estimator
@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "adam"])
def test_no_l2_and_a_column_that_is_always_zero(kind, optimizer):
    X, y = toys.matrix(kind)
    X[:, 3] = 0
    model = quick(kind, optimizer=optimizer, l2_linear=0, l2_factors=0).fit(X, y)
    assert all(np.isfinite(theta).all() for theta in toys.arrays(model).values())
    assert model.coef_[3] == 0 and not model.factors_[3].any()


@each_classifier
def test_200000_validation_rows(kind):
    X, y = toys.matrix(kind, 200_000)
    X = X.round()  # so that most scores are tied
    model = quick(kind, max_epochs=1, metric="auc").fit(X[:500], y[:500], eval_set=(X, y))
    s, weight = scores(model, X), np.random.default_rng(0).random(len(y))
    assert model.history_[0]["valid_auc"] == pytest.approx(sk.roc_auc_score(y, s), abs=1e-12)
    expected = sk.roc_auc_score(y, s, sample_weight=weight)
    assert handfm.metrics.auc(y, s, weight) == pytest.approx(expected, abs=1e-10)


@each_regressor
def test_regression_metrics_have_their_standard_definitions(kind):
    X, y = toys.matrix(kind)
    model = quick(kind, metric="mae", learning_rate=1e-9).fit(X, 7 * y, eval_set=(X, 7 * y))
    y, predicted, record = 7 * y, model.predict(X), model.history_[-1]
    assert record["valid_rmse"] == pytest.approx(sk.root_mean_squared_error(y, predicted))
    assert record["train_rmse"] == pytest.approx(record["valid_rmse"], rel=1e-4)
    assert record["valid_mae"] == pytest.approx(sk.mean_absolute_error(y, predicted))
    weight = np.arange(len(y))
    expected = sk.r2_score(y, predicted, sample_weight=weight)
    assert model.score(X, y, weight) == pytest.approx(expected)


@each_classifier
def test_a_chunk_with_one_class(kind):
    X, y = toys.matrix(kind)
    silent, verbose = (quick(kind, metric="auc", verbose=v) for v in (False, True))
    for model in (silent, verbose):
        before = model.partial_fit(X[y == 0], y[y == 0]).predict_proba(X)[:, 1].mean()
        assert model.partial_fit(X[y == 1], y[y == 1]).predict_proba(X)[:, 1].mean() > before
    toys.assert_same(silent, verbose)


@each_classifier
def test_early_stopping_on_auc(kind):
    (X, y), valid = toys.matrix(kind, 60), toys.matrix(kind, 200, seed=1)
    settings = {"early_stopping": True, "metric": "auc", "patience": 3, "max_epochs": 300}
    model = exact(kind, learning_rate=0.2, **settings).fit(X, y, eval_set=valid)
    aucs = [record["valid_auc"] for record in model.history_]
    assert model.best_epoch_ == np.argmax(aucs) + 1 == len(aucs) - 3
    assert sk.roc_auc_score(valid[1], scores(model, valid[0])) == pytest.approx(max(aucs))


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
@pytest.mark.parametrize(
    ("estimator", "features", "fields", "message"),
    [
        ("FFMClassifier(n_factors=50)", [0, 553_999], [0, 85], r"[\d,]{14} bytes.*n_factors"),
        ("FMClassifier()", [0, 2 * 10**9], [0, 1], "bytes.*Reduce"),
        ("FFMClassifier()", [0, 2 * 10**9], [0, 1], "bytes.*Reduce"),
        ("AFMClassifier()", [0, 2 * 10**9], [0, 1], "bytes.*Reduce"),
        ("FFMClassifier()", [0, 1], [0, 2 * 10**9], "fields.*limit"),
        ("FFMClassifier(n_factors=16)", [0, 1], [0, 9_999], "trained|bytes.*[Rr]educe"),
        ("AFMClassifier()", "range(100_000)", "[0] * 100_000", "100,000 entries.*limit"),
    ],
)
def test_554000_features_86_fields_and_other_sizes_under_a_memory_cap(
    estimator, features, fields, message
):
    toys.python(f"""
        import re, resource, handfm
        resource.setrlimit(resource.RLIMIT_AS, (3 * 2**30, 3 * 2**30))
        j, f = list({features}), list({fields})
        X = handfm.Rows([0, len(j), 2 * len(j)], 2 * j, [1.0] * 2 * len(j), 2 * f)
        try:
            handfm.{estimator}.set_params(max_epochs=1).fit(X, [0, 1])
            outcome = "trained"
        except ValueError as error:
            outcome = str(error)
        assert re.search({message!r}, outcome), outcome
    """)


@each_classifier
@pytest.mark.bounds
def test_a_line_with_10000_features(kind, tmp_path):
    lines = (
        f"{label} " + " ".join(f"{j % 3}:{j + 10_000 * label}:0.01" for j in range(10_000))
        for label in (0, 1)
    )
    (tmp_path / "long").write_text("\n".join(lines))
    X, y = handfm.read_libffm(tmp_path / "long")
    model = quick(kind, learning_rate=0.05, l2_linear=0, l2_factors=0)
    if toys.is_afm(kind):
        with pytest.raises(ValueError, match="10,000 entries.*limit is 512"):
            model.fit(X, y)
    else:
        assert model.fit(X, y).score(X, y) == 1


@each_estimator
def test_a_category_not_seen_in_training_is_the_other_category(kind):
    encoder = handfm.Encoder(min_count=1)
    model = quick(kind, encoder=encoder).fit(*toys.table(kind))
    new = {"city": ["Rome", "Bern"], "shop": ["a", "a"], "price": [50.0, 50.0]}
    other = list(model.encoder_.get_feature_names_out()).index("city=<other>")
    assert model.encoder_.transform(new).toarray()[:, other].all()
    assert model.coef_[other] == 0 and not model.factors_[other].any()
    assert np.ptp(scores(model, new)) == 0


@each_estimator
@pytest.mark.bounds
def test_a_matrix_or_file_of_another_width(kind, tmp_path):
    X, y = toys.matrix(kind)
    model = quick(kind).fit(X, y)
    for width in (4, 6):
        with pytest.raises(ValueError, match=f"{width} features.*expecting 5"):
            model.predict(np.ones((2, width)))
    for line in ("1 0:1 2:0.5", "1 0:1 2:0.5 5:1 900:3"):
        (tmp_path / "row").write_text(line)
        rows, _ = handfm.read_libsvm(tmp_path / "row")
        assert scores(model, rows) == scores(model, [[1, 0, 0.5, 0, 0]])


def forms_of(X):
    """The same numbers in many containers, each with the arrays that must not change."""
    wide, backwards, frozen = sparse.csr_matrix(X), sparse.csr_matrix(X[:, ::-1]), X.copy()
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    unsorted = sparse.csr_matrix((backwards.data, 4 - backwards.indices, backwards.indptr), X.shape)
    i, j = np.indices(X.shape).reshape(2, -1)
    halves = sparse.coo_array((np.tile(X.ravel() / 2, 2), (np.tile(i, 2), np.tile(j, 2))))
    for array in (frozen, wide.data, wide.indices, wide.indptr):
        array.setflags(write=False)
    yield from (X.astype(np.float32), X.astype(">f8"), X.astype(object), np.asfortranarray(X))
    yield from (X.tolist(), frozen, wide, unsorted, halves)
    yield from (sparse.csr_array(X).asformat(name) for name in ("csc", "lil", "dok", "bsr", "dia"))


@each_classifier
def test_every_form_of_matrix_takes_one_path_and_is_left_unchanged(kind):
    X, y = toys.matrix(kind, 40)
    X = np.round(X * 8) / 8
    expected = scores(quick(kind).fit(X, y), X)
    for form in forms_of(X):
        before = pickle.dumps(form)
        np.testing.assert_array_equal(scores(quick(kind).fit(form, y), form), expected)
        assert pickle.dumps(form) == before


@pytest.mark.bounds
def test_one_feature_index_in_two_fields():
    X = Rows([0, 2, 4], [0, 0, 0, 1], [2.0, 3.0, 1.0, 1.0], [0, 1, 0, 1])
    model = exact(handfm.FFMRegressor).fit(X, [1.0, 0.0])
    V = model.factors_
    expected = model.intercept_ + 5 * model.coef_[0] + 6 * V[0, 1] @ V[0, 0]
    assert model.predict(X)[0] == pytest.approx(expected, abs=1e-12)


def test_a_numeric_column_in_afm_joins_the_pairs():
    rng = np.random.default_rng(0)
    side, amount = rng.choice(["buy", "sell"], 1000), rng.normal(size=1000)
    X, y = {"side": side, "amount": amount}, np.where(side == "buy", amount, -amount)
    model = handfm.AFMRegressor(encoder=handfm.Encoder({"amount": "scaled"}), random_state=0)
    assert model.fit(X, y).score(X, y) > 0.9


def test_pickle_or_save_then_a_new_process(tmp_path):
    for number, kind in enumerate(toys.CLASSIFIERS + toys.REGRESSORS):
        X, y = toys.table(kind)
        model = quick(kind).fit(X, y)
        model.save(tmp_path / f"{number}.npz")
        (tmp_path / f"{number}.pickle").write_bytes(pickle.dumps((model, X, scores(model, X))))
    code = """
        import pathlib, pickle, sys, handfm, toys
        for path in pathlib.Path(sys.argv[1]).glob("*.pickle"):
            pickled, X, expected = pickle.loads(path.read_bytes())
            for model in (pickled, handfm.load(path.with_suffix(".npz"))):
                print((toys.scores(model, X) == expected).all())
    """
    assert toys.python(code, tmp_path).split() == ["True"] * 12


@each_estimator
def test_the_same_seed_twice_in_one_process(kind):
    X, y = toys.table(kind)
    models = []
    for global_seed, seed in ((1, 0), (2, 0), (1, 1), (1, None), (1, None)):
        np.random.seed(global_seed)
        before = pickle.dumps((np.random.get_state(), random.getstate()))
        models.append(kind(max_epochs=3, random_state=seed).fit(X, y))
        assert pickle.dumps((np.random.get_state(), random.getstate())) == before
    toys.assert_same(models[0], models[1])
    assert len({model.coef_.tobytes() for model in models}) == 4


@each_estimator
@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "adam"])
@pytest.mark.parametrize("data", [toys.matrix, toys.table])
def test_training_in_pieces(kind, optimizer, data):
    X, y = data(kind)
    settings = {"optimizer": optimizer} | ({"dropout": 0.2} if toys.is_afm(kind) else {})
    whole = quick(kind, max_epochs=3, **settings).fit(X, y)
    warm, partial = quick(kind, max_epochs=1, warm_start=True, **settings), quick(kind, **settings)
    for _ in range(3):
        warm.fit(X, y)
        partial.partial_fit(X, y)
    for model in (warm, partial):
        toys.assert_same(model, whole)
        assert model.history_ == whole.history_


@each_estimator
@pytest.mark.parametrize("scale", [1, 300])
def test_exported_weights_in_the_textbook_formula_with_fractional_and_negative_values(kind, scale):
    X, y = toys.matrix(kind)
    X, y = X * scale, y * scale + scale
    model = exact(kind).fit(X, y)
    expected = [toys.textbook(toys.arrays(model), x) for x in X]
    np.testing.assert_allclose(scores(model, X), expected, rtol=1e-10, atol=1e-10)


@each_classifier
@pytest.mark.parametrize("labels", [(-1, 1), (False, True), ("no", "yes"), (0.5, 2.5), (3, 7)])
def test_any_two_labels(kind, labels):
    X, y = toys.matrix(kind)
    model, plain = quick(kind).fit(X, [labels[i] for i in y]), quick(kind).fit(X, y)
    assert model.classes_.tolist() == list(labels)
    assert model.predict(X).tolist() == [labels[i] for i in plain.predict(X)]
    positive = 1 / (1 + np.exp(-scores(plain, X)))
    np.testing.assert_allclose(model.predict_proba(X), np.column_stack([1 - positive, positive]))


@each_classifier
@pytest.mark.parametrize(
    ("y", "message"),
    [([1, 1, 1], "one class"), ([0, 1, 2], "2 is a third label"), ([0.1, 0.7, 1.3], "continuous")],
)
def test_one_label_three_or_a_continuous_target(kind, y, message):
    with pytest.raises(ValueError, match=message):
        kind().fit(np.eye(3), y)


def test_predicting_twice_with_dropout():
    X, y = toys.matrix(handfm.AFMRegressor)
    model = exact(handfm.AFMRegressor, dropout=0.5).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), model.predict(X))
    np.testing.assert_allclose(model.predict(X), [toys.textbook(toys.arrays(model), x) for x in X])


@each_classifier
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.bounds
def test_libffm_lines_with_no_label_spaces_blank_lines_or_only_zeros(kind, normalize, tmp_path):
    X, y = toys.matrix(kind)
    model = quick(kind, normalize=normalize).fit(toys.as_rows(X), y)
    (tmp_path / "rows").write_text("0:0:1 1:2:0.5  \n\n0:1:0 2:4:0\n\n")
    rows, labels = handfm.read_libffm(tmp_path / "rows")
    expected = [scores(model, toys.as_rows(np.array([[1, 0, 0.5, 0, 0]])))[0], model.intercept_]
    assert labels is None
    np.testing.assert_allclose(scores(model, rows), expected, rtol=1e-6)


def test_a_parse_error_exits_non_zero_with_file_line_and_cause(tmp_path):
    data, output = tmp_path / "clicks.libsvm", tmp_path / "model.npz"
    data.write_text("1 0:1 2:1\n0 1:1 3:1\n1 0:1 2:oops\n")
    command = [sys.executable, "-m", "handfm", "train", data, "--model", "fm", "-o", output]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode != 0 and not output.exists()
    assert all(part in done.stderr for part in ("clicks.libsvm", "line 3", "oops")), done.stderr
    assert "Traceback" not in done.stderr
