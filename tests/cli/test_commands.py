"""The command line, against the same work done in Python."""

import ast
import inspect
import json
import os
import re
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from commands import QUICK, SHARED, needs_shared, sales, shell_in, write_csv
from sklearn import metrics as oracle

import handfm
from handfm.cli import COMMANDS, flags
from handfm.estimators import evaluating
from handfm.estimators.classes import ESTIMATORS

TRAIN = f"train sales.csv --target bought {QUICK} -o m.npz"
HYPERPARAMETERS = {"random_state": 0, "max_epochs": 3}


@pytest.fixture
def sh(tmp_path, monkeypatch, capsys):
    return shell_in(tmp_path, monkeypatch, capsys)


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m.npz"
    handfm.FMClassifier(**HYPERPARAMETERS).fit(*sales()[:2]).save(path)
    return path.read_bytes()


def assert_same_model(path, expected):
    model = handfm.load(path)
    assert type(model) is type(expected) and model.history_ == expected.history_
    np.testing.assert_array_equal(model.factors_, expected.factors_)


@pytest.mark.parametrize(("family", "task"), ESTIMATORS)
def test_train_predict_and_evaluate_are_what_python_gives(sh, family, task):
    table, bought, spend, _ = sales()
    y = bought if task == "binary" else spend
    write_csv("t.csv", {"The Target": y} | table, delimiter=";")
    sh(f"train t.csv --model {family} {QUICK} -o m.npz --target", " the target")
    model = ESTIMATORS[family, task](**HYPERPARAMETERS).fit(table, y)
    assert_same_model("m.npz", model)
    assert repr(handfm.load("m.npz")) == repr(model)
    if task == "binary":
        p = model.predict_proba(table)[:, 1]
        expected = {"log_loss": oracle.log_loss(y, p), "auc": oracle.roc_auc_score(y, p)}
        expected["accuracy"] = model.score(table, y)
        assert sh("predict m.npz t.csv --raw").numbers() == pytest.approx(np.log(p / (1 - p)))
    else:
        p = model.predict(table)
        expected = {"rmse": oracle.root_mean_squared_error(y, p), "mae": np.abs(y - p).mean()}
    for chunks in ("", "--chunk-rows 7"):
        assert sh(f"predict m.npz t.csv {chunks}").numbers() == pytest.approx(p, rel=1e-12)
        figures = sh(f"evaluate m.npz t.csv {chunks}").figures()
        assert figures == pytest.approx({"rows": 300} | expected, rel=1e-6)


def test_flags_reach_the_model_and_the_encoder(sh):
    table, bought, _, weight = sales()
    valid, valid_y, _, _ = sales(80, seed=1)
    write_csv("t.csv", table | {"bought": bought, "w": weight, "a,b": bought})
    write_csv("v.csv", {"BOUGHT": valid_y} | valid)
    result = sh(
        f"train t.csv --target bought --weight W --valid v.csv {QUICK} -o m.npz --history h.csv "
        '--kind Price=scaled --drop "a,b" --min-count 3 --no-shuffle --learning-rate 0.05 '
        "--class-weight YES=2.5 --linear-only USER --metric auc --l2-factors 1e-3"
    )
    model = handfm.FMClassifier(
        encoder=handfm.Encoder({"price": "scaled"}, min_count=3),
        **{"shuffle": False, "learning_rate": 0.05, "class_weight": {"yes": 2.5}},
        **{"linear_only": ["user"], "metric": "auc", "l2_factors": 1e-3} | HYPERPARAMETERS,
    ).fit(table, bought, weight, (valid, valid_y))
    assert_same_model("m.npz", model)
    assert result.figures() == pytest.approx(model.history_[model.best_epoch_ - 1], rel=1e-6)
    history = np.genfromtxt("h.csv", delimiter=",", names=True)
    assert history["valid_auc"].tolist() == [record["valid_auc"] for record in model.history_]
    expected = oracle.roc_auc_score(bought, model.decision_function(table), sample_weight=weight)
    assert sh("evaluate m.npz t.csv --weight w").figures()["auc"] == pytest.approx(expected)


def test_every_hyperparameter_has_a_flag(sh):
    listed = sh("train --help").out.split()
    for owner in (*ESTIMATORS.values(), handfm.Encoder):
        for name in set(inspect.signature(owner).parameters) - {"encoder", "kinds"}:
            instead = {"warm_start": "--resume", "verbose": "--quiet"}
            assert instead.get(name, flags.flag(name)) in {word.strip("[],") for word in listed}
    for command in COMMANDS.split():
        assert "usage:" in sh(command, "--help").out


