"""Columns' totals, importance and effects, against loops over pairs and the models' own scores."""

import itertools
import tracemalloc
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from test_explaining import MATRIX, ROWS, each_model, fitted, pairs_by_loops

import handfm
from handfm import Encoder, FFMRegressor, FMClassifier, FMRegressor, Rows
from handfm.estimators import terms

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # the tables are tiny
KINDS = {"tags": "tags", "price": "scaled", "v": "vector", "when": "timestamp", "junk": "drop"}
TABLE = {
    "user": ["ann", "bob", "cy", "ann", "bob", None] * 2,
    "tags": ["a|b", "b", None, "a|b|c"] * 3,
    "price": [3.0, -1.5, None, 0.0, 20.25, 3.0] * 2,
    "v": [[1.0, 2.0], [0.5, -1.0], [4.0, 7.0], None] * 3,
    "when": [f"2024-01-0{1 + i % 5}T{8 + i % 3:02}:30:00" for i in range(12)],
    "junk": list("xyz") * 4,
}
COLUMN_OF_FIELD = ["user", "tags", "price", "v", "when", "when", "when"]


def on_table(kind, **settings):
    return fitted(kind, TABLE, encoder=Encoder(KINDS, min_count=1), **settings)


def terms_by_loops(model, row, names):
    """Each term of one row, as the columns at its ends and its size."""
    own = [names[field] for field in row.fields]
    linear = zip(own, model.coef_[row.indices] * row.values, strict=True)
    pairs = pairs_by_loops(model, row) if len(own) > 1 else []
    return [([c], term) for c, term in linear] + [([own[a], own[b]], t) for a, b, t, _ in pairs]


@each_model
@pytest.mark.parametrize("block", [terms.BLOCK, 32])
@pytest.mark.parametrize("X", [TABLE, ROWS], ids=["table", "rows"])
def test_totals_share_each_pair_equally(kind, X, block, monkeypatch):
    monkeypatch.setattr(terms, "BLOCK", block)
    model = on_table(kind) if X is TABLE else fitted(kind, X)
    rows = model.encoder_.transform(X) if X is TABLE else X
    names = COLUMN_OF_FIELD if X is TABLE else ["field 0", "field 1", "field 2"]
    wanted = {name: np.zeros(len(rows)) for name in names}
    for i in range(len(rows)):
        for ends, term in terms_by_loops(model, rows[i], names):
            for name in ends:
                wanted[name][i] += term / len(ends)
    why = model.explain(X)
    totals = pd.DataFrame(why.column_totals())
    # The parameters were set by hand, so the training means are just some constants.
    shifts = totals - pd.DataFrame({"<bias>": model.intercept_} | wanted)
    assert list(totals) == ["<bias>", *wanted]
    assert np.ptp(shifts.to_numpy(), axis=0).max() < 1e-9 and abs(shifts.iloc[0].sum()) < 1e-9
    spread = pd.DataFrame(wanted).std(ddof=0).sort_values(ascending=False)
    importance = pd.DataFrame(why.column_importance())
    assert list(importance["column"]) == list(spread.index)
    np.testing.assert_allclose(importance["importance"], spread)


@each_model
@pytest.mark.parametrize("settings", [{}, {"normalize": True}, {"linear_only": [1]}], ids=str)
@pytest.mark.parametrize("X", [MATRIX, sparse.csc_array(MATRIX), np.eye(9) + np.eye(9, k=1)])
def test_a_matrix_has_totals_that_sum_to_the_score(kind, X, settings):
    model = fitted(kind, X, **settings)
    totals = model.explain(X).column_totals()
    assert list(totals) == ["<bias>", *(f"x{j}" for j in range(X.shape[1]))]
    np.testing.assert_allclose(sum(totals.values()), model.predict(X))
    assert np.ptp(totals["x3"][:2]) == 0  # those cells are 0


def test_the_score_of_a_count_is_its_log_and_of_a_class_its_log_odds():
    settings = {"backend": "numpy", "max_epochs": 2, "random_state": 0}
    counts = FMRegressor(loss="poisson", **settings).fit(TABLE, np.arange(12))
    total = sum(counts.explain(TABLE).column_totals().values())
    np.testing.assert_allclose(np.exp(total), counts.predict(TABLE), rtol=1e-5)
    classes = FMClassifier(**settings).fit(TABLE, np.arange(12) % 2)
    total = sum(classes.explain(TABLE).column_totals().values())
    np.testing.assert_allclose(total, classes.decision_function(TABLE), atol=1e-5)


