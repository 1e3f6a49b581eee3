"""An id that training never saw is an average id, and a rare id keeps an effect of its own."""

import numpy as np
import pandas as pd
import pytest
import toys
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, mean_poisson_deviance, roc_auc_score

from handfm import AFMClassifier, Encoder, FFMClassifier, FMClassifier, FMRegressor

each_way = pytest.mark.parametrize(
    ("kind", "solver"),
    [(kind, "sgd") for kind in (FMClassifier, FFMClassifier, AFMClassifier)]
    + [(FMClassifier, "als"), (FMClassifier, "gibbs")],
)


def visits(first_user, n_rows=6000, spread=1.0):
    """Users with an effect of their own, and with a region whose effect they share."""
    truth, rng = np.random.default_rng(0), np.random.default_rng(first_user)
    region_effect, item_effect = truth.normal(size=8), truth.normal(size=20)
    user, item = rng.integers(600, size=n_rows), rng.integers(20, size=n_rows)
    region = rng.integers(8, size=600)[user]
    score = rng.normal(0, spread, 600)[user] + region_effect[region] + item_effect[item]
    return pd.DataFrame({"user": first_user + user, "item": item, "region": region}), score, rng


@each_way
def test_a_new_customer_is_not_like_one_who_came_once(kind, solver):
    rng = np.random.default_rng(0)
    orders = rng.geometric(0.4, 1500)
    customer = np.repeat([f"c{i}" for i in range(1500)], orders)
    X = {"customer": customer, "channel": rng.choice(["web", "app"], len(customer))}
    orders_again = np.concatenate([np.arange(n) < n - 1 for n in orders])
    model = kind(solver=solver, random_state=0).fit(X, orders_again)
    chance = model.predict_proba({"customer": "never seen", "channel": "web"})[0, 1]
    assert chance == pytest.approx(0.6, abs=0.08)


@pytest.mark.parametrize(("last_order", "min_count"), [(0.93, "auto"), (0.4, 2)])
def test_nor_is_one_where_those_who_came_once_share_a_feature(last_order, min_count):
    orders = np.random.default_rng(0).geometric(last_order, 3000)
    X = {"customer": np.repeat([f"c{i}" for i in range(3000)], orders)}
    orders_again = np.concatenate([np.arange(n) < n - 1 for n in orders])
    model = FMClassifier(encoder=Encoder(min_count=min_count), random_state=0).fit(X, orders_again)
    assert model.predict_proba({"customer": "new"})[0, 1] == pytest.approx(1 - last_order, rel=0.15)


@each_way
def test_on_new_ids_a_model_is_as_good_as_one_without_their_column(kind, solver):
    (X, y), (X_new, y_new) = (
        (X, score > rng.logistic(size=len(X))) for X, score, rng in map(visits, (1, 1000))
    )
    whole, without = (
        log_loss(y_new, kind(solver=solver, random_state=0).fit(table, y).predict_proba(X_new))
        for table in (X, X.drop(columns="user"))
    )
    assert whole < 1.02 * without


def test_a_new_id_gets_the_mean_count_and_not_the_median():
    (X, y), (X_new, y_new) = (
        (X, rng.poisson(np.exp(score))) for X, score, rng in map(visits, (1, 1000))
    )
    whole, without = (
        FMRegressor(loss="poisson", random_state=0).fit(table, y).predict(X_new)
        for table in (X, X.drop(columns="user"))
    )
    assert whole.mean() == pytest.approx(without.mean(), rel=0.15)  # the median is 39% lower
    assert mean_poisson_deviance(y_new, whole) < 1.03 * mean_poisson_deviance(y_new, without)


def test_a_sampler_gives_a_shared_effect_to_the_region_whatever_the_order_of_the_columns():
    (X, y, _), (X_new, y_new, _) = (visits(first, 12_000, spread=0.3) for first in (1, 1000))
    model = FMRegressor(solver="gibbs", max_epochs=40, random_state=0).fit(X, y)
    assert np.std(y_new - model.predict(X_new)) < 1.15 * 0.3


@pytest.mark.parametrize("form", ["table", "one-hot matrix"])
def test_an_interval_for_a_new_id_covers_what_it_claims(form):
    rng = np.random.default_rng(0)
    user = np.r_[rng.integers(0, 300, 4000), np.arange(300, 600), rng.integers(1000, 2000, 1500)]
    X, is_new = pd.DataFrame({"user": user, "item": rng.integers(0, 30, len(user))}), user >= 1000
    y = rng.normal(0, 1, 2000)[user] + rng.normal(0, 0.4, len(user))
    X = X if form == "table" else Encoder(min_count=1).fit_transform(X).tocsr()
    model = FMRegressor(solver="gibbs", n_factors=2, random_state=0).fit(X[~is_new], y[~is_new])
    mean, std = model.predict(X[is_new], return_std=True)
    assert 0.84 < np.mean(abs(mean - y[is_new]) < 1.645 * std) < 0.96


@each_way
def test_long_tailed_ids_are_learnt_as_well_as_by_logistic_regression(kind, solver):
    X, y = toys.clicks(20_000, levels=3000, columns=4, spread=1.2)
    rows = Encoder(min_count=1).fit(X[:8000]).transform(X).tocsr()
    theirs = LogisticRegression().fit(rows[:8000], y[:8000]).decision_function(rows[8000:])
    ours = kind(solver=solver, random_state=0).fit(X[:8000], y[:8000]).decision_function(X[8000:])
    assert roc_auc_score(y[8000:], ours) > roc_auc_score(y[8000:], theirs) - 0.003


def test_a_sampler_with_no_interactions_learns_rare_ids_too():
    X, y = toys.clicks(12_000, levels=3000, columns=4, spread=1.2)
    whole, linear = (
        FMClassifier(solver="gibbs", max_epochs=40, linear_only=columns, random_state=0)
        .fit(X[:6000], y[:6000])
        .decision_function(X[6000:])
        for columns in (None, list(X))
    )
    assert roc_auc_score(y[6000:], linear) > roc_auc_score(y[6000:], whole) - 0.005