def test_help_imports_no_large_library():
    code = "import sys, handfm.cli\ntry: handfm.cli.main(['train', '--help'])\n"
    code += "finally: assert not {'numba', 'scipy', 'matplotlib'} & set(sys.modules)"
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, env=ascii_only)
    assert done.returncode == 0 and b"--n-factors" in done.stdout


def test_the_history_can_be_written_as_an_image(sh):
    sh(TRAIN, "--history", "h.PNG")
    assert Path("h.PNG").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("how", ["", "--stream --chunk-rows 64"])
def test_equivalent_labels_give_the_same_result(sh, how):
    table, bought, _, _ = sales()
    sh(f"{TRAIN} {how}")
    clean = sh("predict m.npz sales.csv").out, sh("evaluate m.npz sales.csv").out
    for no, yes in (
        (["no", " NO", "No"], ["Yes", "yes ", "YES"]),
        (["0", "0.0", "00"], ["1", "1.0", "+1"]),
        (["False", "false"], ["TRUE", "1"]),
        (["-1"], ["1"]),
        (["0"], ["5+"]),
    ):
        forms = [(yes if y == "yes" else no) * 300 for y in bought]
        write_csv("sales.csv", table | {"bought": [ways[i] for i, ways in enumerate(forms)]})
        sh(f"{TRAIN} {how}")
        assert (sh("predict m.npz sales.csv").out, sh("evaluate m.npz sales.csv").out) == clean


@pytest.mark.parametrize("how", ["", "--stream --chunk-rows 64"])
@pytest.mark.parametrize(
    ("target", "column", "cell", "expected"),
    [
        ("bought", "bought", "", "column 'bought': the target is missing"),
        ("bought", "bought", "maybe", "'maybe' is a third label"),
        ("spend", "spend", "?", "the target is missing"),
        ("spend", "spend", "lots", "'lots' is not a finite number"),
        ("spend", "spend", "inf", "'inf' is not a finite number"),
        ("spend", "w", "-1", "the weight is '-1'"),
        ("spend", "w", "", "the weight is missing"),
        ("bought", "price", "cheap", "column 'price': 'cheap' is not a plain number"),
    ],
)
def test_a_bad_cell_is_traced_to_its_line(sh, how, target, column, cell, expected):
    table, bought, spend, weight = sales()
    columns = table | {"bought": bought, "spend": spend, "w": weight}
    columns[column] = [*columns[column][:200], cell, *columns[column][201:]]
    write_csv("t.csv", columns)
    Path("t.csv").write_bytes(b"A title\n\n" + Path("t.csv").read_bytes())
    message = sh.refusal(f"train t.csv --target {target} --weight w -q -o m.npz {how}")
    assert "t.csv, line 204" in message and expected in message


