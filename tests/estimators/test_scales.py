"""Unscaled numbers, extreme scores and very large inputs train well, or fail clearly."""

import sys

import numpy as np
import pytest
import toys
from sklearn import metrics as sk
from toys import each_classifier, each_estimator, each_regressor, quick, scores

import handfm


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
@pytest.mark.quick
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
