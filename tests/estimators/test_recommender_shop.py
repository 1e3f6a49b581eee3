"""A shop's day: repeat purchases, weights, matrices, visitors and daily updates."""

import numpy as np
import pandas as pd
import pytest
from logs import ITEMS, LOG, N_ITEMS, PAIRS, fit, in_club, same
from scipy import sparse

import handfm
from handfm import FMRecommender
from handfm.solvers.ranking.solver import Ranking


def weekly_shopping(n_weeks=12):
    """Each user buys two staples, below 30, most weeks. Nobody buys a durable, from 30, twice."""
    rng, rows = np.random.default_rng(0), []
    for user in range(100):
        staples, durables = rng.permutation(30)[:2], 30 + rng.permutation(30)
        for week in range(n_weeks):
            bought = [*staples[rng.random(2) < 0.8], durables[week]]
            rows += [(user, item, week) for item in bought]
    return pd.DataFrame(rows, columns=["user", "item", "time"])


WEEKS = weekly_shopping()


@pytest.fixture(scope="module")
def shop():
    return fit(WEEKS, repeats=True, max_epochs=6)


@pytest.mark.parametrize("columns", [["user", "item", "time"], ["user", "item"]])
def test_lists_begin_with_what_a_user_buys_again(columns):
    model = fit(WEEKS[columns], repeats=True, max_epochs=6)
    top = pd.DataFrame(model.recommend(n=2))
    assert len(top.merge(WEEKS[WEEKS.item < 30][["user", "item"]].drop_duplicates())) > 190
    assert pd.DataFrame(model.recommend(exclude_seen=True)).merge(WEEKS).empty
    assert model.evaluate(WEEKS[WEEKS.item < 30], n=2)["ndcg"] > 0.95


def test_it_learns_which_items_are_bought_again_and_after_how_long(shop):
    top = pd.DataFrame(shop.recommend(n=N_ITEMS))
    was_bought = top.index.isin(top.reset_index().merge(WEEKS)["index"])
    rank = top.groupby([top.item >= 30, was_bought])["rank"].mean()  # by (is durable, was bought)
    assert rank[False, True] < 2 and rank[True, True] > 2 * rank[True, False]
    user, visit = np.divmod(np.arange(1600), 16)  # each user goes round four items of their own
    rounds = np.array([np.random.default_rng(u).permutation(N_ITEMS)[:4] for u in range(100)])
    model = fit({"user": user, "item": rounds[user, visit % 4], "time": visit}, repeats=True)
    assert np.mean(model.recommend(n=1)["item"] == rounds[:, 0]) > 0.9


def test_explain_names_a_repeat_and_sums_to_the_score(shop):
    for history in (None, [3, 3, 41]):
        top = shop.recommend(5, n=N_ITEMS, history=history)
        bought = [*WEEKS.item[WEEKS.user == 5], *(history or ())]
        for item, score in zip(top["item"], top["score"], strict=True):
            why = shop.explain(5, item, history=history)
            assert why["contribution"].sum() == pytest.approx(score, abs=1e-4)
            named = [term.split()[2] for term in why["term"] if term.startswith("bought before")]
            assert named == [str(bought.count(item))] * (item in bought)


def test_repeats_without_a_repeated_row_get_a_warning():
    with pytest.warns(UserWarning, match="No user has an item twice"):
        fit(repeats=True)


def test_a_user_is_more_like_the_items_that_they_weigh_more():
    both = pd.DataFrame({"user": [80] * 8 + [81] * 8, "item": [0, 4, 8, 12, 1, 5, 9, 13] * 2})
    both["plays"] = [30] * 4 + [1] * 8 + [30] * 4
    model = fit(pd.concat([PAIRS.assign(plays=10), both]), weight="plays", max_epochs=6)
    assert in_club(model.recommend([80, 81], n=5)) == 1


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_the_unit_of_the_weights_does_not_matter(unit):
    log = PAIRS.assign(n=np.arange(len(PAIRS)) % 5 + 1.0)
    one, other = (fit(rows, weight="n") for rows in (log, log.assign(n=log.n * unit)))
    assert np.allclose(one.item_vectors(), other.item_vectors(), atol=1e-3)


def test_a_heavy_tail_does_not_swamp_training():
    plays = np.random.default_rng(0).pareto(0.3, len(PAIRS)) + 1
    plays[0] = 1e300
    assert (
        in_club(fit(PAIRS.assign(plays=plays), weight="plays", max_epochs=6).recommend(n=3)) > 0.9
    )


