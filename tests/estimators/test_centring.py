"""A matrix whose columns are far from zero is learnt as the centred one is."""

import pickle

import numpy as np
import pytest
import toys
from scipy import sparse
from toys import arrays, quick, textbook

import handfm
from handfm import AFMRegressor, FFMRegressor, FMRegressor

FORMS = {
    "dense": np.asarray,
    "sparse": sparse.csr_matrix,
    "rows": lambda X: toys.as_rows(X, (0, 1, 2, 3)),
}


def years_and_ages(n_rows=3000):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(n_rows, 4))
    y = Z[:, 0] * Z[:, 1] + Z[:, 2] + rng.normal(0, 0.2, n_rows)
    return Z * [8, 12, 1e5, 1] + [2005, 45, 1.7e9, 0], y


@pytest.mark.parametrize(
    ("kind", "solver", "form"),
    [(kind, "sgd", form) for kind in toys.REGRESSORS for form in FORMS]
    + [(FMRegressor, solver, "dense") for solver in ("als", "gibbs")],
)
def test_it_is_as_good_as_the_centred_matrix(kind, solver, form):
    X, y = years_and_ages()
    raw, centred = (
        kind(solver=solver, random_state=0).fit(rows[:2000], y[:2000]).score(rows[2000:], y[2000:])
        for rows in map(FORMS[form], (X, X - X.mean(axis=0)))
    )
    assert raw > max(centred - 0.02, 0.85)


@pytest.mark.parametrize(
    ("kind", "solver"), [*((kind, "sgd") for kind in toys.REGRESSORS), (FFMRegressor, "gibbs")]
)
def test_the_public_arrays_give_the_scores_and_the_file_has_the_centres(kind, solver, tmp_path):
    X, y = years_and_ages(200)
    settings = {"solver": solver, "max_epochs": 3, "dtype": "float64", "random_state": 0}
    model = kind(**settings).fit(X, y)
    X[:3, 1] = 0  # which a sparse row does not store, but which must be centred too
    assert model.centres_.any() == (kind is AFMRegressor)
    wanted = [textbook(arrays(model), x - model.centres_) for x in X[:9]]
    np.testing.assert_allclose([row.score for row in model.explain(X[:9])], wanted, atol=1e-5)
    model.save(tmp_path / "m.npz")
    for one in (model, handfm.load(tmp_path / "m.npz"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(one.predict(X[:9]), wanted, atol=1e-5)


def test_setting_one_public_array_leaves_the_others():
    X, y = years_and_ages(200)
    model = quick(FMRegressor, dtype="float64").fit(X[:, :2], y)
    before, w = model.predict(X[:, :2]), model.coef_
    model.intercept_ += 2
    np.testing.assert_allclose(model.predict(X[:, :2]), before + 2)
    model.factors_ = np.zeros_like(model.factors_)
    np.testing.assert_allclose(model.predict(X[:, :2]), model.intercept_ + X[:, :2] @ w, atol=1e-6)
    with pytest.raises(ValueError, match="read-only"):
        model.coef_[0] = 0


def test_partial_fit_keeps_the_first_centres():
    (X, y), model = years_and_ages(), FMRegressor(random_state=0)
    for rows in np.split(np.arange(2000), 250):
        model.partial_fit(X[rows], y[rows])
    assert model.score(X[2000:], y[2000:]) > 0.9


def test_columns_scaled_from_0_to_1_are_centred_too():
    X = np.random.default_rng(0).random((3000, 8))
    y = (X[:, 0] - 0.5) * (X[:, 1] - 0.5) + (X[:, 2] - 0.5) * (X[:, 3] - 0.5)
    assert FMRegressor(random_state=0).fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) > 0.98