@pytest.mark.parametrize("kind", [FMRegressor, FFMRegressor])
def test_a_sampled_model_is_explained_by_all_its_draws(kind):
    grid = pd.DataFrame(itertools.product("abc", "wxyz"), columns=["user", "film"])
    settings = {"backend": "numpy", "max_epochs": 4, "n_factors": 2, "random_state": 0}
    model = kind(solver="gibbs", n_draws=3, encoder=Encoder(min_count=1), **settings)
    scores = model.fit(grid, np.arange(12) % 5).predict_draws(grid).mean(axis=0)
    why = model.explain(grid[4:])  # so that some features are not needed
    np.testing.assert_allclose(sum(why.column_totals().values()), scores[4:], atol=1e-5)
    by_film = scores[4:].reshape(2, 4).mean(axis=0) - scores[4:].mean()
    np.testing.assert_allclose(why.column_effect("film")["effect"], by_film, atol=1e-5)


def test_no_name_hides_a_column():
    X = {"user": list("ab") * 3, "<bias>": list("xyz") * 2, "<<bias>>": list("uuv") * 2}
    model = fitted(FMRegressor, X)
    totals = model.explain(X).column_totals()
    assert list(totals)[1:] == list(X)
    np.testing.assert_allclose(sum(totals.values()), model.predict(X))


@each_model
@pytest.mark.parametrize("names", [("user",), ("tags",), ("user", "tags"), ("tags", "tags")])
def test_an_effect_is_the_mean_of_the_columns_terms(kind, names):
    model = on_table(kind)
    rows = model.encoder_.transform(TABLE)
    terms = [terms_by_loops(model, rows[i], COLUMN_OF_FIELD) for i in range(len(rows))]
    sums = np.array([sum(t for ends, t in row if set(ends) & set(names)) for row in terms])
    groups = defaultdict(list)
    for i, number in enumerate(sums - sums.mean()):
        cells = [(TABLE[name][i] or "<missing>").split("|") for name in names]
        for values in itertools.product(*cells):
            groups[values].append(number)
    effect = pd.DataFrame(model.explain(TABLE).column_effect(*names))
    assert list(effect)[:-3] == (["value"] if len(names) == 1 else ["first", "second"])
    assert len(effect) == len(groups)
    for *values, count, mean, std in effect.itertuples(index=False):
        group = groups[tuple(values)]
        assert (count, mean, std) == pytest.approx((len(group), np.mean(group), np.std(group)))


@pytest.mark.parametrize("kind", [FMRegressor, FFMRegressor])
@pytest.mark.parametrize("names", [["user"], ["film"], ["film", "day"]])
def test_with_independent_columns_an_effect_is_the_partial_dependence(kind, names):
    grid = pd.DataFrame(itertools.product("abc", "wxyz", "mt"), columns=["user", "film", "day"])
    model = fitted(kind, grid, encoder=Encoder(min_count=1))
    effect = pd.DataFrame(model.explain(grid).column_effect(*names))
    for *values, _, got, _ in effect.itertuples(index=False):
        edited = grid.assign(**dict(zip(names, values, strict=True)))
        assert got == pytest.approx(model.predict(edited).mean() - model.predict(grid).mean())


@pytest.mark.parametrize("settings", [{}, {"normalize": True, "dtype": "float32"}], ids=str)
def test_values_are_the_users_own_in_their_order(settings):
    why = on_table(FFMRegressor, **settings).explain(TABLE)
    for name, values, counts in [
        ("price", [-1.5, 0, 3, 20.25, np.nan], [2, 2, 4, 2, 2]),
        ("v[1]", [-1, 2, 7, np.nan], [3, 3, 3, 3]),
        ("when.hour", ["8", "9", "10"], [4, 4, 4]),
        ("when.weekday", ["Mon", "Tue", "Wed", "Thu", "Fri"], [3, 3, 2, 2, 2]),
        ("user", ["ann", "bob", "cy", "<missing>"], [4, 4, 2, 2]),
    ]:
        effect = why.column_effect(name)
        np.testing.assert_equal(effect["value"].tolist(), values)
        assert effect["rows"].tolist() == counts
    assert {"hour=8", "weekday=Mon", "day=2024-01-01"} < set(why.column_effect("when")["value"])


def test_ranges_and_negative_numbers_rise():
    X = {"user": [-10, 2, -3, 11] * 25, "size": np.linspace(-50, 150, 100)}
    encoder = Encoder({"user": "categorical", "size": "binned"}, n_bins=12)
    why = fitted(FMRegressor, X, encoder=encoder).explain(X)
    assert why.column_effect("user")["value"].tolist() == ["-10", "-3", "2", "11"]
    lows = [float(text[1:].split(",")[0]) for text in why.column_effect("size")["value"]]
    assert lows == sorted(lows) and len(lows) == 12


