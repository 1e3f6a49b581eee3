"""The Encoder: what cells mean, how they are encoded, and how an encoding grows and is kept."""

import copy
import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import dok_matrix
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from handfm.data.rows import Rows
from handfm.encoding import amounts, fitting, frames, values
from handfm.encoding.encoder import FEW_ROWS, Encoder, fit_chunks
from handfm.encoding.frames import CellError
from handfm.storage import encoders

KINDS = {"c": "categorical", "s": "scaled", "b": "binned", "t": "tags", "h": "hashed"}
BOTH_ROUTES = pytest.mark.parametrize("copies", [1, FEW_ROWS + 1])


def mixed_table(n=200, seed=0):
    rng = np.random.default_rng(seed)
    table = {
        "c": [f"c{level}" for level in rng.zipf(1.5, n)],
        "s": rng.normal(5, 2, n).tolist(),
        "b": rng.exponential(size=n).tolist(),
        "t": [rng.choice(list("abcde"), rng.integers(4)).tolist() for _ in range(n)],
        "h": rng.integers(10**17, size=n).tolist(),
    }
    return {k: [None if rng.random() < 0.1 else v for v in cells] for k, cells in table.items()}


def names(rows):
    return [rows.feature_names[j] for j in rows.indices]


def assert_same(a, b):
    for part in ("indptr", "indices", "values", "fields"):
        np.testing.assert_array_equal(getattr(a, part), getattr(b, part))
    assert a.feature_names == b.feature_names


def test_one_hot_columns_equal_scikit_learns():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.choice(list("xyz"), 300), "b": rng.integers(12, size=300)})
    rows = Encoder().fit_transform(table)
    oracle = OneHotEncoder(feature_name_combiner=lambda c, v: f"{c}={v}").fit(table)
    kept = [j for j, name in enumerate(rows.feature_names) if "<" not in name]
    assert [rows.feature_names[j] for j in kept] == list(oracle.get_feature_names_out())
    np.testing.assert_array_equal(rows.toarray()[:, kept], oracle.transform(table).toarray())
    assert rows.field_names == ("a", "b")


@pytest.mark.parametrize("n", [5, 200])
@pytest.mark.parametrize(
    "convert",
    [
        pl.DataFrame,
        pa.table,
        pa.record_batch,
        lambda table: pa.table(table).to_pylist(),
        lambda table: pl.DataFrame(table).cast({"c": pl.Categorical}),
        lambda table: pl.DataFrame(table).to_pandas(use_pyarrow_extension_array=True),
        lambda table: pd.DataFrame(table, dtype=object),
        lambda table: pd.DataFrame(table, dtype=object).astype(
            {"c": "category", "s": float, "b": "Float64", "h": "Int64"}
        ),
        lambda table: {
            name: ["|".join(v) if type(v) is list else v and str(v) for v in cells]
            for name, cells in table.items()
        },
    ],
)
def test_every_library_gives_the_same_rows(convert, n):
    table = mixed_table(n)
    fitted = Encoder(KINDS, hash_size=50)
    expected = fitted.fit_transform(table)
    assert_same(Encoder(KINDS, hash_size=50).fit_transform(convert(table)), expected)
    assert_same(fitted.transform(convert(table)), expected)
    chosen = [3, 0, 3]
    assert_same(fitted.transform(frames.take(convert(table), chosen)), expected[chosen])


MOMENT = datetime(2013, 1, 2, 5, 30)
SPELLINGS = {
    "7": [7, 7.0, "7", " 7.0 ", "+07", np.int8(7), np.float32(7), Decimal("7.00"), b"7"],
    "0.1": [0.1, "0.10", ".1", np.float32(0.1), "1e-1"],
    "0": [0, -0.0, "-0", False, "False", np.False_],
    "1": [True, "true", "TRUE", 1],
    "9007199254740993": [2**53 + 1, "9007199254740993", np.uint64(2**53 + 1)],
    "12e45": ["12e45"],
    "2013-01-02": [
        date(2013, 1, 2),
        pd.Timestamp("2013-01-02"),
        np.datetime64("2013-01-02", "ns"),
        "2013-01-02 00:00:00",
    ],
    "2013-01-02T05:30:00": [
        MOMENT,
        np.datetime64(MOMENT, "ns"),
        "2013-01-02 05:30",
        "2013-01-02T05:30:00.000Z",
        "2013-01-02T00:30:00-0500",
        pd.Timestamp("2013-01-02 00:30", tz=timezone(timedelta(hours=-5))),
    ],
    "<missing>": [None, np.nan, pd.NA, pd.NaT, np.datetime64("NaT", "s"), "", " ", np.ma.masked],
}


