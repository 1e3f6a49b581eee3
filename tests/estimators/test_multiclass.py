"""Three or more classes, in every classifier and on the command line."""

import pickle

import numpy as np
import pandas as pd
import pytest
import toys
from sklearn.metrics import log_loss
from sklearn.multiclass import OneVsRestClassifier

import handfm
from handfm import DeepFMClassifier, FMClassifier, metrics
from handfm.course import nfm

LABELS = np.array(["high", "low", "mid"])
KINDS = {
    "fm": (FMClassifier, {}),
    "ffm": (handfm.FFMClassifier, {}),
    "afm": (handfm.AFMClassifier, {"pretrain_epochs": 1}),
    "als": (FMClassifier, {"solver": "als"}),
    "gibbs": (FMClassifier, {"solver": "gibbs"}),
    "deepfm": (DeepFMClassifier, {}),
    "own": (handfm.Classifier, {"model": nfm}),
}


def table(n_rows=400, seed=0):
    X, signal = toys.table(handfm.FMRegressor, n_rows, seed)
    return pd.DataFrame(X), LABELS[[1, 2, 0]][np.digitize(signal, [0.9, 2.0])]


def made(name, **settings):
    kind, own = KINDS[name]
    return kind(**{"random_state": 0, "max_epochs": 8} | own | settings)


@pytest.mark.parametrize("name", KINDS)
def test_every_classifier_predicts_saves_and_resumes(name, tmp_path):
    (X, y), (X_test, y_test) = table(), table(500, seed=1)

    def checkpoint(model, record):
        model.save(tmp_path / f"{record['epoch']}.npz", training_state=True)

    model = made(name).fit(X, y, callbacks=[checkpoint])
    p, scores = model.predict_proba(X_test), model.decision_function(X_test)
    assert model.classes_.tolist() == LABELS.tolist() and p.shape == scores.shape == (500, 3)
    np.testing.assert_allclose(p.sum(axis=1), 1)
    assert (model.predict(X_test) == LABELS[p.argmax(axis=1)]).all()
    assert model.score(X_test, y_test) == np.mean(model.predict(X_test) == y_test) > 0.7
    assert metrics.log_loss(y_test, p) == pytest.approx(log_loss(y_test, p))
    assert model.predict_proba(X_test[:0]).shape == (0, 3)

    own = {"model": nfm} if name == "own" else {}
    model.save(tmp_path / "m.npz")
    twins = [handfm.load(tmp_path / "m.npz", **own), pickle.loads(pickle.dumps(model))]
    resumed = handfm.load(tmp_path / "3.npz", **own).set_params(warm_start=True).fit(X, y)
    for twin in (*twins, resumed):
        np.testing.assert_array_equal(twin.predict_proba(X_test), p)
    model.set_params(warm_start=True).fit(X, y)
    assert model.score(X_test, y_test) > 0.7


def test_with_fixed_epochs_it_is_scikit_learns_one_vs_rest():
    X, y = table()
    model = toys.quick(FMClassifier)
    theirs = OneVsRestClassifier(model).fit(X, y)
    np.testing.assert_allclose(model.fit(X, y).predict_proba(X), theirs.predict_proba(X))
    np.testing.assert_array_equal(model.coef_, [one.coef_ for one in theirs.estimators_])
    assert model.intercept_.shape == (3,) and model.factors_.shape[::2] == (3, 16)


@pytest.mark.parametrize("name", ["fm", "deepfm"])
def test_validation_reports_the_joint_loss_and_weights_follow_the_labels(name):
    (X, y), valid = table(), table(200, seed=1)
    model = made(name).fit(X, y, eval_set=valid)
    best = model.history_[model.best_epoch_ - 1]["valid_log_loss"]
    assert best == pytest.approx(log_loss(valid[1], model.predict_proba(valid[0])), 1e-3)
    by_class = made(name, class_weight={"mid": 4}).fit(X, y).predict_proba(X)
    by_row = made(name).fit(X, y, np.where(y == "mid", 4, 1)).predict_proba(X)
    np.testing.assert_array_equal(by_class, by_row)
    assert by_class[:, 2].mean() > model.predict_proba(X)[:, 2].mean() + 0.05
    with pytest.raises(ValueError, match="metric"):
        made(name, metric="auc").fit(X, y)


@pytest.mark.parametrize("name", ["fm", "deepfm"])
def test_partial_fit_takes_the_classes_and_a_failure_changes_nothing(name):
    X, y = table()
    model = made(name).partial_fit(X[y != "mid"], y[y != "mid"], classes=LABELS)
    before = model.partial_fit(X, y).predict_proba(X)
    with pytest.raises(ValueError, match="'huge' is none of the classes"):
        model.partial_fit(X, np.where(y == "high", "huge", y))
    with pytest.raises(ZeroDivisionError):
        model.set_params(warm_start=True).fit(X, y, callbacks=[lambda *_: 1 / 0])
    np.testing.assert_array_equal(model.predict_proba(X), before)


@pytest.mark.parametrize("name", ["fm", "ffm", "afm", "deepfm"])
def test_explanations_are_of_one_class_or_of_the_predicted_one(name):
    X, y = table()
    model = made(name).fit(X, y)
    scores = model.decision_function(X)
    for c, label in enumerate(LABELS):
        totals = pd.DataFrame(model.explain(X, label).column_totals())
        np.testing.assert_allclose(totals.sum(axis=1), scores[:, c], atol=1e-4)
        assert totals.drop(columns="<bias>").mean().abs().max() < 1e-6
    why = model.explain(X[:30])
    assert [row.label for row in why] == model.predict(X[:30]).tolist()
    np.testing.assert_allclose([row.score for row in why], scores[:30].max(axis=1), atol=1e-4)
    assert model.explain(X, "high").column_effect("city")["effect"].argmax() == 1  # Oslo
    with pytest.raises(ValueError, match="Name one"):
        why.column_effect("city")
    with pytest.raises(ValueError, match="the classes are"):
        model.explain(X, "huge")


def test_a_class_of_one_row_leaves_early_stopping_on():
    X, y = table()
    model = made("fm").fit(X, ["rare", *y[1:]])
    assert len(model.classes_) == 4 and "valid_log_loss" in model.history_[0]


def test_a_sampled_models_draws_have_a_probability_for_each_class():
    X, y = table()
    draws = made("gibbs").fit(X, y).predict_draws(X[:5])
    assert draws.shape == (8, 5, 3)
    np.testing.assert_allclose(draws.sum(axis=2), 1)


@pytest.mark.parametrize(
    "y, message",
    [(np.arange(400) / 7, "continuous"), ([f"u{i}" for i in range(400)], "400 labels in only")],
)
def test_amounts_and_ids_are_no_classes(y, message):
    with pytest.raises(ValueError, match=message):
        made("fm").fit(table()[0], y)
