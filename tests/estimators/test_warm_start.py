"""A fitted model's parts agree with each other, and continuing costs what the new rows do."""

import copy
import dataclasses
import pickle
import tracemalloc

import numpy as np
import pytest
import toys
from toys import assert_same, each_classifier, quick, scores

import handfm


def ids(users, items, n_features=None):
    j = np.stack([users, items], axis=1).ravel()
    shape = np.arange(len(users) + 1) * 2, j, np.ones(len(j)), np.tile([0, 1], len(users))
    return handfm.Rows(*shape, n_features=n_features)


@pytest.mark.parametrize("changed", [slice(None), slice(70_001, 70_002)], ids=["all", "one"])
def test_rows_that_differ_anywhere_are_counted(changed):
    rng = np.random.default_rng(0)
    users, items = rng.integers(50, size=140_000), 50 + rng.integers(50, size=140_000)
    effect, later = rng.normal(size=150), items.copy()
    later[changed] += 50
    y = effect[users] + effect[items]
    model = quick(handfm.FMRegressor).partial_fit(ids(users, items, 150), y)
    model.partial_fit(ids(users, later, 150), y)
    assert model.factors_[later].all()
    assert model.score(ids(users, later, 150), y) > 0.98


@each_classifier
@pytest.mark.parametrize("is_new", [False, True], ids=["known features", "new features"])
def test_a_few_more_rows_take_no_memory_the_size_of_the_model(kind, is_new):
    n, y, few = 1_000_000, np.arange(10) % 2, np.arange(10)
    model = quick(kind).partial_fit(ids(few, n - 1 - few), y)
    model.partial_fit(ids(few, n + few), y)  # the first growth makes room for more
    rows = ids(few + 10, n + few + 10 * is_new)
    tracemalloc.start()
    model.partial_fit(rows, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n / 2 and model.coef_[rows.indices].all()  # under a byte for each feature


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class Tagged(handfm.FMClassifier):
    tag: object = "mine"


class WithThreshold(handfm.FMClassifier):
    def __init__(self, threshold=0.5, n_factors=8, max_epochs=2):
        super().__init__(n_factors=n_factors, max_epochs=max_epochs)
        self.threshold = threshold


@pytest.mark.parametrize("model", [Tagged(tag={1j}, max_epochs=2), WithThreshold(0.2)], ids=type)
def test_a_subclass_with_a_setting_of_its_own_saves_and_pickles(model, tmp_path):
    X, y = toys.table(handfm.FMClassifier)
    model.fit(X, y).save(tmp_path / "model.npz")
    assert_same(handfm.load(tmp_path / "model.npz"), model)
    again = pickle.loads(pickle.dumps(model))
    assert type(again) is type(model) and again.get_params() == model.get_params()
    assert_same(again, model)


def checkpoint(kind, X, y, path, **settings):
    def save(model, record):
        if record["epoch"] == 2:
            model.save(path, training_state=True)

    whole = kind(max_epochs=5, patience=5, random_state=0, **settings).fit(X, y, callbacks=[save])
    return whole, handfm.load(path).set_params(warm_start=True)


@each_classifier
def test_a_checkpoint_finishes_its_own_run_and_trains_further_on_other_rows(kind, tmp_path):
    X, y = toys.table(kind, 2000)
    whole, resumed = checkpoint(kind, X, y, tmp_path / "run.npz")
    other = copy.deepcopy(resumed)
    assert_same(resumed.fit(X, y), whole)

    few, known = {name: cells[X["city"] == "Lima"] for name, cells in X.items()}, other.coef_.copy()
    with pytest.warns(UserWarning, match="other rows"):
        other.fit(few, y[X["city"] == "Lima"])
    oslo = list(other.encoder_.get_feature_names_out()).index("city=Oslo")
    assert other.coef_[oslo] == known[oslo] != 0 and not np.array_equal(other.coef_, known)


def test_resuming_takes_no_more_memory_than_the_run_did(tmp_path):
    rng = np.random.default_rng(0)
    j = rng.permutation(40_000)  # 40 fields, so that V outweighs all else
    rows = handfm.Rows(np.arange(0, len(j) + 1, 40), j, np.ones(len(j)), np.arange(len(j)) % 40)
    y, path, peaks = rng.integers(2, size=len(rows)), tmp_path / "run.npz", []
    kind = handfm.FFMClassifier
    checkpoint(kind, rows, y, path)
    for run in (
        lambda: kind(max_epochs=3).fit(rows, y),
        lambda: handfm.load(path).set_params(warm_start=True).fit(rows, y),
    ):
        tracemalloc.start()
        run()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 20e6  # V alone is 26 MB or more


CHANGES = {
    "n_factors": 5,
    "normalize": True,
    "dtype": "float64",
    "linear_only": ["shop"],
    "fit_linear": False,
    "fit_intercept": False,
    "optimizer": "adam",
    "learning_rate": 0.3,
    "l2_linear": 0.5,
    "l2_factors": 0.5,
    "shuffle": False,
    "random_state": 1,
    "class_weight": {0: 1, 1: 3},
    "encoder": handfm.Encoder(min_count=50),
}


@each_classifier
@pytest.mark.parametrize("name", CHANGES)
def test_a_setting_changed_under_warm_start_is_honoured_or_refused(kind, name):
    X, y = toys.table(kind)
    model = quick(kind, warm_start=True).fit(X, y)
    unchanged, before = copy.deepcopy(model).fit(X, y), scores(model, X)
    try:
        model.set_params(**{name: CHANGES[name]}).fit(X, y)
    except ValueError as error:
        assert name in str(error) and np.array_equal(scores(model, X), before)
    else:
        assert not np.array_equal(scores(model, X), scores(unchanged, X))


@each_classifier
def test_whatever_saves_loads(kind, tmp_path):
    X, y = toys.table(kind)
    model = quick(kind).fit(X, y)
    before = scores(model, X)
    model.encoder_.partial_fit(X | {"city": np.full(len(y), "Quito")})
    model.set_params(n_factors=2, normalize=True, dtype="float64").save(tmp_path / "model.npz")
    for same in (model, handfm.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(scores(same, X), before)


def test_a_new_pickle_names_no_private_class():
    model = quick(handfm.FFMClassifier).fit(*toys.table(handfm.FFMClassifier))
    assert b"handfm." not in pickle.dumps(model)
