"""Floors for what the defaults reach. The full figures come from docs/benchmarks/accuracy.py."""

import numpy as np
import pytest
import toys
from sklearn.linear_model import LogisticRegression, Ridge

import handfm
from handfm import datasets, metrics
from handfm.encoding import frames
from handfm.solvers import defaults

PLANTED = {"FM": datasets.make_fm, "FFM": datasets.make_ffm, "AFM": datasets.make_afm}


def linear_scores(model, X, y, X_test):
    model.fit(X.tocsr().astype(float), y)
    return X_test.tocsr() @ model.coef_.ravel() + model.intercept_


@toys.each_classifier
def test_pairs_beat_a_linear_model_on_two_months_of_flights(kind):
    table, late = datasets.load_flights()
    rows = np.arange(55_000)
    train, test = rows[rows % 10 >= 2], rows[rows % 10 < 2]
    model = kind(random_state=0).fit(frames.take(table, train), late[train])
    X = model.encoder_.transform(frames.take(table, rows))
    linear = linear_scores(LogisticRegression(max_iter=500), X[train], late[train], X[test])
    ours = metrics.auc(late[test], model.decision_function(X[test]))
    assert ours > metrics.auc(late[test], linear) + 0.025


@pytest.mark.parametrize("name", PLANTED)
def test_each_model_recovers_its_planted_truth(name):
    X, y, truth = PLANTED[name](22_000, task="regression", noise=0.2, random_state=0)
    settings = {"l2_factors": 1e-4, "random_state": 0}  # there is little noise to hold back
    model = getattr(handfm, f"{name}Regressor")(**settings).fit(X[:20_000], y[:20_000])
    error = metrics.rmse(truth.scores[20_000:], model.predict(X[20_000:]))
    assert error < 0.15 * truth.scores.std()
    if name != "FM":  # and the truth is one that FM can't reach
        plain = handfm.FMRegressor(**settings).fit(X[:20_000], y[:20_000])
        assert metrics.rmse(truth.scores[20_000:], plain.predict(X[20_000:])) > 1.5 * error


@toys.each_classifier
@pytest.mark.parametrize(
    ("n_rows", "n_levels"), [(10_000, 20), (500, 5), (10_000, 2_000)], ids=["plain", "few", "rare"]
)
def test_where_pairs_add_nothing_they_cost_nothing(kind, n_rows, n_levels):
    gaps = []
    for seed in range(3):
        X, y, _ = datasets.make_fm(
            n_rows + 20_000, n_levels=n_levels, pair_strength=0, random_state=seed
        )
        train, X_test, y_test = (X[:n_rows], y[:n_rows]), X[n_rows:], y[n_rows:]
        ours = kind(random_state=seed).fit(*train).decision_function(X_test)
        linear = linear_scores(LogisticRegression(), *train, X_test)
        gaps.append(metrics.auc(y_test, ours) - metrics.auc(y_test, linear))
    assert np.mean(gaps) > -0.003


@toys.each_classifier
def test_rare_positives_get_calibrated_probabilities(kind):
    X, _, truth = datasets.make_fm(60_000, pair_strength=0.3, random_state=0)
    chance = 1 / (1 + np.exp(4.3 - truth.scores + truth.scores.mean()))
    y = np.random.default_rng(0).random(len(X)) < chance
    assert 0.015 < y.mean() < 0.025
    predicted = kind(random_state=0).fit(X[:30_000], y[:30_000]).predict_proba(X[30_000:])[:, 1]
    for third in np.array_split(np.argsort(predicted), 3):
        assert predicted[third].mean() == pytest.approx(chance[30_000:][third].mean(), rel=0.2)


@toys.each_regressor
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-8, 0), (1e8, 0), (1, 1e9)])
def test_a_target_of_any_scale_or_offset_is_level_with_ridge(kind, scale, offset):
    X, y, _ = datasets.make_fm(9_000, pair_strength=0, task="regression", noise=1, random_state=0)
    ridge = metrics.rmse(y[4_000:], linear_scores(Ridge(), X[:4_000], y[:4_000], X[4_000:]))
    model = kind(random_state=0).fit(X[:4_000], y[:4_000] * scale + offset)
    assert metrics.rmse(y[4_000:], (model.predict(X[4_000:]) - offset) / scale) < 1.01 * ridge


@toys.each_regressor
@pytest.mark.parametrize("first_target", [0.001, 0.0, 3.0])
def test_a_tiny_first_chunk_does_not_fix_the_scale(kind, first_target):
    X, y, _ = datasets.make_fm(2_001, pair_strength=0, task="regression", random_state=0)
    model = kind(random_state=0).partial_fit(X[:1], [first_target])
    for _ in range(5):
        model.partial_fit(X[1:], y[1:])
    assert model.score(X, y) > 0.9


def test_ffm_does_not_overfit_fields_with_many_values():
    rng, (n_rows, n_fields, n_values, n_levels) = np.random.default_rng(0), (20_000, 6, 5, 400)
    f = np.tile(np.repeat(np.arange(n_fields), n_values), n_rows)
    j, x = f * n_levels + rng.integers(n_levels, size=len(f)), rng.random(len(f))
    X = handfm.Rows(np.arange(n_rows + 1) * n_fields * n_values, j, x, f)
    y = X.tocsr() @ rng.normal(0, 0.25, X.n_features) > rng.logistic(size=n_rows)
    train, X_test, y_test = (X[:10_000], y[:10_000]), X[10_000:], y[10_000:]
    ours = toys.quick(handfm.FFMClassifier, max_epochs=5).fit(*train).predict_proba(X_test)
    assert metrics.log_loss(y_test, ours) < np.log(2) - 0.005  # clearly better than a coin


def long_tailed_rows(fields):
    """Rows of 30 ids, most of which are rare, and labels that depend a little on each."""
    rng, n_rows, n_levels = np.random.default_rng(0), 12_000, 3_000
    chance = 1 / np.arange(1, n_levels + 1)
    j = rng.choice(n_levels, (n_rows, 30), p=chance / chance.sum()) + n_levels * np.arange(30)
    y = rng.normal(0, 0.2, 30 * n_levels)[j].sum(axis=1) > rng.logistic(size=n_rows)
    fields = None if fields is None else np.tile(fields, n_rows)
    return handfm.Rows(np.arange(n_rows + 1) * 30, j.ravel(), np.ones(j.size), fields), y


@pytest.mark.parametrize(
    ("name", "fields", "are_ids"),
    [
        ("FM", np.arange(30), True),
        ("FFM", np.arange(30), True),
        ("FFM", np.arange(30) // 15, False),
        ("FM", None, False),
    ],
)
def test_rare_ids_are_penalized_more_and_rare_words_are_not(name, fields, are_ids, monkeypatch):
    X, y = long_tailed_rows(fields)
    monkeypatch.setattr(defaults, "LARGE_LOG", 500)  # so that the test is quick

    def validation_loss():
        options = {"n_factors": 4, "max_epochs": 4, "early_stopping": False, "random_state": 0}
        model = getattr(handfm, f"{name}Classifier")(**options).fit(X[3000:], y[3000:])
        return metrics.log_loss(y[:3000], model.predict_proba(X[:3000]))

    with_rule = validation_loss()
    monkeypatch.setattr(defaults, "long_tail", lambda *_: (1.0, 1.0))
    gain = validation_loss() - with_rule
    assert gain > 0.003 if are_ids else gain == 0