@BOTH_ROUTES
@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_of_a_value_are_one_category(name, copies):
    fitted = Encoder({"x": "categorical"}).fit({"x": SPELLINGS[name][:1]})
    assert set(names(fitted.transform({"x": SPELLINGS[name] * copies}))) == {f"x={name}"}


@BOTH_ROUTES
@pytest.mark.parametrize(
    "cells, dtype",
    [
        ([date(2013, 1, 2), None, date(1969, 5, 6)], pl.Date),
        ([MOMENT, None], pl.Datetime("ns")),
        ([MOMENT.replace(tzinfo=timezone.utc), None], pl.Datetime("us", "Asia/Tokyo")),
        ([timedelta(minutes=2), None], pl.Duration("ns")),
        ([True, None, False], pl.Boolean),
        ([0.1, None, 2.7], pl.Float32),
        ([2**53, 2**53 + 1, None], pl.Int64),
        ([-128, 127], pl.Int8),
        ([2**64 - 1, 2**64 - 2], pl.UInt64),
        ([None, None], pl.String),
    ],
)
def test_typed_columns_mean_what_their_values_do(cells, dtype, copies):
    fitted = Encoder({"x": "categorical"})
    expected = fitted.fit_transform({"x": cells * copies})
    assert len(set(expected.indices)) == len(set(cells))
    frame = pl.DataFrame({"x": pl.Series(cells * copies, dtype=dtype)})
    forms = [frame, frame.to_arrow(), frame.to_pandas(use_pyarrow_extension_array=True)]
    if dtype != pl.Int64:  # these two conversions round long integers beside a missing cell
        forms += [frame.to_pandas(), {"x": frame["x"].to_numpy()}]
    for table in forms:
        assert_same(fitted.transform(table), expected)


NUMBERS = st.none() | st.floats(allow_infinity=False) | st.integers(-3, 3)
WORDS = NUMBERS | st.text("ab1.0 -", max_size=3) | st.booleans()
CELLS = {"c": WORDS, "s": NUMBERS, "b": NUMBERS, "t": WORDS | st.lists(WORDS), "h": WORDS}
RECORDS = st.lists(st.fixed_dictionaries(CELLS), min_size=1, max_size=8)


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:The column")
@settings(derandomize=True, deadline=None, max_examples=80)
@given(RECORDS, RECORDS)
def test_a_row_alone_is_encoded_as_it_is_in_a_table(train, new):
    fitted = Encoder(KINDS, hash_size=7).fit({k: [row[k] for row in train] for k in KINDS})
    records = train + new
    rows = fitted.transform({k: [row[k] for row in records] * FEW_ROWS for k in KINDS})
    for number, record in enumerate(records):
        assert_same(fitted.transform(record), rows[number])
    # The public constructor sorts, sums, drops zeros and checks ranges: nothing may be left to do.
    arrays = rows.indptr, rows.indices, rows.values, rows.fields
    names = {"n_features": rows.n_features, "feature_names": rows.feature_names}
    assert_same(Rows(*arrays, **names), rows)
    assert_same(encoders.read(encoders.write(fitted)).transform(new[0]), rows[len(train)])


@settings(derandomize=True, deadline=None)
@given(st.text("0123456789.+-eE TZ:"))
def test_a_category_is_its_own_spelling(text):
    assert values.category(values.category(text)) == values.category(text)


def test_rare_unseen_and_missing():
    fitted = Encoder(min_count=2).fit({"x": ["a", "a", "b"]})
    rows = fitted.transform({"x": ["a", "b", "z", None]})
    assert names(rows) == ["x=a", "x=<other>", "x=<other>", "x=<missing>"]


def test_tags_share_a_value_of_one():
    fitted = Encoder().fit({"g": ["a|b", "b"]})
    rows = fitted.transform({"g": [{"b", "y", "z", "a"}, "a | a", []]})
    assert names(rows) == ["g=<other>", "g=a", "g=b", "g=a", "g=<missing>"]
    assert rows.values.tolist() == [0.5, 0.25, 0.25, 1, 1]


def test_bins_are_quantiles_and_a_heavy_value_stands_alone():
    x = np.concatenate([np.random.default_rng(0).normal(size=7000), np.zeros(3000)])
    rows = Encoder({"x": "binned"}, n_bins=8).fit_transform({"x": x})
    assert rows.indices[-1] not in rows.indices[:7000]
    assert np.sort(np.bincount(rows.indices))[-7:].tolist() == [1000] * 6 + [3000]
    for value, name in zip(x, names(rows), strict=True):
        low, high = map(float, name[3:-1].split(","))
        assert low <= value < high


