"""Load yesterday's file, train on today's rows, and save."""

import copy
import zipfile

import numpy as np
import pandas as pd
import pytest
import toys
from commands import shell_in
from sklearn.metrics import log_loss

import handfm
from handfm import FFMClassifier, FMClassifier


@pytest.fixture(scope="module")
def flights():
    table, late = handfm.datasets.load_flights()
    order = np.random.default_rng(0).permutation(40_000)
    return pd.DataFrame(table).iloc[order], late[order]


def loss(model, flights):
    return log_loss(flights[1][-10_000:], model.predict_proba(flights[0][-10_000:]))


def through_a_file(model, path):
    model.save(path)
    return handfm.load(path)


def as_an_earlier_release_saved_it(model, path):
    model = copy.deepcopy(model)
    weights = model._fitted.weights
    model._fitted.weights = weights.resized(len(weights.counts), weights.n_fields, "sgd")
    return through_a_file(model, path)


@toys.each_classifier
def test_daily_updates_are_as_good_from_a_file_as_in_memory(kind, flights, tmp_path):
    (X, y), path = flights, tmp_path / "m.npz"
    in_memory = kind(random_state=0).fit(X[:20_000], y[:20_000])
    before, old = loss(in_memory, flights), as_an_earlier_release_saved_it(in_memory, path)
    by_partial_fit, by_warm_start = (through_a_file(in_memory, path) for _ in range(2))
    for day in np.split(np.arange(20_000, 23_000), 6):
        for model in (in_memory, by_partial_fit, old):
            model.partial_fit(X.iloc[day], y[day])
        by_warm_start.set_params(warm_start=True).fit(X.iloc[day], y[day])
        by_partial_fit = through_a_file(by_partial_fit, path)
        by_warm_start = through_a_file(by_warm_start, path)
    toys.assert_same(by_warm_start, by_partial_fit)
    assert loss(by_partial_fit, flights) == pytest.approx(loss(in_memory, flights), rel=0.002)
    assert max(loss(model, flights) for model in (by_partial_fit, old)) < 1.001 * before


def test_adam_continues_cautiously_from_a_file_without_its_state(flights, tmp_path):
    X, y = flights
    model = FMClassifier(optimizer="adam", random_state=0).fit(X[:20_000], y[:20_000])
    old = as_an_earlier_release_saved_it(model, tmp_path / "m.npz")
    old.partial_fit(X[20_000:23_000], y[20_000:23_000])
    assert loss(old, flights) < 1.005 * loss(model, flights)


def test_the_command_updates_a_file_in_place(flights, tmp_path, monkeypatch, capsys):
    (X, y), sh = flights, shell_in(tmp_path, monkeypatch, capsys)
    model = through_a_file(FFMClassifier(random_state=0).fit(X[:5000], y[:5000]), "m.npz")
    X[5000:5500].assign(late=y[5000:5500]).to_csv("today.csv", index=False)
    sh("train today.csv --target late --resume m.npz -q -o m.npz")
    expected = model.partial_fit(X[5000:5500], y[5000:5500]).predict_proba(X[-500:])
    np.testing.assert_allclose(handfm.load("m.npz").predict_proba(X[-500:]), expected, atol=1e-6)


def test_a_warm_start_on_many_more_rows_still_stops_early(flights):
    X, y = flights
    model = FMClassifier(warm_start=True, random_state=0).fit(X[:500], y[:500])
    n_before = len(model.history_)
    assert len(model.fit(X[500:9000], y[500:9000]).history_) > n_before + model.patience


@toys.each_classifier
def test_rejected_interactions_stay_away_and_take_no_room(kind, tmp_path):
    (X, y), path = toys.clicks(12_000, spread=1), tmp_path / "m.npz"
    model = kind(n_factors=64, random_state=0).fit(X[:5000], y[:5000])
    before = log_loss(y[6000:], model.predict_proba(X[6000:]))
    for one in (through_a_file(model, path), model):
        assert not one.partial_fit(X[5000:6000], y[5000:6000]).factors_.any()
        assert log_loss(y[6000:], one.predict_proba(X[6000:])) < before
    with zipfile.ZipFile(path) as archive:
        assert archive.getinfo("V.npy").compress_size < model.factors_.nbytes / 100


def test_a_file_is_little_larger_than_the_parameters(tmp_path):
    model = toys.quick(FFMClassifier, n_factors=16).fit(*toys.clicks(3000))
    model.save(tmp_path / "m.npz")
    assert (tmp_path / "m.npz").stat().st_size < 1.25 * model.factors_.nbytes


@pytest.mark.parametrize("solver", ["als", "gibbs"])
def test_a_solver_that_would_forget_the_old_rows_refuses(solver):
    X, y = toys.clicks(2000)
    model = FMClassifier(solver=solver, max_epochs=5, warm_start=True, random_state=0)
    before = model.fit(X[:1000], y[:1000]).predict_proba(X)
    for others in ((X[1000:], y[1000:]), toys.clicks(20_000, seed=1)):
        with pytest.raises(ValueError, match="would forget.*all the rows, old and new"):
            model.fit(*others)
    np.testing.assert_array_equal(model.predict_proba(X), before)
    for _ in range(2):
        assert not np.array_equal(model.fit(X, y).predict_proba(X), before)
