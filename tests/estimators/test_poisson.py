"""The Poisson loss, through the three regressors."""

import numpy as np
import pytest
import toys
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance
from toys import assert_same, each_regressor, exact, quick

import handfm


def counts(n_rows=4000, scale=1.0):
    rng = np.random.default_rng(0)
    a, b = rng.integers(8, size=(2, n_rows))
    mean = scale * np.exp(np.linspace(-1.5, 1, 8)[a] + 0.8 * (-1.0) ** (a + b))
    return {"a": a.astype(str), "b": b.astype(str)}, rng.poisson(mean), mean


@each_regressor
@pytest.mark.parametrize("scale", [0.1, 1, 1000])
def test_the_defaults_find_a_planted_mean_at_any_scale(kind, scale):
    X, y, mean = counts(20_000 if scale < 1 else 4000, scale)
    predicted = kind(loss="poisson", random_state=0).fit(X, y).predict(X)
    assert predicted.min() > 0 and predicted.mean() == pytest.approx(y.mean(), rel=0.05)
    assert np.corrcoef(np.log(predicted), np.log(mean))[0, 1] > 0.9


@each_regressor
def test_both_backends_agree_and_the_formula_gives_the_log_of_the_mean(kind):
    X, signal = toys.matrix(kind, 60)
    y = np.random.default_rng(0).poisson(np.exp(signal))
    compiled, plain = (exact(kind, loss="poisson", backend=b).fit(X, y) for b in ("numba", "numpy"))
    assert_same(compiled, plain, 1e-9)
    by_formula = [toys.textbook(toys.arrays(compiled), x) for x in X]
    np.testing.assert_allclose(compiled.predict(X), np.exp(by_formula))


def test_with_no_pairs_it_is_poisson_regression():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 3))
    y = rng.poisson(np.exp(X @ [0.5, -0.3, 0] + 1))
    ours = quick(handfm.FMRegressor, loss="poisson", linear_only=[0, 1, 2], max_epochs=20).fit(X, y)
    theirs = PoissonRegressor(alpha=0).fit(X, y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=0.02)


def test_the_history_has_the_standard_deviance_and_the_file_has_the_link(tmp_path):
    X, y, _ = counts()
    model = quick(handfm.FMRegressor, loss="poisson").fit(X, y, eval_set=(X, y))
    deviance = mean_poisson_deviance(y, model.predict(X))
    assert model.history_[-1]["valid_deviance"] == pytest.approx(deviance, rel=1e-5)
    model.set_params(loss="squared").save(tmp_path / "model.npz")
    assert handfm.load(tmp_path / "model.npz").predict(X).tolist() == model.predict(X).tolist()


def test_a_negative_count_is_refused_and_counts_of_zero_are_learnt():
    model = quick(handfm.FMRegressor, loss="poisson")
    with pytest.raises(ValueError, match="negative"):
        model.fit(np.eye(3), [1, -1, 2])
    assert 0 < model.fit(np.eye(3), [0, 0, 0]).predict(np.eye(3)).max() < 0.2


@each_regressor
@pytest.mark.parametrize(("n_columns", "spread"), [(2, 2.0), (2, 3.0), (12, 0.6)])
def test_counts_with_a_heavy_tail_are_learnt_as_by_poisson_regression(kind, n_columns, spread):
    rng = np.random.default_rng(0)
    ids = rng.integers(30, size=(n_columns, 9000))
    effects = np.take_along_axis(rng.normal(0, spread, (n_columns, 30)), ids, axis=1)
    effects[1] *= 0.5 / spread
    y = rng.poisson(np.exp(1 + effects.sum(axis=0)))
    X = handfm.Encoder().fit_transform({f"c{c}_id": column for c, column in enumerate(ids)})
    hot = X.tocsr().astype(float)
    theirs = PoissonRegressor(alpha=1e-5, solver="newton-cholesky").fit(hot[:6000], y[:6000])
    ours = kind(loss="poisson", random_state=0).fit(X[:6000], y[:6000])
    least = mean_poisson_deviance(y[6000:], theirs.predict(hot[6000:]))
    assert mean_poisson_deviance(y[6000:], ours.predict(X[6000:])) < 1.1 * least
