"""A smooth column is one term, and a column's totals average zero over the training rows."""

import numpy as np
import pandas as pd
import pytest
import toys
from test_explaining import pairs_by_loops

import handfm
from handfm import FMRegressor

KINDS = [*toys.REGRESSORS, handfm.DeepFMRegressor]


@toys.each_regressor
def test_the_entries_of_a_smooth_column_are_summed_into_one_term(kind):
    X, y = toys.table(kind)
    model = toys.quick(kind, l2_factors=0).fit(X, y)
    one = {"city": ["Oslo"], "shop": ["a"], "price": [49.99]}
    row, why = model.encoder_.transform(one), model.explain(one)
    terms = np.diag(np.bincount(row.fields, model.coef_[row.indices] * row.values))
    for a, b, term, _ in pairs_by_loops(model, row):
        terms[row.fields[a], row.fields[b]] += term
    names = ["city=Oslo", "shop=a", "price=49.99"]
    assert len(row.indices) == 5 and [name for name, _ in why[0].linear] == names
    assert [term for _, term in why[0].linear] == pytest.approx(terms.diagonal(), abs=1e-6)
    got = {(names.index(a), names.index(b)): term for a, b, term, _ in why[0].pairs}
    assert got == pytest.approx({at: terms[at] for at in ((0, 1), (0, 2), (1, 2))}, abs=1e-6)
    np.testing.assert_allclose(np.triu(why.field_strength()), np.abs(np.triu(terms, 1)), atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_the_effect_of_a_smooth_column_is_a_curve_in_its_own_units(kind):
    rng = np.random.default_rng(0)
    X = {
        "price": np.append(rng.uniform(0, 60, 1950), [np.nan] * 50),
        "shop": rng.choice(["a", "b"], 2000),
    }
    y = np.nan_to_num(np.sin(X["price"] / 10), nan=2) + rng.normal(0, 0.1, 2000)
    table = kind(random_state=0).fit(X, y).explain(X).column_effect("price")
    assert len(table["value"]) == 21 and table["rows"][-1] == 50
    wanted = np.nan_to_num(np.sin(table["value"] / 10), nan=2) - y.mean()
    np.testing.assert_allclose(table["effect"], wanted, atol=0.25)


@pytest.mark.parametrize(
    "kind, settings", [*((k, {}) for k in KINDS), (FMRegressor, {"solver": "gibbs"})]
)
@pytest.mark.parametrize("make", [toys.table, toys.matrix])
def test_totals_average_zero_on_the_training_rows_whatever_is_explained(
    kind, settings, make, tmp_path
):
    X, y = make(FMRegressor, 300)
    X = pd.DataFrame(X)
    kind(random_state=0, max_epochs=8, **settings).fit(X, y + 5).save(tmp_path / "m.npz")
    model = handfm.load(tmp_path / "m.npz")
    totals = pd.DataFrame(model.explain(X).column_totals())
    assert totals.pop("<bias>").tolist() == pytest.approx([model.predict(X).mean()] * 300, 1e-5)
    assert totals.mean().abs().max() < 1e-6 < totals.std().max()
    alone = pd.DataFrame(model.explain(X[:1]).column_totals())
    np.testing.assert_allclose(alone[list(totals)], totals[:1], atol=1e-9)


def test_the_means_follow_partial_fit():
    model = FMRegressor(random_state=0)
    for seed in range(40):
        model.partial_fit(*toys.table(FMRegressor, 50, seed))
    totals = pd.DataFrame(model.explain(toys.table(FMRegressor, 2000, 99)[0]).column_totals())
    assert abs(totals["city"].mean()) < 0.2 * totals["city"].std()
