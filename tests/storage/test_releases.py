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

FOLDER = Path(__file__).parents[1] / "fixtures" / "9d5d798"


def recorded(name):
    return json.loads((FOLDER / f"{name}.json").read_text(encoding="utf-8"))


def unpickled(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return Shell(capsys)


def test_every_public_name_takes_its_arguments_as_it_did():
    for name, then in recorded("names").items():
        owner, _, attribute = name.rpartition(".")
        thing = getattr(pkgutil.resolve_name(owner), attribute) if owner else None
        if then is None:
            continue
        now = inspect.signature(thing).parameters
        for position, (argument, kind, default) in enumerate(then):
            assert now[argument].kind.name == kind, (name, argument)
            assert kind == "KEYWORD_ONLY" or list(now)[position] == argument, (name, argument)
            assert default is None or repr(now[argument].default) == default, (name, argument)
        added = [now[argument] for argument in now.keys() - {argument for argument, *_ in then}]
        assert all(new.default is not new.empty for new in added), name


def test_every_flag_is_still_there_with_its_choices():
    (commands,) = (a for a in cli._parser()._actions if isinstance(a, argparse._SubParsersAction))
    for command, flags in recorded("flags").items():
        now = commands.choices[command]._option_string_actions
        for flag, choices in flags.items():
            assert now[flag].choices is None or set(choices or "?") <= set(now[flag].choices), flag


@pytest.mark.parametrize("name", recorded("estimators"))
@pytest.mark.parametrize("again", [False, True], ids=["as released", "pickled again"])
def test_a_pickled_estimator_opens_whole(name, again):
    then, model = recorded("estimators")[name], unpickled(name)
    model = pickle.loads(pickle.dumps(model)) if again else model
    assert type(model) is getattr(handfm, then["estimator"])
    assert {key: model.get_params()[key] for key in then["settings"]} == then["settings"]
    assert (model.history_, model.best_epoch_) == (then["history"], then["best_epoch"])
    for backend in ("numpy", "numba"):
        model.set_params(backend=backend)
        np.testing.assert_allclose(scores(model, then["X"]), then["scores"], rtol=1e-5, atol=1e-5)
    if hasattr(model, "classes_"):
        assert model.predict(then["X"]).tolist() == then["predictions"]
    before = model.factors_.copy()
    assert not np.array_equal(model.partial_fit(then["X"], then["y"]).factors_, before)


def test_a_model_pickled_in_mid_run_finishes_it():
    then = recorded("estimators")["fm_mid_run"]
    model = unpickled("fm_mid_run").set_params(warm_start=True).fit(then["all_X"], then["all_y"])
    assert model.history_[:2] == then["history"] and len(model.history_) == 4


def test_an_unfitted_pickle_trains_as_a_new_estimator_does():
    then, old = recorded("estimators")["fm_classifier"], unpickled("unfitted")
    new = handfm.FFMClassifier(n_factors=3, encoder=old.encoder)
    settings = {"random_state": 0, "max_epochs": 2, "backend": "numpy"}
    assert_same(*(m.set_params(**settings).fit(then["X"], then["y"]) for m in (old, new)))


def test_a_pickled_encoder_and_its_rows_are_as_they_were():
    then, encoder = recorded("encoder"), unpickled("encoder")
    assert encoder.kinds_ == then["kinds"]
    for rows in (encoder.transform(then["X"]), unpickled("rows")):
        assert rows.toarray().tolist() == then["rows"] and rows.fields.tolist() == then["fields"]
        assert list(rows.feature_names) == then["names"]


def test_a_vocabulary_numbers_a_table_as_it_did(shell):
    shell("convert table.csv --vocabulary vocabulary.json -o again.ffm")
    assert Path("again.ffm").read_text() == Path("table.ffm").read_text()


def test_a_checkpoint_finishes_its_run(shell):
    shell("train table.csv --resume checkpoint.npz -o model.npz -q")
    before, after = handfm.load("checkpoint.npz").history_, handfm.load("model.npz").history_
    assert (len(before), len(after)) == (3, 6) and after[:3] == before
