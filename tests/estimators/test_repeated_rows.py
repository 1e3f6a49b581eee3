"""Copies of rows, and more epochs on the same rows, are not taken for more evidence."""

import numpy as np
import pandas as pd
import pytest
import toys
from commands import shell_in
from sklearn.metrics import log_loss

import handfm
from handfm import Encoder, FMClassifier, FMRegressor, Rows
from handfm.data import repeats
from handfm.data.examples import Examples

N = 3000
(X, y), TEST = toys.clicks(N), toys.clicks(6000, seed=1)
COPIES = {
    "three times": np.tile(np.arange(N), 3),
    "a join": np.repeat(np.arange(N), np.random.default_rng(0).geometric(0.3, N)),
    "resampled": np.r_[:N, np.random.default_rng(0).integers(N, size=2 * N)],
}


def loss(model):
    return log_loss(TEST[1], model.predict_proba(TEST[0]))


@pytest.fixture(scope="module")
def usual():
    return loss(FMClassifier(random_state=0).fit(X, y))


@pytest.mark.parametrize("how", COPIES)
@pytest.mark.parametrize("solver", ["sgd", "als", "gibbs"])
def test_copies_do_no_harm(how, solver, usual):
    model = FMClassifier(solver=solver, random_state=0).fit(X.iloc[COPIES[how]], y[COPIES[how]])
    assert loss(model) < 1.03 * usual


def test_oversampling_still_shifts_the_probabilities():
    rows = np.r_[:N, np.tile(np.flatnonzero(y), 3)]
    model = FMClassifier(random_state=0).fit(X.iloc[rows], y[rows])
    assert model.predict_proba(X.iloc[rows])[:, 1].mean() == pytest.approx(y[rows].mean(), 0.01)


def test_copies_in_a_stream_stay_on_one_side_of_the_split(usual, tmp_path, monkeypatch, capsys):
    sh = shell_in(tmp_path, monkeypatch, capsys)
    pd.concat([X.assign(y=y)] * 3).to_csv("thrice.csv", index=False)
    sh("train thrice.csv --target y --stream --chunk-rows 2000 --seed 0 -q -o m.npz")
    assert loss(handfm.load("m.npz")) < 1.03 * usual


def test_a_stream_that_is_sorted_by_label_is_mixed(usual, tmp_path, monkeypatch, capsys):
    sh = shell_in(tmp_path, monkeypatch, capsys)
    X.assign(y=y).sort_values("y").to_csv("sorted.csv", index=False)
    sh("train sorted.csv --target y --stream --chunk-rows 300 --no-refit --seed 0 -q -o m.npz")
    assert loss(handfm.load("m.npz")) < 1.03 * usual


def natural_repeats():
    rng = np.random.default_rng(0)
    a, b = rng.integers(30, size=(2, 4000))
    product = rng.integers(500, size=4000)
    table, late = handfm.datasets.load_flights()
    yield {"a_id": a, "b_id": b}, (a + b) % 2
    yield {"product": product, "brand": product // 9}, rng.random(4000) < product / 500
    yield {"city": a, "country": a // 3}, a % 2
    user, item = rng.zipf(1.3, 20_000) % 999, rng.zipf(1.5, 20_000) % 50
    for noise in (0, 0.05):
        labels = (user % 2 == item % 2) ^ (rng.random(20_000) < noise)
        yield {"user": user, "group_id": user % 37, "item": item, "kind": item % 7}, labels
    yield {name: column[:30_000] for name, column in table.items()}, late[:30_000]


@pytest.mark.parametrize("which", range(6))
def test_rows_that_repeat_by_chance_are_all_kept(which):
    table, labels = list(natural_repeats())[which]
    examples = Examples(Encoder().fit_transform(table), labels * 1.0, np.ones(len(labels)))
    assert repeats.without_copies(examples) is examples


def test_rows_have_one_hash_exactly_if_they_are_equal():
    dense = np.random.default_rng(0).choice([0, 0, 1, 1e-30, -1e30], (9000, 5))
    indptr = np.r_[0, np.cumsum(np.count_nonzero(dense, axis=1))]
    hashes = repeats.row_hashes(Rows(indptr, np.nonzero(dense)[1], dense[dense != 0])).sum(axis=0)
    group = np.unique(dense, axis=0, return_inverse=True)[1].ravel()
    assert len(set(hashes)) == len(set(group)) == len(set(zip(hashes, group, strict=True)))


@pytest.mark.parametrize(
    ("kind", "solver"), [*((kind, "sgd") for kind in toys.CLASSIFIERS), (FMClassifier, "als")]
)
def test_without_early_stopping_the_model_stays_near_the_usual_one(kind, solver, usual):
    assert loss(kind(solver=solver, early_stopping=False, random_state=0).fit(X, y)) < 1.04 * usual


@pytest.mark.parametrize("n_batches", [1, 6])
def test_so_it_does_after_many_calls_of_partial_fit(n_batches, usual):
    rows, rng = (encoder := Encoder().fit(X)).transform(X), np.random.default_rng(0)
    model = FMClassifier(random_state=0)
    for _ in range(50):
        for batch in np.array_split(rng.permutation(N), n_batches):
            model.partial_fit(rows[batch], y[batch])
    assert log_loss(TEST[1], model.predict_proba(encoder.transform(TEST[0]))) < 1.04 * usual


def test_without_early_stopping_real_interactions_are_still_learnt():
    a, b = np.random.default_rng(0).integers(10, size=(2, 3000))
    table, target = {"a_id": a, "b_id": b}, (-1.0) ** (a + b)
    model = FMRegressor(early_stopping=False, random_state=0).fit(table, target)
    assert model.score(table, target) > 0.95


def test_a_sampler_takes_a_weight_as_so_many_rows():
    rng = np.random.default_rng(0)
    level, labels = rng.integers(3, size=3000), rng.random(3000) < 0.3
    model = FMClassifier(solver="gibbs", class_weight={False: 1, True: 4}, random_state=0)
    found = model.fit({"level": level}, labels).predict_proba({"level": [0, 1, 2]})[:, 1]
    shares = np.bincount(level, labels) / np.bincount(level)
    np.testing.assert_allclose(found, 4 * shares / (1 + 3 * shares), atol=0.015)
