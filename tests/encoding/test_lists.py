"""Lists that were printed as text, and the spaces inside categories."""

import json
import pickle

import numpy as np
import pytest
from encoding.helpers import BASKETS, as_first_released, reloaded
from encoding.test_encoder import BOTH_ROUTES, assert_same, names

from handfm import Encoder

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    "show",
    [
        str,
        json.dumps,
        lambda ids: str(tuple(ids)),
        lambda ids: str(set(ids)),
        lambda ids: str(np.array(ids)),
        lambda ids: str(list(np.array(ids))),
        lambda ids: "^".join(map(str, ids)),
    ],
)
@pytest.mark.parametrize("item", [int, "née {}".format], ids=["numbers", "words"])
def test_a_printed_list_is_the_list(show, item):
    lists = [[item(number % 40) for number in basket] for basket in BASKETS[:100]]
    expected = Encoder().fit_transform({"x": lists})
    fitted = reloaded(Encoder().fit({"x": list(map(show, lists))}))
    assert_same(fitted.transform({"x": list(map(show, lists))}), expected)
    assert_same(fitted.transform({"x": lists}), expected)


@pytest.mark.parametrize(
    "cell, tags",
    [
        ("[New York]", ["New York"]),
        ("[Children's, Women's]", ["Children's", "Women's"]),
        ("""["it's", 'a, b', None]""", ["a, b", "it's"]),
        ("[REC]|[REC]", ["[REC]"]),
        ("[]", ["<missing>"]),
    ],
)
def test_awkward_printed_lists(cell, tags):
    assert names(Encoder({"x": "tags"}).fit_transform({"x": [cell]})) == [f"x={t}" for t in tags]


@pytest.mark.parametrize(
    "cells", [["(not set)", "(none)"], ["(0, 5]", "(5, 9]"], ['{"a": 1, "b": 2}']]
)
def test_brackets_alone_make_no_list(cells):
    assert Encoder().fit({"x": cells}).kinds_ == {"x": "categorical"}


@BOTH_ROUTES
@pytest.mark.parametrize("kind", ["categorical", "tags", "hashed"])
def test_a_no_break_space_is_a_space_except_to_an_encoder_of_the_first_release(kind, copies):
    plain, odd = {"x": ["New York"] * copies}, {"x": ["New\xa0York"] * copies}
    for training in (plain, odd):
        fitted = reloaded(Encoder({"x": kind}).fit(training))
        assert_same(fitted.transform(odd), fitted.transform(plain))
    old = pickle.loads(pickle.dumps(as_first_released(Encoder({"x": kind}).fit(plain))))
    assert old.transform({"x": "New\xa0York"}).indices != old.transform(plain).indices[0]


def test_an_encoder_of_the_first_release_still_splits_what_looks_like_a_list():
    old = as_first_released(Encoder().fit({"x": [["[a", "b]"]]}))
    assert names(old.transform({"x": "[a|b]"})) == ["x=[a", "x=b]"]


_rng = np.random.default_rng(0)
PICKED = [[f"w{j}" for j in _rng.choice(60, 4, replace=False)] for _ in range(400)]
RAGGED = [sorted(f"w{j}" for j in _rng.choice(20, 1 + i % 3, replace=False)) for i in range(2000)]


@pytest.mark.parametrize(
    "lists, show",
    [(PICKED, mark.join) for mark in (",", ", ", ";", "; ", " ", "  ", "|", "^")]
    + [(PICKED, mark.join) for mark in ("/", " / ", "+", "\n", "\r\n", "\t", "\u3001")]
    + [
        (PICKED * 2, ", ".join),
        (
            [["hi", *words, "thanks"] for words in PICKED],
            lambda w: f"Hi, {' '.join(w[1:5])}, thanks",
        ),
        (
            [words + ["bbc"] * (i % 3 == 0) for i, words in enumerate(PICKED)],
            lambda words: " ".join(words).replace("bbc", "| BBC"),
        ),
        ([[str(100 + int(w[1:])) for w in words] for words in PICKED], " ".join),
        ([[str(100 + int(w[1:])) for w in words] for words in PICKED], ",".join),
        (PICKED, lambda words: '{}, {} ({}) "{}"!'.format(words[0].upper(), *words[1:])),
        ([[f"New {w}" for w in words] for words in PICKED], ", ".join),
        ([list(map(str, basket)) for basket in BASKETS], ",".join),
        (RAGGED, ", ".join),
        ([[f"w{j}" for j in _rng.choice(40, 2, replace=False)] for _ in range(2000)], " ".join),
    ],
)
def test_text_is_split_where_cells_seldom_repeat_and_their_pieces_do(lists, show):
    texts = [*map(show, lists), None, "N/A"]
    expected = Encoder().fit_transform({"x": [*lists, None, None]})
    fitted = reloaded(Encoder().fit({"x": texts}))
    assert_same(fitted.transform({"x": texts}), expected)
    assert_same(fitted.transform({"x": texts[0]}), expected[0])


@pytest.mark.parametrize(
    "name, cells",
    [
        ("x", [f"{a} {b}" for a, b, *_ in PICKED] * 3),
        ("x", [f"{a}, {b}" for a, b, *_ in PICKED] * 3),
        ("x", [f"Last{i}, First{j}" for i, j in _rng.integers(40, size=(2000, 2))]),
        ("x", [f"Customer {i}" for i in range(400)]),
        ("x", [f"person{i}@example.org" for i in range(400)]),
        ("x", [f"{a}/{b}" for a, b, *_ in PICKED]),
        ("x", [f"/usr/{a}/{b}/{c}" for a, b, c, _ in PICKED]),
        ("x", [f"https://example.org/{a}/{b}" for a, b, *_ in PICKED]),
        ("x", [f"{d}/{m}/{y}" for d in range(1, 13) for m in range(1, 13) for y in (2023, 2024)]),
        ("x", [f"{n:,}".replace(",", " ") for n in range(100_000, 900_000, 2500)]),
        ("x", ["New York", "New Delhi", "York", "Delhi"]),
        ("customer", [f"{a} {b}" for a, b, *_ in PICKED]),
    ],
)
def test_names_stay_whole(name, cells):
    assert Encoder().fit({name: cells}).kinds_ == {name: "categorical"}


@pytest.mark.parametrize("name", ["category", "artist", "product", "diagnosis_code"])
@pytest.mark.parametrize("mark", [", ", " "])
def test_a_list_is_split_under_the_name_of_one_item(name, mark):
    rows = Encoder().fit_transform({name: list(map(mark.join, PICKED))})
    assert_same(rows, Encoder().fit_transform({name: PICKED}))


def test_a_column_that_is_said_to_be_tags_is_split_even_if_its_cells_repeat():
    assert names(Encoder({"x": "tags"}).fit_transform({"x": ["a, b"] * 2})) == ["x=a", "x=b"] * 2
    cells = ["Smith, J"] * 20 + ["Smith, J|Lee, K"]
    assert names(Encoder({"x": "tags"}).fit_transform({"x": cells}))[0] == "x=Smith, J"


def test_a_long_text_gives_its_first_words_and_keeps_none_that_came_once():
    rng = np.random.default_rng(0)
    texts = [[f"w{j}" for j in rng.permutation(700)] for _ in range(200)]
    texts[0][0] = "someone@example.org"
    rows = Encoder().fit_transform({"x": list(map(" ".join, texts))})
    assert np.diff(rows.indptr).max() == 64
    assert set(names(rows[0])) == {"x=<other>", *(f"x={word}" for word in texts[0][1:64])}