def test_the_effect_of_a_linear_column_of_a_matrix_is_its_line():
    X = np.random.default_rng(0).normal(size=(400, 3)) * (np.arange(400) % 4 > 0)[:, None]
    model = fitted(FMRegressor, X, linear_only=[1])
    effect = model.explain(X).column_effect(1)
    line = model.coef_[1] * (effect["value"] - X[:, 1].mean())
    np.testing.assert_allclose(effect["effect"], line, atol=1e-4)
    assert effect["rows"].sum() == 400 and effect["rows"][effect["value"] == 0] == 100


def test_an_outlier_blurs_no_other_value():
    X = np.array([[0.001, 1], [0.002, 1], [1e9, 1]])
    assert fitted(FMRegressor, X[:2]).explain(X).column_effect(0)["value"].tolist() == [*X[:, 0]]


def test_importance_finds_the_columns_that_made_the_target():
    rng = np.random.default_rng(0)
    noise, left, right, alone = rng.integers(0, 2, (4, 300))
    X = {"noise": noise, "constant": 0 * noise, "left": left, "right": right, "alone": alone}
    y = 10 + 4 * alone + 3 * (left ^ right) + rng.normal(0, 0.1, 300)
    model = FMRegressor(backend="numpy", max_epochs=4, early_stopping=False, random_state=0)
    ranked = dict(zip(*model.fit(X, y).explain(X).column_importance().values(), strict=True))
    assert next(iter(ranked)) == "alone"
    assert min(ranked["left"], ranked["right"]) > 2 * max(ranked["noise"], ranked["constant"])


def test_bad_requests_name_the_cure():
    why = on_table(FMRegressor).explain(TABLE)
    grouped = fitted(FFMRegressor, MATRIX, fields=["b", "a", "b", "a"])
    empty = grouped.explain(MATRIX[:0])
    huge = fitted(FMRegressor, MATRIX).explain(MATRIX * [[1], [1], [1], [1e100], [1]])
    own = handfm.Regressor(model=handfm.reference.fm, max_epochs=1).fit(MATRIX, np.arange(5))
    assert list(empty.column_totals()) == ["<bias>", "b", "a"]
    for ask, message in [
        (lambda: why.column_effect("usr"), "no column 'usr'.*'user', 'tags'"),
        (lambda: why.column_effect("user", "junk"), "no column 'junk'"),
        (lambda: why.column_effect(1), "no column 1"),
        (lambda: why.column_effect("v"), r"such as 'v\[1\]'"),
        (lambda: grouped.explain(MATRIX + 9).column_effect("a"), "such as 'x3'"),
        (lambda: grouped.explain(MATRIX * 0).column_effect("a"), "None of these rows"),
        (lambda: empty.column_effect("a"), "X has none"),
        (empty.column_importance, "X has none"),
        (huge.column_importance, "row 3 overflows"),
        (lambda: own.explain(MATRIX), "your own.*permutation_importance"),
    ]:
        with pytest.raises(ValueError, match=message):
            ask()


def test_later_changes_leave_the_tables_alone():
    X = sparse.csr_array(MATRIX)
    why = fitted(FMRegressor, X).explain(X)
    before = why.column_totals(), why.column_effect(1)
    X.data *= 2
    X.indices[:] = 0
    np.testing.assert_equal((why.column_totals(), why.column_effect(1)), before)


@pytest.mark.parametrize("kind", [FMRegressor, FFMRegressor])
def test_rows_too_long_to_list_their_pairs_have_totals(kind):
    x = np.random.default_rng(0).normal(size=6000)
    X = Rows([0, 3000, 6000], np.arange(6000) % 3000, x, np.arange(6000) % 2)
    model = fitted(kind, X)
    np.testing.assert_allclose(sum(model.explain(X).column_totals().values()), model.predict(X))


def test_a_wide_matrix_is_ranked_in_little_memory(monkeypatch):
    n = 40_000
    X = Rows(np.arange(n + 1) * 5, np.arange(5 * n) * 7919 % 30_000, np.ones(5 * n))
    why = fitted(FMRegressor, X[:50]).explain(X)
    tracemalloc.start()
    ranked = why.column_importance()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6 and len(ranked["column"]) == 30_000 and ranked["importance"][0] > 0
    monkeypatch.setattr("handfm.data.limits.memory_limit", lambda: 2**30)
    with pytest.raises(MemoryError, match="40,000 rows and 30,000 columns.*fewer rows"):
        why.column_totals()


def test_a_rows_text_holds_no_terminal_escape():
    X = {"user": ["\x1b[2Ja", "b\x07"] * 3, "\x9bfilm": list("xyz") * 2}
    text = str(fitted(FMRegressor, X, encoder=Encoder(min_count=1)).explain(X)[0])
    assert text.replace("\n", "").isprintable() and "user=\\x1b[2Ja" in text