def test_a_late_error_leaves_no_partial_result_and_names_the_right_file(sh):
    sh(TRAIN)
    Path("bad.csv").write_bytes(Path("sales.csv").read_bytes() + b"Oslo,1,cheap,no\n")
    Path("old.txt").write_text("an older result")
    for command in (
        "predict m.npz bad.csv",
        "predict m.npz bad.csv -o old.txt",
        "evaluate m.npz bad.csv",
        "explain m.npz bad.csv --rows 400",
        "convert bad.csv --vocabulary m.npz -o old.txt --save-vocabulary v.json",
        f"{TRAIN} --valid bad.csv",
    ):
        assert "bad.csv, line 302, column 'price'" in sh.refusal(f"{command} --chunk-rows 50")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("train sales.csv -o x.npz", "with --target. It reads as a table with the columns 'city'"),
        ("train sales.csv -o x.npz --target sold", "no column 'sold'"),
        ("train nothing.csv -o x.npz", "nothing.csv: No such file"),
        ("train empty.csv -o x.npz", "empty.csv is empty"),
        ("train m.npz -o x.npz", "zip archive"),
        ("train rows.svm -o x.npz --target y", "--target is for tables"),
        ("train rows.svm -o x.npz --drop a", "--drop is for tables"),
        ("train rows.svm -o x.npz --format libffm", "give --format libsvm"),
        ("train rows.svm -o x.npz --task binary", "rows.svm, line 4: 3.5 is a third label"),
        ("train bare.svm -o x.npz", "bare.svm: There are no labels"),
        ("train ones.svm -o x.npz", "ones.svm: The target has only one class, 1."),
        (f"{TRAIN} -o sales.csv", "also reads it"),
        (f"{TRAIN} -o ./x.csv --history x.csv", "writes something else"),
        (f"{TRAIN} -o no/x.npz", "there is no folder"),
        (f"{TRAIN} -o .", "names a folder"),
        (f"{TRAIN} -o -", "give a name"),
        (f"{TRAIN} --history h.doc", "--history must end in"),
        (f"{TRAIN} -k 0", "--n-factors must be a whole number from 1"),
        (f"{TRAIN} --optimizer newton", "--optimizer must be"),
        (f"{TRAIN} --learning-rate nan", "--learning-rate must be"),
        (f"{TRAIN} --seed -1", "--seed must be"),
        (f"{TRAIN} --n-bins 1", "--n-bins must be"),
        (f"{TRAIN} --dropout 0.1", "--dropout is not a hyperparameter of an FMClassifier"),
        (f"{TRAIN} --class-weight perhaps=2", "'perhaps', but the classes are ['no', 'yes']"),
        (f"{TRAIN} --class-weight yes", "such as 'yes=5'"),
        (f"{TRAIN} --kind price", "expected COLUMN=KIND"),
        (f"{TRAIN} --kind price=money", "can't have the kind 'money'"),
        (f"{TRAIN} --drop cost", "no column 'cost'"),
        (f"{TRAIN} --drop bought", "never a feature"),
        (f"{TRAIN} --task regression", "line 2: the label"),
        (f"{TRAIN} --valid rows.svm", "rows.svm reads as the format 'libsvm'"),
        (f"{TRAIN} --optimizer sgd --learning-rate 1e6", "lower --learning-rate"),
        (f"{TRAIN} --epoch 3", "unrecognized arguments"),
        (f"{TRAIN} -o x.npz --resume m.npz --model afm", "has --model fm"),
        (f"{TRAIN} -o x.npz --resume m.npz --loss poisson", "--task binary, which can't change"),
        (f"{TRAIN} -o x.npz --resume m.npz -k 1", "start again without --resume"),
        (f"{TRAIN} -o x.npz --resume m.npz --drop city", "its own encoding"),
        ("predict sales.csv m.npz", "MODEL comes before DATA"),
        ("predict m.npz rows.svm", "reads as the format 'libsvm'"),
        ("predict m.npz sales.csv -o m.npz", "also reads it"),
        ("predict m.npz sales.csv --chunk-rows 0", "whole number from 1"),
        ("predict m.npz sales.csv --encoding ascii", "sales.csv, line"),
        ("evaluate m.npz other.csv --target y", "neither of the classes ['no', 'yes']"),
        ("convert sales.csv --target bought -o x.ffm", "For any other, give --vocabulary"),
        (f"{TRAIN} -o x.npz --resume other.csv --history other.csv", "also reads it"),
        ("convert rows.svm", "libsvm text already"),
        ("convert sales.csv --vocabulary sales.csv -o x.ffm", "as a vocabulary"),
        ("export m.npz -o x.bin", "--no-fit-intercept and --no-fit-linear"),
        ("", "COMMAND"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(sh, saved_model, command, expected):
    Path("m.npz").write_bytes(saved_model)
    texts = {"empty.csv": "", "bare.svm": "1:1 2:1\n", "ones.svm": "1 1:1\n1 2:1\n"}
    texts["other.csv"] = "city,user,price,y\nOslo,1,20,maybe\n"
    for name, text in (texts | {"rows.svm": "1 1:1\n# note\n2 2:1\n3.5 1:1\n"}).items():
        Path(name).write_text(text)
    assert expected in sh.refusal(command)


def test_an_error_in_sparse_text_names_the_file_once(sh):
    Path("bad.svm").write_text("1 1:1\n0 2:x\n")
    assert sh.refusal("train bad.svm -o m.npz").count("bad.svm") == 1


def test_a_warning_is_one_line_in_the_terms_of_flags(sh):
    table, bought, _, _ = sales()
    write_csv("t.csv", table | {"q": np.arange(300) * 7, "bought": bought})
    (line,) = sh(f"train t.csv --target bought {QUICK} -o m.npz").err.splitlines()
    assert line.startswith("handfm: warning: The column 'q'") and "--kind 'q'=smooth" in line


def test_the_users_own_words_are_not_turned_into_flags(sh):
    message = sh.refusal(f"{TRAIN} --drop n_factors --kind", "a max_epochs=3 b=tags")
    assert "no column 'a max_epochs=3 b'" in message and "--" not in message


def test_the_commands_read_no_private_attribute():
    for path in Path(flags.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr):
                is_allowed = node.attr == "_replace" or ast.unparse(node.value) == "self"
                assert is_allowed, f"{path.name}, line {node.lineno}"  # _replace: a NamedTuple's


@pytest.mark.parametrize("cell", ["None", "?", "-", "n.a."])
def test_a_short_file_reads_missing_numbers_as_training_did(sh, cell):
    table, bought, _, _ = sales()
    table = {name: column.astype(object) for name, column in table.items()}
    table["user"][:40] = table["price"][20:60] = table["city"][50:90] = cell
    write_csv("sales.csv", table | {"bought": bought})
    sh(TRAIN)
    write_csv("one.csv", dict.fromkeys(["CITY", "User", "Price"], [cell]))
    expected = handfm.load("m.npz").predict_proba({"city": cell, "user": None, "price": None})
    assert sh("predict m.npz one.csv").numbers() == pytest.approx(expected[:, 1], rel=1e-12)


def test_categories_in_another_format_match_or_get_a_warning(sh):
    table, bought, _, _ = sales()
    days = np.arange(300) % 5 + 13
    table |= {"day": [f"2024-03-{day}" for day in days], "bought": bought}
    write_csv("sales.csv", table)
    sh(TRAIN)
    clean = sh("predict m.npz sales.csv")
    write_csv("t.csv", table | {"city": [unicodedata.normalize("NFD", c) for c in table["city"]]})
    assert sh("predict m.npz t.csv") == clean and clean.err == ""
    write_csv("t.csv", table | {"day": [f"{day}/03/2024" for day in days]})
    for line in (
        "predict m.npz",
        "evaluate -q m.npz",
        "convert --vocabulary m.npz",
        f"{TRAIN} --valid",
    ):
        (warning,) = sh(line, "t.csv").err.splitlines()
        assert "'day'" in warning and "never saw" in warning and "'2024-03-13'" in warning


def test_tags_between_commas_are_not_decimals(sh):
    Path("t.csv").write_text("genres;y\n1,2;0\n2,3;1\n1,3;1\n3;0\n")
    sh(f"train t.csv --target y --kind genres=tags --tag-separator , {QUICK} -o m.npz")
    assert handfm.load("m.npz").encoder_.get_feature_names_out()[-3:].tolist() == [
        f"genres={tag}" for tag in "123"
    ]


def test_auc_is_approximated_for_a_long_file_and_omitted_for_one_class(sh, monkeypatch):
    sh(TRAIN)
    exact = sh("evaluate m.npz sales.csv").figures()
    monkeypatch.setattr(evaluating, "EXACT_ROWS", 100)
    assert sh("evaluate m.npz sales.csv --chunk-rows 30").figures() == pytest.approx(exact, 1e-3)
    Path("one.csv").write_text("city,user,price,bought\nOslo,1,20,no\n")
    result = sh("evaluate m.npz one.csv")
    assert list(result.figures()) == ["rows", "log_loss", "accuracy"] and "no AUC" in result.err


@pytest.mark.parametrize("min_count", [1, 2])
def test_evaluate_shows_missing_and_unseen_cells_beside_those_of_training(sh, min_count):
    def write(name, users, prices):
        write_csv(name, {"the user": users, "price": prices, "y": np.arange(len(users)) % 2})

    once, amounts = [f"rare{i}" for i in range(30)], np.linspace(0, 1, 190).tolist()
    write("old.csv", ["ann", "bob"] * 75 + once + [""] * 20, [""] * 10 + amounts)
    write("new.csv", ["ann"] * 27 + ["cy"] * 12 + [""], amounts[:20] + [""] * 20)
    sh(f"train old.csv --target y --min-count {min_count} --no-early-stopping {QUICK} -o m.npz")
    result = sh("evaluate m.npz new.csv --chunk-rows 7")
    assert [" ".join(line.split()) for line in result.err.splitlines()[-3:]] == [
        "column missing in training unseen in training",
        "the user 2.5% 10.0% 30.0% 15.0%",
        "price 50.0% 5.0% - -",
    ]
    assert list(result.figures()) == ["rows", "log_loss", "auc", "accuracy"]
    assert "missing" not in sh("evaluate m.npz new.csv -q").err


@pytest.mark.parametrize("family", ["fm", "ffm", "afm"])
def test_explained_terms_add_up_to_the_score(sh, family):
    sh(f"{TRAIN} --model {family}")
    scores = sh("predict m.npz sales.csv --raw").numbers()
    rows = sh("explain m.npz sales.csv --rows 3 --top 4 --chunk-rows 2").out.split("\n\n")
    for number, (text, score) in enumerate(zip(rows, scores[:3], strict=True), 1):
        heading, *terms = text.splitlines()
        assert heading.startswith(f"row {number}: score ") and len(terms) == 6
        assert float(heading.split()[3].rstrip(",")) == pytest.approx(score, abs=1e-4)
        assert sum(float(term.split()[0]) for term in terms) == pytest.approx(score, abs=1e-3)
    strongest = sh("explain m.npz sales.csv --by-field").out.splitlines()[1].split()[0]
    strength = handfm.load("m.npz").explain(sales()[0]).field_strength()
    assert float(strongest) == pytest.approx(strength.max(), rel=1e-4)


@pytest.mark.parametrize(("name", "read"), [("x.ffm", "libffm"), ("x.libsvm.bz2", "libsvm")])
def test_convert_gives_two_files_the_same_indices(sh, name, read):
    read = getattr(handfm, f"read_{read}")
    table, bought, _, _ = sales()
    encoder = handfm.Encoder().fit(table)
    sh(f"convert sales.csv --target bought -o {name} --save-vocabulary v.json --chunk-rows 64")
    X, y = read(name)
    assert X.indices.tolist() == encoder.transform(table).indices.tolist()
    assert y.tolist() == (bought == "yes").tolist()

    later = {"price": [50, ""], "city": ["Lima", "Paris"], "user": [2, 99]}
    for label, expected in (({"bought": ["YES", "yes"]}, [1, 1]), ({}, [0, 0])):
        write_csv("later.csv", later | label)
        sh(f"convert later.csv --vocabulary v.json -o {name}")
        X, y = read(name)
        assert X.indices.tolist() == encoder.transform(later).indices.tolist()
        assert y.tolist() == expected
    saved = json.loads(Path("v.json").read_text())
    for damaged in ([], saved | {"version": 99}, saved | {"classes": 1}, saved | {"encoder": {}}):
        Path("v.json").write_text(json.dumps(damaged))
        assert "can't be read as a vocabulary" in sh.refusal(
            "convert later.csv --vocabulary v.json"
        )


@needs_shared
@pytest.mark.parametrize(
    ("name", "how", "least_auc"),
    [
        ("coupon.csv.gz", "--target Y", 0.72),
        ("bank-full.csv.gz", "--target y --drop duration", 0.75),
        ("peer-files/agaricus_test.libsvm", "", 0.99),
        ("peer-files/xlearn_small_train.ffm", "", 0.5),
        ("peer-files/sklearn_svmlight_classification.txt", "", None),
        ("libffm-model/rows.ffm", "", 0.5),
    ],
)
def test_real_files_train_as_they_are(sh, name, how, least_auc):
    sh(f"train {how} {QUICK} -o m.npz", SHARED / name)
    figures = sh("evaluate m.npz", SHARED / name).figures()
    assert figures["auc"] > least_auc if least_auc else np.isfinite(figures["rmse"])
    assert len(sh("predict m.npz", SHARED / name).numbers()) == figures["rows"]


@pytest.mark.parametrize("style", ["({:,.2f})", "{:,.2f}-", "\u2212{:.2f}", "({:.0f})"])
def test_negative_numbers_in_accounting_formats_are_read(sh, style):
    table, bought, _, _ = sales()
    balance = np.random.default_rng(0).integers(-3000, 3000, 300)
    predictions = []
    for cells in (balance, [style.format(-b) if b < 0 else b for b in balance]):
        write_csv("sales.csv", table | {"balance": cells, "bought": bought})
        sh(TRAIN)
        predictions.append(sh("predict m.npz sales.csv").out)
    assert predictions[0] == predictions[1]
