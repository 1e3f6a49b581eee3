"""`FMRecommender` and its commands, with the inputs that have gone wrong in other recommenders."""

import csv
import io
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from commands import Shell
from logs import ITEMS, LOG, N_ITEMS, PAIRS, clubs, fit, in_club, same

import handfm
from handfm import FMRecommender, metrics


@pytest.fixture(scope="module")
def model():
    users = {"user": np.arange(100), "town": list("wxyz") * 25}  # the last 20 took nothing
    return fit(LOG, users=users, items=ITEMS, max_epochs=6)


def test_it_finds_each_users_club_from_history_or_features(model):
    top = model.recommend(n=5)
    assert list(top) == ["user", "rank", "item", "score"] and in_club(top) > 0.95
    assert top["rank"].tolist() == [1, 2, 3, 4, 5] * 100
    assert pd.DataFrame(top).merge(LOG).empty and pl.DataFrame(top).shape == (500, 4)
    assert set(model.recommend(history=[1, 5, 9], n=5)["item"] % 4) == {1}
    assert set(model.recommend({"user": "new", "town": "y"}, n=5)["item"] % 4) == {2}
    near = model.similar_items([3, 6], n=4)
    assert np.all(near["item"] % 4 == near["similar"] % 4) and np.all(
        near["item"] != near["similar"]
    )


def test_a_history_gives_what_a_user_with_that_history_gets():
    model = fit(LOG)
    taken = LOG.item[LOG.user == 7].tolist()
    assert np.allclose(model.query_vectors(history=taken), model.query_vectors([7]))
    more = model.recommend(7, history=[0], n=N_ITEMS)
    assert set(more["item"]) == set(range(N_ITEMS)) - {0, *taken}


def test_a_stranger_gets_the_popular_items_and_a_warning(model):
    with pytest.warns(UserWarning, match="never saw the users 'ann'"):
        top = model.recommend(["ann", 3], n=4)
    assert top["item"][:4].tolist() == model.recommend(history=[], n=4)["item"].tolist()
    assert top["item"][4:].tolist() == model.recommend(3, n=4)["item"].tolist()


def test_vectors_and_terms_give_the_score(model):
    top = model.recommend([5, 90], n=3)
    scores = model.query_vectors([5, 90]) @ model.item_vectors().T
    assert np.allclose(-np.sort(-scores[1])[:3], top["score"][3:], atol=1e-5)
    for user, item, score in zip(top["user"], top["item"], top["score"], strict=True):
        assert model.explain(user, item)["contribution"].sum() == pytest.approx(score, abs=1e-4)
    took = {f"took {item}" for item in LOG.item[LOG.user == 5]}
    rest = {"the item itself", "item has club=b", "user has town=x", "the latest period"}
    assert set(model.explain(5, 1)["term"]) == took | rest
    assert (
        str(top).splitlines()[0].split() == list(top)
        and type(pickle.loads(pickle.dumps(top))) is dict
    )


@pytest.mark.parametrize("name", [lambda i: i * 10**16 + 7, "{:03}".format, "é {}".format])
def test_the_callers_ids_come_back_whatever_the_order_of_rows(name):
    log = PAIRS.map(name)
    top = fit(log, max_epochs=5).recommend(n=3)
    number = {name(i): i for i in range(80)}
    assert (
        np.mean(
            [number[u] % 4 == number[i] % 4 for u, i in zip(top["user"], top["item"], strict=True)]
        )
        > 0.9
    )
    assert same(top, fit(log.sample(frac=1, random_state=0), max_epochs=5).recommend(n=3))


def test_ids_that_only_look_alike_stay_apart():
    model = fit({"user": [1, "1", 1.0, 2], "item": ["007", "7", "1.10", "1.1"]})
    assert len(model.users_) == 2 and sorted(model.items_) == ["007", "1.1", "1.10", "7"]


