"""The same seed and the same parameters give the same scores, wherever they are computed."""

import pickle
import random

import numpy as np
import pytest
import toys
from toys import each_estimator, exact, quick, scores

import handfm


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


def test_predicting_twice_with_dropout():
    X, y = toys.matrix(handfm.AFMRegressor)
    model = exact(handfm.AFMRegressor, dropout=0.5).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), model.predict(X))
    np.testing.assert_allclose(model.predict(X), [toys.textbook(toys.arrays(model), x) for x in X])
