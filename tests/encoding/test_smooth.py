"""Smooth columns: the encoding against NumPy's interpolation, and what models learn from it."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import handfm
from handfm import Encoder, FMRegressor
from handfm.storage import encoders

SMOOTH = {"x": "smooth"}


def knots_of(encoder):
    names = encoder.get_feature_names_out()
    near = {j: name for j, name in enumerate(names) if name.startswith("x[near ")}
    return list(near), np.array([float(name[7:-1]) for name in near.values()])


@pytest.mark.quick
def test_any_function_of_the_knots_is_interpolated_linearly():
    rng = np.random.default_rng(0)
    encoder = Encoder(n_bins=8).fit({"x": rng.lognormal(size=4000).round(4)})
    features, knots = knots_of(encoder)
    x, heights = rng.uniform(-1, 1.5 * knots[-1], 500), rng.normal(size=len(knots))
    got = np.asarray(encoder.transform({"x": x}))[:, features] @ heights
    assert encoder.kinds_ == SMOOTH and len(knots) == 9
    np.testing.assert_allclose(got, np.interp(x, knots, heights), atol=1e-5)


def test_knots_are_quantiles_and_the_trend_rises_through_the_median():
    x = np.sort(np.random.default_rng(0).exponential(size=8001))
    encoder = Encoder(n_bins=8).fit({"x": x})
    np.testing.assert_allclose(
        knots_of(encoder)[1], np.quantile(x, np.linspace(0, 1, 9)), 0.02, 0.002
    )
    below, above = np.asarray(encoder.transform({"x": x}))[:, 1:3].T
    assert below.max() == 0 == above.min() and np.all(np.diff(below + above) >= 0)
    assert abs(np.count_nonzero(below) - 4000) < 20


def test_no_value_of_a_single_row_is_stored():
    x = np.random.default_rng(0).integers(10**9, 10**10, 2000)
    stored = str(encoders.write(Encoder(SMOOTH).fit({"x": x})))
    assert not any(str(number) in stored for number in x)


@pytest.mark.filterwarnings("ignore:The column")
@settings(max_examples=150, deadline=None, derandomize=True)
@given(*[st.lists(st.floats(allow_infinity=False) | st.none(), min_size=1, max_size=45)] * 2)
def test_any_numbers_give_the_same_bounded_entries_by_every_route(training, later):
    encoder = Encoder(SMOOTH, n_bins=4).fit({"x": training})
    together = encoder.transform({"x": (later * 17)[: max(17, len(later))]})[: len(later)]
    stored = pickle.loads(pickle.dumps(encoder))
    alone = np.vstack([np.asarray(stored.transform({"x": [cell]})) for cell in later])
    np.testing.assert_array_equal(np.asarray(together), alone)
    assert np.abs(alone).max() < 10
    np.testing.assert_allclose(alone[:, 0] + alone[:, 3:].sum(axis=1), 1, atol=1e-5)


def test_rounding_noise_makes_no_knot_but_tiny_and_large_values_keep_theirs():
    assert len(knots_of(Encoder().fit({"x": [0.3, 0.1 + 0.2, 0.1, 0.7, 0.4 + 0.3]}))[1]) == 3
    for x in (10.0 ** np.arange(-9, 2), 1.7e9 + np.arange(11)):
        np.testing.assert_allclose(knots_of(Encoder(SMOOTH).fit({"x": x}))[1], x)
    narrow = np.array([0.1, 0.15, 1 / 3, 1234.56] * 5, np.float32)
    encoder = Encoder().fit({"x": narrow})
    typed = encoder.transform({"x": [0.1, 0.15, 1 / 3, 1234.56] * 5})
    np.testing.assert_allclose(typed, encoder.transform({"x": narrow}), atol=1e-5)


@pytest.mark.parametrize(
    "damage", [{"knots": [2.0, 1.0, 3.0]}, {"distances": [0.0]}, {"knots": []}]
)
def test_damaged_knots_are_refused(damage):
    state = encoders.write(Encoder().fit({"x": [0.5, 1.5, 2.5]}))
    state["fitted"]["columns"][0] |= damage
    with pytest.raises(ValueError, match="damaged"):
        encoders.read(state)


def fitted(price, y, kind=FMRegressor, **options):
    shop = np.random.default_rng(1).choice(["a", "b"], len(price))
    model = kind(random_state=0, **options).fit({"price": price, "shop": shop}, y)
    return lambda *prices: model.predict({"price": list(prices), "shop": ["a"] * len(prices)})


@pytest.mark.parametrize(
    "kind, options",
    [(FMRegressor, {"solver": solver}) for solver in ("sgd", "als", "gibbs")]
    + [(kind, {}) for kind in (handfm.FFMRegressor, handfm.AFMRegressor, handfm.DeepFMRegressor)],
)
def test_a_new_price_lies_between_its_neighbours(kind, options):
    rng = np.random.default_rng(0)
    price = rng.choice([9.99, 19.99, 29.99, 39.99, 49.99, 59.99], 1500)
    at = fitted(price, 10 * price + rng.normal(size=1500), kind, **options)
    assert at(49.99, 50.0, 35.0) == pytest.approx([499.9, 500, 350], abs=20)
    assert abs(np.diff(at(49.99, 50.0))[0]) < 0.5


def test_a_common_value_and_a_missing_one_have_effects_of_their_own():
    rng = np.random.default_rng(0)
    price = rng.choice([40, np.nan, 0], 6000, p=[0.1, 0.1, 0.8])
    price = np.where(price == 0, rng.uniform(0, 100, 6000).round(2), price)
    at = fitted(price, 20 * (price == 40) - 10 * np.isnan(price) + rng.normal(size=6000))
    assert at(39.6, 40.0, 40.4, None) == pytest.approx([0, 20, 0, -10], abs=2)


def test_the_tail_keeps_its_size_and_an_outlier_spoils_nothing():
    rng = np.random.default_rng(0)
    price = rng.lognormal(2, 1, 6000)
    y = price + rng.normal(size=6000)
    assert fitted(price, y)(5, 60, 150) == pytest.approx([5, 60, 150], rel=0.1)
    at = fitted(np.append(price, 1e12), np.append(y, 10))
    assert (
        at(2, 5, 20) == pytest.approx([2, 5, 20], abs=2.5) and np.isfinite(at(1e300, -1e300)).all()
    )


def test_a_recommender_ranks_a_new_item_by_a_smooth_price():
    rng = np.random.default_rng(0)
    price = np.linspace(1.5, 99.5, 60)
    liked = rng.choice([10, 50], 150)  # each user buys items near this one
    items = np.clip(liked[:, None] + rng.integers(-9, 10, (150, 8)), 0, 59)
    log = {"user": np.repeat(np.arange(150), 8), "item": items.ravel()}
    shop = handfm.FMRecommender(random_state=0).fit(log, items={"item": range(60), "price": price})
    shop.add_items({"item": [100, 101], "price": [17.0, 84.0]})
    best = shop.recommend(range(150), n=1, among=[100, 101])["item"]
    assert np.mean((best == 100) == (liked == 10)) > 0.9


@pytest.mark.parametrize("kind", [FMRegressor, handfm.AFMRegressor])
def test_a_model_of_a_table_continues_on_rows_without_fields(kind):
    price = np.linspace(1.5, 9.5, 50)
    model = kind(backend="numpy", max_epochs=1, early_stopping=False, random_state=0)
    before = model.fit({"price": price}, price).score({"price": price}, price)
    rows = model.encoder_.transform({"price": price})
    model.partial_fit(handfm.Rows(rows.indptr, rows.indices, rows.values), price)
    assert model.score({"price": price}, price) > before