def test_scaling_standardises_and_shrugs_off_outliers():
    x = np.random.default_rng(0).normal(2e5, 400, 2000)
    for column in (x, x * 1e300, x * 1e-300, np.append(x, 1e308)):
        fitted = Encoder({"x": "scaled"}).fit({"x": column})
        scaled = fitted.transform({"x": column[:2000]}).values
        np.testing.assert_allclose(scaled, (x - x.mean()) / x.std(), rtol=0.05, atol=0.02)
        assert fitted.transform({"x": -1.7e308}).values.tolist() == [-10]


def test_hashing_and_loading_need_neither_this_process_nor_a_table_library():
    fitted = Encoder({"x": "hashed"}).fit({"x": ["a"]})
    code = (
        "import json, sys; from handfm.storage import encoders;"
        "encoder = encoders.read(json.loads(sys.argv[1]));"
        "print(encoder.transform({'x': ['a', 'b']}).indices.tolist());"
        "assert not {'pandas', 'polars', 'sklearn', 'scipy', 'numba'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", code, json.dumps(encoders.write(fitted))]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": "7"})
    assert json.loads(printed) == fitted.transform({"x": ["a", "b"]}).indices.tolist()


def test_columns_are_matched_by_name():
    fitted = Encoder({"Z ": "drop"}).fit({"a": ["x"], "b": ["y"], "z": [1]})
    assert names(fitted.transform({"more": 1, " B": "y", "a": "x"})) == ["a=x", "b=y"]
    with pytest.raises(ValueError, match="no column 'b'"):
        fitted.transform({"a": "x"})
    with pytest.raises(ValueError, match="could be any of"):
        fitted.transform({"a": "x", "B": "y", "b ": "y"})
    with pytest.raises(ValueError, match="no column 'A'"):
        Encoder().fit({"a": ["x"], "A": ["y"]}).transform({"a": "x"})


@BOTH_ROUTES
@pytest.mark.parametrize(
    "column, bad, message",
    [(c, np.inf, "infinite") for c in KINDS]
    + [(c, bad, "not a plain number") for c in "sb" for bad in ("oops", "1_0", [1])]
    + [("b", "-inf", "infinite"), ("s", 10**400, "infinite"), ("c", [1], "several values")]
    + [("t", [["a"]], "flat"), ("h", {"a": 1}, "not text")],
)
def test_a_bad_cell_is_named_and_changes_nothing(column, bad, message, copies):
    fitted = Encoder(KINDS).fit(mixed_table())
    before = encoders.write(fitted)
    table = mixed_table(4 * copies, seed=1)
    table[column][2] = bad
    for method in (fitted.transform, fitted.partial_fit, fitted.fit):
        with pytest.raises(CellError, match=message) as caught:
            method(table)
        error = pickle.loads(pickle.dumps(caught.value))
        assert (error.column, error.row) == (column, 2)
    assert encoders.write(fitted) == before


