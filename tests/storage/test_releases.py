"""What a release offered and wrote still works. Each release wrote its own folder of fixtures."""

import argparse
import inspect
import json
import pickle
import pkgutil
import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import Shell
from toys import assert_same, scores

import handfm
from handfm import cli

FIXTURES = Path(__file__).parents[1] / "fixtures"
FIRST, SECOND = "9d5d798", "befbdc9"  # the releases, by their commits
each_release = pytest.mark.parametrize("release", [FIRST, SECOND])
RENAMED_ARGUMENTS = {"stands_for": "importance_weight"}  # as docs/changelog.md lists them
CHANGED_DEFAULTS = {
    ("handfm.FMRecommender", "learning_rate"),
    ("handfm.FMRecommender.evaluate", "exclude_seen"),  # None is True, without repeats
    ("handfm.FMRecommender.recommend", "exclude_seen"),
}


def recorded(release, name):
    return json.loads((FIXTURES / release / f"{name}.json").read_text(encoding="utf-8"))


def unpickled(release, name):
    return pickle.loads((FIXTURES / release / f"{name}.pickle").read_bytes())


def opened(name, form):
    """A model that the second release wrote both as a file and as a pickle."""
    is_file = form == "file"
    return handfm.load(FIXTURES / SECOND / f"{name}.npz") if is_file else unpickled(SECOND, name)