DATES = pd.Timestamp("2024-02-27") + pd.to_timedelta(LOG.time, "D")
FORMS = {
    "polars": pl.from_pandas(LOG.assign(time=DATES)),
    "arrow": pa.Table.from_pandas(LOG.assign(time=DATES.dt.date)),
    "records": LOG.to_dict("records"),
    "categories": LOG.astype({"item": pd.CategoricalDtype(range(99))}),
    "zoned": LOG.assign(time=DATES.dt.tz_localize("Asia/Tokyo")),
    "iso": LOG.assign(time=DATES.dt.strftime("%Y-%m-%dT%H:%M+02:00")),
    "nanoseconds as text": LOG.assign(time=(LOG.time + 17 * 10**17).astype(str)),
    "fractions": LOG.assign(time=LOG.time / 1000 - 5),
    "year first": LOG.assign(time=DATES.dt.strftime("%Y/%m/%d")),
    "day first": LOG.assign(time=DATES.dt.strftime("%d/%m/%Y")),
    "dotted": LOG.assign(time=DATES.dt.strftime("%d.%m.%Y 17:45")),
    "month first": LOG.assign(time=DATES.dt.strftime("%m/%d/%y 5:45 PM")),
    "named month": LOG.assign(time=DATES.dt.strftime("%d %b %Y")),
    "repeats": pd.concat([LOG.assign(time=LOG.time + 3).iloc[::3], LOG]),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_log_trains_one_model(form):
    got, wanted = (fit(log, time="time", max_epochs=1) for log in (FORMS[form], LOG))
    assert same(got.recommend(), wanted.recommend())


def test_useless_features_and_raw_prices_cost_almost_nothing():
    rng = np.random.default_rng(0)
    noise = {f"noise{n}": rng.choice(list("pqr"), N_ITEMS) for n in range(12)}
    items = {"item": ITEMS.item, "price": rng.lognormal(12, 3, N_ITEMS)} | noise
    assert in_club(fit(items=items, max_epochs=6).recommend(n=3)) > 0.95


def test_items_are_ranked_from_their_features_alone():
    model = fit(PAIRS[PAIRS.item >= 8], items=ITEMS.iloc[4:50], max_epochs=6)
    assert in_club(model.recommend(among=range(4, 8), n=1)) > 0.95
    assert in_club(model.add_items(ITEMS[:4]).recommend(among=range(4), n=1)) > 0.95
    model.add_items({"item": "new", "club": "c"}).add_items({"item": 0, "club": "c"})
    scores = model.recommend(2, among=["new", 0, 2])["score"]
    assert len(scores) == 3 and np.ptp(scores) < 1e-5
    assert model.explain(2, "new")["contribution"].sum() == pytest.approx(scores[0], 1e-4)


@pytest.mark.parametrize("backend", ["numba", "numpy"])
def test_it_filters_and_then_cuts(model, backend, monkeypatch):
    monkeypatch.setattr(model, "backend", backend)
    seen, among = set(LOG.item[LOG.user == 0]), set(range(0, 30, 2))
    everything = model.recommend(0, n=10**9, exclude_seen=False)["item"].tolist()
    wanted = [item for item in everything if item in among - seen - {2, 6}]
    assert len(everything) == N_ITEMS
    for n in (3, 50):
        assert model.recommend(0, n, among=among, exclude=[2, 6])["item"].tolist() == wanted[:n]
    assert len(model.recommend(among=[])["item"]) == len(model.recommend([])["item"]) == 0


@pytest.mark.parametrize("n_items", [1, 10])
def test_a_user_who_has_every_item_trains_and_gets_an_empty_list(n_items):
    log = {"user": [0] * n_items + [1], "item": [*range(n_items), 0]}
    top = FMRecommender(max_epochs=2).fit(log).recommend()
    assert top["user"].tolist() == [1] * (n_items - 1)


@pytest.mark.parametrize("exclude_seen", [True, False])
def test_the_metrics_are_those_of_the_returned_lists(model, exclude_seen):
    later = pd.concat([clubs(n_taken=11)[::2], LOG[:9], pd.DataFrame({"user": [999], "item": [1]})])
    figures = model.evaluate(later, 5, exclude_seen=exclude_seen)
    relevant = later.groupby("user").item.agg(set)[:80]
    if exclude_seen:
        relevant -= LOG.groupby("user").item.agg(set)
    top = pd.DataFrame(model.recommend(range(80), 5, exclude_seen=exclude_seen))
    lists = top.groupby("user").item.agg(list).tolist()
    for name in ("ndcg", "recall", "precision"):
        wanted = getattr(metrics, f"{name}_at")(relevant.tolist(), lists, 5)
        assert figures[name] == pytest.approx(wanted) and wanted > 2 * figures[f"popular_{name}"]
    assert (figures["rows_left_out"] == 1) != exclude_seen


def test_a_constant_model_is_no_better_than_chance():
    model = fit()
    for theta in model._fitted.weights.mean.values():
        theta[...] = 0
    later = {
        "user": np.arange(80).repeat(6),
        "item": np.random.default_rng(0).integers(60, size=480),
    }
    assert model.evaluate(later, exclude_seen=False)["recall"] == pytest.approx(10 / 60, abs=0.05)


def test_scores_are_held_a_block_at_a_time():
    model = fit({"user": np.arange(6000), "item": np.arange(6000)}, max_epochs=1)
    model.recommend(0)
    tracemalloc.start()
    model.recommend()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6000 * 6000 * 4 / 10


def test_held_out_rows_choose_the_use_of_time_that_helps():
    rng, (user, step) = np.random.default_rng(0), np.divmod(np.arange(3000), 10)
    walks = {"user": user, "item": (rng.integers(200, size=300)[user] + step) % 200, "time": step}
    model = fit(walks, early_stopping=True, max_epochs=6)
    assert model.time_weights_["recent"] > 0 and "valid_ndcg" in model.history_[0]
    assert model.recommend(history=[50, 51, 52, 53], n=1)["item"] == [54]
    assert fit(clubs(400), early_stopping=True, max_epochs=6).time_weights_ == {
        "recent": 0,
        "period": 0,
    }


def test_both_backends_train_one_model():
    one, other = (fit(LOG, items=ITEMS, max_epochs=1, backend=name) for name in ("numba", "numpy"))
    assert np.allclose(one.query_vectors(), other.query_vectors(), atol=1e-4)


def test_a_saved_model_needs_no_tables_in_a_new_process(model, tmp_path):
    model.save(path := tmp_path / "model.npz")
    for copy in (handfm.load(path), pickle.loads(pickle.dumps(model))):
        assert same(copy.recommend(), model.recommend()) and copy.history_ == model.history_
        assert same(copy.explain(90, 1), model.explain(90, 1))
    command = [sys.executable, "-m", "handfm", "recommend", path, "--backend", "numpy"]
    printed = pd.read_csv(io.BytesIO(subprocess.run(command, capture_output=True).stdout))
    assert printed.item.tolist() == model.recommend()["item"].tolist()


@pytest.mark.parametrize(
    "name", ["log_item", "log_indptr", "log_time", "items_indices", "users_indptr", "V"]
)
def test_a_damaged_file_never_reaches_a_kernel(model, tmp_path, name):
    model.save(path := tmp_path / "model.npz")
    arrays = dict(np.load(path))
    np.savez(path, **arrays | {name: arrays[name][1:] if name == "V" else arrays[name] + 999})
    with pytest.raises(ValueError, match="damaged"):
        handfm.load(path)


def test_any_checkpoint_is_finished_exactly(tmp_path):
    paths = []

    def checkpoint(model, _):
        paths.append(tmp_path / f"{len(paths)}.npz")
        model.save(paths[-1], training_state=True)

    whole = fit(LOG, early_stopping=True, max_epochs=3, callbacks=[checkpoint])
    assert len(paths) == 3 and len(whole.passes_) == 3 + np.ceil(1.5 * whole.best_epoch_)
    for path in paths:
        resumed = handfm.load(path).set_params(warm_start=True).fit(LOG)
        assert same(resumed.recommend(), whole.recommend()) and resumed.passes_ == whole.passes_
    for other in (LOG[1:], LOG.assign(item=LOG.item + 100), LOG.assign(user=LOG.user + 100)):
        with pytest.raises(ValueError, match="other tables"):
            handfm.load(paths[0]).set_params(warm_start=True).fit(other)
    with pytest.raises(ValueError, match="First finish its fit"):
        handfm.load(paths[0]).partial_fit(LOG)


@pytest.mark.parametrize("change", ["add_items", "fit", "partial_fit"])
def test_other_threads_get_the_old_lists_until_the_new_model_is_whole(change):
    model, seen = fit(items=ITEMS, max_epochs=1), []
    more = {"item": np.arange(55, 70), "club": list("abc") * 5}
    old = model.recommend([0, 1], n=70)

    def ask_at_each_call(frame, *_):  # so that the test does not depend on lucky timing
        if frame.f_globals["__name__"].startswith("handfm."):
            seen.append(pool.submit(model.recommend, [0, 1], n=70).result())

    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        before = sys.gettrace()
        sys.settrace(ask_at_each_call)
        try:
            getattr(model, change)(more if change == "add_items" else PAIRS[:40])
        finally:
            sys.settrace(before)
    assert not same(old, model.recommend([0, 1], n=70))
    assert len(seen) > 50 and all(same(old, lists) for lists in seen)


def test_a_feature_of_one_item_alone_is_no_second_id():
    items = ITEMS.assign(maker=["only one", *["big"] * (N_ITEMS - 1)])
    terms = fit(items=items).explain(0, 0)["term"]
    assert "item has maker=<other>" in terms


def test_ctrl_c_keeps_what_was_learnt_and_an_error_keeps_the_old_model():
    def interrupt(_, record):
        if record["epoch"] == 5:
            raise KeyboardInterrupt

    model = FMRecommender(random_state=0, early_stopping=False)
    with pytest.raises(KeyboardInterrupt):
        model.fit(PAIRS, callbacks=[interrupt])
    top = model.recommend(n=3)
    assert in_club(top) > 0.9
    with pytest.raises(ValueError, match="diverged"):
        model.set_params(learning_rate=1e30).fit(PAIRS)
    assert same(top, model.recommend(n=3))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda _: fit(np.eye(3)), "must be a table"),
        (lambda _: fit(PAIRS[:0]), "no rows"),
        (lambda _: fit(user="who"), "no column 'who'"),
        (lambda _: fit(item="user"), "a column each"),
        (lambda _: fit(n_negatives=0), "n_negatives must be"),
        (lambda _: fit({"user": [1, None], "item": [1, 2]}), "'user', row 1.*missing"),
        (lambda _: fit(LOG.assign(time=DATES.where(LOG.index != 4))), "row 4.*missing"),
        (lambda _: fit(LOG.assign(time="3/1/2024")), "'3/1/2024' may start with the day or"),
        (lambda _: fit(LOG.assign(time="soon")), "'soon' is not a time"),
        (lambda _: fit(LOG.assign(time=["2024-01-01", 5] * 320)), "dates and numbers"),
        (lambda _: fit(items=ITEMS.assign(item="x" + ITEMS.item.astype(str))), "'x0'.*has 0, 1"),
        (lambda _: fit(items=ITEMS.iloc[[0, 1, 1]]), "In items.*1 has a row already"),
        (lambda _: fit(items=ITEMS, encoder=handfm.Encoder({"clob": "drop"})), "'clob'"),
        (lambda _: fit().add_items(ITEMS), "fit with items="),
        (lambda _: FMRecommender().recommend(), "not fitted"),
        (lambda model: model.recommend(n=0), "n must be"),
        (lambda model: model.recommend([1, 2], history=[3]), "one user's"),
        (lambda model: model.similar_items(["milk"]), "no items 'milk'"),
        (lambda model: model.evaluate(LOG), "No row can be scored"),
    ],
)
def test_bad_input_is_named(model, call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call(model)


def test_a_column_that_is_not_used_is_named():
    with pytest.warns(UserWarning, match="'rating' will not be used"):
        fit(PAIRS.assign(rating=3))


def test_the_commands_take_a_raw_log_to_lists(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shell, name = Shell(capsys), '=an "item" {}'.format
    log, items = (table.assign(item=table.item.map(name)) for table in (LOG, ITEMS))
    log.assign(stars=5).to_csv("u.data", sep="\t", header=False, index=False)
    items.to_csv("items.csv", index=False)
    train = (
        "train u.data --model recommender --columns user,item,time,_ --time time --seed 0 -o m.npz"
    )
    shell(f"{train} --epochs 2 --items items.csv --kind club=categorical --checkpoint c.npz")
    wanted = FMRecommender(time="time", max_epochs=2, random_state=0).fit(log, items=items)
    rows = list(csv.DictReader(io.StringIO(shell("recommend m.npz 3 4 -n 2").out)))
    assert [row["item"] for row in rows] == [f"'{i}" for i in wanted.recommend([3, 4], 2)["item"]]
    lists = shell("recommend m.npz").out
    shell(f"{train} --items items.csv --resume c.npz")
    assert shell("recommend m.npz").out == lists and len(lists.splitlines()) == 801
    items[:3].to_csv("few.csv", index=False)
    assert len(shell("recommend m.npz --among few.csv --taken", name(0)).out.splitlines()) == 3
    figures = shell("evaluate m.npz u.data --columns user,item,_,_ --no-exclude-seen").figures()
    assert figures == pytest.approx(wanted.evaluate(log, exclude_seen=False))

    Path("twice.csv").write_text(
        Path("few.csv").read_text() + Path("few.csv").read_text().splitlines()[1]
    )
    assert "twice.csv, line 5" in shell.refusal(f"{train} --items twice.csv")
    assert "--target is not for" in shell.refusal(f"{train} --target time")
    assert "--optimizer is not a hyperparameter" in shell.refusal(f"{train} --optimizer sgd")
    assert "needs --model recommender" in shell.refusal("train u.data --user user -o x.npz")
    assert "handfm recommend" in shell.refusal("predict m.npz u.data")
