"""Small data, and the formulas written out, shared by the tests of the estimators."""

import itertools
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import handfm

CLASSIFIERS = [handfm.FMClassifier, handfm.FFMClassifier, handfm.AFMClassifier]
REGRESSORS = [handfm.FMRegressor, handfm.FFMRegressor, handfm.AFMRegressor]
each_classifier = pytest.mark.parametrize("kind", CLASSIFIERS)
each_regressor = pytest.mark.parametrize("kind", REGRESSORS)
each_estimator = pytest.mark.parametrize("kind", CLASSIFIERS + REGRESSORS)
ARRAYS = {"w0": "intercept_", "w": "coef_", "V": "factors_"}
ARRAYS |= {name: f"attention_{name}_" for name in "Wbhp"}


def quick(kind, **settings):
    """A seeded estimator that trains for a few epochs on all its rows."""
    return kind(**{"max_epochs": 3, "early_stopping": False, "random_state": 0} | settings)


def exact(kind, **settings):
    """`quick` in float64, with nothing left to "auto". One shape, so that it compiles once."""
    fixed = {"n_factors": 3, "dtype": "float64", "init_std": 0.3, "learning_rate": 0.05}
    fixed |= {"l2_linear": 0.01, "l2_factors": 0.02, "optimizer": "adagrad"}
    if is_afm(kind):
        fixed |= {"attention_size": 4, "l2_attention": 0.03, "dropout": 0.0, "pretrain_epochs": 0}
    return quick(kind, **fixed | settings)


def is_afm(kind):
    return kind.__name__.startswith("AFM")


def target(kind, signal):
    return (signal > np.median(signal)).astype(int) if kind in CLASSIFIERS else signal


def matrix(kind, n_rows=120, seed=0):
    """Five columns with zeros, fractions and negative values, and a noisy target."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n_rows, 5)) * (rng.random((n_rows, 5)) < 0.8)
    return X, target(kind, X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(0, 0.3, n_rows))


def table(kind, n_rows=200, seed=0):
    """A dict of two columns of words and one of amounts, and a noisy target."""
    rng = np.random.default_rng(seed)
    city, shop = rng.choice(["Oslo", "Łódź", "Lima"], n_rows), rng.choice(list("abcd"), n_rows)
    price = rng.uniform(10, 90, n_rows)
    signal = 2.0 * (city == "Oslo") + (shop == "a") * (city == "Lima") + price / 80
    columns = {"city": city, "shop": shop, "price": price}
    return columns, target(kind, signal + rng.normal(0, 0.3, n_rows))


def clicks(n_rows, seed=0, levels=600, columns=6, spread=0.5):
    """A frame of ids with a long tail, each with an effect of its own and no interactions."""
    import pandas as pd

    effects = np.random.default_rng(99).normal(0, spread, (columns, levels))
    rng, shares = np.random.default_rng(seed), 1 / np.arange(1, levels + 1) ** 0.8
    ids = rng.choice(levels, (n_rows, columns), p=shares / shares.sum())
    y = effects[np.arange(columns), ids].sum(axis=1) - 1 > rng.logistic(size=n_rows)
    return pd.DataFrame(ids).add_suffix("_id"), y


def as_rows(X, fields=(0, 0, 1, 1, 2)):
    i, j = np.nonzero(X)
    indptr = np.searchsorted(i, np.arange(len(X) + 1))
    return handfm.Rows(indptr, j, X[i, j], np.array(fields)[j], n_features=X.shape[1])


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def arrays(model):
    """Copies of the public arrays, under the formula's names."""
    return {k: np.array(getattr(model, name)) for k, name in ARRAYS.items() if hasattr(model, name)}


def assert_same(one, other, tolerance=0.0):
    ours, theirs = arrays(one), arrays(other)
    assert list(ours) == list(theirs) != []
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], 0, tolerance, False, name)


def textbook(θ, x, fields=None):
    """One dense row's score, pair by pair. It takes complex parameters too."""
    V, present = θ["V"], np.flatnonzero(x)
    f = range(len(x)) if fields is None else fields
    products = [
        (V[a, f[b]] * V[b, f[a]] if V.ndim == 3 else V[a] * V[b]) * x[a] * x[b]
        for a, b in itertools.combinations(present, 2)
    ]
    linear = θ["w0"] + θ["w"] @ x
    if "W" not in θ or not products:
        return linear + np.sum(products)
    hidden = np.array(products) @ θ["W"] + θ["b"]
    attention = np.exp(np.where(hidden.real > 0, hidden, 0) @ θ["h"])
    return linear + attention / attention.sum() @ np.array(products) @ θ["p"]


def python(code, *args, status=0, **environment):
    """Run code in a new process, where this module can be imported, and return its stdout."""
    tests = Path(__file__).parent
    path = os.pathsep.join(map(str, [tests, Path(handfm.__file__).parent.parent]))
    variables = os.environ | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"} | environment
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, args)]
    done = subprocess.run(
        command, env=variables, cwd=tests, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == status, f"exit status {done.returncode}\n{done.stderr}"
    return done.stdout