@pytest.fixture
def shell(release, tmp_path, monkeypatch, capsys):
    shutil.copytree(FIXTURES / release, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return Shell(capsys)


@each_release
def test_every_public_name_takes_its_arguments_as_it_did(release):
    for name, then in recorded(release, "names").items():
        owner, _, attribute = name.rpartition(".")
        thing = getattr(pkgutil.resolve_name(owner), attribute) if owner else None
        if then is None:
            continue
        then = [[RENAMED_ARGUMENTS.get(argument, argument), *rest] for argument, *rest in then]
        now = inspect.signature(thing).parameters
        for position, (argument, kind, default) in enumerate(then):
            assert now[argument].kind.name == kind, (name, argument)
            assert kind == "KEYWORD_ONLY" or list(now)[position] == argument, (name, argument)
            default = None if (name, argument) in CHANGED_DEFAULTS else default
            assert default is None or repr(now[argument].default) == default, (name, argument)
        added = [now[argument] for argument in now.keys() - {argument for argument, *_ in then}]
        assert all(new.default is not new.empty for new in added), name


@each_release
def test_every_flag_is_still_there_with_its_choices(release):
    (commands,) = (a for a in cli._parser()._actions if isinstance(a, argparse._SubParsersAction))
    for command, flags in recorded(release, "flags").items():
        now = commands.choices[command]._option_string_actions
        for flag, choices in flags.items():
            assert now[flag].choices is None or set(choices or "?") <= set(now[flag].choices), flag


@pytest.mark.quick
@pytest.mark.parametrize(
    ("release", "name", "form"),
    [(FIRST, name, "pickle") for name in recorded(FIRST, "estimators")]
    + [(SECOND, n, form) for n in recorded(SECOND, "estimators") for form in ("pickle", "file")],
)
@pytest.mark.parametrize("again", [False, True], ids=["as released", "pickled again"])
def test_a_stored_estimator_opens_whole(release, name, form, again):
    then = recorded(release, "estimators")[name]
    model = unpickled(release, name) if form == "pickle" else opened(name, form)
    model = pickle.loads(pickle.dumps(model)) if again else model
    assert type(model) is getattr(handfm, then["estimator"])
    assert {key: model.get_params()[key] for key in then["settings"]} == then["settings"]
    assert (model.history_, model.best_epoch_) == (then["history"], then["best_epoch"])
    for backend in ("numpy", "numba"):
        model.set_params(backend=backend)
        np.testing.assert_allclose(scores(model, then["X"]), then["scores"], rtol=1e-5, atol=1e-5)
    if hasattr(model, "classes_"):
        assert model.predict(then["X"]).tolist() == then["predictions"]
    before = model.factors_.copy(), model.coef_.copy()
    model.partial_fit(then["X"], then["y"])
    if name == "linear_baseline":
        assert not model.factors_.any() and not np.array_equal(model.coef_, before[1])
    else:
        assert not np.array_equal(model.factors_, before[0])


def test_a_model_pickled_in_mid_run_finishes_it():
    then = recorded(FIRST, "estimators")["fm_mid_run"]
    model = (
        unpickled(FIRST, "fm_mid_run").set_params(warm_start=True).fit(then["all_X"], then["all_y"])
    )
    passes = [record for record in model.passes_ if record.pop("stage") == "training"]
    assert passes[:2] == then["history"] and len(passes) == 4


def test_a_checkpoint_without_a_digest_still_notices_other_rows():
    then, model = recorded(FIRST, "estimators")["fm_mid_run"], unpickled(FIRST, "fm_mid_run")
    with pytest.warns(UserWarning, match="other rows"):
        model.set_params(warm_start=True).fit(then["X"], then["y"])


@each_release
def test_an_unfitted_pickle_trains_as_a_new_estimator_does(release):
    then = recorded(SECOND, "estimators")["every_kind"]
    then = recorded(FIRST, "estimators")["fm_classifier"] if release == FIRST else then
    old = unpickled(release, "unfitted")
    new = handfm.FFMClassifier(n_factors=3, encoder=old.encoder)
    settings = {"random_state": 0, "max_epochs": 2, "backend": "numpy"}
    assert_same(*(m.set_params(**settings).fit(then["X"], then["y"]) for m in (old, new)))


@each_release
def test_a_pickled_encoder_and_its_rows_are_as_they_were(release):
    then, encoder = recorded(release, "encoder"), unpickled(release, "encoder")
    assert encoder.kinds_ == then["kinds"]
    for rows in (encoder.transform(then["X"]), unpickled(release, "rows")):
        assert rows.toarray().tolist() == then["rows"] and rows.fields.tolist() == then["fields"]
        assert list(rows.feature_names) == then["names"]


@each_release
def test_a_vocabulary_numbers_a_table_as_it_did(shell):
    shell("convert table.csv --vocabulary vocabulary.json -o again.ffm")
    assert Path("again.ffm").read_text() == Path("table.ffm").read_text()


@pytest.mark.parametrize("release", [FIRST])
def test_a_checkpoint_finishes_its_run(shell):
    shell("train table.csv --resume checkpoint.npz -o model.npz -q")
    before, after = handfm.load("checkpoint.npz").history_, handfm.load("model.npz").history_
    assert (len(before), len(after)) == (3, 6) and after[:3] == before


@pytest.mark.parametrize("release", [SECOND])
def test_the_commands_predict_as_they_did_and_finish_a_streamed_fit(shell):
    for command, expected in recorded(SECOND, "predictions").items():
        assert shell(command).numbers() == pytest.approx(expected, rel=1e-9)
    assert (
        shell("train table.csv --resume run_stream.npz --stream --chunk-rows 50 -o m.npz -q").err
        == ""
    )
    assert handfm.load("m.npz").passes_[:2] == handfm.load("run_stream.npz").passes_


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", ["file", "pickle"])
@pytest.mark.parametrize("name", ["run_sgd", "run_als", "run_gibbs"])
def test_a_checkpoint_ends_with_the_model_that_its_release_ended_with(name, form):
    runs = recorded(SECOND, "runs")
    model = opened(name, form).set_params(warm_start=True).fit(runs["X"], runs["y"])
    assert model.history_ == [pytest.approx(record) for record in runs[name]["history"]]
    np.testing.assert_allclose(scores(model, runs["X"])[:8], runs[name]["scores"], atol=1e-6)


@pytest.mark.parametrize("form", ["file", "pickle"])
def test_a_recommenders_checkpoint_is_finished_from_either_stage(form):
    runs = recorded(SECOND, "runs")
    for name in ("run_search", "run_refit"):
        before = opened(name, form).history_
        model = opened(name, form).set_params(warm_start=True).fit(runs["log"])
        # The epochs that are left follow today's rules, so only the stored ones are as they were.
        stored = runs[name]["history"][: len(before)]
        assert before and model.history_[: len(before)] == [pytest.approx(r) for r in stored]
        assert model.passes_[-1]["stage"] == "refit"
        assert model.evaluate(runs["log"], exclude_seen=False)["ndcg"] > 0


def test_an_unfitted_recommender_trains_as_a_new_one_does():
    log, settings = (
        recorded(SECOND, "runs")["log"],
        {"time": "time", "max_epochs": 2, "random_state": 0, "learning_rate": 0.1},
    )
    both = unpickled(SECOND, "unfitted_recommender"), handfm.FMRecommender(n_negatives=8)
    old, new = (model.set_params(**settings).fit(log).item_vectors() for model in both)
    np.testing.assert_array_equal(old, new)


def test_ids_that_look_alike_or_missing_are_still_a_recommenders_own():
    model, then = opened("look_alike_ids", "file"), recorded(SECOND, "look_alike_ids")
    for user in set(then["user"]):
        items = [i for u, i in zip(then["user"], then["item"], strict=True) if u == user]
        assert model.recommend(user, 5, exclude_seen=False)["item"].tolist() == items
    assert model.evaluate({"user": ["NA"], "item": ["NA"]})["users"] == 1
    for item in set(then["item"]):
        assert model.recommend("a", among=[item], exclude_seen=False)["item"].tolist() == [item]


def test_a_pickled_explanation_opens_whole():
    why, then = unpickled(SECOND, "explanation"), recorded(SECOND, "explanation")
    assert [row.score for row in why] == pytest.approx(then["scores"])
    assert unpickled(SECOND, "row_explanation").score == pytest.approx(then["scores"][0])
    assert why.column_importance()["column"].tolist() == then["importance"]["column"]
    assert why.column_effect("size")["effect"] == pytest.approx(then["effect"]["effect"])
