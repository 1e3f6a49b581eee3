"""Explanations, against the definitions' loops and the models' own scores."""

import itertools
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import handfm
from handfm import AFMRegressor, FFMRegressor, FMRegressor, Rows, datasets
from handfm.estimators import terms

each_model = pytest.mark.parametrize("kind", [FMRegressor, FFMRegressor, AFMRegressor])
TABLE = {
    "user": ["ann", "bob", "cy", "ann", "bob", "cy"],
    "tags": ["a|b", "b", None, "a|b|c", "c", "a"],
    "hours": [0.5, 2.25, -1.5, 3.75, 1.1, 0.2],
}
MATRIX = np.array([[1, -2, 0.5, 0], [0, 0, 0, 0], [0, 3, 0, 0], [0.25, 1, -1, 2], [0, 1, 0, -1]])
# Feature 1 is in two fields of the first row.
ROWS = Rows(
    [0, 3, 3, 4, 7], [0, 1, 1, 2, 0, 2, 3], [1, -2, 0.5, 3, 1, 2, -1], [0, 0, 1, 2, 0, 2, 2]
)


def fitted(kind, X, **settings):
    """A model with parameters of size 1, so that no term is too small to be missed."""
    settings = {"dtype": "float64", "n_factors": 3, "random_state": 0} | settings
    model = kind(backend="numpy", max_epochs=1, early_stopping=False, **settings)
    rng = np.random.default_rng(0)
    model.fit(X, rng.normal(size=len(X["user"]) if isinstance(X, dict) else X.shape[0]))
    for name in ["coef_", "factors_", *(f"attention_{block}_" for block in "Wbhp")]:
        if hasattr(model, name):
            theta = getattr(model, name)
            setattr(model, name, rng.normal(size=theta.shape) * (theta != 0))
    return model


def pairs_by_loops(model, row):
    """(a, b, contribution, attention) for each pair of one row, from the public arrays."""
    j, f, x, V = row.indices, row.fields, row.values, model.factors_
    ends = list(itertools.combinations(range(len(j)), 2))
    if V.ndim == 3:
        return [(a, b, V[j[a], f[b]] @ V[j[b], f[a]] * x[a] * x[b], None) for a, b in ends]
    products = [V[j[a]] * V[j[b]] * x[a] * x[b] for a, b in ends]
    if not isinstance(model, AFMRegressor):
        return [(*pair, e.sum(), None) for pair, e in zip(ends, products, strict=True)]
    hidden = [np.maximum(e @ model.attention_W_ + model.attention_b_, 0) for e in products]
    weights = np.exp([r @ model.attention_h_ for r in hidden])
    return [
        (*pair, alpha * e @ model.attention_p_, alpha)
        for pair, e, alpha in zip(ends, products, weights / weights.sum(), strict=True)
    ]


@each_model
@pytest.mark.parametrize("block", [terms.BLOCK, 32])
@pytest.mark.parametrize("X", [TABLE, ROWS], ids=["table", "rows"])
def test_every_term_is_the_definitions(kind, X, block, monkeypatch):
    monkeypatch.setattr(terms, "BLOCK", block)
    model = fitted(kind, X, encoder=handfm.Encoder({"hours": "binned"}) if X is TABLE else None)
    rows = model.encoder_.transform(X) if X is TABLE else X
    names = rows.feature_names or ["x0", "x1", "x2", "x3"]
    why, strength = model.explain(X), np.zeros((3, 3))
    assert len(why) == len(rows)
    for i, got in enumerate(why):
        row = rows[i]
        j, f = row.indices, row.fields
        assert got.bias == model.intercept_
        assert [name for name, _ in got.linear] == [names[feature] for feature in j]
        assert [term for _, term in got.linear] == pytest.approx(model.coef_[j] * row.values)
        for pair, (a, b, term, alpha) in zip(got.pairs, pairs_by_loops(model, row), strict=True):
            assert pair == pytest.approx((names[j[a]], names[j[b]], term, alpha))
            for cell in {(f[a], f[b]), (f[b], f[a])}:
                strength[cell] += abs(term) / len(rows)
    np.testing.assert_allclose(why.field_strength(), strength)
    assert why.field_names == (list(TABLE) if X is TABLE else ["field 0", "field 1", "field 2"])


@each_model
@pytest.mark.parametrize("settings", [{}, {"normalize": True}, {"dtype": "float32"}], ids=str)
@pytest.mark.parametrize("X", [TABLE, MATRIX, sparse.csc_array(MATRIX), ROWS], ids=type)
def test_terms_add_up_to_the_prediction(kind, X, settings):
    model = fitted(kind, X, **settings)
    tolerance = 1e-4 if "dtype" in settings else 1e-12
    for row, score in zip(model.explain(X), model.predict(X), strict=True):
        total = row.bias + sum(t for _, t in row.linear) + sum(p.contribution for p in row.pairs)
        assert total == pytest.approx(row.score, abs=1e-12)
        assert row.score == pytest.approx(score, abs=tolerance)