@pytest.mark.parametrize(
    "options, table, message",
    [
        ({}, {}, "empty"),
        ({}, {"a": []}, "empty"),
        ({}, np.ones((2, 2)), "Expected a table"),
        ({}, {"a": [1], "b": [1, 2]}, "one length"),
        ({}, {"a": np.ones((2, 2, 2))}, "flat"),
        ({}, {"a": {0: 1}}, "Make it a list"),
        ({}, pd.DataFrame([[1, 2]], columns=["a", "a"]), "Two columns"),
        ({"kinds": {"a": "drop"}}, {"a": [1]}, "Every column"),
        ({"kinds": {"b": "drop"}}, {"a": [1]}, "no column 'b'"),
        ({"kinds": {"a": "number"}}, {"a": [1]}, "The kinds are"),
        ({"kinds": ["a"]}, {"a": [1]}, "kinds must"),
        ({"min_count": 0}, {"a": [1]}, "min_count"),
        ({"n_bins": 2.5}, {"a": [1]}, "n_bins"),
        ({"hash_size": 2**40}, {"a": [1]}, "hash_size"),
        ({"separator": ""}, {"a": [1]}, "separator"),
    ],
)
def test_bad_tables_and_settings(options, table, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Encoder(**options).fit(table)


def test_what_is_a_table():
    assert not any(map(frames.is_table, [dok_matrix((2, 2)), np.ones((2, 2)), [[1]]]))
    assert frames.n_rows({"user": 1, "genres": ["a", "b"]}) == 1
    assert len(Encoder().fit({"a": ["x"]}).transform({"a": []})) == 0


@pytest.mark.filterwarnings("ignore:.*too few")
def test_partial_fit_appends_and_adds_up_rare_counts():
    first = {"u": ["a", "a", "b"], "v": ["x", "x", "x"], "price": [1.5, 2.5, 3.5]}
    fitted = Encoder(min_count=2).partial_fit(first)
    old = fitted.transform(first)
    before = list(fitted.get_feature_names_out())
    fitted = encoders.read(json.loads(json.dumps(encoders.write(fitted))))
    assert list(fitted.partial_fit(copy.deepcopy(first)).get_feature_names_out()) == before
    fitted.partial_fit({"u": ["b", "c"], "v": ["y", "y"], "price": [90.5, 99.5]})
    assert list(fitted.get_feature_names_out()) == [*before, "u=b", "v=y"]
    assert old.feature_names == before


def test_a_stream_gives_the_encoding_of_its_whole(monkeypatch):
    monkeypatch.setattr(fitting, "STREAM_SAMPLE", 100)
    table = mixed_table(1200)

    def chunks():
        return (frames.take(table, range(start, start + 40)) for start in range(0, 1200, 40))

    kinds = {"s": "scaled", "h": "hashed"}
    streamed = fit_chunks(Encoder(kinds, hash_size=9), chunks())
    assert_same(streamed.transform(table), Encoder(kinds, hash_size=9).fit_transform(table))
    table["b"][777] = "oops"
    with pytest.raises(CellError, match="row 777"):
        fit_chunks(Encoder(kinds), chunks())


def test_a_long_streams_value_counts_stay_small_and_true(monkeypatch):
    monkeypatch.setattr(amounts, "MOST_VALUES", 1000)
    x = np.sort(np.random.default_rng(0).normal(size=50_000))
    tally = amounts.EMPTY
    for chunk in np.split(x, 100):
        tally = amounts.add_counts(tally, chunk)
        assert len(tally.numbers) <= 1500
    shares = np.searchsorted(x, amounts.bin_edges(tally, 10)) / len(x)
    np.testing.assert_allclose(shares, np.arange(1, 10) / 10, atol=0.01)


def places(state):
    for key in range(len(state)) if isinstance(state, list) else list(state):
        yield state, key
        if isinstance(state[key], (list, dict)):
            yield from places(state[key])


def test_a_damaged_state_is_refused_or_still_encodes_in_range():
    table = mixed_table(20)
    state = json.loads(
        json.dumps(encoders.write(Encoder(KINDS, min_count=2, hash_size=4).fit(table)))
    )
    refused = 0
    for owner, key in places(state["fitted"]):
        good = owner[key]
        for owner[key] in (None, -1, 3, 10**30, np.nan, 0.0, "x", [], {}, [1], True):
            try:
                loaded = encoders.read(state)
            except ValueError as error:
                assert "damaged" in str(error)
                refused += 1
                continue
            if "x" not in loaded.kinds_:
                rows = loaded.transform(table)
                assert 0 <= rows.indices.min() <= rows.indices.max() < len(rows.feature_names)
                assert np.isfinite(rows.values).all()
        owner[key] = good
    assert refused > 500
    for wrong in (None, [], "x", {}, {"settings": {"new": 1}, "fitted": None}):
        with pytest.raises(ValueError, match="damaged"):
            encoders.read(wrong)


def test_pipelines_clones_pickles_and_threads():
    table = pd.DataFrame(mixed_table())
    original = Encoder(KINDS, hash_size=9)
    with pytest.raises(NotFittedError):
        original.transform(table)
    expected = original.fit_transform(table)
    pipeline = clone(make_pipeline(original, FunctionTransformer())).fit(table)
    assert_same(pipeline.transform(table), expected)
    assert_same(pipeline[:1].transform(table), expected)
    before = pickle.dumps(original)
    assert_same(pickle.loads(before).transform(table), expected)
    with ThreadPoolExecutor(4) as pool:
        for rows in pool.map(original.transform, [table] * 8):
            assert_same(rows, expected)
    assert pickle.dumps(original) == before


def test_extending_gives_the_rows_and_can_be_undone_without_touching_a_copy():
    first, second = mixed_table(), mixed_table(seed=1)
    fitted = Encoder(KINDS, min_count=2, hash_size=9).fit(first)
    untouched, earlier = copy.deepcopy(fitted), copy.copy(fitted)
    rows, undo = fitted._extended(second)
    expected = copy.deepcopy(untouched).partial_fit(second).transform(second)
    assert rows.n_features > untouched.n_features_
    assert_same(rows, expected)
    later = copy.copy(fitted)
    undo()
    assert_same(later.transform(second), expected)
    for as_it_was in (fitted, earlier):
        assert_same(as_it_was.transform(second), untouched.transform(second))
        assert_same(as_it_was._extended(second)[0], expected)
