"""Labels, and the metrics that are computed from them."""

import numpy as np
import pytest
import toys
from sklearn import metrics as sk
from toys import each_classifier, each_regressor, exact, quick, scores

from handfm import FMClassifier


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


@each_classifier
@pytest.mark.parametrize("labels", [(-1, 1), (False, True), ("no", "yes"), (0.5, 2.5), (3, 7)])
def test_any_two_labels(kind, labels):
    X, y = toys.matrix(kind)
    model, plain = quick(kind).fit(X, [labels[i] for i in y]), quick(kind).fit(X, y)
    assert model.classes_.tolist() == list(labels)
    assert model.predict(X).tolist() == [labels[i] for i in plain.predict(X)]
    positive = 1 / (1 + np.exp(-scores(plain, X)))
    np.testing.assert_allclose(model.predict_proba(X), np.column_stack([1 - positive, positive]))


@pytest.mark.skipif(not hasattr(np.dtypes, "StringDType"), reason="it came with NumPy 2")
def test_labels_of_numpys_string_type():
    X, y = np.eye(6), ["no", "yes"] * 3
    typed = np.array(y, np.dtypes.StringDType())
    model = quick(FMClassifier).partial_fit(X, typed, classes=typed[:2])
    plain = quick(FMClassifier).partial_fit(X, y)
    assert model.classes_.tolist() == ["no", "yes"]
    assert model.score(X, typed) == plain.score(X, y)
    np.testing.assert_array_equal(scores(model, X), scores(plain, X))
    with pytest.raises(ValueError, match="None in row 1"):
        model.fit(X[:2], np.array(["no", None], np.dtypes.StringDType(na_object=None)))


@each_classifier
@pytest.mark.parametrize(
    ("y", "message"),
    [([1, 1, 1], "one class"), ([0.1, 0.7, 1.3], "continuous")],
)
def test_one_label_or_a_continuous_target(kind, y, message):
    with pytest.raises(ValueError, match=message):
        kind().fit(np.eye(3), y)
