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
