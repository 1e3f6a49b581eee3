"""DeepFM, and three or more classes, on the command line."""

import io

import numpy as np
import pandas as pd
import pytest
from commands import QUICK, read_table, sales, shell_in, write_csv
from sklearn.metrics import log_loss

import handfm

WORDS = np.array(["low", "mid, or so", "=high"])


@pytest.fixture
def sh(tmp_path, monkeypatch, capsys):
    shell = shell_in(tmp_path, monkeypatch, capsys)
    table, _, spend, _ = sales()
    grade = np.digitize(spend, [0.3, 1.5])
    write_csv("words.csv", table | {"y": WORDS[grade]})
    write_csv("numbers.csv", table | {"y": grade})
    return shell


@pytest.mark.parametrize("stream", ["", "--stream --chunk-rows 70"])
@pytest.mark.parametrize("model", ["fm", "deepfm --hidden-sizes 16,8 --batch-size 16"])
def test_words_are_classes_in_every_command(sh, model, stream):
    said = sh(f"train words.csv --target y --seed 0 --epochs 9 -o m.npz --model {model} {stream}")
    assert "Multiclass, with 3 classes" in said.err
    table, saved = read_table("words.csv"), handfm.load("m.npz")
    p = saved.predict_proba(table)
    printed = pd.read_csv(io.StringIO(sh("predict m.npz words.csv --chunk-rows 99").out))
    assert list(printed) == ["'=high", "low", "mid, or so"]
    np.testing.assert_allclose(printed, p)
    labels = pd.read_csv(io.StringIO(sh("predict m.npz words.csv --labels").out), header=None)[0]
    assert labels.str.lstrip("'").tolist() == saved.predict(table).tolist()
    figures = sh("evaluate m.npz words.csv").figures()
    assert figures["log_loss"] == pytest.approx(log_loss(table["y"], p), 1e-5)
    assert figures["accuracy"] > 0.6
    assert f"P('low') = {p[0, 1]:.4g}" in sh("explain m.npz words.csv --rows 1 --label low").out
    assert "--label" in sh.refusal("explain m.npz words.csv --effect price")
    sh(f"train words.csv --resume m.npz --task multiclass -o m.npz {QUICK} {stream}")


def test_numbers_are_a_regression_unless_asked(sh):
    said = sh("train numbers.csv --target y --epochs 2 -o m.npz").err
    assert "Regression." in said and "--task multiclass" in said
    sh(f"train numbers.csv --target y --task multiclass --class-weight 2=3 -o m.npz {QUICK}")
    assert handfm.load("m.npz").classes_.tolist() == [0, 1, 2]
    assert "P(2)" in sh("explain m.npz numbers.csv --label 2").out
    assert "third label" in sh.refusal(f"train words.csv --target y --task binary -o n.npz {QUICK}")


def test_convert_numbers_the_classes_and_its_vocabulary_keeps_them(sh):
    sh("convert words.csv --target y --save-vocabulary v.json -o a.ffm -q")
    sh("convert words.csv --vocabulary v.json -o b.ffm -q")
    wanted = np.unique(read_table("words.csv")["y"], return_inverse=True)[1]
    for path in ("a.ffm", "b.ffm"):
        np.testing.assert_array_equal(handfm.read_libffm(path)[1], wanted)
    sh(f"train a.ffm --model deepfm --task multiclass -o m.npz {QUICK}")


def test_a_word_in_one_row_is_a_class_only_if_asked(sh):
    table, bought, _, _ = sales()
    write_csv("t.csv", table | {"y": [*bought[:-1], "ye"]})
    assert "line 301" in sh.refusal(f"train t.csv --target y -o m.npz {QUICK}")
    sh(f"train t.csv --target y --task multiclass -o m.npz {QUICK}")