@pytest.mark.filterwarnings("ignore:No user has")
@pytest.mark.parametrize("repeats", [False, True])
def test_an_item_of_weight_zero_is_no_positive_and_never_comes_back(repeats):
    hated = pd.DataFrame({"user": np.arange(1, 80), "item": 99, "time": 9, "stars": 0})
    returned = LOG[:1].assign(time=9, stars=0)
    log = pd.concat([LOG.assign(stars=5), hated, returned])
    model = fit(log, weight="stars", repeats=repeats, max_epochs=4)
    top = pd.DataFrame(model.recommend(n=100, exclude_seen=False))
    assert top.merge(pd.concat([hated, returned])).empty and len(top) == 80 * N_ITEMS
    assert 99 not in model.recommend(0, n=30)["item"]
    assert model.recommend(history=[], n=100)["item"][-1] == 99
    assert (
        7 not in model.recommend(history={"item": 7, "stars": 0}, n=99, exclude_seen=False)["item"]
    )
    assert model.evaluate(log, exclude_seen=False)["rows_left_out"] == 81
    model.partial_fit(returned.assign(time=10, stars=1))  # the user has bought it after all
    assert LOG.item[0] in model.recommend(0, n=100, exclude_seen=False)["item"]


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.coo_array, sparse.dok_array])
def test_a_matrix_trains_as_the_table_of_its_entries_does(form):
    log = PAIRS.assign(n=np.arange(len(PAIRS)) % 3 + 1)
    matrix = form(sparse.coo_array((log.n, (log.user, log.item))))
    settings = {"max_epochs": 2, "early_stopping": False, "random_state": 0}
    model = FMRecommender(**settings).fit(matrix)
    assert same(model.recommend(), FMRecommender(weight="n", **settings).fit(log).recommend())
    assert model.evaluate(matrix, exclude_seen=False) == model.evaluate(log, exclude_seen=False)


def test_the_ids_of_a_matrix_are_all_its_row_and_column_numbers():
    entries = np.r_[0, np.ones(len(PAIRS))], (np.r_[81, PAIRS.user], np.r_[61, PAIRS.item])
    model = FMRecommender(max_epochs=3, random_state=0).fit(sparse.csr_array(entries, (83, 63)))
    assert model.users_.tolist() == list(range(83)) and model.items_.tolist() == list(range(63))
    assert model.recommend(n=5)["item"].max() < N_ITEMS
    assert len(model.recommend(81, n=99)["item"]) == 63  # a stored zero is no entry
    model.partial_fit(sparse.csr_array(([1, 1], ([84, 84], [1, 64]))))
    assert len(model.users_) == 85 and len(model.recommend(84, n=99)["item"]) == 63


def test_a_visitor_gets_what_is_popular_now_and_so_does_the_baseline():
    once, now = pd.DataFrame({"user": np.arange(80)}), pd.DataFrame({"user": np.arange(30)})
    one_fan = pd.DataFrame({"user": 0, "item": 72, "time": np.linspace(8, 9, 50)})
    log = pd.concat([once.assign(item=70, time=-1), LOG, now.assign(item=71, time=9), one_fan])
    model = fit(log, repeats=True)
    assert model.recommend(history=[], n=1)["item"] == [71]
    assert model.evaluate({"user": [50], "item": [71]}, n=1)["popular_ndcg"] == 1


def test_without_times_a_visitor_gets_the_items_with_the_most_users():
    counts = PAIRS.item.value_counts()
    assert counts[fit().recommend(history=[], n=9)["item"]].tolist() == counts.iloc[:9].tolist()


def test_cold_start_users_have_figures_of_their_own():
    later = pd.DataFrame({"user": np.arange(100), "item": np.arange(100) % N_ITEMS})
    users = {"user": np.arange(90), "town": list("wxyz" * 23)[:90]}
    plain, described = (fit(users=u, max_epochs=6).evaluate(later) for u in (None, users))
    for name in ("users", "cold_start_users", "rows_left_out", "cold_start_popular_ndcg"):
        assert plain[name] == described[name]
    assert plain["cold_start_users"] == 20
    assert (
        described["cold_start_ndcg"] > plain["cold_start_ndcg"] == plain["cold_start_popular_ndcg"]
    )


def test_an_added_item_counts_in_a_history():
    model = fit(items=ITEMS, max_epochs=6).add_items({"item": list("ABCD"), "club": list("abcd")})
    for club, new in enumerate("ABCD"):
        top = model.recommend(history=[new], n=5, among=range(N_ITEMS))
        assert set(top["item"] % 4) == {club}
        why = model.explain(None, top["item"][0], history=[new])
        assert why["contribution"].sum() == pytest.approx(top["score"][0], abs=1e-4)
        assert f"took {new}" in why["term"]


