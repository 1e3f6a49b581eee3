"""Filters for everyone and for each user, in Python and as files. None of them fails open."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from commands import Shell
from logs import ITEMS, LOG, N_ITEMS, fit, same
from scipy import sparse

import handfm

NAMES = {"user": "customer", "item": "product"}
USERS = [3, 7, 3, "ann", 11]
rng = np.random.default_rng(0)
ROWS = pd.DataFrame({"customer": rng.choice(["3", "7", "ann", "20"], 90)})
ROWS["product"] = rng.integers(N_ITEMS, size=90)


@pytest.fixture(scope="module", params=[False, True], ids=["once", "repeats"])
def model(request):
    log = pd.concat([LOG, LOG[::3].assign(time=9)]).rename(columns=NAMES)
    return fit(log, repeats=request.param, **NAMES)


@pytest.mark.filterwarnings("ignore:The model never saw")
@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize("name", ["exclude", "among", "history"])
def test_a_table_gives_what_a_call_for_each_user_gives(model, name, form):
    together = pd.DataFrame(model.recommend(USERS, 7, **{name: form(ROWS)}))
    own = [{name: ROWS["product"][ROWS.customer == str(user)]} for user in USERS]
    each = pd.concat(
        pd.DataFrame(model.recommend(u, 7, **o)) for u, o in zip(USERS, own, strict=True)
    )
    assert len(together) == 7 * (len(USERS) - (name == "among"))
    assert together[["user", "rank", "item"]].values.tolist() == each.values[:, :3].tolist()
    assert np.allclose(together.score, each.score, atol=1e-5)


def test_lists_can_be_given_back_as_filters(model):
    first, both = model.recommend(n=4), pd.DataFrame(model.recommend(n=8))
    assert (
        model.recommend(n=4, exclude=first)["item"].tolist() == both.item[both["rank"] > 4].tolist()
    )
    kept = model.recommend(among=both, exclude=first)
    assert kept["item"].tolist() == both.item[both["rank"] > 4].tolist()
    popular = model.recommend(history=[], n=3)
    assert set(popular["item"]).isdisjoint(model.recommend(history=[], exclude=popular)["item"])
    assert same(first, model.recommend(n=4, exclude=ROWS[:0]))
    assert len(model.recommend(among=ROWS[:0])["item"]) == 0
    later = both.rename(columns=NAMES)
    assert model.evaluate(later, 4, exclude=first)["ndcg"] == pytest.approx(1)
    assert model.evaluate(later, 4, among=first)["rows_left_out"] == 80 * 4


def test_a_history_with_times_has_baskets_and_names_its_users(model):
    basket = {"product": [1, 2, 3], "time": [5, 5, 5]}
    backwards = {"product": [3, 2, 1], "time": [7, 6, 5]}
    vectors = [model.query_vectors(history=h) for h in (basket, backwards, [1, 2, 3], [3, 2, 1])]
    assert np.allclose(vectors[0], model.query_vectors(history=basket | {"product": [3, 2, 1]}))
    assert np.allclose(vectors[1], vectors[2]) and not np.allclose(vectors[0], vectors[2])
    assert not np.allclose(vectors[2], vectors[3])
    assert set(model.recommend(history=ROWS, n=1)["user"]) == {"3", "7", "ann", "20"}


MASK = np.arange(N_ITEMS) < 9
MASKS = {
    "booleans": MASK,
    "a list of booleans": MASK.tolist(),
    "a series": pd.Series(MASK),
    "ones": MASK.astype(int),
    "counts": MASK * 3.0,
    "a dense row": MASK[None].astype(int),
    "a sparse row": sparse.csr_matrix(MASK[None]),
    "other users' column": ROWS.rename(columns={"customer": "who"}),
    "lists by user": {"3": [1], "7": [2]},
    "a missing id": [1, None],
}


@pytest.mark.parametrize("given", MASKS)
@pytest.mark.parametrize("name", ["exclude", "among", "history"])
def test_what_is_not_a_list_of_ids_is_refused(model, name, given):
    with pytest.raises((TypeError, ValueError), match=name):
        model.recommend(3, **{name: MASKS[given]})


@pytest.mark.parametrize("name", [int, "item {}".format, "a, {} oz".format])
def test_an_exclusion_that_would_do_nothing_by_mistake_is_refused(name):
    model = fit(LOG.assign(item=LOG.item.map(name)))
    one, other = name(37), name(17)
    mistakes = [f"{one},{other}", f"{one}; {other}", f"'{one}", "banned.csv", Path("out/ban.txt")]
    mistakes += ["[37 17]", "sku-37"] if name is int else [one.upper(), 37]
    for mistake in mistakes:
        with pytest.raises(ValueError, match="exclude has"):
            model.recommend(0, exclude=[name(1), mistake])
    with pytest.warns(UserWarning, match="has no items"):  # a new product is no mistake
        assert one not in model.recommend(0, 99, exclude=[one, name(999)])["item"]


def test_exclusions_for_users_who_are_not_found_are_refused(model):
    with pytest.raises(ValueError, match="none of them is asked for"):
        model.recommend(3, exclude=ROWS.assign(customer="c" + ROWS.customer))
    with pytest.raises(ValueError, match="none of them is asked for"):
        model.recommend(history=[1], exclude=ROWS)
    with pytest.warns(UserWarning, match="unknown users 'ann'"):
        model.recommend(3, exclude=ROWS)


@pytest.mark.parametrize("form", [np.array, list, set, pd.Series, lambda ids: list(map(str, ids))])
def test_a_long_list_of_ids_is_matched_as_a_short_one_is(form):
    model = fit({"user": np.arange(900) % 7, "item": np.arange(900) * 3}, max_epochs=1)
    asked = np.random.default_rng(0).integers(-50, 3000, 500)
    with pytest.warns(UserWarning, match="has no items"):
        top = model.recommend(history=[], n=900, among=form(asked))
    assert set(top["item"]) == set(asked) & set(model.items_)


def test_the_commands_run_a_shops_day(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shell, name = Shell(capsys), "-Xk{}_a".format
    dates = (pd.Timestamp("2024-02-27") + pd.to_timedelta(LOG.time, "D")).dt.strftime("%d.%m.%Y")
    log = LOG.assign(item=LOG.item.map(name), time=dates, n=LOG.time % 3)
    today = log[::9].assign(time="06.03.2024", user=log.user + 70)
    rows = ROWS.assign(product=ROWS["product"].map(name)).set_axis(["user", "item"], axis=1)
    for path, table in {
        "log": pd.concat([log, log[::4].assign(time="05.03.2024")]),
        "today": today,
    }.items():
        table.to_csv(f"{path}.csv", index=False)
    rows.to_csv("rows.csv", index=False)
    ITEMS.assign(item=ITEMS.item.map(name))[:9].to_csv("few.csv", index=False)
    shell("train log.csv --model recommender --time time --weight n --repeats --epochs 2 -o m.npz")
    wanted = handfm.load("m.npz").partial_fit(today)
    shell("train today.csv --resume m.npz -o m.npz")

    def listed(flags):
        lines = shell(f"recommend m.npz {flags} --jsonl").out.splitlines()
        return [json.loads(line)["item"] for line in lines]

    assert listed("") == wanted.recommend()["item"].tolist()
    assert listed("--visitor") == wanted.recommend(history=[])["item"].tolist()
    known = rows[rows.user != "ann"]
    for option in ("among", "exclude", "history"):
        assert listed(f"3 7 --{option} rows.csv") == list(
            wanted.recommend([3, 7], **{option: known})["item"]
        )
    assert set(listed("--exclude few.csv")).isdisjoint(map(name, range(9)))
    figures = shell("evaluate m.npz today.csv --exclude rows.csv").figures()
    assert figures == pytest.approx(wanted.evaluate(today, exclude=known))

    done = shell("recommend m.npz 3 -n 4")
    assert "4 of the ids" in done.err and "--jsonl" in done.err
    assert pd.read_csv(io.StringIO(done.out)).item.str.startswith("'-").all()
    assert shell("recommend m.npz 3 -n 4 -o top.jsonl").err == ""
    assert set(listed("3 --exclude top.jsonl")).isdisjoint(listed("3 -n 4"))
    shell("recommend m.npz 3 -n 4 -o top.csv")
    assert "quotes" in shell.refusal("recommend m.npz 3 --exclude top.csv")
    assert "name of a file" in shell.refusal("recommend m.npz 3 --exclude none.csv")
    assert "only --exclude" in shell.refusal("recommend m.npz --exclude few.csv --exclude 3")
    Path("gap.csv").write_text("user,item\n3,-Xk1_a\n4,\n")
    assert "gap.csv, line 3" in shell.refusal("recommend m.npz --among gap.csv")
    rows.rename(columns={"user": "who"}).to_csv("who.csv", index=False)
    assert "no column 'user'" in shell.refusal("recommend m.npz --among who.csv")


@pytest.mark.parametrize("name", [int, "sku{}".format])
def test_a_long_filter_that_is_edited_between_requests_is_read_again(name):
    ids = [name(n) for n in range(1500)]
    model = fit({"user": np.arange(3000) % 50, "item": ids * 2}, max_epochs=1)
    in_stock = ids[:1200]
    for sold_out in (0, 0, 700):
        in_stock[sold_out] = ids[-1 - sold_out // 700]
        listed = model.recommend(1, n=1500, among=in_stock, exclude_seen=False)["item"]
        assert sorted(listed) == sorted(in_stock)
