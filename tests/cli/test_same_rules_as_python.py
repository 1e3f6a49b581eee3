"""Labels, ids and missing cells mean the same in a file, in a dict, and to a recommender."""

import numpy as np
import pytest
from commands import QUICK, sales, shell_in, write_csv

import handfm
from handfm import Encoder, FMClassifier, FMRecommender

SEEDED = {"random_state": 0, "max_epochs": 3}
each_way = pytest.mark.parametrize("how", ["", "--stream --chunk-rows 64"])


@pytest.fixture
def sh(tmp_path, monkeypatch, capsys):
    return shell_in(tmp_path, monkeypatch, capsys)


def names(encoder, cells):
    rows = encoder.transform({"code": cells})
    return [rows.feature_names[j].removeprefix("code=") for j in rows.indices]


@each_way
@pytest.mark.filterwarnings("ignore:.*capitals first")
@pytest.mark.parametrize(
    ("no", "yes", "positive"),
    [
        (["no"], ["yes"], "yes"),
        (["No"], ["Yes"], "Yes"),
        (["no", "NO"], ["Yes", "yes"], "yes"),
        (["no"], ["Yes"], "no"),
        ([-1], [1], 1),
    ],
)
def test_the_command_and_python_have_the_same_positive_class(sh, how, no, yes, positive):
    table, bought, _, _ = sales()
    y = [((yes if label == "yes" else no) * 300)[row] for row, label in enumerate(bought)]
    write_csv("t.csv", table | {"y": y})
    flags = "--no-shuffle --no-early-stopping"
    sh(f"train t.csv --target y {QUICK} {flags} {how} -o m.npz")
    model = FMClassifier(**SEEDED, shuffle=False, early_stopping=False).fit(table, y)
    assert handfm.load("m.npz").classes_.tolist() == model.classes_.tolist()
    assert model.classes_[1] == positive and model.score(table, y) > 0.7
    printed = sh("predict m.npz t.csv").numbers()
    assert printed == pytest.approx(model.predict_proba(table)[:, 1], abs=1e-5)


def test_the_command_and_python_warn_when_letter_case_decides_the_positive_class(sh):
    table, bought, _, _ = sales()
    y = np.where(bought == "yes", "Yes", "no")
    write_csv("t.csv", table | {"y": y})
    assert "'no' is the positive class" in sh(f"train t.csv --target y {QUICK} -o m.npz").err
    with pytest.warns(UserWarning, match="'no' is the positive class.*same letter case"):
        FMClassifier(**SEEDED).fit(table, y)


@pytest.mark.parametrize("cell", ["", "NA", "N/A", "#N/A", "null", "\\N", "?", "None", "-"])
def test_a_missing_cell_is_the_same_in_a_file_and_in_a_dict(sh, cell):
    table, bought, _, _ = sales()
    table = {name: column.astype(object) for name, column in table.items()}
    explicit = {name: column.copy() for name, column in table.items()}
    is_word = cell in ("?", "None", "-")  # these are missing only among numbers
    for first, name in enumerate(table):
        table[name][first::7] = cell
        explicit[name][first::7] = cell if is_word and name == "city" else None
    write_csv("t.csv", table | {"y": bought})
    sh(f"train t.csv --target y {QUICK} -o m.npz")
    expected = FMClassifier(**SEEDED).fit(explicit, bought).decision_function(explicit)
    for model in (handfm.load("m.npz"), FMClassifier(**SEEDED).fit(table, bought)):
        np.testing.assert_array_equal(model.decision_function(table), expected)
        one_row = model.decision_function({name: column[1] for name, column in table.items()})
        assert one_row == pytest.approx(expected[1])
        assert (f"city={cell}" in model.encoder_.get_feature_names_out()) == is_word


def test_numbers_as_text_get_a_warning_about_the_positive_class():
    with pytest.warns(UserWarning, match="'9' is the positive class.*as numbers"):
        FMClassifier(**SEEDED).fit(np.eye(4), ["9", "10"] * 2)


def test_a_missing_label_or_id_is_refused_in_python_too():
    for label in ("NA", "?"):
        with pytest.raises(ValueError, match="row 1.*label is missing"):
            FMClassifier().fit(np.eye(3), ["yes", label, "yes"])
    with pytest.raises(ValueError, match="'user', row 1.*id is missing"):
        FMRecommender().fit({"user": ["ann", "NA"], "item": [1, 2]})


@pytest.mark.parametrize("copies", [1, 20], ids=["a few rows", "whole columns"])
@pytest.mark.parametrize("kind", ["categorical", "tags"])
@pytest.mark.parametrize("codes", [("0123", "123"), ("3.10", "3.1"), ("+47", "47")])
def test_codes_that_differ_as_text_are_separate_categories(codes, kind, copies):
    encoder = Encoder({"code": kind}).fit({"code": [*codes, "x"]})
    assert names(encoder, [*codes] * copies) == [*codes] * copies
    model = FMRecommender(max_epochs=1).fit({"user": [1, 2, 2], "item": [*codes, "x"]})
    for code in codes:
        assert model.recommend(1, among=[code], exclude_seen=False)["item"].tolist() == [code]


@pytest.mark.parametrize("trained", ["007", "7", 7, "7.0"])
@pytest.mark.parametrize("asked", ["007", "07", "7", 7, 7.0])
def test_a_code_that_was_written_in_one_way_matches_its_other_forms(trained, asked):
    encoder = Encoder({"code": "categorical"}).fit({"code": [trained, "x"]})
    assert names(encoder, [asked]) == names(encoder, [asked] * 20)[:1] == ["7"]
    assert encoder.partial_fit({"code": [asked, "y"]}).n_features_ == 5
    items = {"item": [asked, "x"], "kind": ["a", "a"]}
    model = FMRecommender(max_epochs=1).fit({"user": [1, 2], "item": [trained, "x"]}, items=items)
    assert len(model.items_) == 2
    assert model.recommend(2, among=[asked])["item"].tolist() == [trained]


def test_a_table_with_both_forms_of_an_id_adds_the_one_that_the_log_lacks():
    items = {"item": ["007", "7", "x"], "kind": ["a", "b", "a"]}
    for logged in ("007", "7"):
        model = FMRecommender(max_epochs=1).fit(
            {"user": [1, 2], "item": [logged, "x"]}, items=items
        )
        assert sorted(model.items_) == ["007", "7", "x"]


@each_way
def test_codes_in_different_chunks_are_separate_categories(sh, how):
    codes = ["0123"] * 150 + ["123"] * 150
    write_csv("t.csv", {"code": codes, "y": sales()[1]})
    sh(f"train t.csv --target y {QUICK} {how} -o m.npz")
    assert names(handfm.load("m.npz").encoder_, ["0123", "123"]) == ["0123", "123"]


def test_ids_that_are_words_or_times_are_never_merged_or_missing():
    users = ["True", "true", "1", "1.00", "Nan", "2024-01-01", "2024-01-01 00:00"]
    model = FMRecommender(max_epochs=1).fit({"user": users, "item": range(len(users))})
    assert sorted(model.users_) == sorted(users)
    for item, user in enumerate(users):
        assert item not in model.recommend(user, len(users))["item"]


def test_minus_one_is_the_negative_class_unless_zero_is_there_too():
    X, y = np.eye(6), np.arange(6) % 2
    model = FMClassifier(**SEEDED).fit(X, y)
    assert model.score(X, 2 * y - 1) == model.score(X, y)
    with pytest.raises(ValueError, match="-1 is neither of the classes"):
        model.partial_fit(X, np.arange(6) % 3 - 1)