# Half of club 1 takes a new item, and a new user takes three of that club's items.
TODAY = pd.DataFrame({"user": [*range(1, 40, 4), 200, 200, 200], "item": [101] * 10 + [1, 5, 9]})
TODAY["time"] = 8


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("backend", ["numba", "numpy"])
def test_an_update_learns_new_users_and_items_and_keeps_the_rest(backend, tmp_path):
    model = fit(LOG, max_epochs=8).set_params(backend=backend)
    model.save(path := tmp_path / "shop.npz")
    loaded, items = handfm.load(path).partial_fit(TODAY), model.items_.tolist()
    assert same(model.partial_fit(TODAY).recommend(), loaded.recommend())
    assert model.items_.tolist() == [*items, 101] and model.users_[-1] == 200
    assert in_club(model.recommend(range(80), n=3, exclude=101)) > 0.9
    assert set(model.recommend(200, n=3)["item"] % 4) == {1}
    assert pd.DataFrame(model.recommend(n=99)).merge(pd.concat([LOG, TODAY])).empty
    top = pd.DataFrame(model.recommend(range(40, 80), n=99)).query("item == 101")
    ranks = top.groupby(top.user % 4 == 1)["rank"].mean()
    assert ranks[True] < 10 and ranks[True] < ranks[False]


@pytest.mark.parametrize("repeats", [False, True])
def test_updates_in_any_order_leave_the_log_of_one_fit(repeats):
    log = WEEKS.assign(n=np.arange(len(WEEKS)) % 3 + 1)
    whole = fit(log, repeats=repeats, weight="n")
    model = fit(log[log.time.between(2, 9)], repeats=repeats, weight="n")
    for week in (11, 0, 10, 1):
        model.partial_fit(log[log.time == week])
    for one, other in zip(whole._fitted.schema.log, model._fitted.schema.log, strict=True):
        assert np.array_equal(one, other)


def test_a_day_that_is_given_twice_is_counted_once(shop):
    model = handfm.FMRecommender(**shop.get_params()).partial_fit(WEEKS)
    assert same(model.recommend(), shop.recommend())
    model.partial_fit(WEEKS[WEEKS.time == 11])
    assert len(model._fitted.schema.log.item) == len(WEEKS)


def test_an_update_takes_features_and_other_spellings_of_ids():
    model = fit(
        LOG, items=ITEMS, users={"user": range(80), "town": list("wxyz") * 20}, max_epochs=6
    )
    today = TODAY.assign(item=TODAY.item.map("{:04}".format))
    items, users = {"item": [101, 102], "club": ["b", "c"]}, {"user": 202, "town": "y"}
    model.partial_fit(today, items=items, users=users)
    assert len(model.items_) == N_ITEMS + 2
    assert model.recommend(202, n=1, among=[101, 102, 0, 3])["item"] == [102]


def test_a_days_dates_are_read_as_the_fitted_ones_were(tmp_path):
    days = pd.Timestamp("2024-02-25") + pd.to_timedelta(LOG.time, "D")
    fit(LOG.assign(time=days.dt.strftime("%m/%d/%Y"))).save(path := tmp_path / "shop.npz")
    model = handfm.load(path).partial_fit(TODAY.assign(time="04/01/2024"))
    assert model._fitted.schema.times.distinct[-1] == np.datetime64("2024-04-01")


def interrupted(model, monkeypatch):
    def epoch(solver, progress, real=Ranking.epoch):
        real(solver, progress)
        raise KeyboardInterrupt

    monkeypatch.setattr(Ranking, "epoch", epoch)
    model.partial_fit(TODAY)


@pytest.mark.parametrize(
    ("update", "words"),
    [
        (lambda m, _: m.partial_fit(TODAY.assign(time="2024-01-01")), "dates and numbers"),
        (lambda m, _: m.partial_fit(TODAY[["user", "item"]]), "no column 'time'"),
        (lambda m, _: m.partial_fit(TODAY, items=ITEMS), "fit with items="),
        (lambda m, _: m.set_params(repeats=True).partial_fit(TODAY), "can't change repeats"),
        (lambda m, _: m.set_params(n_factors=3).partial_fit(TODAY), "can't change n_factors"),
        (lambda m, _: m.set_params(learning_rate=1e30).partial_fit(TODAY), "diverged"),
        (interrupted, None),
    ],
)
def test_a_failed_update_changes_nothing(update, words, monkeypatch):
    model = fit(LOG)
    before = model.recommend()
    with pytest.raises((ValueError, KeyboardInterrupt), match=words):
        update(model, monkeypatch)
    assert same(before, model.recommend())


@pytest.mark.parametrize(
    ("log", "words"),
    [
        *((PAIRS.assign(n=[1, cell] * 320), "row 1.*the weight is") for cell in (-1, None, "buy")),
        (PAIRS.assign(n=np.inf), "the weight is inf"),
        (PAIRS.assign(n=0), "No item is wanted"),
        (sparse.csr_array([[1, -1]]), "-1 in row 0, column 1"),
        (sparse.csr_array([[np.nan]]), "nan in row 0"),
        (sparse.csr_array((2, 2)), "no entries"),
    ],
)
def test_bad_weights_are_named(log, words):
    with pytest.raises(ValueError, match=words):
        FMRecommender(weight="n").fit(log)


def test_a_day_may_have_no_new_products():
    one, other = (fit(items=ITEMS).partial_fit(PAIRS[:9], items=t) for t in (None, ITEMS[:0]))
    assert same(one.recommend(), other.recommend())