@each_model
def test_linear_only_columns_join_no_pair(kind):
    model = fitted(kind, TABLE, linear_only=["user"])
    why = model.explain(TABLE)
    assert why[0].linear[0][0] == "user=ann" and len(why[0].pairs) == 3
    assert not why.field_strength()[0].any()
    for _ in range(2):  # the second time, those features have been given vectors by hand
        assert [row.score for row in model.explain(TABLE)] == pytest.approx(model.predict(TABLE))
        model.factors_ = model.factors_ + 1


@each_model
def test_later_changes_leave_an_explanation_alone(kind):
    X = sparse.csr_array(MATRIX)
    model = fitted(kind, X)
    why, before = model.explain(X), list(model.explain(X))
    model.partial_fit(X, np.arange(5.0))
    for theta in model._fitted.weights.params.values():
        theta += 1
    X.data *= 2
    assert list(why) == before != list(model.explain(X))


@each_model
def test_empty_rows_and_no_rows(kind):
    model = fitted(kind, MATRIX)
    empty = model.explain(np.zeros((1, 4)))
    assert (empty[0].score, empty[0].linear, empty.top_pairs(0)) == (model.intercept_, [], [])
    for why in (empty, model.explain(MATRIX[:0])):
        assert why.field_names == ["x0", "x1", "x2", "x3"]
        assert np.array_equal(why.field_strength(), np.zeros((4, 4)))


def test_names_survive_saving_and_follow_the_fields(tmp_path):
    model = fitted(FFMRegressor, MATRIX, fields=["b", "a", "b", "a"])
    model.save(tmp_path / "model.npz")
    why = handfm.load(tmp_path / "model.npz").explain(MATRIX)
    assert why.field_names == ["b", "a"]
    assert dict(why[0].linear) == {f"x{j}": model.coef_[j] * MATRIX[0, j] for j in range(3)}


@each_model
def test_unknown_features_and_fields(kind):
    model = fitted(kind, ROWS)
    wider = Rows([0, 4], [0, 1, 2, 9], [1, 1, 1, 1], [0, 1, 5, 1])
    why = model.explain(wider)
    assert why[0].score == pytest.approx(model.predict(wider)[0])
    assert len(why.field_names) == len(why.field_strength())


def test_top_pairs_go_by_size_and_text_adds_up():
    X = np.random.default_rng(0).normal(size=(2, 14))
    why = fitted(AFMRegressor, X).explain(X)
    sizes = sorted((abs(pair.contribution) for pair in why[-1].pairs), reverse=True)
    assert [abs(pair.contribution) for pair in why.top_pairs(1, 4)] == sizes[:4]
    assert len(why.top_pairs(1, 1000)) == 91
    text = str(why[1])
    *terms, score = [float(line.split()[0]) for line in text.splitlines()]
    assert sum(terms) == pytest.approx(score, abs=2e-3)
    assert "81 more pairs" in text and "attention" in text


def test_bad_requests():
    model = fitted(FMRegressor, MATRIX)
    why = model.explain(MATRIX)
    for row, error in [(5, IndexError), (-6, IndexError), (1.0, TypeError), (slice(2), TypeError)]:
        with pytest.raises(error, match="row"):
            why[row]
    with pytest.raises(ValueError, match="whole number"):
        why.top_pairs(0, -1)
    with pytest.raises(ValueError, match="fit"):
        FMRegressor().explain(MATRIX)
    huge = model.explain(MATRIX * [[1], [1], [1], [1e200], [1]])
    for ask in (lambda: huge[3], huge.field_strength):
        with pytest.raises(ValueError, match="row 3 overflows"):
            ask()


def test_a_wide_matrix_is_explained_within_limits():
    X = sparse.csr_array(([1.0, 2, 3], [5, 99_999, 7], [0, 2, 3]), (2, 100_000))
    model = fitted(FMRegressor, X)
    why = model.explain(X)
    assert why[0].pairs[0][:2] == ("x5", "x99999")
    with pytest.raises(ValueError, match="100,000 fields.*limit"):
        why.field_strength()
    with pytest.raises(ValueError, match="Row 1 has 100,000 entries.*1,000"):
        model.explain(np.ones((2, 100_000)) * [[0], [1]])[1]


@pytest.mark.filterwarnings("ignore:.*date")
def test_field_strength_of_many_flights_takes_little_memory():
    table, delay = datasets.load_flights("arr_delay")
    table = {name: column[::3] for name, column in table.items()}
    model = AFMRegressor(backend="numpy", max_epochs=1, early_stopping=False, random_state=0)
    why = model.fit({name: c[:500] for name, c in table.items()}, delay[:1500:3]).explain(table)
    tracemalloc.start()
    strength = why.field_strength()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6 and strength[0, 1] > 0


def test_explaining_needs_no_numba():
    script = """
import sys
sys.modules["numba"] = None
from handfm import AFMRegressor
table = {"a": ["x", "y"] * 10, "b": ["u", "u", "v", "v"] * 5}
why = AFMRegressor(backend="numpy", max_epochs=1).fit(table, list(range(20))).explain(table)
assert why.top_pairs(0)[0].attention == 1 and why.field_strength()[0, 1] > 0
"""
    subprocess.run([sys.executable, "-c", script], check=True)
