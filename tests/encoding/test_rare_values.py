"""Which categories get a feature, and what is stored about those that get none."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from encoding.helpers import reloaded
from encoding.test_encoder import names

import handfm
from handfm import Encoder
from handfm.storage import encoders

pytestmark = pytest.mark.filterwarnings("error")
EMAILS = [f"person{i}@example.org" for i in range(300)]


def test_an_id_that_came_once_has_a_feature_so_that_other_means_never_seen():
    ids = np.random.default_rng(0).zipf(1.2, 3000) % 10**6
    fitted = Encoder()
    assert names(fitted.fit_transform({"user": ids})) == [f"user={i}" for i in ids]
    assert names(fitted.transform({"user": -1})) == ["user=<other>"]
    assert names(reloaded(fitted).partial_fit({"user": -1}).transform({"user": -1})) == ["user=-1"]


@pytest.mark.parametrize("ids", [EMAILS, list(range(300))])
def test_ids_that_looked_unique_at_first_are_learnt_when_they_repeat(ids):
    fitted = reloaded(Encoder().partial_fit({"user": ids[:200]}))
    assert fitted.n_features_ == 2 and "200 rare values left out" in fitted.summary()
    fitted = reloaded(fitted.partial_fit({"user": [ids[0], ids[200]]}))
    assert list(fitted.get_feature_names_out()[2:]) == [f"user={ids[0]}"]
    later = [*ids[:200], ids[201]]  # the column is then no longer nearly unique
    rows = fitted.partial_fit({"user": later}).transform({"user": later})
    assert names(rows) == [f"user={id}" for id in later]


@pytest.mark.parametrize(
    "more",
    [["unknown"] * 50, ["unknown"] * 1000, EMAILS[1:41], EMAILS[1:31] * 9],
    ids=["a placeholder", "mostly a placeholder", "some come twice", "oversampled"],
)
def test_placeholders_and_copies_do_not_make_private_cells_into_ids(more):
    cells = np.random.default_rng(0).permutation(EMAILS + more).tolist()
    fitted = Encoder().fit({"x": cells}).partial_fit({"x": [f"new{c}" for c in EMAILS[:50]]})
    assert set(fitted.get_feature_names_out()[2:]) == {f"x={cell}" for cell in more}


def test_the_street_of_an_address_is_not_stored():
    cells = [f"The Lane{i}, Town{i % 20}, ST{i % 5}" for i in range(300)]
    stored = json.dumps(encoders.write(Encoder().fit({"x": cells}))).lower()
    assert "town7" in stored and "lane" not in stored


@pytest.mark.parametrize(
    "n_ids",
    [{1: 4820, 2: 347, 3: 124, 9: 228}, {1: 8637, 2: 233, 3: 51, 11: 70}, {1: 300, 30: 300}],
    ids=["as in Criteo", "as in Avazu", "regulars and visitors"],
)
def test_ids_with_a_long_tail_all_have_features(n_ids):
    cells = [f"id{times}-{i}" for times, n in n_ids.items() for i in range(n)]
    cells = np.repeat(cells, np.repeat(list(n_ids), list(n_ids.values())))
    assert Encoder().fit({"x": cells}).n_features_ == 2 + sum(n_ids.values())


def test_an_explicit_min_count_adds_up_through_files_and_has_no_exception():
    assert Encoder(min_count=1).fit({"x": EMAILS}).n_features_ == 2 + len(EMAILS)
    fitted, sizes = Encoder(min_count=3), []
    for other in "abcd":
        fitted = reloaded(fitted.partial_fit({"x": ["thrice", other]}))
        sizes.append(fitted.n_features_)
    assert sizes == [2, 2, 3, 3]


@pytest.mark.parametrize("kind", [None, "tags", "timestamp"])
@pytest.mark.parametrize("min_count", ["auto", 2, 5])
def test_nothing_stored_holds_a_cell_that_has_no_feature(min_count, kind, tmp_path):
    table = {"x": EMAILS, "shop": ["a", "b"] * 150}
    encoder = Encoder(kind and {"x": kind}, min_count=min_count)
    model = handfm.FMClassifier(encoder=encoder, max_epochs=1).fit(table, table["shop"])
    model.partial_fit({"x": ["new@example.org"], "shop": ["a"]}, ["a"])
    model.save(tmp_path / "m.npz", training_state=True)
    stored = [np.load(tmp_path / "m.npz")["header"].tobytes(), pickle.dumps(model.encoder_)]
    stored.append(pickle.dumps(model.explain(table)))
    assert all(b"shop" in data and b"@example.org" not in data for data in stored)


def test_an_old_encoder_keeps_its_min_count_and_counts_but_not_its_rare_cells():
    folder = Path(__file__).parents[1] / "fixtures" / "9d5d798"
    from_file = encoders.read_vocabulary(folder / "vocabulary.json").encoder
    row = json.loads((folder / "encoder.json").read_text())["X"]
    row = {name: cells[0] for name, cells in row.items()}
    for old in (from_file, pickle.loads((folder / "encoder.pickle").read_bytes())):
        assert b"Rare" not in pickle.dumps(old) and "Rare" not in str(encoders.write(old))
        grown = reloaded(old.set_params(min_count="auto"))
        grown.partial_fit([row | {"city": "Rare"}, row | {"city": "New"}])
        assert {"city=Rare", "city=New"} & set(grown.get_feature_names_out()) == {"city=Rare"}


@pytest.mark.parametrize("pieces", [[1] * 200, [3, 197], [20, 180]])
def test_amounts_that_start_in_a_small_piece_are_still_learnt(pieces):
    prices, fitted = np.random.default_rng(0).uniform(0, 100, 1200), Encoder()
    for piece in np.split(prices[:200], np.cumsum(pieces)[:-1]):
        fitted.partial_fit({"price": piece})
    known = np.array([float(name[6:]) for name in fitted.get_feature_names_out()[2:]])
    found = [float(name[6:]) for name in names(reloaded(fitted).transform({"price": prices}))]
    assert found == known[np.abs(prices[:, None] - known).argmin(axis=1)].tolist()
    assert len(known) == 32 and np.mean(np.abs(found - prices)) < 3
