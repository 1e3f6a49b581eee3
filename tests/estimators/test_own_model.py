"""`Classifier(model=...)` and `Regressor(model=...)`."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import toys
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from toys import quick, scores

import handfm
from handfm import reference
from handfm.course import nfm

each_task = pytest.mark.parametrize(
    ("kind", "like"),
    [(handfm.Classifier, handfm.FMClassifier), (handfm.Regressor, handfm.FMRegressor)],
)


class Renamed:
    """An FM with no bias or linear term, whose blocks are named as the saved file's arrays are."""

    @staticmethod
    def start(rng, n_features, n_fields, n_factors):
        return {"counts": rng.normal(0, 0.1, (n_features, n_factors)), "header": np.ones(n_factors)}

    @staticmethod
    def forward(params, batch):
        u = params["counts"][batch.j] * batch.x[:, :, None]
        pooled = (u.sum(1) ** 2 - (u**2).sum(1)) / 2
        return pooled @ params["header"], (u, pooled)

    @staticmethod
    def backward(params, batch, cache, d_score):
        u, pooled = cache
        partners = (u.sum(1, keepdims=True) - u) * params["header"]
        d_counts = (d_score[:, None] * batch.x)[..., None] * partners
        return {"counts": d_counts, "header": d_score @ pooled}


def altered(**functions):
    names = "start", "forward", "backward"
    return SimpleNamespace(**{name: getattr(Renamed, name) for name in names} | functions)


@pytest.mark.parametrize("task", ["binary", "regression"])
@pytest.mark.parametrize("model", [reference.fm, reference.ffm, reference.afm, nfm, Renamed])
def test_the_defaults_learn_pairs(task, model):
    rng = np.random.default_rng(0)
    a, b = rng.integers(6, size=(2, 1000))
    X, odd = {"a": a.astype(str), "b": b.astype(str)}, (a + b) % 2  # no linear model can
    kind, y = (handfm.Classifier, odd) if task == "binary" else (handfm.Regressor, 5e4 + 900 * odd)
    assert (
        kind(model=model, max_epochs=6, batch_size=20, random_state=0).fit(X, y).score(X, y) > 0.95
    )


def test_a_step_is_the_true_gradient_from_the_start_as_given():
    X, y = toys.matrix(handfm.FMRegressor, 30)
    start = Renamed.start(np.random.default_rng(0), 5, 5, 3)
    plain = {"optimizer": "sgd", "learning_rate": 0.01, "l2_factors": 0, "batch_size": 30}
    model = handfm.Regressor(model=altered(start=lambda *_: start), n_factors=3, **plain)
    model.model.PER_FEATURE = ("counts",)
    weight = np.linspace(0.5, 2, 30)
    model.partial_fit(X, y, weight)

    def loss(V, h):
        return weight @ (((X @ V) ** 2 - X**2 @ V**2) @ h / 2 - y) ** 2 / 2

    for name, theta in start.items():
        for at in np.ndindex(theta.shape):
            moved = {key: value.astype(complex) for key, value in start.items()}
            moved[name][at] += 1e-20j
            slope = loss(moved["counts"], moved["header"]).imag / 1e-20
            assert model.params_[name][at] == pytest.approx(theta[at] - 0.01 * slope, abs=1e-12)


@each_task
@pytest.mark.parametrize("source", [nfm, Renamed])
def test_it_saves_pickles_and_continues(kind, like, source, tmp_path):
    X, y = toys.table(like)
    path, model = tmp_path / "mine.npz", quick(kind, model=source).fit(X, y)
    model.save(path, training_state=True)
    copies = handfm.load(path, model=source), pickle.loads(pickle.dumps(model))
    before, new = scores(model, X), X | {"city": np.full(len(y), "Quito")}
    after = scores(model.partial_fit(new, y), new)
    for same in copies:
        np.testing.assert_array_equal(scores(same, X), before)
        np.testing.assert_array_equal(scores(same.partial_fit(new, y), new), after)
    with pytest.raises(ValueError, match=r"model=mine"):
        handfm.load(path)
    with pytest.raises(ValueError, match="not of this model"):
        handfm.load(path, model=reference.ffm)


@each_task
def test_it_stops_early_calls_back_and_is_searched(kind, like):
    X, y = toys.matrix(like, 300)
    seen, model = [], kind(model=nfm, random_state=0, max_epochs=200, patience=1, batch_size=50)
    model.set_params(learning_rate=0.5, l2_factors=0)  # so that it soon overfits
    model.fit(X, y, callbacks=[lambda _, record: seen.append(record)])
    assert seen == model.history_ and len(seen) == model.best_epoch_ + 1 < 200
    assert clone(model).model is nfm
    search = GridSearchCV(quick(kind, model=nfm), {"learning_rate": [1e-6, 0.1]}, cv=2).fit(X, y)
    assert search.best_params_ == {"learning_rate": 0.1}


def gradients_with(**changed):
    return altered(backward=lambda *args: Renamed.backward(*args) | changed)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (None, "no function start"),
        (altered(backward=None), r"no function backward\(params, batch, cache, d_score\)"),
        (altered(start=lambda *_: [1.0]), "start must return a dict"),
        (altered(start=lambda *_: {"E": np.array([np.nan])}), "NaN.*'E'"),
        (altered(PER_FEATURE=("header",)), "PER_FEATURE names the block 'header'"),
        (altered(forward=lambda params, batch: batch.x.sum(1)[:1]), "two things"),
        (altered(forward=lambda params, batch: (batch.x, None)), "one for each row"),
        (altered(forward=lambda params, batch: (batch.x.sum(1) * np.nan, {})), "forward.*NaN"),
        (altered(backward=lambda *_: {"header": np.ones(8)}), "no gradient for the block 'counts'"),
        (gradients_with(header=np.ones(1)), r"'header' has shape \(1,\), and must have \(8,\)"),
        (gradients_with(header=np.full(8, np.nan)), "NaN.*'header'"),
        (gradients_with(extra=np.ones(8)), "'extra', which is no block"),
    ],
)
def test_a_faulty_model_is_told_what_and_where(model, message):
    with pytest.raises(ValueError, match=message):
        quick(handfm.Classifier, model=model, n_factors=8).fit(*toys.table(handfm.FMClassifier))


@pytest.mark.parametrize("model", [quick(handfm.FMClassifier), quick(handfm.Classifier, model=nfm)])
def test_three_labels_work_alone_and_inside_scikit_learns_one_vs_rest(model):
    import pandas as pd

    X = pd.DataFrame(toys.table(handfm.FMClassifier, 600)[0])
    y = X["city"].str.upper()
    assert clone(model).fit(X, y).score(X, y) == 1
    together = OneVsRestClassifier(model).fit(X, y)
    assert together.score(X, y) == 1 and together.predict_proba(X).shape == (600, 3)
