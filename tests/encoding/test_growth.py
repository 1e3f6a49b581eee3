"""What counting more tables does, and what time and memory it takes."""

import copy
import pickle
import pickletools

import numpy as np
import pytest
from encoding.helpers import BASKETS, TIMES, VECTORS, calls, peak_bytes
from encoding.test_encoder import assert_same

import handfm
from handfm import Encoder
from handfm.storage import encoders

pytestmark = pytest.mark.filterwarnings("error")


def test_only_the_very_same_table_counts_once():
    users = np.arange(3000) % 100
    first, second = ({"user": users, "item": [f"i{i % 1500}" for i in range(3000)]} for _ in "12")
    first["item"][1234] = second["item"][1234] = "once"
    second["item"][2345] = "another"
    fitted = Encoder(min_count=2).fit(first)
    assert "item=once" not in fitted.partial_fit(copy.deepcopy(first)).get_feature_names_out()
    assert "item=once" in fitted.partial_fit(second).get_feature_names_out()


def test_growing_costs_by_the_rows_and_not_by_the_vocabulary():
    def costs(n):
        ids = np.concatenate([np.arange(n), np.arange(n // 2)])
        fitted, table = Encoder().fit({"user": ids}), {"user": [-1, -1, 3, n - 1]}
        other = {"user": [-2, -2, 4, n - 2]}
        return calls(fitted._extended, table), peak_bytes(fitted._extended, other)

    assert np.all(np.array(costs(30_000)) < 1.5 * np.array(costs(1000)))


def test_matching_names_costs_in_proportion_to_their_number():
    def cost(n):
        table = {f"c{i}": ["a"] for i in range(n)}
        shouted = {name.upper(): cells for name, cells in table.items()}
        fitted = Encoder(dict.fromkeys(shouted, "categorical"))
        return calls(lambda: (fitted.fit(table).transform(shouted), fitted._features_of(*shouted)))

    assert cost(400) < 4.2 * cost(100)


def test_one_long_label_costs_its_own_length():
    def refused(matrix):
        with pytest.raises(ValueError, match="must hold numbers"):
            handfm.FMRegressor(backend="numpy").fit(matrix, np.zeros(len(matrix)))

    cells = ["x" * 3000, *["a", "b"] * 10_000]
    refused([["a"]])  # so that imports are not counted
    assert peak_bytes(Encoder().fit_transform, {"x": cells}) < 5e6  # padded cells take 240e6
    assert peak_bytes(refused, [[cell] for cell in cells]) < 5e6


def test_pickles_name_no_private_class():
    fitted = Encoder({0: "tags"}).fit({0: BASKETS, "at": TIMES, "v": VECTORS})
    rows = fitted.transform({0: BASKETS, "at": TIMES, "v": VECTORS})
    for thing in (fitted, rows):
        texts = {
            text for _, text, _ in pickletools.genops(pickle.dumps(thing)) if type(text) is str
        }
        assert {text for text in texts if text.startswith("handfm")} == {type(thing).__module__}
    again = pickle.loads(pickle.dumps(fitted))
    assert again.kinds == {0: "tags"} and encoders.write(again) == encoders.write(fitted)
    assert_same(pickle.loads(pickle.dumps(rows)), rows)


def test_a_table_that_the_first_release_counted_last_is_still_known():
    state = encoders.write(Encoder(min_count=2).fit({"u": ["a", "a", "b"]}))
    state["fitted"]["checksum"] = 476326564  # as that release wrote it
    assert encoders.read(state).partial_fit({"u": ["a", "a", "b"]}).n_features_ == 3


def test_one_long_class_costs_its_own_length(tmp_path):
    X, y = np.ones((5000, 1)), ["x" * 3000] * 2 + ["no"] * 4998
    model = handfm.FMClassifier(max_epochs=1).fit(X, y)  # so that compiling is not counted
    assert peak_bytes(model.fit, X, y) < 5e6 and peak_bytes(model.score, X, y) < 5e6  # not 60e6
    model.save(tmp_path / "m.npz")
    assert handfm.load(tmp_path / "m.npz").classes_.tolist() == ["no", "x" * 3000]
